// Embed, norm, quantise and the row op.

#include <tuple>

#include "blocks/blocks.h"
#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

void check_embed(Suite& suite, si_type type) {
    suite.check(concat("embed/", type_name(type)), [&] {
        constexpr uint32_t kVocabulary = 45;
        const uint32_t width = block_values(type) > kSmallBlock ? 3 * block_values(type) : 96;
        Network network(suite.traits, [&](Sketch& plan) {
            const si_embed embed{plan.matrix("table", type, width, kVocabulary),
                                 plan.output("rows", width)};
            plan.add(SI_OP_EMBED).embed = embed;
        });
        network.token_range = kVocabulary;
        const Script script = [](Runner& runner) {
            runner.narrow({1, 16});
            runner.wide(150);
        };
        return suite.expect_reference(network, script, kExact);
    });
}

// Rows of very different sizes, some so small that epsilon decides their scale.
void fill_scaled(Random& random, std::span<float> row) {
    constexpr float kSizes[] = {1, 1, 300, 1e-3F, 0};
    fill_activations(random, row);
    const float size = kSizes[random.below(std::size(kSizes))];
    for (float& value : row) value *= size;
}

void add_norm(Sketch& plan, uint32_t width, int32_t output, int32_t packed) {
    const si_norm norm{plan.input("x", width, fill_scaled),
                       plan.vector("norm", width, fill_between(0.5F, 1.5F)), output, packed, 1e-5F};
    plan.add(SI_OP_NORM).norm = norm;
}

void add_packed_norm(Sketch& plan, uint32_t width, bool folded) {
    const int32_t result = plan.value(folded ? plan.input_kind(SI_TYPE_Q8_0) : SI_VALUE_F32, width);
    add_norm(plan, width, folded ? SI_NONE : result, folded ? result : SI_NONE);
    plan.show("shown", result, SI_TYPE_Q8_0);
}

// Both of a norm's outputs feed one op, as for an F32 router beside a shared expert, and are kept.
Recipe norm_with_products(uint32_t width, si_type gate, si_type up) {
    return [=](Sketch& plan) {
        const int32_t floats = plan.output("y", width);
        const int32_t packed = plan.value(plan.input_kind(SI_TYPE_Q8_0), width);
        add_norm(plan, width, floats, packed);
        const auto product = [&](const char* name, si_type type, uint32_t rows) {
            const bool takes_floats = plan.input_kind(type) == SI_VALUE_F32;
            return plan.product(name, type, takes_floats ? floats : packed, rows);
        };
        plan.add_matmul(
            {{product("router", SI_TYPE_F32, 11), kNoProduct, SI_NONE, plan.output("router", 11)},
             {product("plain", up, 43), kNoProduct, SI_NONE, plan.output("plain", 43)},
             {product("gate", gate, 64), product("up", up, 64), SI_NONE,
              plan.output("gated", 64)}});
        plan.show("shown", packed, SI_TYPE_Q8_0);
    };
}

// Blocks of zeros, blocks too small to invert, and blocks whose codes are exact halves.
void fill_rounding_edges(Random& random, std::span<float> row) {
    for (size_t first = 0; first < row.size(); first += kSmallBlock) {
        const std::span block = row.subspan(first, kSmallBlock);
        const uint32_t kind = random.below(4);
        for (float& value : block) {
            const float half = static_cast<float>(random.below(8)) - 3.5F;
            value = kind == 0 ? 0 : half * (kind == 1 ? 2e-38F : 0.25F);
        }
        if (kind > 1) block[random.below(kSmallBlock)] = (kind == 2 ? 127 : -127) * 0.25F;
    }
}

// One input, rotated with two sets of divisors and with none, and not rotated.
void add_rotations(Sketch& plan) {
    constexpr uint32_t kWidth = 768;
    constexpr uint32_t kRows = 24;
    const int32_t x = plan.input("x", kWidth);
    std::vector<si_projection> projections;
    const auto project = [&](const std::string& name, si_type type, int32_t divisors) {
        projections.push_back({plan.product(name, type, plan.packed(x, type, divisors), kRows),
                               kNoProduct, SI_NONE, plan.output(name, kRows)});
    };
    project("a", SI_TYPE_MQ4V2, plan.vector("a divisors", kWidth, fill_between(0.2F, 3)));
    project("b", SI_TYPE_MQ4V2, plan.vector("b divisors", kWidth, fill_between(0.2F, 3)));
    project("c", SI_TYPE_MQ4V2, SI_NONE);
    project("d", SI_TYPE_Q8_0, SI_NONE);
    plan.add_matmul(projections);
}

// The inputs reach far beyond the bend of each function. An odd width leaves rows unaligned.
void check_row_op(Suite& suite, const char* name, si_function function, uint32_t width,
                  bool has_factor, bool has_addend) {
    const Recipe recipe = [=](Sketch& plan) {
        const si_row_op op{
            plan.input("x", width, fill_scaled),
            has_factor ? plan.input("factor", width) : SI_NONE,
            has_addend ? plan.input("addend", width, fill_between(-0.1F, 0.1F)) : SI_NONE,
            plan.output("y", width),
            function,
            function == SI_FUNCTION_SOFT_CAP ? 2.5F : 0,
            has_addend ? -0.3F : 1};
        plan.add(SI_OP_ROW).row = op;
    };
    suite.check_both_plans(concat("row/", name), recipe, kF32Sums);
}

