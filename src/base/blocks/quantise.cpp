#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>

#include "blocks/blocks.h"
#include "common/rotation.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr float kLargestF16 = 65504;

// Exact below 2^22, and unlike nearbyint it vectorises on every x86-64.
template <class Floats>
Floats round_to_even(Floats value) {
    return (value + 0x1.8p23F) - 0x1.8p23F;
}

// Subnormal scales are coarse, and round up to keep the largest value within reach of the codes.
uint16_t encode_scale(float scale) {
    const uint16_t nearest = f32_to_f16(std::min(scale, kLargestF16));
    return nearest + (scale < 0x1p-14F && f16_to_f32(nearest) < scale ? 1 : 0);
}

// Compares bit patterns, under which NaN is larger than any limit.
float checked_magnitude(const float* values, size_t count, float limit) {
    int32_t largest = 0;
    for (size_t i = 0; i < count; ++i) {
        largest = std::max(largest, std::bit_cast<int32_t>(values[i]) & 0x7fffffff);
    }
    if (largest > std::bit_cast<int32_t>(limit)) {
        fail(SI_BAD_MODEL, "a value is not finite, or is too large to quantise");
    }
    return std::bit_cast<float>(largest);
}

void encode_q8_0(const float* values, BlockQ8_0& block) {
    block.scale = encode_scale(checked_magnitude(values, kSmallBlock, 127 * kLargestF16) / 127);
    const float inverse = block.scale != 0 ? 1 / f16_to_f32(block.scale) : 0;
    for (size_t i = 0; i < kSmallBlock; ++i) {
        block.codes[i] = static_cast<int8_t>(round_to_even(values[i] * inverse));
    }
}

// Q4_K. A group's values become step * code - min, and the search minimises the squared error:
//  1. From each of a few grids around the group's range, assign codes and refit step and min to
//     them by least squares. Polish the best result with a second such round.
//  2. Set the block's two scales from the largest step and min.
//  3. Try the 6-bit steps and mins around each group's fit, and keep the best pair.
// Four groups are searched at once, one to a lane, so that no sum crosses lanes.
using Lanes = float __attribute__((vector_size(16)));
constexpr size_t kLanes = 4;
constexpr size_t kGroupValues = 32;
constexpr float kTopCode = 15;
constexpr float kTopFactor = 63;

Lanes larger(Lanes a, Lanes b) {
    return a > b ? a : b;
}
Lanes smaller(Lanes a, Lanes b) {
    return a < b ? a : b;
}

Lanes nearest_up_to(Lanes value, float top) {
    return round_to_even(smaller(larger(value, Lanes{}), Lanes{} + top));
}

Lanes inverse_or_zero(Lanes step) {
    return step > 1e-30F ? 1 / larger(step, Lanes{} + 1e-30F) : 0;
}

struct Grid {
    Lanes step, min;
};

// The lane-wise best of the candidates offered.
struct Best {
    Grid grid = {};
    Lanes error = Lanes{} + INFINITY;

    void offer(const Grid& candidate, Lanes candidate_error) {
        const auto wins = candidate_error < error;
        grid = {wins ? candidate.step : grid.step, wins ? candidate.min : grid.min};
        error = wins ? candidate_error : error;
    }
};

class Groups {
public:
    explicit Groups(const float* values) {
        for (size_t i = 0; i < kGroupValues; ++i) {
            values_[i] = Lanes{values[i], values[i + 32], values[i + 64], values[i + 96]};
            sum_ += values_[i];
        }
    }

    [[nodiscard]] Grid fit() const {
        // Mins are never negative, so every grid reaches down to zero.
        Lanes low = {};
        Lanes high = values_[0];
        for (const Lanes value : values_) {
            low = smaller(low, value);
            high = larger(high, value);
        }
        // How many of its own steps each end of a grid starts inside the range. The last grid has
        // a middle code, which suits weights that were trained on a symmetric lattice.
        constexpr float kInsets[][2] = {{0, 0},     {0.45F, 0},     {0, 0.45F}, {-0.3F, 0},
                                        {0, -0.3F}, {0.35F, 0.35F}, {0, -1}};
        Best best;
        for (const auto& [below, above] : kInsets) {
            const Lanes step = (high - low) / (kTopCode + below + above);
            refit({step, -(low + below * step)}, best);
        }
        refit(Grid(best.grid), best);
        return best.grid;
    }

