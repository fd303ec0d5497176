#include "plan/lower.h"

#include <doctest/doctest.h>

#include <map>
#include <numeric>
#include <string>

#include "blocks/blocks.h"
#include "common/plan_facts.h"
#include "common/value_places.h"
#include "plan/passes.h"

using namespace sparkinfer;

namespace {

ModelDescription tiny(const std::string& name) {
    return ModelSource(TINY_MODELS + name + ".gguf").describe();
}

constexpr uint64_t kPacking = kPathActivationMemo | kPathEpilogueQ8;
constexpr si_traits kPlain{.features = ""};
constexpr si_traits kFusing{.features = "fused_norm fused_route look_ahead prepared_experts"};

Plan finished(const ModelDescription& model, uint32_t rows, uint64_t paths = kPacking,
              const si_traits& traits = kPlain) {
    Plan plan = lower(model, rows, true);
    PathVerdicts ignored;
    run_passes(plan, {model.weights.entries(), traits, paths}, ignored);
    return plan;
}

std::string stage_names(const Plan& plan) {
    std::string names;
    for (const si_op& op : plan.ops) names += std::string(op.name) + ' ';
    return names;
}

template <class Check>
void for_every_plan(const Check& check) {
    for (const std::string name :
         {"llama", "qwen3moe", "qwen35", "qwen35moe", "llama-F16", "laguna", "kimi-k3"}) {
        const ModelDescription model = tiny(name);
        for (const uint32_t rows : {16U, 512U}) {
            for (const int paths : {0, 1, 2, 3}) {
                INFO(name, " rows ", rows, " paths ", paths);
                check(model, finished(model, rows, paths));
                check(model, finished(model, rows, paths, kFusing));
            }
        }
    }
}

uint64_t dense_bytes(const si_value& value, uint64_t rows) {
    return rows * value.slots * value.width * (value.kind == SI_VALUE_ROUTES ? 8 : 4);
}

// Plays the plan, tracking which values have been written and not overwritten since.
void check_places(const Plan& plan, uint64_t largest_piece) {
    const si_plan view = view_of(plan);
    const ValuePlaces places = place_values(view, dense_bytes, largest_piece);
    std::map<int32_t, uint64_t> intact;  // with their ends
    uint64_t written = 0;
    for (const si_op& op : plan.ops) {
        for_each<Use::kOutput>(op, [&](int32_t output) {
            const uint64_t begin = places.offsets.at(output),
                           end = begin + dense_bytes(plan.values[output], most_rows(view, op));
            CHECK(end <= places.bytes);
            const uint64_t piece_bytes = places.pieces.at(begin / largest_piece);
            CHECK(begin % largest_piece + (end - begin) <= piece_bytes);
            CHECK(piece_bytes <= largest_piece);
            std::erase_if(intact, [&](const auto& other) {
                return places.offsets[other.first] < end && begin < other.second;
            });
            intact[output] = end;
            written += end - begin;
        });
        const auto check_intact = [&](int32_t value) { CHECK(intact.contains(value)); };
        for_each<Use::kOutput>(op, check_intact);
        for_each<Use::kInput>(op, check_intact);
    }
    // A head may run again on the same trunk.
    for_each<Use::kInput>(plan.ops[plan.head_begin], [&](int32_t value) {
        if (plan.values[value].kind == SI_VALUE_F32) CHECK(intact.contains(value));
    });
    CHECK(std::reduce(places.pieces.begin(), places.pieces.end()) < written);
}

}  // namespace

TEST_CASE("layers lower to the stages that backends fuse, with no separate quantise op") {
    const std::string attention = "norm attention_in attention attention_out ";
    const std::string delta = "norm delta_in delta_rule delta_out ";
    const std::string dense = "norm gate_up down ";
    const std::string routed = "norm router route expert_up expert_down ";
    for (const std::string name : {"llama", "qwen3moe", "qwen35", "qwen35moe"}) {
        const ModelDescription model = tiny(name);
        std::string expected = "embed ";
        for (size_t layer = 0; layer < model.layers.size(); ++layer) {
            expected += name.starts_with("qwen35") && layer % 4 != 3 ? delta : attention;
            expected += name.ends_with("moe") ? routed : dense;
        }
        for (const uint32_t rows : {16U, 512U}) {
            const Plan plan = finished(model, rows);
            CHECK(stage_names(plan) == expected + "norm head sample ");
            CHECK(plan.head_begin == plan.ops.size() - 3);
        }
    }
}

TEST_CASE("a mixed stream starts each block from zero, and its last mix is in the trunk") {
    const Plan plan = finished(tiny("kimi-k3"), 16);
    const std::string delta =
        "norm delta_in delta_gates quantise delta_decay channel_delta delta_out ";
    const std::string latent = "norm latent_in norm latent_query latent_attention latent_out ";
    const std::string routed =
        "mix norm router route quantise expert_up expert_down shared_down norm latent_up mix ";
    CHECK(stage_names(plan) == "embed " + delta + "mix norm gate_up down mix " + delta + routed +
                                   delta + routed + latent + routed + delta + routed +
                                   "norm head sample ");
    CHECK(plan.head_begin == plan.ops.size() - 3);
    std::vector<uint32_t> candidates;
    for (const si_op& op : plan.ops) {
        if (op.kind == SI_OP_MIX) candidates.push_back(op.mix.count);
    }
    CHECK(candidates == std::vector<uint32_t>{2, 2, 2, 2, 3, 3, 3, 3, 4, 4});
}

