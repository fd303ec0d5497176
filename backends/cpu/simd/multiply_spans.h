// Quantised weights times 8-bit inputs. For each span (see spans.h), in each lane:
//     sum += (weight scale * input scale) * (codes . codes) + weight offset * input sum
// and last the lanes are added. Every tile shape does just that, so all widths give the same bits.
//
// A few inputs meet each span as it is unpacked, in registers, while the row streams in. More
// inputs share a panel of unpacked rows, and are taken in tiles.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/spans.h"

namespace sparkinfer::cpu::SI_SIMD {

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
    const size_t whole = columns / kSpanColumns;
    for (size_t span = 0; span < whole; span += Format::kParts, data += Format::kStepBytes) {
        prefetch<Format::kStepBytes>(data, kPrefetchBytes);
        use(span, Format::template unpack<0>(data));
        if constexpr (Format::kParts == 2) use(span + 1, Format::template unpack<1>(data));
    }
    if constexpr (requires { Format::kBlocks; }) {
        if (const size_t blocks = columns % kSpanColumns * Format::kBlocks / kSpanColumns;
            blocks != 0) {
            prefetch<Format::kStepBytes>(data, kPrefetchBytes);
            use(whole, Format::template unpack<0>(data, blocks));
        }
    }
}

// `Size` inputs from `first` on. A tile that overhangs the job's inputs repeats the last.
template <size_t Size>
struct InputTile {
    const InputSpan* spans[Size];
    float* products[Size];

    InputTile(const Multiplication& job, size_t first) {
        SI_UNROLL
        for (size_t i = 0; i < Size; ++i) {
            const size_t input = smaller(first + i, job.input_count - 1);
            spans[i] = reinterpret_cast<const InputSpan*>(job.inputs[input]);
            products[i] = job.products + input * job.product_stride;
        }
    }

    SI_ALWAYS_INLINE void store(const Floats (&sums)[Size], size_t row) const {
        SI_UNROLL
        for (size_t i = 0; i < Size; i += 4) {
            const __m128 totals = sum_lanes(sums[i], sums[(i + 1) % Size], sums[(i + 2) % Size],
                                            sums[(i + 3) % Size]);
            SI_UNROLL
            for (size_t j = 0; j < 4; ++j) {
                if (j < Size) products[i + j][row] = totals[j];
            }
        }
    }
};

// `Columns` is the column count, or 0 for the job's.
template <class Format, size_t Columns, size_t Inputs>
[[gnu::flatten]] void multiply_streaming(const Multiplication& job, size_t first_input) {
    const InputTile<Inputs> inputs(job, first_input);
    for (size_t row = 0; row < job.rows; ++row) {
        Floats sums[Inputs] = {};
        unpack_row<Format>(job.weights + row * job.row_bytes, Columns != 0 ? Columns : job.columns,
                           [&](size_t span, const WeightSpan& weights) {
                               SI_UNROLL
                               for (size_t i = 0; i < Inputs; ++i) {
                                   sums[i] = accumulate<Format::kBits>(
                                       weights, inputs.spans[i][span], sums[i]);
                               }
                           });
        inputs.store(sums, row);
    }
}

template <class Format>
[[gnu::flatten]] void fill_panel(const Multiplication& job) {
    auto* panel = reinterpret_cast<WeightSpan*>(job.scratch);
    for (size_t row = 0; row < job.rows; ++row, panel += spans_in(job.columns)) {
        unpack_row<Format>(job.weights + row * job.row_bytes, job.columns,
                           [&](size_t span, const WeightSpan& weights) { panel[span] = weights; });
    }
}

template <int Bits>
void multiply_panel(const Multiplication& job, size_t first_input) {
    const InputTile<kQ8TileInputs> inputs(job, first_input);
    const auto* panel = reinterpret_cast<const WeightSpan*>(job.scratch);
    const size_t spans = spans_in(job.columns);
    for (size_t first_row = 0; first_row < job.rows; first_row += kQ8TileRows) {
        size_t rows[kQ8TileRows];
        for (size_t r = 0; r < kQ8TileRows; ++r) rows[r] = smaller(first_row + r, job.rows - 1);
        Floats sums[kQ8TileRows][kQ8TileInputs] = {};
        for (size_t span = 0; span < spans; ++span) {
            SI_UNROLL
            for (size_t i = 0; i < kQ8TileInputs; ++i) {
                SI_UNROLL
                for (size_t r = 0; r < kQ8TileRows; ++r) {
                    sums[r][i] = accumulate<Bits>(panel[rows[r] * spans + span],
                                                  inputs.spans[i][span], sums[r][i]);
                }
            }
        }
        SI_UNROLL
        for (size_t r = 0; r < kQ8TileRows; ++r) inputs.store(sums[r], rows[r]);
    }
}

// Takes the narrowest tile that holds the inputs from `first` on, or else the widest.
template <class Format, size_t Columns, size_t Inputs = 1>
void stream_tile(const Multiplication& job, size_t first) {
    if constexpr (Inputs < kStreamInputs) {
        if (job.input_count - first > Inputs)
            return stream_tile<Format, Columns, 2 * Inputs>(job, first);
    }
    multiply_streaming<Format, Columns, Inputs>(job, first);
}

template <class Format, size_t Columns>
void multiply_spans(const Multiplication& job) {
    if (job.input_count <= SI_NARROW_ROWS) {
        for (size_t first = 0; first < job.input_count; first += kStreamInputs) {
            stream_tile<Format, Columns>(job, first);
        }
        return;
    }
    fill_panel<Format>(job);
    for (size_t first = 0; first < job.input_count; first += kQ8TileInputs) {
        multiply_panel<Format::kBits>(job, first);
    }
}

}  // namespace sparkinfer::cpu::SI_SIMD
