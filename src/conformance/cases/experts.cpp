// Route, expert up and expert down, as one chain. The router's logits are given, so both sides
// choose the same experts.

#include "conformance/cases/experts.h"

#include <algorithm>
#include <cmath>

#include "blocks/blocks.h"
#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

enum class Shared { kNone, kPlain, kGated };

// Every row chooses the last expert, and most choose the first.
void fill_skewed(Random& random, std::span<float> row) {
    fill_activations(random, row);
    row.back() = 5;
    row.front() += 4;
}

// Every row chooses experts 1 and 3, and no row any other.
void fill_unanimous(Random& random, std::span<float> row) {
    fill_between(-1, 1)(random, row);
    row[1] += 3;
    row[3] += 3;
}

// No row chooses the first expert or the last.
void fill_with_gaps(Random& random, std::span<float> row) {
    fill_between(-1, 1)(random, row);
    row.front() = row.back() = -2;
}

struct Experts {
    si_type gate = SI_TYPE_Q8_0, up = gate, down = gate;
    uint32_t count = 12, used = 2;
    uint32_t input_width = 96, hidden = 64, output_width = 40;
    Shared shared = Shared::kNone;
    bool normalise = true;
    Fill logits = fill_activations;
    si_scoring scoring = SI_SCORING_SOFTMAX;
    Fill bias = nullptr;
    float scale = 1;
    si_activation activation = {};
    bool residual = true, has_factors = false, has_biases = false;
    bool is_one_matrix = false;  // as both gate and up
};

void add_experts(Sketch& plan, const Experts& shape, bool folded) {
    const int32_t routes = plan.value(SI_VALUE_ROUTES, shape.used);
    const si_route route{
        plan.input("router", shape.count, shape.logits),
        routes,
        shape.normalise,
        shape.scoring,
        shape.bias ? plan.vector("bias", shape.count, shape.bias) : SI_NONE,
        shape.scale,
        shape.has_factors ? plan.vector("factors", shape.count, fill_between(0.5F, 2)) : SI_NONE};
    plan.add(SI_OP_ROUTE).route = route;

    const int32_t x = plan.input("x", shape.input_width);
    const auto product = [&](const char* name, si_type type, int32_t input, uint32_t rows) {
        si_product made = plan.product(name, type, input, rows, shape.count);
        if (shape.has_biases)
            made.bias = plan.vector(concat(name, " bias"), rows * shape.count, fill_between(-1, 1));
        return made;
    };
    const si_product gate = product("gate", shape.gate, x, shape.hidden);
    const bool shares = folded && plan.input_kind(shape.gate) == plan.input_kind(shape.up);
    const si_product up =
        shape.is_one_matrix ? gate : product("up", shape.up, shares ? gate.input : x, shape.hidden);
    const int32_t hidden =
        plan.value(folded ? plan.input_kind(shape.down) : SI_VALUE_F32, shape.hidden, shape.used);
    plan.add(SI_OP_EXPERT_UP).expert_up = {routes, gate, up, hidden, shape.activation};

    // The residual is small beside the experts' sum, which it would otherwise hide.
    si_expert_down down{routes,
                        product("down", shape.down, hidden, shape.output_width),
                        kNoProduct,
                        SI_NONE,
                        shape.residual
                            ? plan.input("residual", shape.output_width, fill_between(-0.1F, 0.1F))
                            : SI_NONE,
                        plan.output("y", shape.output_width)};
    if (shape.shared != Shared::kNone) {
        down.shared =
            plan.product("shared", SI_TYPE_Q8_0,
                         plan.input("shared", 160, fill_between(-0.5F, 0.5F)), shape.output_width);
    }
    if (shape.shared == Shared::kGated) down.shared_gate = plan.input("shared gate", 1);
    plan.add(SI_OP_EXPERT_DOWN).expert_down = down;
}

Recipe recipe(const Experts& shape) {
    return [=](Sketch& plan) { add_experts(plan, shape, true); };
}

void check_against_reference(Suite& suite, const std::string& name, const Experts& shape,
                             uint32_t wide_rows = 37) {
    suite.check_both_plans("experts/" + name, recipe(shape),
                           is_quantised(shape.down) ? requantised(kF32Sums) : kF32Sums,
                           {wide_rows});
}

