// What a split model needs of a backend: exchanges, and streamed weights.
#include "conformance/suite.h"

namespace sparkinfer::conformance {
namespace {

// Each output value depends on its row, its place and every input.
void shuffle(const exec::Trade& trade) {
    const si_exchange& op = *trade.op;
    for (size_t out = 0; out < op.output_count; ++out) {
        const size_t width = trade.plan->values[op.outputs[out]].width;
        for (size_t i = 0; i < trade.rows * width; ++i) {
            float sum = 0;
            for (size_t in = 0; in < op.input_count; ++in) {
                const size_t size = trade.plan->values[op.inputs[in]].width;
                sum +=
                    trade.inputs[in][i / width * size + (5 * (i % width) + out + op.link) % size];
            }
            trade.outputs[out][i] = sum;
        }
    }
}

int32_t add_product(Sketch& plan, const char* name, int32_t input, uint32_t rows,
                    int32_t residual = SI_NONE) {
    const si_product product = plan.product(name, SI_TYPE_F32, input, rows);
    const int32_t output = plan.value(SI_VALUE_F32, rows);
    plan.add_matmul({{product, kNoProduct, residual, output}});
    return output;
}

// One product runs between the two halves of the first exchange.
void two_exchanges(Sketch& plan) {
    constexpr uint32_t kWidth = 288;
    const si_norm norm{plan.input("x", kWidth),
                       plan.vector("norm", kWidth, fill_between(0.5F, 1.5F)),
                       plan.value(SI_VALUE_F32, kWidth), SI_NONE, 1e-5F};
    plan.add(SI_OP_NORM).norm = norm;
    const int32_t few = add_product(plan, "few", norm.output, 7);
    const si_exchange first{
        2, 2, {norm.output, few}, {plan.value(SI_VALUE_F32, 96), plan.output("odd", 33)}, 0};
    plan.add(SI_OP_SEND).exchange = first;
    const int32_t meanwhile = add_product(plan, "meanwhile", norm.output, 64);
    plan.add(SI_OP_RECEIVE).exchange = first;
    const si_exchange second{1,
                             1,
                             {add_product(plan, "after", first.outputs[0], 64, meanwhile)},
                             {plan.output("y", 300)},
                             1};
    for (const si_op_kind kind : {SI_OP_SEND, SI_OP_RECEIVE}) plan.add(kind).exchange = second;
    plan.peer = {shuffle};
}

// A gated shared expert, as it follows experts on the CPU.
void lone_expert(Sketch& plan) {
    const si_route route{plan.input("gate", 1),
                         plan.value(SI_VALUE_ROUTES, 1),
                         0,
                         SI_SCORING_SIGMOID,
                         SI_NONE,
                         1,
                         SI_NONE};
    plan.add(SI_OP_ROUTE).route = route;
    const si_expert_down down{route.output,
                              plan.product("down", SI_TYPE_Q8_0, plan.input("hidden", 512), 96),
                              kNoProduct,
                              SI_NONE,
                              plan.input("residual", 96, fill_between(-0.1F, 0.1F)),
                              plan.output("y", 96)};
    plan.add(SI_OP_EXPERT_DOWN).expert_down = down;
}

// Three ops take turns in whatever room a backend keeps for such weights.
void streamed_experts(Sketch& plan) {
    constexpr uint32_t kExperts = 5, kWidth = 256;
    const bool is_wide = plan.built().is_wide;
    const auto product = [&](const std::string& name, si_type type, int32_t input, uint32_t rows,
                             uint32_t slabs) {
        const si_product made =
            plan.product(name + (is_wide ? " streamed" : ""), type, input, rows, slabs);
        if (is_wide) plan.weight(made.weight).shape.role = SI_WEIGHT_STREAMED;
        return made;
    };
    const si_route route{plan.input("router", kExperts),
                         plan.value(SI_VALUE_ROUTES, 2),
                         1,
                         SI_SCORING_SOFTMAX,
                         SI_NONE,
                         1,
                         SI_NONE};
    plan.add(SI_OP_ROUTE).route = route;
    const int32_t x = plan.input("x", kWidth);
    const si_expert_up up{route.output,
                          product("gate", SI_TYPE_Q4_K, x, 64, kExperts),
                          product("up", SI_TYPE_Q4_K, x, 64, kExperts),
                          plan.value(SI_VALUE_F32, 64, 2),
                          {}};
    plan.add(SI_OP_EXPERT_UP).expert_up = up;
    const si_expert_down down{route.output, product("down", SI_TYPE_Q8_0, up.output, 96, kExperts),
                              kNoProduct,   SI_NONE,
                              SI_NONE,      plan.output("y", 96)};
    plan.add(SI_OP_EXPERT_DOWN).expert_down = down;
    plan.add_matmul(
        {{product("dense", SI_TYPE_Q6_K, x, 48, 1), kNoProduct, SI_NONE, plan.output("z", 48)}});
}

}  // namespace

void check_exchange(Suite& suite) {
    suite.check_both_plans("exchange", two_exchanges, kF32Sums, {37});
    suite.check_widths("exchange", two_exchanges);
    suite.check_both_plans("exchange/lone_expert", lone_expert, kF32Sums, {37});
    suite.check("exchange/streamed_weights", [&] {
        const Script script = [](Runner& runner) {
            runner.wide(37);
            runner.narrow({2});
            runner.wide(18);
        };
        return suite.expect_reference(Network(suite.traits, streamed_experts), script,
                                      suite.for_wide(requantised(kF32Sums)));
    });
}

}  // namespace sparkinfer::conformance
