#include <utility>

#include "common/plan_walk.h"
#include "plan/passes.h"

namespace sparkinfer {
namespace {

// Also renumbers the values in the order of their first appearance.
void drop_unused_values(Plan& plan) {
    std::vector<int32_t> renamed(plan.values.size(), SI_NONE);
    std::vector<si_value> kept;
    const auto rename = [&](int32_t& value) {
        if (renamed[value] == SI_NONE) {
            renamed[value] = static_cast<int32_t>(kept.size());
            kept.push_back(plan.values[value]);
        }
        value = renamed[value];
    };
    for (si_op& op : plan.ops) {
        for_each_input(op, rename);
        for_each_output(op, rename);
    }
    if (plan.input != SI_NONE) rename(plan.input);
    if (plan.tap != SI_NONE) rename(plan.tap);
    for (int32_t& value : plan.given) rename(value);
    for (int32_t& value : plan.returned) rename(value);
    plan.values = std::move(kept);
}

// Op indices, both included.
struct Lifetime {
    size_t first = 0, last = 0;
};

std::vector<Lifetime> find_lifetimes(const Plan& plan) {
    std::vector<Lifetime> lifetimes(plan.values.size());
    for (size_t i = plan.ops.size(); i-- > 0;) {
        const si_op& op = plan.ops[i];
        const bool may_be_redone = op.kind == SI_OP_NORM || op.kind == SI_OP_ROUTE;
        size_t inputs_needed_until = i;
        for_each_output(op, [&](int32_t value) {
            Lifetime& lifetime = lifetimes[value];
            lifetime = {i, std::max(lifetime.last, i)};
            if (may_be_redone) inputs_needed_until = std::max(inputs_needed_until, lifetime.last);
        });
        for_each_input(op, [&](int32_t value) {
            lifetimes[value].last = std::max(lifetimes[value].last, inputs_needed_until);
        });
    }
    return lifetimes;
}

// The latest value in a buffer.
struct Tenant {
    si_value value;
    Lifetime lifetime;
};

bool may_follow(const Tenant& earlier, const Tenant& later, size_t head_begin) {
    const auto in_head = [&](const Tenant& tenant) { return tenant.lifetime.first >= head_begin; };
    const si_value& a = earlier.value;
    const si_value& b = later.value;
    return earlier.lifetime.last < later.lifetime.first && in_head(earlier) == in_head(later) &&
           !a.exposed && !b.exposed && a.kind == b.kind && a.width == b.width && a.slots == b.slots;
}

}  // namespace

void assign_buffers(Plan& plan) {
    drop_unused_values(plan);
    const std::vector<Lifetime> lifetimes = find_lifetimes(plan);
    std::vector<Tenant> buffers;
    for (size_t i = 0; i < plan.values.size(); ++i) {
        const Tenant tenant{plan.values[i], lifetimes[i]};
        const auto vacant = std::ranges::find_if(buffers, [&](const Tenant& earlier) {
            return may_follow(earlier, tenant, plan.head_begin);
        });
        plan.values[i].buffer = static_cast<uint32_t>(vacant - buffers.begin());
        if (vacant == buffers.end()) {
            buffers.push_back(tenant);
        } else {
            *vacant = tenant;
        }
    }
    plan.buffer_count = static_cast<uint32_t>(buffers.size());
}

}  // namespace sparkinfer
