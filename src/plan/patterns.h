// The patterns of the table in passes.cpp. Each looks at one op, and rewrites what it finds there.
#pragma once

#include <span>
#include <string>

#include "common/plan_facts.h"
#include "plan/plan_data.h"

namespace sparkinfer {

// A plan during one pass. Ops keep their places until the pass ends, even those that it removes.
class Rewrite {
public:
    Rewrite(Plan& of_plan, std::span<const si_weight> its_weights);

    [[nodiscard]] bool is_narrow(const si_op& op) const { return !is_wide(view_of(plan), op); }
    // These two tell of the plan as the pass found it. A value's writer may be null.
    [[nodiscard]] si_op* writer(int32_t value) const { return writers_[value]; }
    [[nodiscard]] const std::vector<si_op*>& readers(int32_t value) const {
        return readers_[value];
    }
    // Whether the host or any op but this one reads the value, which may be SI_NONE.
    [[nodiscard]] bool is_read_beyond(int32_t value, const si_op& op) const;

    void remove(const si_op& op) { is_removed_[&op - plan.ops.data()] = true; }
    void finish();

    Plan& plan;
    const std::span<const si_weight> weights;

private:
    std::vector<si_op*> writers_;
    std::vector<std::vector<si_op*>> readers_;
    std::vector<bool> is_removed_;
};

// Each returns whether it has changed anything.

// A value is quantised once for all readers that take the same kind.
bool merge_quantise_ops(Rewrite& rewrite, si_op& op);
// A norm with exactly one quantise op writes the packed value itself.
bool fold_quantise_into_norm(Rewrite& rewrite, si_op& op);
// A producer whose only reader is a quantise op writes that op's output.
bool fold_quantise_into_producer(Rewrite& rewrite, si_op& op);

// plan.h says what each of these fusions makes.
bool fuse_prepared_experts(Rewrite& rewrite, si_op& op);
bool mark_fixed_shape(Rewrite& rewrite, si_op& op);
bool fuse_norm(Rewrite& rewrite, si_op& op);
bool fuse_route(Rewrite& rewrite, si_op& op);
bool look_ahead(Rewrite& rewrite, si_op& op);

// Why an op keeps its whole plan from taking prepared experts, or else nothing.
std::string prepared_experts_objection(const Rewrite& rewrite, const si_op& op);

}  // namespace sparkinfer
