// Commit, abort, pause, rewind, export and import. Each case reaches the same rows by a detour and
// by the plain way, on the backend itself, and the outputs and exported state must have the same
// bits.
#include "conformance/cases/experts.h"
#include "conformance/cases/head.h"
#include "conformance/cases/mixers.h"
#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

void hybrid(Plan& plan) {
    add_delta_rule(plan, {});
    add_attention(plan, {});
}

void two_of_each(Plan& plan) {
    hybrid(plan);
    add_delta_rule(plan, {1, 2}, Ending::kFloats, 1);
    add_attention(plan, {.heads = 2, .kv_heads = 2}, Ending::kFloats, 1);
}

void attention_only(Plan& plan) {
    add_attention(plan, {});
}

void check_detour(Suite& suite, const std::string& name, const Recipe& recipe, const Script& detour,
                  const Script& plain, si_kv_type kv_type = SI_KV_F16) {
    suite.check("state/" + name, [&] {
        Network network(suite.traits, recipe);
        network.token_range = 1000;
        network.kv_type = kv_type;
        Runner actual(suite.target, network);
        Runner expected(suite.target, network);
        detour(actual);
        plain(expected);
        std::string detail = expect_same_bits(actual.trace(), expected.trace());
        if (actual.export_state(0, kEverything) != expected.export_state(0, kEverything)) {
            fail(SI_NUMERIC, "the outputs are equal, but the exported states differ");
        }
        return detail;
    });
}

void check_commits(Suite& suite) {
    check_detour(
        suite, "every_prefix", hybrid,
        [](Runner& runner) {
            for (uint32_t keep = 0; keep <= 16; ++keep) runner.pass(kNarrowPlan, {{16, keep}});
            runner.pass(kNarrowPlan, {{5, 2}});
        },
        [](Runner& runner) {
            runner.narrow({15, 15, 15, 15, 15, 15, 15, 15, 15, 3});
        });
    check_detour(
        suite, "abort", two_of_each,
        [](Runner& runner) {
            runner.pass(kWidePlan, {{20, 0}});
            runner.pass(kNarrowPlan, {{4, 3}});
            runner.pass(kNarrowPlan, {{1, 0}});
            runner.pass(kWidePlan, {{33, 0}});
            runner.pass(kNarrowPlan, {{3, 2}});
            runner.wide(18);
            runner.pass(kNarrowPlan, {{7, 0}});
            runner.narrow({2});
        },
        [](Runner& runner) {
            runner.narrow({5});
            runner.wide(18);
            runner.narrow({2});
        });
    check_detour(
        suite, "prefixes_of_several_sequences", two_of_each,
        [](Runner& runner) {
            runner.pass(kNarrowPlan, {{5, 2, 0}, {4, 0, 1}, {6, 6, 2}});
            runner.pass(kNarrowPlan, {{3, 1, 2}, {8, 5, 1}});
            runner.pass(kNarrowPlan, {{2, 2, 1}, {2, 2, 0}, {2, 2, 2}});
        },
        [](Runner& runner) {
            for (const Chunk& chunk : {Chunk{4, 4, 0}, {7, 7, 1}, {9, 9, 2}}) {
                runner.pass(kNarrowPlan, {chunk});
            }
        });
}

void check_returns(Suite& suite) {
    constexpr Chunk kDecoys = {.rows = 9, .decoy = true};
    const Script plain = [](Runner& runner) { runner.narrow({7, 5}); };
    check_detour(
        suite, "rewind", attention_only,
        [&](Runner& runner) {
            runner.narrow({7});
            runner.pass(kNarrowPlan, {kDecoys});
            runner.rewind(0, 7);
            runner.narrow({5});
        },
        plain);
    check_detour(
        suite, "restart", two_of_each,
        [&](Runner& runner) {
            runner.pass(kNarrowPlan, {kDecoys});
            runner.rewind(0, 0);
            runner.narrow({4});
            runner.rewind(0, 4);
            runner.narrow({8});
        },
        plain);
    check_detour(
        suite, "checkpoint", two_of_each,
        [&](Runner& runner) {
            runner.pass(kNarrowPlan, {{10, 7}});
            const auto checkpoint = runner.export_state(0, SI_STATE_RECURRENT);
            runner.pass(kNarrowPlan, {kDecoys});
            runner.import_state(0, SI_STATE_RECURRENT, 7, checkpoint);
            runner.narrow({5});
        },
        plain);
    for (const si_kv_type kv_type : {SI_KV_F16, SI_KV_Q8}) {
        check_detour(
            suite, kv_type == SI_KV_Q8 ? "import/q8" : "import/f16", two_of_each,
            [&](Runner& runner) {
                runner.narrow({7});
                const auto saved = runner.export_state(0, kEverything);
                runner.rewind(0, 0);
                runner.pass(kNarrowPlan, {kDecoys});
                runner.import_state(0, kEverything, 7, saved);
                // Once more, by way of a sequence that has never run.
                runner.import_state(1, kEverything, 7, runner.export_state(0, kEverything));
                runner.rewind(0, 0);
                runner.import_state(0, kEverything, 7, runner.export_state(1, kEverything));
                runner.narrow({5});
            },
            plain, kv_type);
    }
}

// The head's sampling overwrites the scratch memory that serves one op at a time.
void every_op(Plan& plan) {
    hybrid(plan);
    add_small_experts(plan);
    add_head(plan, {.vocabulary = 5000});
}

void check_pauses(Suite& suite) {
    constexpr uint32_t kOtherRows = 16;
    const auto other_row = [](Runner& runner) {
        if (runner.length(1) == kOtherRows) return false;
        runner.pass(kNarrowPlan, {{1, 1, 1}}, outputs_of(0, 1, 1, {sampler_of("top_p")}));
        return true;
    };
    const auto prompt = [&](Runner& runner, const PassOptions& options) {
        runner.narrow({3});
        judged_pass(runner, kWidePlan, {{37}}, outputs_of(30, 3, 37, every_sampler()), options);
        while (other_row(runner)) continue;
        runner.narrow({2});
    };
    const Script plain = [&](Runner& runner) { prompt(runner, {}); };
    check_detour(
        suite, "paused_after_every_op", every_op,
        [&](Runner& runner) {
            prompt(runner, {.between_parts = [&] {
                       if (!other_row(runner)) fail(SI_NUMERIC, "the pass has more parts than ops");
                       if (runner.length(1) % 3 == 0) runner.export_state(1, kEverything);
                       return true;
                   }});
        },
        plain);
    check_detour(
        suite, "dropped_while_paused", every_op,
        [&](Runner& runner) {
            for (int parts : {0, 2, 6}) {
                runner.pass(kWidePlan, {{21, 0}}, {},
                            {.between_parts = [&] { return parts-- > 0; }});
                if (parts >= 0) fail(SI_NUMERIC, "the pass has fewer parts than ops");
            }
            plain(runner);
        },
        plain);
}

}  // namespace

void check_state(Suite& suite) {
    check_commits(suite);
    check_returns(suite);
    check_pauses(suite);
    suite.check("state/layers_apart", [&] {
        const Script script = [](Runner& runner) { runner.narrow({3, 4}); };
        return suite.expect_reference(Network(suite.traits, two_of_each), script, kF16Operands);
    });
}

}  // namespace sparkinfer::conformance
