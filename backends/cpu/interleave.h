// The interleaved layout of a quantised matrix, which has the size of the file's.
//
// A strip is as many consecutive rows as a vector has lanes. It stores its blocks column by column:
// the first 32-bit word of each row's block, then the second of each, and so on. A block whose size
// four does not divide has an F16 scale to spare, and those scales follow the words.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "device.h"

namespace sparkinfer::cpu {

// The spare bytes are a block's first, except in these types, where they are its last.
constexpr bool ends_with_spare(si_type type) {
    return type == SI_TYPE_Q3_K || type == SI_TYPE_Q6_K;
}

struct StoredWeight {
    const std::byte* data = nullptr;
    uint32_t strip_rows = 0;  // 0 in the file's layout
};

// One quantised matrix of whole tiles, whose blocks have an even size.
bool can_interleave(const si_weight& weight);

// A dense product with Q8 inputs prefers strips, and one with floats needs the file's rows.
enum class WeightUse { kEither, kPrefersStrips, kNeedsRows };
std::vector<WeightUse> find_uses(const si_model_desc& desc);

// Which weights get an interleaved copy: those that can and prefer to, if together they are within
// `most_bytes`. The others are used as they are stored.
std::vector<bool> choose_interleaved(const si_model_desc& desc, uint64_t most_bytes);

void interleave_strip(const si_weight& shape, uint32_t strip_rows, const std::byte* rows,
                      std::byte* strip);

// Dequantises a row of either layout.
void read_row(const si_weight& shape, StoredWeight weight, size_t row, float* values);

}  // namespace sparkinfer::cpu
