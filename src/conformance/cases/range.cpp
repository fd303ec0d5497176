// Weights and activations that F16 cannot hold. Products must be as exact as ever, and attention
// must give NaNs rather than a wrong number.
#include "conformance/cases/range.h"

#include <algorithm>
#include <cmath>

#include "blocks/blocks.h"
#include "conformance/cases/mixers.h"
#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

constexpr uint32_t kColumns = 256, kOutputs = 32, kRows = 37;
constexpr float kHuge = 0x1p24F, kTiny = 0x1p-24F;

// Each row has a size of its own, and some have one value that dwarfs the rest.
Fill fill_of_sizes(std::vector<int> exponents) {
    return [exponents = std::move(exponents)](Random& random, std::span<float> row) {
        fill_activations(random, row);
        const int exponent = exponents[random.below(static_cast<uint32_t>(exponents.size()))];
        if (random.below(4) == 0) row[random.below(static_cast<uint32_t>(row.size()))] *= 64;
        for (float& value : row) value = std::ldexp(value, exponent);
    };
}

const std::vector<int> kAnySize = {-22, -16, -9, 0, 12, 17, 22};

// A comparison is relative to the largest rows, so each row is first brought to unit size.
void show_normalised(Sketch& plan, int32_t value) {
    const uint32_t width = plan.width(value);
    const si_norm norm{value, plan.vector("ones", width, fill_between(1, 1)),
                       plan.output("y", width), SI_NONE, 0};
    plan.add(SI_OP_NORM).norm = norm;
}

void show_product(Sketch& plan, si_type type, int32_t input, float length = 1) {
    const si_product product = plan.product("w", type, input, kOutputs);
    plan.resize_matrix(product.weight, length);
    const int32_t sums = plan.value(SI_VALUE_F32, kOutputs);
    plan.add_matmul({{product, kNoProduct, SI_NONE, sums}});
    show_normalised(plan, sums);
}

// The lengths of rows that a type can store and F16 cannot, or only just can.
std::vector<float> extreme_lengths(si_type type) {
    switch (type) {
        case SI_TYPE_F16: return {1};
        case SI_TYPE_F32:
        case SI_TYPE_BF16:
        case SI_TYPE_FP8:
        case SI_TYPE_MXFP4:
        case SI_TYPE_NVFP4: return {kHuge, kTiny};
        case SI_TYPE_Q4_1:
        case SI_TYPE_Q5_1:
        case SI_TYPE_MQ4V2: return {0x1p18F};
        default: return {0x1p20F};
    }
}

Recipe normalised(float size) {
    return [=](Sketch& plan) {
        const si_value_kind kind = plan.input_kind(SI_TYPE_BF16);
        const int32_t x = plan.input("x", 2 * kColumns), result = plan.value(kind, 2 * kColumns);
        const si_norm norm{x, plan.vector("norm", 2 * kColumns, fill_between(size, 2 * size)),
                           kind == SI_VALUE_F32 ? result : SI_NONE,
                           kind == SI_VALUE_F32 ? SI_NONE : result, 1e-6F};
        plan.add(SI_OP_NORM).norm = norm;
        show_product(plan, SI_TYPE_BF16, result);
    };
}

Recipe experts(si_type type, float up_length) {
    return [=](Sketch& plan) {
        constexpr uint32_t kCount = 3, kUsed = 2, kHidden = 64;
        const int32_t routes = plan.value(SI_VALUE_ROUTES, kUsed);
        const si_route route{
            plan.input("router", kCount), routes, 1, SI_SCORING_SOFTMAX, SI_NONE, 1, SI_NONE};
        plan.add(SI_OP_ROUTE).route = route;
        const int32_t x = plan.input("x", kColumns, fill_of_sizes({-12, 0}));
        const si_product gate = plan.product("gate", type, x, kHidden, kCount),
                         up = plan.product("up", type, gate.input, kHidden, kCount);
        plan.resize_matrix(up.weight, up_length);
        const int32_t hidden = plan.value(plan.input_kind(SI_TYPE_BF16), kHidden, kUsed);
        plan.add(SI_OP_EXPERT_UP).expert_up = {routes, gate, up, hidden, {}};
        const si_product down = plan.product("down", SI_TYPE_BF16, hidden, kOutputs, kCount);
        plan.resize_matrix(down.weight, 1 / up_length);
        const int32_t sums = plan.value(SI_VALUE_F32, kOutputs);
        plan.add(SI_OP_EXPERT_DOWN).expert_down = {routes,  down,    kNoProduct,
                                                   SI_NONE, SI_NONE, sums};
        show_normalised(plan, sums);
    };
}

