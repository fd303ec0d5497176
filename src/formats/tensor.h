// A tensor as a file stores it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "plan.h"
#include "platform/model_file.h"

namespace sparkinfer {

// Extents, fastest first. Those past the rank are 1.
using Shape = std::array<uint64_t, 4>;

// How a tensor's bytes differ from the blocks of its type.
enum class Packing : uint8_t {
    kBlocks,
    kE4m3Rows,    // FP8 codes alone
    kE2m1Rows,    // FP4 codes alone, the even columns in the low nibbles; its shape counts bytes
    kMq4OnePair,  // MQ4V2 whose first scale and offset serve both halves
    kMq3,         // MQ4V2 with codes of three bits, as one stream
    kMq2,
    kTransposed,  // floats, with each row stored as a column
};

constexpr uint32_t kNvfp4Group = 16;

constexpr uint32_t mq_code_bits(Packing packing) {
    if (packing == Packing::kMq2) return 2;
    return packing == Packing::kMq3 ? 3 : 4;
}
constexpr uint32_t mq_block_bytes(Packing packing) {
    return 8 + 32 * mq_code_bits(packing);
}

struct StoredTensor {
    // Empty for a type that the library cannot compute with: an error only if the tensor is used.
    std::optional<si_type> type;
    std::string type_name;
    Shape shape = {1, 1, 1, 1};
    FilePlace data = {};
    Packing packing = Packing::kBlocks;
};

using TensorMap = std::map<std::string, StoredTensor, std::less<>>;

}  // namespace sparkinfer