// Other experts on other routes, whose NaNs stay in whatever scratch a backend has for them.
void add_poison(Sketch& plan, const Experts& shape) {
    const int32_t routes = plan.value(SI_VALUE_ROUTES, shape.used);
    const si_route route{plan.input("poison router", shape.count),
                         routes,
                         1,
                         SI_SCORING_SOFTMAX,
                         SI_NONE,
                         1,
                         SI_NONE};
    plan.add(SI_OP_ROUTE).route = route;
    const auto nans = [](Random&, std::span<float> row) { std::ranges::fill(row, NAN); };
    const int32_t x = plan.input("poison", shape.input_width, nans);
    const si_product gate = plan.product("poison gate", SI_TYPE_F16, x, shape.hidden, shape.count);
    const si_product up = plan.product("poison up", SI_TYPE_BF16, x, shape.hidden, shape.count);
    const int32_t hidden = plan.value(SI_VALUE_F32, shape.hidden, shape.used);
    plan.add(SI_OP_EXPERT_UP).expert_up = {routes, gate, up, hidden, {}};
    const si_product down =
        plan.product("poison down", SI_TYPE_F16, hidden, shape.output_width, shape.count);
    const int32_t residual = plan.input("poison residual", shape.output_width, nans);
    const int32_t output = plan.value(SI_VALUE_F32, shape.output_width);
    plan.add(SI_OP_EXPERT_DOWN).expert_down = {routes, down, kNoProduct, SI_NONE, residual, output};
}

// Wherever the tile map is built, the bits are the same and agree with the reference.
void check_tile_map(Suite& suite, const std::string& name, const Experts& shape, uint32_t rows) {
    suite.check("experts/tile_map/" + name, [&] {
        Network network(suite.traits, [&](Sketch& plan) {
            add_poison(plan, shape);
            add_experts(plan, shape, true);
        });
        const Script script = [&](Runner& runner) { runner.wide(rows); };
        const Trace on_device = suite.play(network, script);
        network.paths = 0;
        expect_same_bits(on_device, suite.play(network, script));
        return expect_close(on_device, Suite::play_reference(network, script),
                            suite.for_wide(requantised(kF32Sums)));
    });
}

void check_tile_maps(Suite& suite) {
    for (const uint32_t width : {256, 384, 512, 768}) {
        Experts shape{.gate = SI_TYPE_Q4_0,
                      .down = width % kLargeBlock == 0 ? SI_TYPE_Q5_K : SI_TYPE_Q5_0,
                      .count = 5,
                      .input_width = 32,
                      .hidden = width,
                      .output_width = 16,
                      .logits = fill_with_gaps};
        check_tile_map(suite, concat(width, "/idle_experts"), shape, 21);
        shape.logits = fill_unanimous;
        check_tile_map(suite, concat(width, "/same_experts"), shape, width == 256 ? 131 : 21);
        if (width != 512) continue;
        // A fast kernel takes neither of these, and the general ones must step in.
        shape.up = SI_TYPE_Q8_0;
        shape.down = SI_TYPE_F32;
        check_tile_map(suite, "512/declined", shape, 21);
    }
}

void check_sigmoid_routes(Suite& suite) {
    const auto check = [&](const char* name, Experts shape) {
        shape.scoring = SI_SCORING_SIGMOID;
        check_against_reference(suite, concat("sigmoid/", name), shape, 21);
    };
    const Fill bias = fill_between(-0.2F, 0.2F);
    check("unbiased", {.used = 3});
    check("biased",
          {.count = 60, .used = 4, .shared = Shared::kPlain, .bias = bias, .scale = 2.5F});
    check("unnormalised", {.normalise = false, .bias = bias, .scale = 0.5F});
    check("negative_ranks", {.bias = fill_between(-1.7F, -1.3F)});
    check("ties", {.count = 60, .used = 14, .logits = fill_ties, .bias = fill_tied_bias});
    // The chosen scores sum to less than 2^-14.
    check("faint", {.logits = fill_between(-13, -11), .bias = bias});
    check("896", {.count = 896,
                  .used = 16,
                  .input_width = 32,
                  .hidden = 32,
                  .output_width = 32,
                  .bias = bias});
    check_against_reference(suite, "scaled_softmax", {.scale = 2.5F});
}

// The limits are low enough for products of unit size to feel both.
void check_latent_experts(Suite& suite) {
    const Experts latent{.gate = SI_TYPE_MXFP4,
                         .count = 5,
                         .input_width = 256,
                         .output_width = 64,
                         .scoring = SI_SCORING_SIGMOID,
                         .bias = fill_between(-0.2F, 0.2F),
                         .activation = {1.5F, 2.5F},
                         .residual = false};
    check_against_reference(suite, "situ", latent);
    suite.check_fusions("experts/situ", recipe(latent));
    suite.check_widths("experts/situ", recipe(latent));
    suite.check_fold("experts/situ",
                     [&](Sketch& plan, bool folded) { add_experts(plan, latent, folded); });
}

}  // namespace

void fill_ties(Random& random, std::span<float> row) {
    for (float& logit : row) logit = static_cast<float>(random.below(3)) - 2;
}

