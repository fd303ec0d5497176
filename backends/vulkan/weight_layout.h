// The regions of device memory that a model's weights take, and which are whose.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "device.h"

namespace sparkinfer::vulkan {

struct WeightLayout {
    // A matrix that no buffer holds is cut into pieces: between its slabs, or into bands of rows if
    // it has only one.
    struct Share {
        size_t first = 0, pieces = 0;  // among `room_sizes` if it is streamed, else among `sizes`
        uint64_t piece_strips = 0;
        std::optional<size_t> table = {};  // of its slabs or bands, among `sizes`
    };

    WeightLayout(const si_model_desc& desc, uint64_t largest_buffer);

    std::vector<uint64_t> sizes;
    std::vector<uint64_t> room_sizes;  // where one op's streamed weights lie while it runs
    std::vector<Share> shares;
    std::map<si_type, size_t> codebooks;
};

}  // namespace sparkinfer::vulkan
