#include "cpu/known_answers.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "blocks/blocks.h"
#include "common/sampling.h"
#include "cpu/buffer.h"
#include "cpu/interleave.h"
#include "platform/error.h"

namespace sparkinfer::cpu {
namespace {

constexpr uint32_t kColumns = kLargeBlock;
// The few stream. The many add each narrower tile to one of AMX, or to four whole ones.
constexpr uint32_t kInputCounts[] = {1, 2, 3, 4, 17, 18, 19};
constexpr uint32_t kMostInputs = 19;
// Relative to the largest product. Sums in another order differ by a hundredth of this.
constexpr float kTolerance = 1e-4F;

// Arbitrary bytes, except that each F16 scale is finite and each E8M0 one is near 1.
std::vector<std::byte> make_weights(const si_weight& shape) {
    std::vector<std::byte> bytes(weight_bytes(shape));
    for (size_t i = 0; i < bytes.size(); ++i) {
        uint64_t bits = sampling::scramble(i + 1);
        if (shape.type != SI_TYPE_MXFP4) {
            if (i % 2 == 1) bits &= ~uint64_t{0x40};
        } else if (i % sizeof(BlockMxfp4) == 0) {
            bits = 124 + bits % 4;
        }
        bytes[i] = static_cast<std::byte>(bits);
    }
    return bytes;
}

// A kernel set, with the inputs in its own layout.
class Multiplier {
public:
    explicit Multiplier(const Kernels& kernels)
        : kernels_(kernels),
          vectors_(kMostInputs * kernels.q8_bytes(kColumns)),
          scratch_(kernels.multiply_scratch_bytes(kColumns)) {
        float values[kColumns];
        for (uint32_t input = 0; input < kMostInputs; ++input) {
            for (uint32_t i = 0; i < kColumns; ++i) {
                values[i] = static_cast<int16_t>(sampling::scramble(input * kColumns + i + 1));
            }
            std::byte* vector = vectors_.data() + input * kernels.q8_bytes(kColumns);
            kernels.quantise(values, 0, kColumns, vector);
            inputs_[input] = vector;
        }
    }

    std::vector<float> multiply(si_type type, const std::vector<std::byte>& weights,
                                bool interleaved, uint32_t inputs) const {
        std::vector<float> products(size_t{inputs} * kTileRows,
                                    std::numeric_limits<float>::quiet_NaN());
        kernels_.find_multiply(type, SI_VALUE_Q8)(
            {type, weights.data(), row_bytes(type, kColumns), kTileRows, kColumns, inputs_, inputs,
             products.data(), kTileRows, scratch_.data(), interleaved, kernels_.uses_amx});
        return products;
    }

private:
    const Kernels& kernels_;
    Buffer<> vectors_, scratch_;
    const std::byte* inputs_[kMostInputs];
};

bool gives_answers(const Multiplier& tested, const Multiplier& reference, si_type type,
                   uint32_t strip_rows) {
    const si_weight shape{"", SI_WEIGHT_MATRIX, type, kColumns, kTileRows, 1, nullptr};
    const std::vector<std::byte> rows = make_weights(shape);
    const std::vector<float> expected = reference.multiply(type, rows, false, kMostInputs);
    const float bound =
        kTolerance * std::abs(std::ranges::max(expected, {}, [](float x) { return std::abs(x); }));
    const auto matches = [&](const std::vector<std::byte>& weights, bool interleaved) {
        return std::ranges::all_of(kInputCounts, [&](uint32_t inputs) {
            const std::vector<float> actual = tested.multiply(type, weights, interleaved, inputs);
            return std::equal(actual.begin(), actual.end(), expected.begin(),
                              [&](float a, float b) { return std::abs(a - b) <= bound; });
        });
    };
    if (!matches(rows, false)) return false;
    if (!can_interleave(shape)) return true;
    std::vector<std::byte> strips(rows.size());
    for (size_t at = 0; at < rows.size(); at += strip_rows * row_bytes(type, kColumns)) {
        interleave_strip(shape, strip_rows, &rows[at], &strips[at]);
    }
    return matches(strips, true);
}

}  // namespace

std::string check_known_answers(const Kernels& kernels) {
    const Multiplier tested(kernels), reference(portable_kernels());
    for (const TypeTraits& traits : kTypes) {
        if (is_quantised(traits.type) &&
            !gives_answers(tested, reference, traits.type, kernels.strip_rows)) {
            return concat("the ", kernels.name, " kernels gave wrong ", traits.name,
                          " products in their check at start-up");
        }
    }
    return {};
}

}  // namespace sparkinfer::cpu
