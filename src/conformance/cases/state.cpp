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

constexpr Chunk kDecoys = {.rows = 9, .decoy = true};

void hybrid(Sketch& plan) {
    add_delta_rule(plan, {});
    add_attention(plan, {});
}

void two_of_each(Sketch& plan) {
    hybrid(plan);
    add_delta_rule(plan, {1, 2}, Ending::kFloats, 1);
    add_attention(plan, {.heads = 2, .kv_heads = 2}, Ending::kFloats, 1);
}

// Windows that fill within a pass and after several, around a cache that forgets nothing.
void windowed(Sketch& plan) {
    add_attention(plan, {.window = 4});
    add_attention(plan, {}, Ending::kFloats, 1);
    add_attention(plan, {.heads = 2, .kv_heads = 2, .window = 21}, Ending::kFloats, 2);
}

void channel_and_latent(Sketch& plan) {
    add_channel_delta(plan, {});
    add_latent_attention(plan, {});
}

void two_channel_and_latent(Sketch& plan) {
    channel_and_latent(plan);
    add_channel_delta(plan, {.heads = 2}, Ending::kFloats, 1);
    add_latent_attention(plan, {}, Ending::kFloats, 1);
}

void plain_recurrences(Sketch& plan) {
    add_convolution(plan, {});
    add_state_space(plan, {});
}

void two_plain_recurrences(Sketch& plan) {
    plain_recurrences(plan);
    add_convolution(plan, {.is_gated = true}, Ending::kFloats, 1);
    add_state_space(plan, {.heads = 1, .head_size = 80}, Ending::kFloats, 1);
    add_attention(plan, {});
}

// A family of models with recurrent state: a cheap one, and one whose layers must be kept apart.
struct Family {
    std::string prefix;
    Recipe small, layered;
};

void attention_only(Sketch& plan) {
    add_attention(plan, {});
}

void check_detour(Suite& suite, const std::string& name, const Recipe& recipe, const Script& detour,
                  const Script& plain, si_kv_type kv_type = SI_KV_F16) {
    suite.check("state/" + name, [&] {
        Network network(suite.traits, recipe);
        network.token_range = 1000;
        network.capacity = 600;
        network.kv_type = kv_type;
        Runner actual(suite.target, network);
        Runner expected(suite.target, network);
        detour(actual);
        plain(expected);
        std::string detail = expect_same_bits(actual.trace(), expected.trace());
        if (actual.export_state(0, exec::kWholeState) !=
            expected.export_state(0, exec::kWholeState)) {
            fail(SI_NUMERIC, "the outputs are equal, but the exported states differ");
        }
        return detail;
    });
}

