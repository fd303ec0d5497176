// Products of floats with rows that are widened as they are read: weights, keys and values.
// Each result has one vector of sums and takes its terms in order, whatever tile it is in.
#include "blocks/blocks.h"
#include "cpu/simd/simd_kernels.h"

namespace sparkinfer::cpu::SI_SIMD {
namespace {

constexpr size_t kRows = 4;

// The columns of a tile's inputs that fit the nearest cache together.
constexpr size_t kStretch = 1024;

template <si_type Type>
constexpr size_t offset_of(size_t column) {
    if constexpr (Type == SI_TYPE_Q8_0) return column / kSmallBlock * sizeof(BlockQ8_0);
    if constexpr (Type == SI_TYPE_FP8) return column + column / kMediumBlock * sizeof(float);
    return column * (Type == SI_TYPE_F32 ? sizeof(float) : sizeof(uint16_t));
}

template <si_type Type>
SI_ALWAYS_INLINE Floats widen(const std::byte* row, size_t column) {
    const std::byte* data = row + offset_of<Type>(column);
    if constexpr (Type == SI_TYPE_F32) return load(data);
    if constexpr (Type == SI_TYPE_F16) return load_f16(data);
    if constexpr (Type == SI_TYPE_BF16) return reinterpret_cast<Floats>(load_u16(data) << 16);
    if constexpr (Type == SI_TYPE_FP8) {
        const auto scale = load<float>(data - column % kMediumBlock);
        return load_e4m3(data + offsetof(BlockFp8, codes)) * (256 * scale);
    }
    return load_i8(data + offsetof(BlockQ8_0, codes) + column % kSmallBlock) *
           splat_f16(load<uint16_t>(data));
}

// The columns after the last whole vector, which a type with blocks does not have.
template <si_type Type>
Floats widen_part(const std::byte* row, size_t column, size_t count) {
    std::byte padded[sizeof(Floats)] = {};
    std::memcpy(padded, row + offset_of<Type>(column), offset_of<Type>(count));
    return widen<Type>(padded, 0);
}

template <size_t Inputs, class Weights, class Values>
SI_ALWAYS_INLINE void accumulate(const Weights& weights, const Values& values,
                                 Floats (&sums)[Inputs][kRows]) {
    Floats inputs[Inputs];
    SI_UNROLL
    for (size_t i = 0; i < Inputs; ++i) inputs[i] = values(i);
    SI_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
        const Floats weight = weights(r);
        SI_UNROLL
        for (size_t i = 0; i < Inputs; ++i) sums[i][r] = fma(weight, inputs[i], sums[i][r]);
    }
}

// Requests weights for later, a step's worth with each step, since a burst would stall the
// arithmetic behind it. A band is the kRows rows that are read side by side.
template <si_type Type>
class Readahead {
public:
    // With several tiles of inputs, the next job's rows come while this one's are used.
    Readahead(const Multiplication& job, size_t tiles)
        : weights_(job.weights),
          row_bytes_(job.row_bytes),
          by_row_(tiles == 1 && kLanes == 16 && row_bytes_ > 2 * kLead &&
                  job.input_count * row_bytes_ > 8192),
          offset_(((tiles == 1 ? kRows : smaller(kTileRows, job.rows)) * row_bytes_ + kLead) *
                  kParts),
          pace_(offset_of<Type>(kRows * kLanes * kParts) / tiles) {}

    SI_ALWAYS_INLINE void step(const std::byte* const (&band)[kRows], size_t column) {
        if (!by_row_) {
            prefetch<offset_of<Type>(kRows * kLanes)>(weights_, offset_ / kParts);
            offset_ += pace_;
        } else if (offset_of<Type>(column) % kCacheLine < offset_of<Type>(kRows * kLanes) / kRows) {
            const size_t ahead = offset_of<Type>(column) + kLead;
            SI_UNROLL
            for (const std::byte* row : band) {
                prefetch<1>(row, ahead < row_bytes_ ? ahead : ahead + (kRows - 1) * row_bytes_);
            }
        }
    }

private:
    static constexpr size_t kLead = 1920;
    static constexpr size_t kParts = 64;  // of a byte, in which the offset and the pace count

