// Quantised weights times 8-bit inputs. For each span (see spans.h), in each lane:
//     sum += (weight scale * input scale) * (codes . codes) + weight offset * input sum
// and last the lanes are added. Every tile shape does just that, so all widths give the same bits.
//
// A few inputs meet each span as it is unpacked, in registers, while the row streams in. More
// inputs share a panel of unpacked rows, and are taken in tiles.
#include "cpu/simd/simd_kernels.h"
#include "cpu/simd/spans.h"

namespace sparkinfer::cpu::SI_SIMD {
namespace {

// Beyond the next page, where the hardware's own prefetcher stops.
constexpr size_t kPrefetchBytes = 4096;

template <int Bits>
SI_ALWAYS_INLINE Floats accumulate(const WeightSpan& weights, const InputSpan& input, Floats sum) {
    if constexpr (Bits < 8 || !kSignedCodes) sum = fma(weights.offset, input.sum, sum);
    return fma(to_floats(dot_codes<Bits>(weights.codes, input.codes)), weights.scale * input.scale,
               sum);
}

// Calls use(index, span) for each span of a row.
template <class Format, class Use>
SI_ALWAYS_INLINE void unpack_row(const std::byte* data, size_t columns, const Use& use) {
    const auto look_ahead = [&] {
        SI_UNROLL
        for (size_t line = 0; line < Format::kStepBytes; line += kCacheLine) {
            prefetch(data, kPrefetchBytes + line);
        }
    };
    const size_t whole = columns / kSpanColumns;
    for (size_t span = 0; span < whole; span += Format::kParts, data += Format::kStepBytes) {
        look_ahead();
        use(span, Format::template unpack<0>(data));
        if constexpr (Format::kParts == 2) use(span + 1, Format::template unpack<1>(data));
    }
    if constexpr (requires { Format::kBlocks; }) {
        if (const size_t blocks = columns % kSpanColumns / kSmallBlock; blocks != 0) {
            look_ahead();
            use(whole, Format::template unpack<0>(data, blocks));
        }
    }
}

template <size_t Inputs>
SI_ALWAYS_INLINE void store_products(const Floats (&sums)[Inputs], float* first, size_t stride) {
    const __m128 totals = sum_lanes(sums[0], sums[1 % Inputs], sums[2 % Inputs], sums[3 % Inputs]);
    SI_UNROLL
    for (size_t i = 0; i < Inputs; ++i) first[i * stride] = totals[i];
}

// `Columns` is the column count, or 0 for the job's.
template <class Format, size_t Columns, size_t Inputs>
__attribute__((flatten)) void multiply_streaming(const Multiplication& job) {
    const InputSpan* inputs[Inputs];
    for (size_t i = 0; i < Inputs; ++i)
        inputs[i] = reinterpret_cast<const InputSpan*>(job.inputs[i]);
    for (size_t row = 0; row < job.rows; ++row) {
        Floats sums[Inputs] = {};
        unpack_row<Format>(job.weights + row * job.row_bytes, Columns != 0 ? Columns : job.columns,
                           [&](size_t span, const WeightSpan& weights) {
                               SI_UNROLL
                               for (size_t i = 0; i < Inputs; ++i) {
                                   sums[i] =
                                       accumulate<Format::kBits>(weights, inputs[i][span], sums[i]);
                               }
                           });
        store_products(sums, job.products + row, job.product_stride);
    }
}

// Rows [first, end) of the job are in the panel; the tile takes inputs from `input` on.
template <int Bits, size_t Inputs>
void multiply_panel(const Multiplication& job, size_t first, size_t end, size_t input) {
    if constexpr (Inputs > 1) {
        if (job.input_count - input < Inputs)
            return multiply_panel<Bits, Inputs - 1>(job, first, end, input);
    }
    const size_t spans = spans_in(job.columns);
    const InputSpan* inputs[Inputs];
    for (size_t i = 0; i < Inputs; ++i)
        inputs[i] = reinterpret_cast<const InputSpan*>(job.inputs[input + i]);
    for (size_t row = first; row < end; row += kQ8TileRows) {
        // A tile that overhangs the panel repeats its last row.
        size_t rows[kQ8TileRows];
        for (size_t r = 0; r < kQ8TileRows; ++r) rows[r] = smaller(row + r, end - 1);
        Floats sums[kQ8TileRows][Inputs] = {};
        for (size_t span = 0; span < spans; ++span) {
            SI_UNROLL
            for (size_t i = 0; i < Inputs; ++i) {
                SI_UNROLL
                for (size_t r = 0; r < kQ8TileRows; ++r) {
                    const auto* panel = reinterpret_cast<const WeightSpan*>(job.scratch);
                    sums[r][i] = accumulate<Bits>(panel[(rows[r] - first) * spans + span],
                                                  inputs[i][span], sums[r][i]);
                }
            }
        }
        SI_UNROLL
        for (size_t r = 0; r < kQ8TileRows; ++r) {
            store_products(sums[r], job.products + input * job.product_stride + rows[r],
                           job.product_stride);
        }
    }
}

template <class Format, size_t Columns>
__attribute__((flatten)) void fill_panel(const Multiplication& job, size_t first, size_t end) {
    const size_t columns = Columns != 0 ? Columns : job.columns;
    auto* panel = reinterpret_cast<WeightSpan*>(job.scratch);
    for (size_t row = first; row < end; ++row, panel += spans_in(columns)) {
        unpack_row<Format>(job.weights + row * job.row_bytes, columns,
                           [&](size_t span, const WeightSpan& weights) { panel[span] = weights; });
    }
}

template <class Format, size_t Columns>
void multiply(const Multiplication& job) {
    switch (job.input_count) {
        case 1: return multiply_streaming<Format, Columns, 1>(job);
        case 2: return multiply_streaming<Format, Columns, 2>(job);
        case 3: return multiply_streaming<Format, Columns, 3>(job);
        case 4: return multiply_streaming<Format, Columns, 4>(job);
        default: break;
    }
    // With few inputs, short panels let the next rows arrive during the arithmetic. With many, a
    // tall one keeps each tile of inputs in the nearest cache for longer.
    const size_t panel_rows = job.input_count <= SI_NARROW_ROWS ? 4 : kTileRows;
    for (size_t first = 0; first < job.rows; first += panel_rows) {
        const size_t end = smaller(first + panel_rows, job.rows);
        fill_panel<Format, Columns>(job, first, end);
        for (size_t input = 0; input < job.input_count; input += kQ8TileInputs) {
            multiply_panel<Format::kBits, kQ8TileInputs>(job, first, end, input);
        }
    }
}

template <size_t Columns>
Multiply find(si_type weights) {
    switch (weights) {
        case SI_TYPE_Q4_0: return multiply<SmallFormat<BlockQ4_0>, Columns>;
        case SI_TYPE_Q4_1: return multiply<SmallFormat<BlockQ4_1>, Columns>;
        case SI_TYPE_Q5_0: return multiply<SmallFormat<BlockQ5_0>, Columns>;
        case SI_TYPE_Q5_1: return multiply<SmallFormat<BlockQ5_1>, Columns>;
        case SI_TYPE_Q8_0: return multiply<SmallFormat<BlockQ8_0>, Columns>;
        case SI_TYPE_Q4_K: return multiply<MinimumFormat<BlockQ4_K>, Columns>;
        case SI_TYPE_Q5_K: return multiply<MinimumFormat<BlockQ5_K>, Columns>;
        case SI_TYPE_Q6_K: return multiply<Q6Format, Columns>;
        default: return nullptr;
    }
}

}  // namespace

Multiply find_q8_multiply(si_type weights) {
    return find<0>(weights);
}

Multiply find_fixed_multiply(si_type weights) {
    return find<kFixedColumns>(weights);
}

size_t multiply_scratch_bytes(uint32_t columns) {
    return kTileRows * spans_in(columns) * sizeof(WeightSpan);
}

}  // namespace sparkinfer::cpu::SI_SIMD