// Two products follow each other in most of these cases, each with rounded operands.
void check_wide(Suite& suite, const std::string& name, const Recipe& recipe,
                Tolerance tolerance = requantised(kF16Operands)) {
    suite.check("range/" + name, [&] {
        const Script script = [](Runner& runner) { runner.wide(kRows); };
        return suite.expect_reference(Network(suite.traits, recipe), script, tolerance);
    });
}

void check_products(Suite& suite) {
    for (const TypeTraits& traits : kTypes) {
        for (const float length : extreme_lengths(traits.type)) {
            const Recipe recipe = [&](Sketch& plan) {
                show_product(plan, traits.type, plan.input("x", kColumns, fill_of_sizes(kAnySize)),
                             length);
            };
            check_wide(suite, concat(traits.name, length < 1 ? "/tiny" : "/huge"), recipe,
                       traits.type == SI_TYPE_F32 ? kF32Sums : suite.for_wide(kF32Sums));
        }
    }
}

void check_producers(Suite& suite, const std::string& size_name, float size) {
    const auto check = [&](const char* name, const Recipe& recipe) {
        check_wide(suite, concat(name, '/', size_name), recipe);
    };
    check("norm", normalised(size));
    check("gated", gated_beyond_f16(SI_TYPE_BF16, size, 96));
    check("long", [&](Sketch& plan) {
        show_product(plan, SI_TYPE_BF16,
                     plan.input("x", 2080, fill_of_sizes({std::ilogb(size), 0})));
    });
    check("experts", experts(SI_TYPE_MXFP4, size));
    check("delta_rule", [&](Sketch& plan) {
        plan.vector("delta rule 0 norm", 128, fill_between(size, 2 * size));
        add_delta_rule(plan, {}, Ending::kFolded);
    });
    check("channel_delta", [&](Sketch& plan) {
        plan.vector("channel delta 0 norm", 128, fill_between(size, 2 * size));
        add_channel_delta(plan, {}, Ending::kFolded);
    });
}

// Every row has an operand beyond F16, so every row of the result must say so.
void check_refused(Suite& suite, const std::string& name, si_kv_type kv_type,
                   const Recipe& recipe) {
    suite.check("range/cache/" + name, [&] {
        Network network(suite.traits, recipe);
        network.kv_type = kv_type;
        const Trace trace = suite.play(network, [](Runner& runner) {
            runner.pass(kNarrowPlan, {{3, kAllRows, 0}});
            runner.wide(kRows, 1);
        });
        for (const auto& [place, row] : trace.begin()->second) {
            if (std::ranges::all_of(row, [](float value) { return std::isfinite(value); })) {
                fail(SI_NUMERIC, "position ", place.position, " of sequence ", place.sequence,
                     " has a finite result");
            }
        }
        return "no row is finite";
    });
}

void check_caches(Suite& suite) {
    for (const si_kv_type kv_type : {SI_KV_F16, SI_KV_Q8}) {
        for (const char* operand : {"key", "value"}) {
            check_refused(suite, concat(kv_type == SI_KV_Q8 ? "q8/" : "f16/", operand), kv_type,
                          [&](Sketch& plan) {
                              add_attention(plan, {.head_size = 128});
                              plan.scale_input(concat("attention 0 ", operand), 0x1p17F);
                          });
        }
    }
    check_refused(suite, "latent", SI_KV_F16, [](Sketch& plan) {
        add_latent_attention(plan, {});
        plan.scale_input("latent attention 0 latent", kHuge);
    });
}

}  // namespace

Recipe gated_beyond_f16(si_type type, float up_length, uint32_t hidden, uint32_t paths) {
    return [=](Sketch& plan) {
        // A large gate's sign would decide between a huge result and none.
        const int32_t x = plan.input("x", kColumns, fill_of_sizes({-12, -2}));
        const si_product gate = plan.product("gate", type, x, hidden),
                         up = plan.product("up", type, gate.input, hidden);
        plan.resize_matrix(up.weight, up_length);
        const int32_t result = plan.value(plan.input_kind(SI_TYPE_BF16), hidden);
        plan.add_matmul({{gate, up, SI_NONE, result}}, paths);
        show_product(plan, SI_TYPE_BF16, result, 1 / up_length);
    };
}

void check_range(Suite& suite) {
    check_products(suite);
    check_producers(suite, "huge", kHuge);
    check_producers(suite, "tiny", kTiny);
    check_wide(suite, "attention/huge", [](Sketch& plan) {
        add_attention(plan, {.head_size = 128, .gate = Gate::kPerHead}, Ending::kFolded);
        plan.scale_input("attention 0 gate", kHuge);
    });
    check_caches(suite);
}

}  // namespace sparkinfer::conformance
