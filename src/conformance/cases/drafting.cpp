// What drafters add: the join, attention that only appends or sees its block, and the chain.
#include <algorithm>

#include "conformance/cases/head.h"
#include "conformance/cases/mixers.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

// The even parts are slices of one value, and every third has no norm.
void add_join(Sketch& plan, uint32_t count, uint32_t width, int32_t output) {
    const int32_t sliced = plan.input("sliced", count * width);
    si_join join{count, {}, output, 1e-2F};
    for (uint32_t i = 0; i < count; ++i) {
        const std::string name = concat("part ", i);
        join.parts[i] = {i % 2 == 0 ? sliced : plan.input(name, width),
                         i % 2 == 0 ? (count - 1 - i) * width : 0,
                         i % 3 == 2 ? SI_NONE : plan.vector(name, width, fill_between(0.5F, 1.5F))};
    }
    plan.add(SI_OP_JOIN).join = join;
}

void check_join(Suite& suite) {
    for (const auto& [count, width] : {std::pair(2U, 5152U), {5, 96}, {SI_MAX_PARTS, 32}}) {
        suite.check_both_plans(
            concat("join/", count),
            [&](Sketch& plan) { add_join(plan, count, width, plan.output("y", count * width)); },
            kF32Sums, {17});
    }
    suite.check_fold("join", [](Sketch& plan, bool folded) {
        const int32_t joined =
            plan.value(folded ? plan.input_kind(SI_TYPE_Q8_0) : SI_VALUE_F32, 288);
        add_join(plan, 3, 96, joined);
        plan.show("shown", joined, SI_TYPE_Q8_0);
    });
}

// As in a drafter, the first plan attends and the second only appends.
void check_block(Suite& suite, const std::string& name, Attention shape, si_kv_type kv_type,
                 uint32_t context_rows, const Script& script) {
    suite.check("block/" + name, [&] {
        const Recipe recipe = [&, plans = 0](Sketch& plan) mutable {
            shape.only_appends = plans++ != 0;
            shape.sees_block = !shape.only_appends;
            add_attention(plan, shape);
        };
        Network network(suite.traits, recipe, context_rows);
        network.kv_type = kv_type;
        return suite.expect_reference(
            network, script, kv_type == SI_KV_Q8 ? requantised(kF16Operands) : kF16Operands);
    });
}

void check_blocks(Suite& suite) {
    constexpr Attention kFull = {.heads = 4, .kv_heads = 2, .head_size = 128, .norms = true};
    constexpr Attention kSliding = {.heads = 2, .norms = true, .window = 5};
    // Blocks cross a page and position 256, where splits meet, and later rows read their keys.
    const Script after_prompts = [](Runner& runner) {
        runner.narrow({7, 16});
        runner.wide(226);
        runner.pass(kNarrowPlan, {{16, 0}});
        runner.narrow({13, 1, 2});
    };
    const Script several = [](Runner& runner) {
        runner.pass(kWidePlan, {{9, 4, 0}, {7, kAllRows, 1}});
        runner.pass(kNarrowPlan, {{5, kAllRows, 1}, {3, kAllRows, 2}, {8, kAllRows, 0}});
        runner.pass(kWidePlan, {{1, kAllRows, 2}, {15, kAllRows, 0}});
        runner.pass(kNarrowPlan, {{4, kAllRows, 0}, {12, kAllRows, 2}});
    };
    check_block(suite, "full", kFull, SI_KV_F16, 100, after_prompts);
    check_block(suite, "q8", kFull, SI_KV_Q8, 100, after_prompts);
    check_block(suite, "window", kSliding, SI_KV_F16, 48, after_prompts);
    check_block(suite, "sequences", kFull, SI_KV_F16, SI_RUN_ROWS, several);
    check_block(suite, "window_sequences", kSliding, SI_KV_Q8, SI_RUN_ROWS, several);
}

struct Chain {
    const char* name;
    uint32_t lead, places, link_rows;  // without link rows there is no table
    si_type type = SI_TYPE_F32;
};
constexpr uint32_t kVocabulary = 2100, kRank = 288;

void add_chain(Sketch& plan, const Chain& shape) {
    const uint32_t places = shape.places;
    const int32_t hidden = plan.input("x", places);
    plan.begin_head();
    si_chain chain{plan.value(SI_VALUE_F32, places),
                   plan.value(SI_VALUE_F32, kVocabulary),
                   shape.lead,
                   SI_NONE,
                   SI_NONE,
                   kNoProduct,
                   SI_NONE};
    plan.add(SI_OP_NORM).norm = {hidden, plan.vector("norm", places, fill_between(0.5F, 1.5F)),
                                 chain.logits, SI_NONE, 1e-6F};
    chain.places = plan.vector("places", kVocabulary, [&](Random&, std::span<float> row) {
        std::ranges::fill(row, -1);
        for (size_t i = 0; i < places; ++i) row[(i * 11 + 3) % kVocabulary] = static_cast<float>(i);
    });
    if (shape.link_rows != 0) {
        chain.table = plan.matrix("table", shape.type, kRank, kVocabulary);
        chain.link = {plan.matrix("link", shape.type, kRank, shape.link_rows), SI_NONE,
                      plan.value(plan.input_kind(shape.type), kRank)};
        chain.shifts = plan.value(SI_VALUE_F32, shape.link_rows);
    }
    plan.add(SI_OP_CHAIN).chain = chain;
    plan.add(SI_OP_SAMPLE).sample = {chain.output};
}

// Absent tokens would swamp the others' errors, so they are compared as a plain number.
Trace with_small_absent_logits(Trace trace) {
    for (auto& [place, row] : trace.at("logits")) std::ranges::replace(row, SI_ABSENT_LOGIT, -9.0F);
    return trace;
}

void check_chains(Suite& suite) {
    constexpr Chain kChains[] = {{"in_place", 1, 96, 0},
                                 {"linked", 0, 96, 96, SI_TYPE_BF16},
                                 {"linked_by_token", 1, 160, kVocabulary, SI_TYPE_Q8_0}};
    const Script script = [](Runner& runner) {
        for (const char* sampler : {"greedy", "temperature"}) {
            runner.pass(kNarrowPlan, {{4, kAllRows, 0}, {1, kAllRows, 1}, {3, kAllRows, 2}},
                        outputs_of(0, 1, 8, {sampler_of(sampler)}));
        }
    };
    for (const Chain& shape : kChains) {
        suite.check(concat("chain/", shape.name), [&] {
            Network network(suite.traits, [&](Sketch& plan) { add_chain(plan, shape); });
            network.token_range = kVocabulary;
            return expect_close(with_small_absent_logits(suite.play(network, script)),
                                with_small_absent_logits(Suite::play_reference(network, script)),
                                kF32Sums);
        });
    }
}

}  // namespace

void check_drafting(Suite& suite) {
    check_join(suite);
    check_blocks(suite);
    check_chains(suite);
}

}  // namespace sparkinfer::conformance