    const std::byte* weights_;
    size_t row_bytes_;
    // Requests go in the order of their addresses. But if the rows and the inputs overflow the
    // nearest cache, AVX-512 is up to a third faster when each row is requested just ahead of its
    // use.
    bool by_row_;
    size_t offset_, pace_;
};

// Adds the columns after the last whole vector, and stores the products.
template <si_type Type, size_t Inputs>
SI_ALWAYS_INLINE void finish_rows(const Multiplication& job, size_t row, size_t input,
                                  const std::byte* const (&rows)[kRows], const float* const* inputs,
                                  Floats (&sums)[Inputs][kRows]) {
    const size_t rest = job.columns % kLanes, whole = job.columns - rest;
    if (Type != SI_TYPE_Q8_0 && Type != SI_TYPE_FP8 && rest != 0) {
        accumulate([&](size_t r) { return widen_part<Type>(rows[r], whole, rest); },
                   [&](size_t i) { return load_part(inputs[i] + whole, rest); }, sums);
    }
    SI_UNROLL
    for (size_t i = 0; i < Inputs; ++i) {
        const FloatQuad totals = sum_lanes(sums[i][0], sums[i][1], sums[i][2], sums[i][3]);
        float* products = job.products + (input + i) * job.product_stride + row;
        if (row + kRows <= job.rows) {
            store(products, totals);
        } else {
            for (size_t r = 0; row + r < job.rows; ++r) products[r] = totals[r];
        }
    }
}

// Up to kTileRows rows from `first_row` on, with the inputs from `input` on. A stretch of the
// inputs' columns stays in the nearest cache while it meets all those rows, kRows at a time.
template <si_type Type, size_t Inputs>
[[gnu::flatten, gnu::noinline]] void multiply_tile(const Multiplication& job, size_t first_row,
                                                   size_t input, size_t stretch,
                                                   Readahead<Type>& readahead) {
    const float* inputs[Inputs];
    SI_UNROLL
    for (size_t i = 0; i < Inputs; ++i)
        inputs[i] = reinterpret_cast<const float*>(job.inputs[input + i]);
    const size_t whole = job.columns / kLanes * kLanes;
    const size_t bands = (smaller(kTileRows, job.rows - first_row) + kRows - 1) / kRows;
    Readahead<Type> ahead = readahead;
    Floats kept[kTileRows / kRows][Inputs * kRows];
    for (size_t first = 0; first == 0 || first < whole; first += stretch) {
        const size_t end = smaller(first + stretch, whole);
        for (size_t band = 0; band < bands; ++band) {
            const size_t row = first_row + band * kRows;
            const std::byte* rows[kRows];
            SI_UNROLL
            for (size_t r = 0; r < kRows; ++r) {
                rows[r] = job.weights + smaller(row + r, job.rows - 1) * job.row_bytes;
            }
            // Each band requests what one input has in the next stretch.
            const size_t next = input + (end < whole ? 0 : Inputs) + band % Inputs;
            const std::byte* next_input = job.inputs[smaller(next, job.input_count - 1)];
            const size_t next_column = end < whole ? end : 0;
            Floats sums[Inputs][kRows];
            SI_UNROLL
            for (size_t i = 0; i < Inputs * kRows; ++i) {
                sums[i / kRows][i % kRows] = first == 0 ? Floats{} : kept[band][i];
            }
            for (size_t column = first; column < end; column += kLanes) {
                ahead.step(rows, column);
                if (Inputs > 1)
                    prefetch<1>(next_input, (next_column + column - first) * sizeof(float));
                accumulate([&](size_t r) { return widen<Type>(rows[r], column); },
                           [&](size_t i) { return load(inputs[i] + column); }, sums);
            }
            if (end == whole) {
                finish_rows<Type>(job, row, input, rows, inputs, sums);
                continue;
            }
            SI_UNROLL
            for (size_t i = 0; i < Inputs * kRows; ++i) kept[band][i] = sums[i / kRows][i % kRows];
        }
    }
    readahead = ahead;
}

template <si_type Type>
void multiply(const Multiplication& job) {
    const size_t tiles = (job.input_count + kFloatTileInputs - 1) / kFloatTileInputs;
    if (tiles == 0) return;
    Readahead<Type> readahead(job, tiles);
    for (size_t row = 0; row < job.rows; row += kTileRows) {
        cover<kFloatTileInputs>(job.input_count, [&]<size_t Inputs>(size_t input) {
            multiply_tile<Type, Inputs>(job, row, input, tiles == 1 ? job.columns : kStretch,
                                        readahead);
        });
    }
}

// Sets from `set` on, by vectors from `column` on, over every row.
template <si_type Type, size_t Sets, size_t Vectors>
void add_tile(const WeightedSum& job, size_t set, size_t column) {
    const auto place = [&](size_t s, size_t v) {
        return job.sums + (set + s) * job.sum_stride + column + v * kLanes;
    };
    Floats sums[Sets][Vectors];
    SI_UNROLL
    for (size_t i = 0; i < Sets * Vectors; ++i)
        sums[i / Vectors][i % Vectors] = load(place(i / Vectors, i % Vectors));
    const std::byte* next = job.next != nullptr ? job.next : job.values;
    for (size_t row = 0; row < job.rows; ++row) {
        if constexpr (Vectors > 1)
            prefetch<offset_of<Type>(Vectors * kLanes)>(
                next, row * job.row_bytes + offset_of<Type>(column));
        SI_UNROLL
        for (size_t v = 0; v < Vectors; ++v) {
            const Floats value = widen<Type>(job.values + row * job.row_bytes, column + v * kLanes);
            SI_UNROLL
            for (size_t s = 0; s < Sets; ++s) {
                sums[s][v] =
                    fma(splat(job.factors[(set + s) * job.factor_stride + row]), value, sums[s][v]);
            }
        }
    }
    SI_UNROLL
    for (size_t i = 0; i < Sets * Vectors; ++i)
        store(place(i / Vectors, i % Vectors), sums[i / Vectors][i % Vectors]);
}

template <si_type Type>
void add_rows(const WeightedSum& job) {
    cover<smaller(kFloatTileInputs, 4)>(job.sets, [&]<size_t Sets>(size_t set) {
        size_t column = 0;
        for (; column + 4 * kLanes <= job.columns; column += 4 * kLanes)
            add_tile<Type, Sets, 4>(job, set, column);
        for (; column < job.columns; column += kLanes) add_tile<Type, Sets, 1>(job, set, column);
    });
}

}  // namespace

Multiply find_float_multiply(si_type weights) {
    switch (weights) {
        case SI_TYPE_F32: return multiply<SI_TYPE_F32>;
        case SI_TYPE_F16: return multiply<SI_TYPE_F16>;
        case SI_TYPE_BF16: return multiply<SI_TYPE_BF16>;
        case SI_TYPE_FP8: return multiply<SI_TYPE_FP8>;
        case SI_TYPE_Q8_0: return multiply<SI_TYPE_Q8_0>;
        default: return nullptr;
    }
}

void add_weighted_sum(const WeightedSum& job) {
    if (job.type == SI_TYPE_F16) {
        add_rows<SI_TYPE_F16>(job);
    } else {
        add_rows<SI_TYPE_Q8_0>(job);
    }
}

}  // namespace sparkinfer::cpu::SI_SIMD
