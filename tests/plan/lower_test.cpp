#include "plan/lower.h"

#include <doctest/doctest.h>

#include <map>
#include <set>
#include <string>

#include "blocks/blocks.h"
#include "common/plan_walk.h"
#include "plan/passes.h"

using namespace sparkinfer;

namespace {

ModelDescription tiny(const std::string& name) {
    return ModelSource(TINY_MODELS + name + ".gguf").describe();
}

Plan finished(const ModelDescription& model, uint32_t rows, const PassOptions& options = {}) {
    Plan plan = lower(model, rows, true);
    run_passes(plan, options);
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
                check(model, finished(model, rows, {(paths & 1) != 0, (paths & 2) != 0}));
            }
        }
    }
}

// Plays the plan, tracking which value each buffer holds.
void check_buffers(const Plan& plan) {
    std::map<uint32_t, int32_t> holder;
    std::map<int32_t, int32_t> redone_from;
    std::set<uint32_t> trunk_buffers;
    const auto is_intact = [&](int32_t value) {
        const auto held = holder.find(plan.values.at(value).buffer);
        return held != holder.end() && held->second == value;
    };
    for (size_t i = 0; i < plan.ops.size(); ++i) {
        const si_op& op = plan.ops[i];
        for_each_output(op, [&](int32_t output) {
            const si_value& value = plan.values.at(output);
            REQUIRE(value.buffer < plan.buffer_count);
            if (holder.contains(value.buffer)) {
                const si_value& earlier = plan.values[holder[value.buffer]];
                CHECK((earlier.kind == value.kind && earlier.width == value.width &&
                       earlier.slots == value.slots));
            }
            holder[value.buffer] = output;
            if (i < plan.head_begin) trunk_buffers.insert(value.buffer);
            CHECK(trunk_buffers.contains(value.buffer) == (i < plan.head_begin));
            if (op.kind == SI_OP_NORM) redone_from[output] = op.norm.input;
            if (op.kind == SI_OP_ROUTE) redone_from[output] = op.route.logits;
        });
        for_each_output(op, [&](int32_t output) { CHECK(is_intact(output)); });
        for_each_input(op, [&](int32_t input) {
            CHECK(is_intact(input));
            if (redone_from.contains(input)) CHECK(is_intact(redone_from[input]));
        });
    }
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
            for_each_product(plan.ops[i], [&](const si_product& product) {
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

TEST_CASE("no value is overwritten while it is needed, and layers share buffers") {
    for_every_plan([](const ModelDescription&, const Plan& plan) {
        check_buffers(plan);
        CHECK(plan.buffer_count < plan.values.size());
    });
}

TEST_CASE("each path removes its own quantise ops") {
    const ModelDescription model = tiny("llama");
    const size_t layers = model.layers.size();
    const auto quantise_ops = [&](bool memo, bool epilogue) {
        return count_ops(finished(model, 16, {memo, epilogue}), SI_OP_QUANTISE);
    };
    CHECK(quantise_ops(true, true) == 0);
    CHECK(quantise_ops(false, true) == 5 * layers);  // q, k, v, gate, up
    CHECK(quantise_ops(true, false) == 2 * layers);  // after attention and after the gate
    CHECK(quantise_ops(false, false) == 7 * layers);
}

TEST_CASE("the paths find nothing to do in an F32 model") {
    Plan plan = lower(tiny("llama-F32"), 512, true);
    const PassEffects effects = run_passes(plan, {});
    CHECK(effects.activation_memo == 0);
    CHECK(effects.epilogue_q8 == 0);
}
