// Logit bias, token masks and log-probabilities.
#include <cmath>

#include "conformance/cases/head.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

constexpr const char* kJudged = "every result is the plain sampler's";

// Allows about one token in `sparsity`. The bits past the vocabulary are set, and mean nothing.
Mask random_mask(uint32_t vocabulary, uint32_t sparsity, uint64_t seed) {
    Random random("mask", seed);
    Mask mask((vocabulary + 31) / 32, ~0U);
    for (uint32_t token = 0; token < vocabulary; ++token) {
        if (random.below(sparsity) != 0) mask[token / 32] &= ~(1U << token % 32);
    }
    return mask;
}

Mask mask_of(uint32_t vocabulary, std::initializer_list<uint32_t> tokens) {
    Mask mask((vocabulary + 31) / 32);
    if (vocabulary % 32 != 0) mask.back() = ~0U << vocabulary % 32;
    for (const uint32_t token : tokens) mask[token / 32] |= 1U << token % 32;
    return mask;
}

// Bans a third of the tokens, and moves the others past one another.
std::vector<float> random_bias(uint32_t vocabulary, uint64_t seed) {
    Random random("bias", seed);
    std::vector<float> bias(vocabulary);
    for (float& value : bias) value = random.below(3) == 0 ? -INFINITY : random.between(-6, 2);
    return bias;
}

// One row for each sampler setting.
std::vector<exec::Output> every_setting() {
    return outputs_of(0, 1, std::size(kSettings), every_sampler());
}

void check_script(Suite& suite, const std::string& name, const Head& head, const Script& script) {
    with_head(suite, name, head, [&](const Network& network) {
        static_cast<void>(suite.play(network, script));
        return kJudged;
    });
}

void check_bias(Suite& suite, uint32_t vocabulary) {
    check_script(suite, concat("steer/", vocabulary, "/bias"), {vocabulary}, [&](Runner& runner) {
        runner.set_bias(0, random_bias(vocabulary, 0));
        runner.set_bias(2, random_bias(vocabulary, 2));
        const std::vector<Chunk> chunks = {{5, kAllRows, 0}, {2, kAllRows, 1}, {5, kAllRows, 2}};
        judged_pass(runner, kNarrowPlan, chunks, every_setting());
        runner.set_bias(0, {});
        runner.set_bias(1, random_bias(vocabulary, 1));
        judged_pass(runner, kNarrowPlan, chunks, outputs_of(0, 3, 12, every_sampler()));
    });
}

void check_masks(Suite& suite, uint32_t vocabulary) {
    check_script(suite, concat("steer/", vocabulary, "/masks"), {vocabulary}, [&](Runner& runner) {
        // The second leaves fewer tokens than top-k asks for, and whole groups with none.
        for (const uint32_t sparsity : {2U, vocabulary / 15}) {
            PassOptions options;
            for (uint32_t i = 0; i < std::size(kSettings); ++i) {
                options.masks[i] = random_mask(vocabulary, sparsity, i);
            }
            judged_pass(runner, kNarrowPlan, {{12}}, every_setting(), options);
        }
    });
}