TEST_CASE("each product gets the kind of input that its weight takes") {
    for_every_plan([](const ModelDescription& model, const Plan& plan) {
        for (size_t i = 0; i < plan.ops.size(); ++i) {
            for_each<Use::kProduct>(plan.ops[i], [&](const si_product& product) {
                const si_weight& weight = model.weights[product.weight];
                si_value_kind kind = is_quantised(weight.type) ? SI_VALUE_Q8 : SI_VALUE_F32;
                if (plan.max_rows > 16 && i < plan.head_begin && weight.type != SI_TYPE_F32) {
                    kind = SI_VALUE_F16;
                }
                CHECK(plan.values[product.input].kind == kind);
                CHECK(plan.values[product.input].width == weight.columns);
            });
        }
    });
}

TEST_CASE("no value is overwritten while it is needed, and layers share memory") {
    for_every_plan([](const ModelDescription&, const Plan& plan) {
        check_places(plan, UINT64_MAX);
        uint64_t largest = 0;
        for (const si_op& op : plan.ops) {
            for_each<Use::kOutput>(op, [&](int32_t value) {
                largest = std::max(largest,
                                   dense_bytes(plan.values[value], most_rows(view_of(plan), op)));
            });
        }
        check_places(plan, (largest / 256 + 2) * 256);
    });
}

TEST_CASE("a backend gets the fusions that it names, where the arithmetic is narrow") {
    ModelDescription model = tiny("qwen3moe");
    model.layers.resize(2);
    const std::string layer = "attention_in attention attention_out router expert_up expert_down ";
    const Plan narrow = finished(model, 16, kPacking, kFusing);
    REQUIRE(stage_names(narrow) == "embed " + layer + layer + "head sample ");
    CHECK(narrow.ops[1].matmul.fused.keeps_packed == 0);
    CHECK(narrow.ops[4].matmul.fused.keeps_packed == 1);  // for the experts
    CHECK(narrow.ops[5].expert_up.fused.is_first == 1);
    CHECK(narrow.ops[6].expert_down.fused.is_first == 0);
    CHECK(narrow.ops[5].expert_up.ops_to_next_matmul == 2);
    CHECK(narrow.ops[11].expert_up.ops_to_next_matmul == 0);

    const Plan wide = finished(model, 512, kPacking, kFusing), plain = finished(model, 512);
    CHECK(wide.head_begin == plain.head_begin);
    CHECK(wide.ops.size() == plain.ops.size() - 1);
}

TEST_CASE("a block's norm after, its scale and the logits' cap go through the row op") {
    ModelDescription model = tiny("llama");
    model.layers.resize(1);
    model.embedding_scale = 2;
    model.logit_cap = 30;
    Layer& layer = model.layers[0];
    layer[0].norm_after = layer[0].norm;
    layer[1].scale = 0.5F;
    CHECK(stage_names(finished(model, 16)) ==
          "embed embed_scale norm attention_in attention attention_out norm residual "
          "norm gate_up down residual norm head logit_cap sample ");
}

TEST_CASE("each path removes its own quantise ops") {
    const ModelDescription model = tiny("llama");
    const size_t layers = model.layers.size();
    const auto quantise_ops = [&](bool memo, bool epilogue) {
        return count_ops(
            finished(model, 16,
                     (memo ? kPathActivationMemo : 0) | (epilogue ? kPathEpilogueQ8 : 0)),
            SI_OP_QUANTISE);
    };
    CHECK(quantise_ops(true, true) == 0);
    CHECK(quantise_ops(false, true) == 5 * layers);  // q, k, v, gate, up
    CHECK(quantise_ops(true, false) == 2 * layers);  // after attention and after the gate
    CHECK(quantise_ops(false, false) == 7 * layers);
}

TEST_CASE("the paths find nothing to do in an F32 model") {
    const ModelDescription model = tiny("llama-F32");
    Plan plan = lower(model, 512, true);
    PathVerdicts verdicts;
    run_passes(plan, {model.weights.entries(), kPlain, kPacking | SI_PATH_MOE_PREPARED_A8W4},
               verdicts);
    CHECK(verdicts.at(kPathActivationMemo) ==
          "no activation is quantised for more than one weight");
    CHECK(verdicts.at(kPathEpilogueQ8).ends_with("take rotated or float inputs"));
    CHECK(verdicts.at(SI_PATH_MOE_PREPARED_A8W4) == "the backend has no kernels for it");
    run_passes(plan = lower(model, 16, true),
               {model.weights.entries(), {.features = "fixed_shape"}, SI_PATH_EXACT_SHAPE_GATEUP},
               verdicts);
    CHECK(verdicts.at(SI_PATH_EXACT_SHAPE_GATEUP).ends_with("17408 x 5120"));
}