void check_commits(Suite& suite, const Family& family) {
    check_detour(
        suite, family.prefix + "every_prefix", family.small,
        [](Runner& runner) {
            for (uint32_t keep = 0; keep <= 16; ++keep) runner.pass(kNarrowPlan, {{16, keep}});
            runner.pass(kNarrowPlan, {{5, 2}});
        },
        [](Runner& runner) {
            runner.narrow({15, 15, 15, 15, 15, 15, 15, 15, 15, 3});
        });
    check_detour(
        suite, family.prefix + "abort", family.layered,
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
        suite, family.prefix + "prefixes_of_several_sequences", family.layered,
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

void check_returns(Suite& suite, const Family& family) {
    const Script plain = [](Runner& runner) { runner.narrow({7, 5}); };
    check_detour(
        suite, family.prefix + "restart", family.layered,
        [&](Runner& runner) {
            runner.pass(kNarrowPlan, {kDecoys});
            runner.rewind(0, 0);
            runner.narrow({4});
            runner.rewind(0, 4);
            runner.narrow({8});
        },
        plain);
    check_detour(
        suite, family.prefix + "checkpoint", family.layered,
        [&](Runner& runner) {
            runner.pass(kNarrowPlan, {{10, 7}});
            const auto checkpoint = runner.export_state(0, exec::kCheckpointState);
            runner.pass(kNarrowPlan, {kDecoys});
            runner.import_state(0, exec::kCheckpointState, 7, checkpoint);
            runner.narrow({5});
        },
        plain);
    for (const si_kv_type kv_type : {SI_KV_F16, SI_KV_Q8}) {
        check_detour(
            suite, family.prefix + (kv_type == SI_KV_Q8 ? "import/q8" : "import/f16"),
            family.layered,
            [&](Runner& runner) {
                runner.narrow({7});
                const auto saved = runner.export_state(0, exec::kWholeState);
                runner.rewind(0, 0);
                runner.pass(kNarrowPlan, {kDecoys});
                runner.import_state(0, exec::kWholeState, 7, saved);
                // Once more, by way of a sequence that has never run.
                runner.import_state(1, exec::kWholeState, 7,
                                    runner.export_state(0, exec::kWholeState));
                runner.rewind(0, 0);
                runner.import_state(0, exec::kWholeState, 7,
                                    runner.export_state(1, exec::kWholeState));
                runner.narrow({5});
            },
            plain, kv_type);
    }
}

void check_rewind(Suite& suite) {
    check_detour(
        suite, "rewind", attention_only,
        [&](Runner& runner) {
            runner.narrow({7});
            runner.pass(kNarrowPlan, {kDecoys});
            runner.rewind(0, 7);
            runner.narrow({5});
        },
        [](Runner& runner) {
            runner.narrow({7, 5});
        });
}

// The windows have moved on when each detour starts, and the detours are as long as a pass can be.
void check_windows(Suite& suite) {
    constexpr uint32_t kDepth = 250;
    const auto check = [&](const std::string& name, const Script& detour,
                           si_kv_type kv_type = SI_KV_F16) {
        const auto around = [](const Script& middle) {
            return [middle](Runner& runner) {
                runner.wide(kDepth);
                middle(runner);
                runner.narrow({16});
                runner.wide(30);
            };
        };
        check_detour(suite, "window/moved/" + name, windowed, around(detour),
                     around([](Runner&) {}), kv_type);
    };
    check("abort", [](Runner& runner) {
        runner.pass(kWidePlan, {{runner.wide_rows(), 0}});
        runner.pass(kNarrowPlan, {{16, 0}});
    });
    check("checkpoint", [](Runner& runner) {
        const auto checkpoint = runner.export_state(0, exec::kCheckpointState);
        for (int i = 0; i < 2; ++i)
            runner.pass(kWidePlan, {{.rows = runner.wide_rows(), .decoy = true}});
        runner.import_state(0, exec::kCheckpointState, kDepth, checkpoint);
    });
    for (const si_kv_type kv_type : {SI_KV_F16, SI_KV_Q8}) {
        check(
            kv_type == SI_KV_Q8 ? "import/q8" : "import/f16",
            [](Runner& runner) {
                const auto saved = runner.export_state(0, exec::kWholeState);
                for (int i = 0; i < 2; ++i)
                    runner.pass(kWidePlan, {{.rows = runner.wide_rows(), .decoy = true}});
                runner.rewind(0, 0);
                runner.import_state(0, exec::kWholeState, kDepth, saved);
            },
            kv_type);
    }
    check_detour(
        suite, "window/moved/widths", windowed,
        [](Runner& runner) {
            runner.wide(kDepth);
            for (const uint32_t rows : {1, 5, 1, 1, 2, 6}) runner.pass(kNarrowPlan, {{16, rows}});
        },
        [](Runner& runner) {
            runner.wide(kDepth);
            runner.narrow({16});
        });
    check("rewind", [](Runner& runner) {
        runner.pass(kWidePlan, {{.rows = runner.wide_rows(), .decoy = true}});
        runner.pass(kNarrowPlan, {kDecoys});
        runner.rewind(0, kDepth);
    });
    suite.check("state/window/forgets", [&] {
        Network network(suite.traits, [](Sketch& plan) { add_attention(plan, {.window = 4}); });
        network.capacity = 1000;
        Runner runner(suite.target, network);
        runner.wide(400);
        runner.sequence(0)->rest();
        const uint64_t held = runner.model().state_bytes();
        runner.wide(10 * SI_PAGE_TOKENS);
        runner.sequence(0)->rest();
        if (runner.model().state_bytes() != held)
            fail(SI_NUMERIC, "a window keeps pages that it has left behind");
        if (runner.sequence(0)->can_rewind_to(runner.length(0) - exec::kWindowMargin - 1))
            fail(SI_NUMERIC, "a window can go back beyond its margin");
        return "holds the same pages at any length";
    });
}

// Each side of a fork writes into the page that they shared, and neither may see the other's rows.
void check_sharing(Suite& suite, const Family& family) {
    const auto around = [](const Script& middle) {
        return [middle](Runner& runner) {
            runner.wide(38);
            runner.pass(kNarrowPlan, {{5, 3}});
            middle(runner);
            runner.narrow({16});
            runner.wide(30);
        };
    };
    const Script detour = [](Runner& runner) {
        runner.sequence(1)->share(*runner.sequence(0));
        runner.sequence(2)->share(*runner.sequence(1));
        runner.pass(kNarrowPlan, {kDecoys});
        runner.pass(kWidePlan, {{.rows = 30, .sequence = 1, .decoy = true}});
        runner.sequence(0)->share(*runner.sequence(2));
    };
    check_detour(suite, family.prefix + "shared", family.layered, around(detour),
                 around([](Runner&) {}));
}

// The head's sampling overwrites the scratch memory that serves one op at a time.
void every_op(Sketch& plan) {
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
                       if (runner.length(1) % 3 == 0) runner.export_state(1, exec::kWholeState);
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

// The runs are uneven, start at different depths, and are followed by rows that read their state.
void check_wide_runs(Suite& suite, const std::string& name, const Recipe& recipe) {
    const std::vector<Chunk> runs = {{19, kAllRows, 1}, {1, kAllRows, 2}, {67, kAllRows, 0}};
    const auto script = [&](bool together) -> Script {
        return [&runs, together](Runner& runner) {
            runner.narrow({5});
            if (together) runner.pass(kWidePlan, runs);
            for (size_t i = 0; !together && i < runs.size(); ++i) runner.pass(kWidePlan, {runs[i]});
            runner.pass(kNarrowPlan, {{2, 2, 0}, {2, 2, 1}, {2, 2, 2}});
        };
    };
    suite.check("state/" + name + "wide_runs", [&] {
        Network network(suite.traits, recipe);
        network.token_range = 1000;
        const Trace together = suite.play(network, script(true)),
                    apart = suite.play(network, script(false));
        return suite.traits.has_independent_rows != 0 ? expect_same_bits(together, apart)
                                                      : expect_close(together, apart, kF16Operands);
    });
}

}  // namespace

void check_state(Suite& suite) {
    const Family families[] = {{"", hybrid, two_of_each},
                               {"window/", windowed, windowed},
                               {"channel_latent/", channel_and_latent, two_channel_and_latent},
                               {"plain/", plain_recurrences, two_plain_recurrences}};
    for (const Family& family : families) {
        check_commits(suite, family);
        check_returns(suite, family);
        check_sharing(suite, family);
        check_wide_runs(suite, family.prefix, family.small);
        suite.check(concat("state/", family.prefix, "layers_apart"), [&] {
            const Script script = [](Runner& runner) { runner.narrow({3, 4}); };
            return suite.expect_reference(Network(suite.traits, family.layered), script,
                                          kF16Operands);
        });
    }
    check_wide_runs(suite, "every_op/", every_op);
    check_rewind(suite);
    check_windows(suite);
    check_pauses(suite);
}

}  // namespace sparkinfer::conformance