void check_edges(Suite& suite) {
    constexpr uint32_t kVocabulary = 2500;
    const auto for_all = [](const Mask& mask) {
        PassOptions options{.top_count = 1};
        for (uint32_t i = 0; i < std::size(kSettings); ++i) options.masks[i] = mask;
        return options;
    };
    check_script(suite, "steer/forced_or_none", {kVocabulary}, [&](Runner& runner) {
        for (const Mask& mask : {mask_of(kVocabulary, {0}), mask_of(kVocabulary, {kVocabulary - 1}),
                                 mask_of(kVocabulary, {})}) {
            judged_pass(runner, kNarrowPlan, {{12}}, every_setting(), for_all(mask));
        }
        std::vector<float> bias(kVocabulary);
        bias[7] = -INFINITY;
        runner.set_bias(0, bias);
        for (const Mask& mask : {mask_of(kVocabulary, {7}), mask_of(kVocabulary, {7, 2048})}) {
            judged_pass(runner, kNarrowPlan, {{12}}, every_setting(), for_all(mask));
        }
    });
    const Fill damaged = [](Random& random, std::span<float> row) {
        fill_bias(random, row);
        row[301] = NAN;
    };
    check_script(suite, "steer/banned_token_not_finite", {kVocabulary, SI_TYPE_Q8_0, damaged},
                 [&](Runner& runner) {
                     judged_pass(runner, kNarrowPlan, {{12}}, every_setting(),
                                 for_all(mask_of(kVocabulary, {5})));
                 });
    check_script(suite, "steer/wide", {kVocabulary}, [&](Runner& runner) {
        runner.set_bias(0, random_bias(kVocabulary, 0));
        PassOptions options{.masks = {{1, random_mask(kVocabulary, 9, 0)}}, .top_count = 5};
        judged_pass(runner, kWidePlan, {{20}}, outputs_of(17, 1, 20, every_sampler()), options);
        options.between_parts = [] { return true; };
        judged_pass(runner, kWidePlan, {{19}}, outputs_of(2, 16, 19, every_sampler()), options);
    });
    with_head(suite, "steer/neighbours", {kVocabulary}, [&](const Network& network) {
        const auto sample = [&](const PassOptions& options) {
            Runner runner(suite.target, network);
            return judged_pass(runner, kNarrowPlan, {{12}}, every_setting(), options);
        };
        const Samples plain = sample({});
        Samples steered =
            sample({.masks = {{3, mask_of(kVocabulary, {99})}, {4, {}}}, .top_count = 3});
        steered.tokens[3] = plain.tokens[3];
        if (steered.tokens != plain.tokens || steered.logits != plain.logits) {
            fail(SI_NUMERIC, "one output's mask changed the others");
        }
        return "equal tokens and logits";
    });
}

// Each pass is queued before the token that decides its mask has been collected.
std::string expect_queued_steering(const Suite& suite, const Network& network) {
    constexpr uint32_t kSteps = 8, kTop = 2;
    const exec::Output output{0, sampler_of("top_k_40"), true};
    const uint32_t vocabulary = Head{}.vocabulary;
    Runner runner(suite.target, network);
    const auto decode = [&](uint32_t sequence, bool queued) {
        std::vector<int32_t> tokens(kSteps + 1, 3);
        std::vector<si_logprobs> logprobs(kSteps);
        for (uint32_t step = 0; step < kSteps; ++step) {
            const exec::Row row{runner.sequence(sequence), step,
                                queued && step > 0 ? SI_TOKEN_SAMPLED : tokens[step]};
            const exec::Pass pass{kNarrowPlan,  {&row, 1},
                                  {&output, 1}, &tokens[step + 1],
                                  nullptr,      {.top_count = kTop, .logprobs = &logprobs[step]}};
            runner.model().run(pass);
            if (queued && step > 0) runner.model().wait();
            const Mask mask = random_mask(vocabulary, 10, tokens[step]);
            const uint32_t* words = mask.data();
            runner.model().steer({&words, 1});
            row.sequence->commit(1);
            if (!queued || step + 1 == kSteps) runner.model().wait();
        }
        std::vector<float> results(tokens.begin(), tokens.end());
        for (const si_logprobs& each : logprobs) {
            results.insert(results.end(), {each.sampled, each.top_values[kTop - 1]});
        }
        return results;
    };
    if (decode(0, true) != decode(1, false)) fail(SI_NUMERIC, "queued passes gave other results");
    return "equal tokens and log-probabilities";
}

void check_logprobs(Suite& suite) {
    const Script script = [](Runner& runner) {
        for (const uint32_t top_count : {0, SI_MAX_TOP_LOGPROBS}) {
            judged_pass(runner, kNarrowPlan, {{3}},
                        outputs_of(0, 2, 3, {sampler_of("top_k_1500"), sampler_of("everything")}),
                        {.top_count = top_count});
        }
    };
    for (const uint32_t vocabulary : {17U, 500U, 70001U}) {
        check_script(suite, concat("logprobs/", vocabulary), {vocabulary}, script);
    }
    // The likeliest tokens tie within groups and across them.
    check_script(suite, "logprobs/ties", {.vocabulary = 1000, .bias = nullptr, .period = 111},
                 script);
    check_script(suite, "logprobs/far_apart", {.bias = fill_between(-300, 300)}, script);
}

}  // namespace

void check_steering(Suite& suite) {
    for (const uint32_t vocabulary : {500U, 70001U}) {
        check_bias(suite, vocabulary);
        check_masks(suite, vocabulary);
    }
    check_edges(suite);
    with_head(suite, "steer/queued", {.tied = true},
              [&](const Network& network) { return expect_queued_steering(suite, network); });
    check_logprobs(suite);
}

}  // namespace sparkinfer::conformance
