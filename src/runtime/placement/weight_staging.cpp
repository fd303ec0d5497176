#include "runtime/placement/weight_staging.h"

#include <algorithm>

#include "common/pass_rules.h"
#include "cpu/cpu_backend.h"
#include "formats/blocks.h"
#include "platform/pages.h"

namespace sparkinfer {

uint64_t bytes_left_in_files(const PlannedModel& part, const WeightTable& table) {
    if (part.device.backend != BackendKind::kCpu) return 0;
    const std::vector<bool> in_place = cpu_reads_in_place(part.desc);
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < in_place.size(); ++i) {
        const split::Share& share = part.shares[i];
        if (in_place[i] && !is_borrowed(part.desc, i) && split::is_one_piece(share) &&
            table.is_mapped(static_cast<int32_t>(share.source))) {
            bytes += weight_bytes(part.weights[i]);
        }
    }
    return bytes;
}

// Each weight passes through whole, the largest first, and on the CPU it can use the room of those
// that are still to come.
uint64_t passing_bytes(const WeightTable& table, BackendKind backend, FileAccess access) {
    std::vector<std::pair<uint64_t, bool>> weights;
    for (int32_t i = 0; i < std::ssize(table.entries()); ++i) {
        if (access == FileAccess::kCopy && table.is_mapped(i)) continue;
        weights.emplace_back(weight_bytes(table[i]), table.is_mapped(i));
    }
    if (weights.empty()) return 0;
    std::ranges::sort(weights);
    if (backend != BackendKind::kCpu) return weights.back().first;
    uint64_t most = 0, to_come = 0;
    for (const auto& each : weights) {
        const auto [bytes, is_mapped] = each;
        // A mapped one that follows a larger one is an embedding, which stays in the file.
        if (!is_mapped || &each == &weights.back())
            most = std::max(most, bytes - std::min(bytes, to_come));
        to_come += bytes;
    }
    return most;
}

ReleasePages page_releaser(const WeightFiles& files) {
    return files.access == FileAccess::kMap ? release_mapped_pages : nullptr;
}

}  // namespace sparkinfer