    // The result counts in units of the block's two scales.
    [[nodiscard]] Grid choose_factors(const Grid& fitted, float scale, float min_scale) const {
        // Just under a half, so that a whole number rounds to itself.
        constexpr float kBothSides[] = {-0.49F, 0.49F};
        const Lanes ideal_step = fitted.step * inverse_or_zero(Lanes{} + scale);
        Best best;
        for (const float step_side : kBothSides) {
            const Lanes step = nearest_up_to(ideal_step + step_side, kTopFactor);
            // A changed step moves the grid's middle, and the min moves it back.
            const Lanes ideal_min = (fitted.min + kTopCode / 2 * (step * scale - fitted.step)) *
                                    inverse_or_zero(Lanes{} + min_scale);
            for (const float min_side : kBothSides) {
                const Lanes min = nearest_up_to(ideal_min + min_side, kTopFactor);
                const Grid grid = {step * scale, min * min_scale};
                best.offer({step, min}, error(grid, code_sums(grid)));
            }
        }
        return best.grid;
    }

    // Writes the 64 bytes of these four groups.
    void write_codes(const Grid& grid, uint8_t* codes) const {
        const Lanes inverse = inverse_or_zero(grid.step);
        for (size_t i = 0; i < kGroupValues; ++i) {
            const Lanes code = nearest_up_to((values_[i] + grid.min) * inverse, kTopCode);
            codes[i] = static_cast<uint8_t>(code[0] + 16 * code[1]);
            codes[i + kGroupValues] = static_cast<uint8_t>(code[2] + 16 * code[3]);
        }
    }

private:
    static constexpr float kCount = kGroupValues;

    struct CodeSums {
        Lanes codes, squares, products;
    };

    [[nodiscard]] CodeSums code_sums(const Grid& grid) const {
        const Lanes inverse = inverse_or_zero(grid.step);
        CodeSums sums = {};
        for (const Lanes value : values_) {
            const Lanes code = nearest_up_to((value + grid.min) * inverse, kTopCode);
            sums.codes += code;
            sums.squares += code * code;
            sums.products += code * value;
        }
        return sums;
    }

    // The squared error, less the values' own sum of squares.
    [[nodiscard]] Lanes error(const Grid& grid, const CodeSums& sums) const {
        return grid.step *
                   (grid.step * sums.squares - 2 * (sums.products + grid.min * sums.codes)) +
               grid.min * (kCount * grid.min + 2 * sum_);
    }

    void refit(const Grid& start, Best& best) const {
        const CodeSums sums = code_sums(start);
        const Lanes step = (kCount * sums.products - sums.codes * sum_) *
                           inverse_or_zero(kCount * sums.squares - sums.codes * sums.codes);
        const Lanes min = (step * sums.codes - sum_) / kCount;
        const Lanes step_without_min = sums.products * inverse_or_zero(sums.squares);
        const Grid grid = {larger(min < 0 ? step_without_min : step, Lanes{}),
                           larger(min, Lanes{})};
        best.offer(grid, error(grid, sums));
    }

    Lanes values_[kGroupValues];
    Lanes sum_ = {};
};

void encode_q4_k(const float* values, BlockQ4_K& block) {
    checked_magnitude(values, kLargeBlock, kTopFactor * kLargestF16);
    const Groups halves[2] = {Groups(values), Groups(values + kLargeBlock / 2)};
    const Grid fits[2] = {halves[0].fit(), halves[1].fit()};
    const auto scale_for = [](Lanes v) {
        return encode_scale(std::max({v[0], v[1], v[2], v[3]}) / kTopFactor);
    };
    block.scale = scale_for(larger(fits[0].step, fits[1].step));
    block.min_scale = scale_for(larger(fits[0].min, fits[1].min));
    const float scale = f16_to_f32(block.scale);
    const float min_scale = f16_to_f32(block.min_scale);
    Grid factors[2];
    for (size_t half = 0; half < 2; ++half) {
        factors[half] = halves[half].choose_factors(fits[half], scale, min_scale);
        halves[half].write_codes({factors[half].step * scale, factors[half].min * min_scale},
                                 block.codes + half * 64);
    }
    for (size_t i = 0; i < kLanes; ++i) {
        const auto late_step = static_cast<int>(factors[1].step[i]);
        const auto late_min = static_cast<int>(factors[1].min[i]);
        block.groups[i] = static_cast<int>(factors[0].step[i]) | late_step >> 4 << 6;
        block.groups[i + 4] = static_cast<int>(factors[0].min[i]) | late_min >> 4 << 6;
        block.groups[i + 8] = (late_step & 15) | (late_min & 15) << 4;
    }
}

// MQ4V2. Each rotated half gets the best of a few grids inside its range: rotated weights are
// close to normal, so clipping the extremes buys a finer step. Each is refitted by least squares.
class RotatedHalf {
public:
    static constexpr size_t kValues = kLargeBlock / 2;

