// The head and the sampler. Tokens are judged on the logits that the backend itself returns.
#include <algorithm>
#include <limits>

#include "blocks/blocks.h"
#include "conformance/cases/head.h"
#include "conformance/token_judge.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

// The script judges the tokens, and the logits are compared with the reference's.
void check_head(Suite& suite, const std::string& name, const Head& head, const Script& script) {
    with_head(suite, name, head, [&](const Network& network) {
        return suite.expect_reference(network, script,
                                      is_quantised(head.type) ? requantised(kF32Sums) : kF32Sums);
    });
}

void check_settings(Suite& suite) {
    for (const auto& [vocabulary, rows] : {std::pair{500U, 16U}, {70001U, 3U}}) {
        for (const Setting& setting : kSettings) {
            const auto outputs = outputs_of(0, 1, rows, {setting.sampler});
            check_head(suite, concat(vocabulary, '/', setting.name), {vocabulary},
                       [&](Runner& runner) {
                           runner.narrow({16});
                           judged_pass(runner, kNarrowPlan,
                                       {{static_cast<uint32_t>(outputs.size())}}, outputs);
                       });
        }
        // Greedy takes the first of equals, and each filter keeps all of them.
        const auto outputs = outputs_of(
            0, 1, rows, {sampler_of("greedy"), sampler_of("top_k_1"), sampler_of("top_p_tiny")});
        check_head(suite, concat(vocabulary, "/ties"),
                   {.vocabulary = vocabulary, .bias = nullptr, .period = 37}, [&](Runner& runner) {
                       judged_pass(runner, kNarrowPlan, {{static_cast<uint32_t>(outputs.size())}},
                                   outputs);
                   });
    }
}

void check_not_finite(Suite& suite) {
    using Limits = std::numeric_limits<float>;
    for (const auto& [name, poison] : {std::pair{"nan", Limits::quiet_NaN()},
                                       {"infinity", Limits::infinity()},
                                       {"minus_infinity", -Limits::infinity()}}) {
        const Fill bias = [value = poison](Random& random, std::span<float> row) {
            fill_bias(random, row);
            row[value > 0 ? 301 : row.size() - 1] = value;
        };
        with_head(suite, concat("not_finite/", name), {.bias = bias}, [&](const Network& network) {
            Runner runner(suite.target, network);
            const Samples samples =
                runner.pass(kNarrowPlan, {{12}}, outputs_of(0, 1, 12, every_sampler()));
            for (const int32_t token : samples.tokens) {
                if (token != SI_TOKEN_INVALID) fail(SI_NUMERIC, "token ", token, " was drawn");
            }
            return "every row is marked invalid";
        });
    }
}

// Decodes with a second pass always queued, and replays the tokens one at a time.
std::string expect_queued_decode(const Suite& suite, const Network& network) {
    constexpr uint32_t kSteps = 12;
    const exec::Output output{0, {7, 1.5F, 1, 0, 1.3F, 0.5F, 0.5F, 40, 8, 2}};
    const size_t vocabulary = Head{}.vocabulary;
    Runner runner(suite.target, network);
    const auto decode = [&](uint32_t sequence, bool queued) {
        std::vector<int32_t> tokens(kSteps + 1, 3);
        std::vector<float> logits(kSteps * vocabulary);
        for (uint32_t step = 0; step < kSteps; ++step) {
            const exec::Row row{runner.sequence(sequence), step,
                                queued && step > 0 ? SI_TOKEN_SAMPLED : tokens[step]};
            const exec::Pass pass{kNarrowPlan,
                                  {&row, 1},
                                  {&output, 1},
                                  &tokens[step + 1],
                                  queued ? nullptr : &logits[step * vocabulary],
                                  {}};
            runner.model().run(pass);
            row.sequence->commit(1);
            if (!queued || step > 0) runner.model().wait();
            if (queued) continue;
            expect_token(tokens[step + 1], std::span(logits).subspan(step * vocabulary, vocabulary),
                         std::span(tokens).first(step + 1), output.sampler);
        }
        if (queued) runner.model().wait();
        return tokens;
    };
    if (decode(0, true) != decode(1, false)) fail(SI_NUMERIC, "queued passes drew other tokens");
    return "equal tokens";
}

}  // namespace

void check_sampling(Suite& suite) {
    check_settings(suite);
    check_not_finite(suite);
    check_head(suite, "wide_head", {.type = SI_TYPE_BF16, .tied = true}, [](Runner& runner) {
        judged_pass(runner, kWidePlan, {{37}}, outputs_of(1, 2, 37, every_sampler()));
        judged_pass(runner, kWidePlan, {{20}},
                    outputs_of(19, 1, 20, {sampler_of("greedy_presence_frequency")}));
    });
    check_head(suite, "sequences", {}, [](Runner& runner) {
        runner.wide(30, 1);
        judged_pass(
            runner, kNarrowPlan, {{5, kAllRows, 0}, {7, kAllRows, 1}, {4, kAllRows, 2}},
            outputs_of(0, 3, 16,
                       {sampler_of("greedy_repetition"), sampler_of("greedy_presence_frequency")}));
    });
    // Only now and then is the favourite just at the window's edge, so this takes many rows.
    check_head(suite, "window_edge", {}, [](Runner& runner) {
        const auto outputs = outputs_of(0, 1, 16, {sampler_of("greedy_repetition")});
        for (int pass = 0; pass < 8; ++pass) judged_pass(runner, kNarrowPlan, {{16}}, outputs);
    });
    check_head(suite, "reply_edge", {}, [](Runner& runner) {
        si_sampler sampler = sampler_of("greedy_presence_frequency");
        sampler.presence_penalty = 20;
        for (uint32_t pass = 0; pass < 8; ++pass) {
            sampler.reply_start = 16 * pass + 3;
            judged_pass(runner, kNarrowPlan, {{16}}, outputs_of(0, 1, 16, {sampler}));
        }
    });
    // Penalties count the tokens that were kept or imported, and no others.
    check_head(suite, "history", {}, [](Runner& runner) {
        runner.pass(kNarrowPlan, {{16, 9}});
        const auto saved = runner.export_state(0, exec::kWholeState);
        runner.rewind(0, 0);
        runner.pass(kNarrowPlan, {{.rows = 16, .decoy = true}});
        runner.import_state(0, exec::kWholeState, 9, saved);
        runner.pass(kNarrowPlan, {{16, 2}});
        judged_pass(runner, kNarrowPlan, {{16}},
                    outputs_of(0, 1, 16, {sampler_of("greedy_presence_frequency")}));
    });
    with_head(suite, "queued", {.tied = true},
              [&](const Network& network) { return expect_queued_decode(suite, network); });
}

}  // namespace sparkinfer::conformance
