#include "gpu/value_places.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "common/plan_walk.h"

namespace sparkinfer::gpu {
namespace {

// The values of one shape in one of the plan's buffers.
struct Group {
    uint64_t offset = 0, bytes = 0;
    std::vector<bool> live;  // by op

    [[nodiscard]] bool meets(const Group& other) const {
        for (size_t i = 0; i < live.size(); ++i) {
            if (live[i] && other.live[i]) return true;
        }
        return false;
    }
};

// Op indices, the end excluded.
struct Lifetime {
    uint32_t begin = 0, end = 0;
};

std::vector<Lifetime> find_lifetimes(const si_plan& plan) {
    std::vector<Lifetime> lifetimes(plan.value_count);
    for (uint32_t i = 0; i < plan.op_count; ++i) {
        for_each_output(plan.ops[i], [&](int32_t value) { lifetimes[value] = {i, i + 1}; });
        for_each_input(plan.ops[i], [&](int32_t value) { lifetimes[value].end = i + 1; });
    }
    return lifetimes;
}

// Padding is never written, and must stay zero.
bool keeps_its_memory(const si_value& value) {
    const bool packed = value.kind == SI_VALUE_Q8 || value.kind == SI_VALUE_F16;
    return value.exposed != 0 || (packed && value.width % kTileColumns != 0);
}

// Largest first, each at the lowest place that is free while it lives.
uint64_t place_groups(std::vector<Group*> groups) {
    std::ranges::stable_sort(groups, std::greater{}, &Group::bytes);
    std::vector<const Group*> placed;  // by offset
    uint64_t end = 0;
    for (Group* group : groups) {
        for (const Group* other : placed) {
            if (other->offset < group->offset + group->bytes && group->meets(*other)) {
                group->offset = std::max(group->offset, other->offset + other->bytes);
            }
        }
        placed.insert(std::ranges::upper_bound(placed, group->offset, {}, &Group::offset), group);
        end = std::max(end, group->offset + group->bytes);
    }
    return end;
}

}  // namespace

ValuePlaces place_values(const si_plan& plan) {
    const std::vector<Lifetime> lifetimes = find_lifetimes(plan);
    std::map<std::tuple<uint32_t, si_value_kind, uint32_t, uint32_t>, Group> groups;
    std::vector<Group*> group_of, distinct;
    for (uint32_t i = 0; i < plan.value_count; ++i) {
        const si_value& value = plan.values[i];
        const auto [entry, is_new] =
            groups.try_emplace({value.buffer, value.kind, value.width, value.slots});
        Group& group = *group_of.emplace_back(&entry->second);
        const uint64_t rows = lifetimes[i].begin < plan.head_begin || value.exposed != 0
                                  ? plan.max_rows
                                  : SI_NARROW_ROWS;
        if (is_new) {
            const uint64_t bytes = rows * value.slots * vector_bytes(value.kind, value.width);
            group.bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
            // Narrow kernels redo norms and routing, and so read values past their last op.
            group.live.resize(plan.op_count, rows <= SI_NARROW_ROWS || keeps_its_memory(value));
            distinct.push_back(&group);
        }
        std::fill(group.live.begin() + lifetimes[i].begin, group.live.begin() + lifetimes[i].end,
                  true);
    }
    ValuePlaces places{{}, place_groups(distinct)};
    for (const Group* group : group_of) places.offsets.push_back(group->offset);
    return places;
}

}  // namespace sparkinfer::gpu