void fill_tied_bias(Random& random, std::span<float> row) {
    for (float& bias : row) bias = 0.3F * static_cast<float>(random.below(2));
}

void add_small_experts(Sketch& plan) {
    add_experts(plan,
                {.used = 3,
                 .input_width = 64,
                 .hidden = 32,
                 .shared = Shared::kGated,
                 .logits = fill_skewed},
                true);
}

void check_experts(Suite& suite) {
    const Experts biased = {.gate = SI_TYPE_MXFP4,
                            .used = 4,
                            .activation = kClamped,
                            .has_biases = true},
                  scaled = {.activation = {.gating = SI_GATING_GELU}, .has_factors = true};
    for (const auto& [name, shape] : {std::pair{"biases", biased}, {"factors", scaled}}) {
        check_against_reference(suite, name, shape);
        suite.check_widths(concat("experts/", name), recipe(shape));
        suite.check_fusions(concat("experts/", name), recipe(shape));
    }
    check_against_reference(suite, "biases_f32",
                            {.gate = SI_TYPE_F32, .shared = Shared::kPlain, .has_biases = true});
    check_against_reference(suite, "squared_relu",
                            {.activation = {.gating = SI_GATING_RELU}, .is_one_matrix = true});
    for (const TypeTraits& traits : kTypes) {
        Experts shape{.gate = traits.type, .count = 5};
        if (traits.block_values == kLargeBlock) shape.input_width = shape.hidden = 256;
        if (traits.block_values == kMediumBlock) shape.input_width = shape.hidden = 192;
        check_against_reference(suite, traits.name, shape, 19);
    }
    const Experts mixed{.gate = SI_TYPE_Q4_K,
                        .up = SI_TYPE_Q5_K,
                        .down = SI_TYPE_Q5_0,
                        .used = 3,
                        .input_width = 256,
                        .hidden = 96,
                        .shared = Shared::kGated};
    const Experts many{
        .count = 256, .used = 8, .input_width = 64, .hidden = 32, .shared = Shared::kGated};
    check_against_reference(suite, "mixed_types", mixed);
    check_against_reference(
        suite, "mixed_inputs",
        {.gate = SI_TYPE_F16, .up = SI_TYPE_Q4_0, .down = SI_TYPE_BF16, .shared = Shared::kPlain});
    check_against_reference(suite, "256", many);
    check_against_reference(suite, "60_unnormalised", {.count = 60, .used = 4, .normalise = false});
    check_against_reference(suite, "one_used", {.used = 1, .shared = Shared::kPlain});
    check_against_reference(suite, "16_and_shared",
                            {.gate = SI_TYPE_IQ2_XS,
                             .up = SI_TYPE_IQ1_S,
                             .down = SI_TYPE_Q8_0,
                             .count = 17,
                             .used = 16,
                             .input_width = 256,
                             .hidden = 32,
                             .shared = Shared::kPlain},
                            17);
    check_against_reference(suite, "all_used", {.count = 4, .used = 4});
    check_against_reference(suite, "ties", {.count = 60, .used = 4, .logits = fill_ties});
    check_against_reference(suite, "skewed", {.logits = fill_skewed}, 150);
    check_sigmoid_routes(suite);
    check_latent_experts(suite);
    check_tile_maps(suite);

    suite.check_fusions("experts/skewed", add_small_experts);
    suite.check_widths("experts/skewed", add_small_experts);
    suite.check_widths("experts/mixed_types", recipe(mixed));
    suite.check_widths(
        "experts/16_of_200",
        recipe({.count = 200, .used = 16, .input_width = 32, .hidden = 32, .output_width = 32}));
    suite.check_widths("experts/long_rows", recipe({.gate = SI_TYPE_Q4_0,
                                                    .count = 3,
                                                    .used = 2,
                                                    .input_width = 32,
                                                    .hidden = 736,
                                                    .output_width = 32,
                                                    .shared = Shared::kPlain}));
    suite.check_fusions("experts/mixed_types", recipe(mixed));
    for (const uint32_t count : {1, 61, 512, 513}) {
        suite.check_fusions(concat("experts/ties/", count), recipe({.count = count,
                                                                    .used = std::min(count, 10U),
                                                                    .input_width = 32,
                                                                    .hidden = 32,
                                                                    .logits = fill_ties}));
    }
    for (const auto& [name, shape] : {std::pair{"mixed_types", &mixed}, {"256", &many}}) {
        suite.check_fold(concat("experts/", name), [&experts = *shape](Sketch& plan, bool folded) {
            add_experts(plan, experts, folded);
        });
    }
}

}  // namespace sparkinfer::conformance
