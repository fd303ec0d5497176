// Where each weight lies in host memory as it is loaded, and how much of that memory loading takes.
#pragma once

#include <optional>
#include <vector>

#include "runtime/placement/arrangement.h"

namespace sparkinfer {

enum class WeightHome : uint8_t {
    kStaged,  // in a buffer that later weights reuse, since the backend makes its own copy
    kOwned,   // in the library's memory, where the CPU or a streaming GPU goes on reading it
    kMapped,  // likewise, but in a mapping of its file
};

struct WeightStep {
    uint32_t model;  // split::kTarget or split::kCompanion
    const WeightTable* table;
    int32_t index;
    uint64_t bytes;
    WeightHome home = WeightHome::kStaged;
    uint64_t offset = 0;          // in the staging buffer, or in the owned memory
    uint64_t staging_bytes = 0;   // of the buffer, that this step and the later ones use
    uint64_t in_place_bytes = 0;  // that CPU parts would read where they lie, and count as theirs
    bool is_streamed = false;
    bool is_gathered = false;  // ranks copy their shares out of it before they load them
};

struct LoadOrder {
    std::vector<WeightStep> steps;
    uint64_t owned_bytes = 0;
};

// In both, `drafter` is null unless there is one with weights. A `rank` is the only part that this
// process has, and all ranks get the same order.
LoadOrder order_weights(const Arrangement& arrangement, const ModelDescription& model,
                        const ModelDescription* drafter, FileAccess access,
                        std::optional<size_t> rank);

// Sets the arrangement's passing and streamed bytes, and the mapped bytes of its parts.
void count_host_weights(Arrangement& arrangement, const ModelDescription& model,
                        const ModelDescription* drafter, FileAccess access,
                        std::optional<size_t> rank);

}  // namespace sparkinfer
