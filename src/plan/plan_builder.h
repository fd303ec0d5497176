// Appends values and the common ops to a plan. Each product gets the quantise op that it needs.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "models/model.h"
#include "plan/plan_data.h"

namespace sparkinfer {

// A row op that changes nothing, for its caller to add to.
constexpr si_row_op row_op_of(int32_t input) {
    return {input, SI_NONE, SI_NONE, SI_NONE, SI_FUNCTION_NONE, 0, 1};
}

class PlanBuilder {
public:
    PlanBuilder(const ModelDescription& model, uint32_t max_rows, bool wide_f16);

    int32_t new_value(uint32_t width, si_value_kind kind = SI_VALUE_F32, uint32_t slots = 1);
    [[nodiscard]] uint32_t width(int32_t value) const { return plan_.values[value].width; }
    // For the caller to fill in.
    si_op& emit(si_op_kind kind, const char* name) { return append_op(plan_, kind, name); }
    [[nodiscard]] uint32_t emitted(si_op_kind kind) const { return count_ops(plan_, kind); }

    [[nodiscard]] const ModelDescription& model() const { return model_; }
    int32_t new_input(uint32_t width);
    void set_tap(int32_t value);

    // For a plan that answers an exchange op: the op's next input, and its next output.
    int32_t new_given(uint32_t width);
    void add_returned(int32_t value);

    int32_t embed();
    int32_t look_up(int32_t table);
    // Ops may come between the two halves of an exchange. The second returns the outputs.
    si_op send(const char* name, uint32_t link, const std::vector<int32_t>& inputs,
               const std::vector<uint32_t>& output_widths);
    std::vector<int32_t> receive(si_op sent);
    int32_t join(const std::vector<si_part>& parts, uint32_t part_width);
    // Without a query, the op only appends. Without a key, it reads an earlier op's cache.
    int32_t attend(const Attention& layer, int32_t query, int32_t key, int32_t value, int32_t gate);
    int32_t norm(int32_t input, int32_t weight, std::optional<float> epsilon = {});
    // These three return the output, for which they make a value.
    int32_t row_op(const char* name, si_row_op op);
    int32_t group_norm(const char* name, si_group_norm op);
    int32_t position(const char* name, si_position op);
    si_product product(const Linear& linear, int32_t input);
    si_projection project(const Linear& linear, int32_t input);
    si_projection project_gated(const DenseFeedForward& layer, int32_t input);
    // Returns the output, or SI_NONE if there is no such weight.
    int32_t project_if_any(const Linear& linear, int32_t input,
                           std::vector<si_projection>& projections);
    // `paths` are those of the first projections, as far as `allow_paths` lets them.
    void matmul(const char* name, const std::vector<si_projection>& projections,
                const std::vector<uint32_t>& paths = {}, si_activation activation = {});

    [[nodiscard]] si_value_kind input_kind(si_type weight_type) const;
    void allow_paths(uint32_t paths) { allowed_paths_ = paths; }
    void begin_head();
    Plan finish() { return std::move(plan_); }

private:
    const ModelDescription& model_;
    bool takes_f16_;
    uint32_t allowed_paths_ = 0;
    std::vector<si_attention> caches_;  // the ops that first had them
    Plan plan_;
};

}  // namespace sparkinfer