    explicit RotatedHalf(const float* values) : values_(values) {}

    [[nodiscard]] Grid fit() const {
        const auto [low, high] = std::ranges::minmax(std::span(values_, kValues));
        const Lanes below = {0, 0.8F, 0, 0.8F};
        const Lanes above = {0, 0, 0.8F, 0.8F};
        const Lanes step = (high - low) / (kTopCode + below + above);
        Best best;
        refit({step, -(low + below * step)}, best);
        for (int round = 0; round < 2; ++round) refit(Grid(best.grid), best);
        size_t lane = 0;
        for (size_t other = 1; other < kLanes; ++other) {
            if (best.error[other] < best.error[lane]) lane = other;
        }
        return {Lanes{} + best.grid.step[lane], Lanes{} + best.grid.min[lane]};
    }

    void write_codes(float scale, float offset, uint8_t* codes) const {
        const Lanes inverse = inverse_or_zero(Lanes{} + scale);
        for (size_t i = 0; i < kValues; i += kLanes) {
            const Lanes values = {values_[i], values_[i + 1], values_[i + 2], values_[i + 3]};
            const Lanes code = nearest_up_to((values - offset) * inverse, kTopCode);
            codes[i / 2] = static_cast<uint8_t>(code[0] + 16 * code[1]);
            codes[i / 2 + 1] = static_cast<uint8_t>(code[2] + 16 * code[3]);
        }
    }

private:
    void refit(const Grid& start, Best& best) const {
        constexpr float kCount = kValues;
        const Lanes inverse = inverse_or_zero(start.step);
        Lanes codes = {};
        Lanes squares = {};
        Lanes products = {};
        float sum = 0;
        for (const float value : std::span(values_, kValues)) {
            const Lanes code = nearest_up_to((value + start.min) * inverse, kTopCode);
            codes += code;
            squares += code * code;
            products += code * value;
            sum += value;
        }
        const Lanes covariance = kCount * products - codes * sum;
        const Lanes step = covariance * inverse_or_zero(kCount * squares - codes * codes);
        // The squared error falls as this product grows.
        best.offer({step, (step * codes - sum) / kCount}, -step * covariance);
    }

    const float* values_;
};

void encode_mq4v2(const float* values, BlockMq4V2& block) {
    float rotated[kLargeBlock];
    std::copy_n(values, kLargeBlock, rotated);
    rotation::rotate(rotated);
    checked_magnitude(rotated, kLargeBlock, kLargestF16 / 2);
    for (size_t i = 0; i < 2; ++i) {
        const RotatedHalf half(rotated + i * RotatedHalf::kValues);
        const Grid grid = half.fit();
        block.halves[i] = {encode_scale(grid.step[0]), f32_to_f16(-grid.min[0])};
        half.write_codes(f16_to_f32(block.halves[i].scale), f16_to_f32(block.halves[i].offset),
                         block.codes + i * RotatedHalf::kValues / 2);
    }
}

void encode_f16(const float* value, uint16_t& half) {
    half = f32_to_f16(*value);
}
void encode_bf16(const float* value, uint16_t& half) {
    half = f32_to_bf16(*value);
}

template <class Block, size_t Values, auto Encode>
void encode_blocks(const float* values, void* row, size_t columns) {
    for (size_t i = 0; i < columns / Values; ++i) {
        Block block;
        Encode(values + i * Values, block);
        std::memcpy(static_cast<uint8_t*>(row) + i * sizeof(Block), &block, sizeof(Block));
    }
}

}  // namespace

void quantise_row(si_type type, const float* values, void* row, size_t columns) {
    switch (type) {
        case SI_TYPE_F32: std::memcpy(row, values, columns * sizeof(float)); return;
        case SI_TYPE_F16: return encode_blocks<uint16_t, 1, encode_f16>(values, row, columns);
        case SI_TYPE_BF16: return encode_blocks<uint16_t, 1, encode_bf16>(values, row, columns);
        case SI_TYPE_Q8_0:
            return encode_blocks<BlockQ8_0, kSmallBlock, encode_q8_0>(values, row, columns);
        case SI_TYPE_Q4_K:
            return encode_blocks<BlockQ4_K, kLargeBlock, encode_q4_k>(values, row, columns);
        case SI_TYPE_MQ4V2:
            return encode_blocks<BlockMq4V2, kLargeBlock, encode_mq4v2>(values, row, columns);
        default: fail(SI_UNSUPPORTED, "cannot quantise to ", type_name(type));
    }
}

}  // namespace sparkinfer
