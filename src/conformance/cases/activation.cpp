// Gated projections of each form but SwiGLU, on inputs that reach far beyond the form's bend.
#include "blocks/blocks.h"
#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

// A plain projection shares the op, and must be left alone.
void add_gated(Sketch& plan, si_type type, si_activation activation, float size, int32_t output,
               uint32_t columns = 256) {
    const int32_t x = plan.input("x", columns, fill_between(-size, size));
    const si_product gate = plan.product("gate", type, x, plan.width(output));
    const si_product up = plan.product("up", type, gate.input, plan.width(output));
    const si_product plain = plan.product("plain", SI_TYPE_F32, x, 24);
    plan.add_matmul(
        {{plain, kNoProduct, SI_NONE, plan.output("plain", 24)}, {gate, up, SI_NONE, output}}, 0,
        activation);
}

Recipe shown(si_type type, si_activation activation = kSitu, float size = 8,
             uint32_t columns = 256) {
    return [=](Sketch& plan) {
        add_gated(plan, type, activation, size, plan.output("y", 96), columns);
    };
}

}  // namespace

void check_activation(Suite& suite) {
    for (const si_type type : {SI_TYPE_F32, SI_TYPE_BF16, SI_TYPE_Q8_0, SI_TYPE_Q4_K}) {
        suite.check_both_plans(concat("situ/", type_name(type)), shown(type), kF32Sums);
    }
    // A thread takes several parts of a row, and not all threads take equally many.
    suite.check_both_plans("situ/Q8_0/long_rows", shown(SI_TYPE_Q8_0, kSitu, 8, 2432), kF32Sums);
    suite.check_both_plans("situ/large", shown(SI_TYPE_F32, kSitu, 60), kF32Sums);
    suite.check_both_plans("situ/small", shown(SI_TYPE_Q8_0, kSitu, 0.1F), kF32Sums);
    suite.check_both_plans("situ/gate_limit_alone", shown(SI_TYPE_Q8_0, {4, 0}), kF32Sums);
    for (const auto& [name, activation] :
         {std::pair{"gelu", si_activation{.gating = SI_GATING_GELU}},
          {"relu", {.gating = SI_GATING_RELU}},
          {"clamped", kClamped}}) {
        suite.check_both_plans(concat("gating/", name), shown(SI_TYPE_Q8_0, activation, 4),
                               kF32Sums);
    }
    suite.check_widths("gating", shown(SI_TYPE_Q8_0, {.gating = SI_GATING_GELU}));
    suite.check_widths("situ", shown(SI_TYPE_Q8_0));
    suite.check_fold("situ", [](Sketch& plan, bool folded) {
        const int32_t hidden =
            plan.value(folded ? plan.input_kind(SI_TYPE_Q8_0) : SI_VALUE_F32, 96);
        add_gated(plan, SI_TYPE_Q8_0, kSitu, 20, hidden);
        plan.show("shown", hidden, SI_TYPE_Q8_0);
    });
}

}  // namespace sparkinfer::conformance
