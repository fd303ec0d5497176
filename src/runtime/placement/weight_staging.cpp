#include "runtime/placement/weight_staging.h"

#include <algorithm>
#include <ranges>

#include "blocks/blocks.h"
#include "common/plan_facts.h"
#include "cpu_backend.h"

namespace sparkinfer {
namespace {

uint64_t in_cache_lines(uint64_t bytes) {
    constexpr uint64_t kLine = 64;
    return (bytes + kLine - 1) / kLine * kLine;
}

// Calls visit(index in the model, bytes) for each share that the part needs no copy of.
template <class Visit>
void for_each_in_place(const PlannedModel& part, const Visit& visit) {
    if (part.device.backend != BackendKind::kCpu) return;
    const std::vector<bool> in_place = cpu_reads_in_place(part.desc);
    for (uint32_t i = 0; i < in_place.size(); ++i) {
        if (in_place[i] && !is_borrowed(part.desc, i) && split::is_one_piece(part.shares[i]))
            visit(static_cast<int32_t>(part.shares[i].source), weight_bytes(part.weights[i]));
    }
}

WeightHome choose_home(const WeightStep& step, FileAccess access) {
    if (access == FileAccess::kMap && (step.is_streamed || step.in_place_bytes != 0) &&
        step.table->stored_whole(step.index)) {
        return WeightHome::kMapped;
    }
    // A part that reads just a piece of a weight had better copy that piece.
    return step.is_streamed || step.in_place_bytes >= step.bytes ? WeightHome::kOwned
                                                                 : WeightHome::kStaged;
}

std::vector<WeightStep> list_steps(uint32_t model, const WeightTable& table,
                                   std::span<const PlannedModel> parts, FileAccess access) {
    std::vector<WeightStep> steps;
    for (int32_t i = 0; i < std::ssize(table.entries()); ++i)
        steps.push_back({model, &table, i, weight_bytes(table[i])});
    for (const PlannedModel& part : parts) {
        for_each_in_place(
            part, [&](int32_t index, uint64_t bytes) { steps[index].in_place_bytes += bytes; });
        for (size_t i = 0; i < part.shares.size(); ++i) {
            WeightStep& step = steps[part.shares[i].source];
            step.is_streamed |= part.weights[i].role == SI_WEIGHT_STREAMED;
            step.is_gathered |= !split::is_one_piece(part.shares[i]);
        }
    }
    for (WeightStep& step : steps) step.home = choose_home(step, access);
    return steps;
}

// The staging buffer is as large as the largest weight. Weights lie in turn at its start and behind
// the one before, so that most of each can be read while the backend takes that one.
void place_steps(LoadOrder& order) {
    auto staged = order.steps | std::views::filter([](const WeightStep& step) {
                      return step.home == WeightHome::kStaged;
                  });
    uint64_t capacity = 0, behind = 0;
    for (const WeightStep& step : staged) capacity = std::max(capacity, in_cache_lines(step.bytes));
    for (WeightStep& step : staged) {
        step.offset = std::min(behind, capacity - in_cache_lines(step.bytes));
        behind = step.offset == 0 ? in_cache_lines(step.bytes) : 0;
    }
    uint64_t used = 0;
    for (WeightStep& step : order.steps | std::views::reverse) {
        if (step.home == WeightHome::kStaged) used = std::max(used, step.offset + step.bytes);
        step.staging_bytes = used;
    }
    for (WeightStep& step : order.steps) {
        if (step.home != WeightHome::kOwned) continue;
        step.offset = order.owned_bytes;
        order.owned_bytes += in_cache_lines(step.bytes);
    }
}

// Staging can use the room of the weights that are still to come to the host.
uint64_t passing_bytes(const LoadOrder& order, bool on_cpu) {
    uint64_t most = 0, to_come = 0, read_ahead = 0;
    for (const WeightStep& step : order.steps | std::views::reverse) {
        const uint64_t needed =
            step.staging_bytes + read_ahead + (step.is_gathered ? step.bytes : 0);
        most = std::max(most, needed - std::min(needed, to_come));
        read_ahead = step.home == WeightHome::kOwned ? step.bytes : 0;
        to_come += on_cpu && step.home == WeightHome::kStaged ? step.bytes : read_ahead;
    }
    return most;
}

void count_mapped(PlannedModel& part, const WeightTable& table) {
    part.mapped_bytes = 0;
    for_each_in_place(part, [&](int32_t index, uint64_t bytes) {
        if (table.stored_whole(index)) part.mapped_bytes += bytes;
    });
}

}  // namespace

LoadOrder order_weights(const Arrangement& arrangement, const ModelDescription& model,
                        const ModelDescription* drafter, FileAccess access,
                        std::optional<size_t> rank) {
    const std::span parts(arrangement.parts);
    LoadOrder order{
        list_steps(split::kTarget, model.weights, rank ? parts.subspan(*rank, 1) : parts, access)};
    if (drafter != nullptr) {
        for (const WeightStep& step :
             list_steps(split::kCompanion, drafter->weights, {&arrangement.drafter, 1}, access)) {
            if (!is_borrowed(arrangement.drafter.desc, step.index)) order.steps.push_back(step);
        }
    }
    // A staged weight is in memory twice, so those go first, and the largest while there is room.
    std::ranges::stable_sort(order.steps, std::greater{}, [&](const WeightStep& step) {
        return std::pair(!rank && step.home == WeightHome::kStaged, step.bytes);
    });
    place_steps(order);
    return order;
}

void count_host_weights(Arrangement& arrangement, const ModelDescription& model,
                        const ModelDescription* drafter, FileAccess access,
                        std::optional<size_t> rank) {
    const LoadOrder order = order_weights(arrangement, model, drafter, access, rank);
    arrangement.passing_bytes =
        passing_bytes(order, !rank && arrangement.parts[0].device.backend == BackendKind::kCpu);
    arrangement.streamed_bytes = 0;
    for (const WeightStep& step : order.steps) {
        if (step.home == WeightHome::kOwned)
            arrangement.streamed_bytes += step.bytes - std::min(step.bytes, step.in_place_bytes);
    }
    if (access != FileAccess::kMap) return;
    for (PlannedModel& part : arrangement.parts) count_mapped(part, model.weights);
    if (drafter != nullptr) count_mapped(arrangement.drafter, drafter->weights);
}

}  // namespace sparkinfer
