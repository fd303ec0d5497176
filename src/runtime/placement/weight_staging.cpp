#include "runtime/placement/weight_staging.h"

#include <algorithm>
#include <iterator>

#include "blocks/blocks.h"
#include "common/plan_facts.h"
#include "cpu_backend.h"
#include "platform/pages.h"

namespace sparkinfer {
namespace {

std::vector<std::span<const uint8_t>> files_of(const ModelDescription& model,
                                               const ModelDescription* drafter) {
    auto files = model.files.contents;
    if (drafter != nullptr) std::ranges::copy(drafter->files.contents, std::back_inserter(files));
    return files;
}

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

struct Passing {
    uint64_t bytes;
    bool is_mapped;
    bool is_gathered = false;  // ranks copy their shares out of it before they load them
};

std::vector<Passing> list_passing(const Arrangement& arrangement, const ModelDescription& model,
                                  const ModelDescription* drafter) {
    std::vector<Passing> weights;
    const auto add = [&](const WeightTable& table, int32_t index) {
        weights.push_back({weight_bytes(table[index]), table.is_mapped(index)});
    };
    for (int32_t i = 0; i < std::ssize(model.weights.entries()); ++i) add(model.weights, i);
    for (const split::Share& share : arrangement.parts[0].shares)
        weights[share.source].is_gathered |= !split::is_one_piece(share);
    for (int32_t i = 0; drafter != nullptr && i < std::ssize(drafter->weights.entries()); ++i) {
        if (!is_borrowed(arrangement.drafter.desc, i)) add(drafter->weights, i);
    }
    return weights;
}

}  // namespace

uint64_t file_bytes(const ModelDescription& model, const ModelDescription* drafter) {
    uint64_t bytes = 0;
    for (const auto file : files_of(model, drafter)) bytes += file.size();
    return bytes;
}

uint64_t copy_bytes(const Arrangement& arrangement, const ModelDescription& model,
                    const ModelDescription* drafter) {
    uint64_t counted = 0;
    for (const PlannedModel& part : arrangement.parts)
        counted += bytes_left_in_files(part, model.weights);
    if (drafter != nullptr) counted += bytes_left_in_files(arrangement.drafter, drafter->weights);
    // Ranks each count a weight that they all read.
    const uint64_t files = file_bytes(model, drafter);
    return files - std::min(counted, files);
}

// Each weight passes through whole, the largest first, and on the CPU it can use the room of those
// that are still to come.
uint64_t passing_bytes(const Arrangement& arrangement, const ModelDescription& model,
                       const ModelDescription* drafter, FileAccess access) {
    std::vector<Passing> weights = list_passing(arrangement, model, drafter);
    std::ranges::stable_sort(weights, std::greater{}, &Passing::bytes);
    std::ranges::reverse(weights);  // the last to load comes first, also among equals
    const bool on_cpu = arrangement.parts[0].device.backend == BackendKind::kCpu;
    const bool copies = access == FileAccess::kCopy;
    uint64_t most = 0, to_come = 0;
    for (const Passing& each : weights) {
        // A mapped one that follows a larger one is an embedding, which stays in the file.
        const bool stays = on_cpu && !each.is_gathered && &each != &weights.back();
        const uint64_t source = each.is_mapped && (copies || stays) ? 0 : each.bytes;
        const uint64_t needed = source + (each.is_gathered ? each.bytes : 0);
        most = std::max(most, needed - std::min(needed, to_come));
        if (on_cpu && !(copies && each.is_mapped)) to_come += each.bytes;
    }
    return most;
}

ReleasePages page_releaser(const ModelDescription& model, const ModelDescription* drafter) {
    auto files = files_of(model, drafter);
    if (model.files.access == FileAccess::kCopy) files.clear();
    return [files = std::move(files)](std::span<const uint8_t> part) {
        for (const auto file : files) release_mapped_pages(file, part);
    };
}

}  // namespace sparkinfer
