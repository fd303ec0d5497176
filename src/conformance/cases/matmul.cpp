// Dense products. Their inputs are given, so both sides quantise them alike and only sums differ.
#include "blocks/blocks.h"
#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

struct Shape {
    si_type type;
    uint32_t columns, rows;
};

Recipe plain(Shape shape) {
    return [=](Sketch& plan) {
        const si_product product =
            plan.product("w", shape.type, plan.input("x", shape.columns), shape.rows);
        plan.add_matmul({{product, kNoProduct, SI_NONE, plan.output("y", shape.rows)}});
    };
}

si_product with_bias(Sketch& plan, si_product product) {
    const Weight& weight = plan.weight(product.weight);
    product.bias = plan.vector(weight.name + " bias", weight.shape.rows, fill_between(-1, 1));
    return product;
}

// Four projections of three inputs; the first two share one packed value.
void mixed(Sketch& plan) {
    const int32_t first = plan.input("first", 256);
    const int32_t packed = plan.packed(first, SI_TYPE_Q4_K);
    plan.add_matmul({
        {plan.product("a", SI_TYPE_Q4_K, packed, 72), kNoProduct, SI_NONE, plan.output("a", 72)},
        {with_bias(plan, plan.product("b", SI_TYPE_Q6_K, packed, 17)), kNoProduct, SI_NONE,
         plan.output("b", 17)},
        {plan.product("c", SI_TYPE_F32, plan.input("second", 256), 1), kNoProduct, SI_NONE,
         plan.output("c", 1)},
        {plan.product("d", SI_TYPE_BF16, plan.input("third", 256), 6), kNoProduct,
         plan.input("residual", 6), plan.output("d", 6)},
    });
}

Recipe biased_with_residual(Shape shape) {
    return [=](Sketch& plan) {
        const si_product product = with_bias(
            plan, plan.product("w", shape.type, plan.input("x", shape.columns), shape.rows));
        plan.add_matmul({{product, kNoProduct, plan.input("residual", shape.rows),
                          plan.output("y", shape.rows)}});
    };
}

struct Gated {
    si_type gate, up;
    uint32_t columns;
    bool biased = false;
};
constexpr uint32_t kGatedRows = 96;

// With `memo`, gate and up read one packed value if their types allow; without, each has its own.
void add_gated(Sketch& plan, const Gated& gated, bool memo, int32_t residual, int32_t output) {
    const int32_t x = plan.input("x", gated.columns);
    si_product gate = plan.product("gate", gated.gate, x, kGatedRows);
    const bool shares = memo && plan.input_kind(gated.gate) == plan.input_kind(gated.up);
    si_product up = plan.product("up", gated.up, shares ? gate.input : x, kGatedRows);
    if (gated.biased) {
        gate = with_bias(plan, gate);
        up = with_bias(plan, up);
    }
    plan.add_matmul({{gate, up, residual, output}});
}

void check_gated(Suite& suite, const Gated& gated) {
    const std::string name =
        concat("matmul/gated/", type_name(gated.gate), '+', type_name(gated.up));
    const Recipe floats = [&](Sketch& plan) {
        const int32_t residual = gated.biased ? plan.input("residual", kGatedRows) : SI_NONE;
        add_gated(plan, gated, true, residual, plan.output("y", kGatedRows));
    };
    suite.check_both_plans(name, floats, kF32Sums);
    suite.check_fold(name, [&](Sketch& plan, bool folded) {
        const int32_t output =
            plan.value(folded ? plan.input_kind(SI_TYPE_Q8_0) : SI_VALUE_F32, kGatedRows);
        add_gated(plan, gated, folded, SI_NONE, output);
        plan.show("shown", output, SI_TYPE_Q8_0);
    });
    if (gated.biased) suite.check_widths(name, floats);
}

}  // namespace

void check_matmul(Suite& suite) {
    for (const TypeTraits& traits : kTypes) {
        const auto fitted = [&](uint32_t columns, uint32_t rows) {
            const uint32_t blocks = (columns + traits.block_values - 1) / traits.block_values;
            return plain({traits.type, blocks * traits.block_values, rows});
        };
        const std::string name = concat("matmul/", traits.name);
        suite.check_both_plans(name, fitted(576, 43), kF32Sums, {37, 150});
        suite.check_widths(name, fitted(352, 19));
        suite.check_both_plans(name + "/long_row", fitted(4352, 1), kF32Sums);
        suite.check_both_plans(name + "/short_rows", fitted(96, 150), kF32Sums);
    }
    for (const Shape shape : {Shape{SI_TYPE_Q8_0, 960, 70},
                              {SI_TYPE_BF16, 960, 33},
                              {SI_TYPE_Q5_0, 32, 5},
                              {SI_TYPE_NVFP4, 320, 21},
                              {SI_TYPE_Q4_K, 2560, 18}}) {
        suite.check_both_plans(concat("matmul/bias_residual/", type_name(shape.type)),
                               biased_with_residual(shape), kF32Sums);
    }
    suite.check_both_plans("matmul/mixed", mixed, kF32Sums);
    suite.check_widths("matmul/mixed", mixed);
    // Inputs too long to be staged whole, and more strips than the device takes at a time.
    for (const Shape shape :
         {Shape{SI_TYPE_Q6_K, 7424, 40}, {SI_TYPE_F16, 2336, 21}, {SI_TYPE_Q4_0, 800, 1100}}) {
        suite.check_widths(concat("matmul/large/", type_name(shape.type)),
                           biased_with_residual(shape));
    }
    for (const Gated& gated : {Gated{SI_TYPE_Q4_K, SI_TYPE_Q4_K, 512},
                               {SI_TYPE_Q5_K, SI_TYPE_Q6_K, 256},
                               {SI_TYPE_Q8_0, SI_TYPE_Q4_1, 96, true},
                               {SI_TYPE_NVFP4, SI_TYPE_NVFP4, 192, true},
                               {SI_TYPE_MQ4V2, SI_TYPE_MQ4V2, 512},
                               {SI_TYPE_FP8, SI_TYPE_FP8, 192},
                               {SI_TYPE_BF16, SI_TYPE_BF16, 160},
                               {SI_TYPE_F16, SI_TYPE_Q5_0, 96, true},
                               {SI_TYPE_IQ3_XXS, SI_TYPE_IQ2_S, 768, true},
                               {SI_TYPE_F32, SI_TYPE_F32, 64}}) {
        check_gated(suite, gated);
    }
}

}  // namespace sparkinfer::conformance