void add_group_norm(Sketch& plan, uint32_t size, uint32_t weights, bool is_gated, int32_t output) {
    const uint32_t width = plan.width(output);
    const si_group_norm op{
        plan.input("x", width, fill_scaled),
        is_gated ? plan.input("gate", width) : SI_NONE,
        weights != 0 ? plan.vector("weight", weights, fill_between(0.5F, 1.5F)) : SI_NONE,
        output,
        size,
        1e-3F};
    plan.add(SI_OP_GROUP_NORM).group_norm = op;
}

void check_group_norm(Suite& suite) {
    for (const auto& [name, size, groups, weights] :
         {std::tuple{"bare", 512U, 2U, 0U}, {"shared", 32U, 11U, 32U}, {"gated", 288U, 3U, 864U}}) {
        const bool is_gated = weights > size;
        const Recipe recipe = [size = size, width = size * groups, weights = weights,
                               is_gated](Sketch& plan) {
            add_group_norm(plan, size, weights, is_gated, plan.output("y", width));
        };
        suite.check_both_plans(concat("group_norm/", name), recipe, kF32Sums);
    }
    suite.check_fold("group_norm", [](Sketch& plan, bool folded) {
        const int32_t y = plan.value(folded ? plan.input_kind(SI_TYPE_Q8_0) : SI_VALUE_F32, 288);
        add_group_norm(plan, 96, 288, true, y);
        plan.show("shown", y, SI_TYPE_Q8_0);
    });
}

void check_position(Suite& suite, const char* name, uint32_t rope_size, uint32_t period) {
    const Recipe recipe = [=](Sketch& plan) {
        constexpr uint32_t kHeadSize = 88, kWidth = 7 * kHeadSize;
        const si_position op{plan.input("x", kWidth),
                             rope_size != 0
                                 ? plan.vector("frequencies", rope_size / 2, fill_between(0, 1))
                                 : SI_NONE,
                             plan.output("y", kWidth),
                             kHeadSize,
                             rope_size,
                             period,
                             period != 0 ? 0.1F : 0};
        plan.add(SI_OP_POSITION).position = op;
    };
    suite.check_both_plans(concat("position/", name), recipe, kF32Sums, {37, 20});
}

}  // namespace

void check_rowwise(Suite& suite) {
    for (const TypeTraits& traits : kTypes) {
        if (!is_rotated(traits.type)) check_embed(suite, traits.type);
    }

    for (const uint32_t width : {96, 960, 4352}) {
        const std::string name = concat("norm/", width);
        suite.check_both_plans(
            name + "/floats",
            [&](Sketch& plan) { add_norm(plan, width, plan.output("y", width), SI_NONE); },
            kF32Sums);
        suite.check_fold(name,
                         [&](Sketch& plan, bool folded) { add_packed_norm(plan, width, folded); });
    }
    const Recipe both = norm_with_products(576, SI_TYPE_Q8_0, SI_TYPE_Q8_0);
    suite.check_both_plans("norm/both", both, requantised(kF32Sums));
    suite.check_fusions("norm/both", both);
    suite.check_widths("norm/both", both);
    for (const auto& [width, gate, up] : {std::tuple{32, SI_TYPE_Q4_0, SI_TYPE_Q5_1},
                                          {1056, SI_TYPE_BF16, SI_TYPE_BF16},
                                          {1088, SI_TYPE_FP8, SI_TYPE_F16},
                                          {2304, SI_TYPE_IQ4_XS, SI_TYPE_Q6_K},
                                          {5120, SI_TYPE_Q4_K, SI_TYPE_Q4_K},
                                          {5152, SI_TYPE_Q8_0, SI_TYPE_Q8_0}}) {
        suite.check_fusions(concat("norm/", width), norm_with_products(width, gate, up));
    }
    const Recipe packed = [](Sketch& plan) { add_packed_norm(plan, 960, true); };
    suite.check_both_plans("norm/packed", packed, requantised(kF32Sums));
    suite.check_widths("norm/packed", packed);

    check_group_norm(suite);
    check_position(suite, "rope", 24, 0);
    check_position(suite, "growth", 0, 3);

    check_row_op(suite, "add", SI_FUNCTION_NONE, 33, false, true);
    check_row_op(suite, "soft_cap", SI_FUNCTION_SOFT_CAP, 4099, false, false);
    check_row_op(suite, "gelu", SI_FUNCTION_GELU, 1024, true, false);
    check_row_op(suite, "everything", SI_FUNCTION_GELU, 1, true, true);

    const Recipe edges = [](Sketch& plan) {
        plan.show("shown", plan.input("x", 288, fill_rounding_edges), SI_TYPE_Q8_0);
    };
    suite.check_both_plans("quantise/edges", edges, kF32Sums);
    const Recipe large = [](Sketch& plan) {
        plan.show("shown", plan.input("x", 96, fill_between(-1e5F, 1e5F)), SI_TYPE_Q8_0);
    };
    suite.check_both_plans("quantise/beyond_f16", large, kF32Sums);
    suite.check_both_plans("quantise/rotated", add_rotations, kF32Sums);
    suite.check_widths("quantise/rotated", add_rotations);
}

}  // namespace sparkinfer::conformance
