// Seeded test data that is the same with every standard library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "common/sampling.h"
#include "plan.h"

namespace sparkinfer::conformance {

class Random {
public:
    explicit Random(std::string_view name, uint64_t index = 0) : state_(index) {
        for (const char letter : name) state_ = bits() + static_cast<uint8_t>(letter);
    }

    uint64_t bits() { return sampling::scramble(state_ += 0x9e3779b97f4a7c15ULL); }
    uint32_t below(uint32_t limit) { return static_cast<uint32_t>(bits() % limit); }
    float between(float low, float high) {
        return low + (high - low) * static_cast<float>(bits() >> 40) * 0x1p-24F;
    }
    // Bell-shaped, with mean 0 and variance 1.
    float bell() {
        float sum = 0;
        for (int i = 0; i < 3; ++i) sum += between(-1, 1);
        return sum;
    }

private:
    uint64_t state_;
};

// Values near unit size whose blocks of 32 differ in magnitude, so that a misplaced scale shows.
void fill_activations(Random& random, std::span<float> row);

// Every code and group scale is drawn from its whole range, and rows have about that length.
std::vector<std::byte> random_matrix(Random& random, const si_weight& shape, float length = 1);

}  // namespace sparkinfer::conformance
