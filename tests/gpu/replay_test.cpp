// Work that is repeated, or shares the device, gives the same bits.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <future>
#include <latch>
#include <random>

#include "gpu/cuda_model.h"

namespace {

constexpr int kReplays = 1000;
constexpr uint64_t kExactPaths = SPARKINFER_PATH_EPILOGUE_Q8 | SPARKINFER_PATH_ACTIVATION_MEMO |
                                 SPARKINFER_PATH_EXACT_SHAPE_GATEUP;

std::vector<float> replay(const Context& context, const Tokens& tokens, size_t vocabulary) {
    std::vector<float> logits(tokens.size() * vocabulary, NAN);
    must(sparkinfer_context_reset, context.get());
    for (size_t step = 0; step < tokens.size(); ++step) {
        must(sparkinfer_context_eval, context.get(), &tokens[step], 1, 1,
             &logits[step * vocabulary], vocabulary);
    }
    return logits;
}

}  // namespace

TEST_CASE("replays give the same logits, with the exact paths on and off") {
    if (lacks_device()) return;
    const Tokens tokens = random_tokens(step_count(), 1);
    std::vector<float> first;
    for (const bool paths_on : {true, false}) {
        const Model model = paths_on ? load_on_gpu(kExactPaths, 0) : load_on_gpu(0, kExactPaths);
        const Context context = new_context(model);
        const size_t vocabulary = info_of(model).vocabulary_size;
        // Leaves other values in the scratch memory and the state.
        const std::vector<float> other =
            replay(context, random_tokens(tokens.size(), 2), vocabulary);
        if (paths_on) first = replay(context, tokens, vocabulary);
        REQUIRE(std::ranges::all_of(first, [](float logit) { return std::isfinite(logit); }));
        REQUIRE(first != other);
        for (int round = 0; round < kReplays; ++round) {
            const std::vector<float> logits = replay(context, tokens, vocabulary);
            INFO("replay ", round, " with the paths on: ", paths_on);
            REQUIRE(std::memcmp(logits.data(), first.data(), first.size() * sizeof(float)) == 0);
        }
    }
}

TEST_CASE("prepared experts give the same logits in every replay") {
    if (lacks_device()) return;
    constexpr uint64_t kPath = SPARKINFER_PATH_MOE_PREPARED_A8W4;
    sparkinfer_config config = cuda_config();
    config.enable_paths = kPath;
    const Model model = load("kimi-k3", config);
    REQUIRE(state_of(model, kPath) == SPARKINFER_PATH_STATE_ACTIVE);

    const Context context = new_context(model);
    const size_t vocabulary = info_of(model).vocabulary_size;
    const Tokens tokens = random_tokens(step_count(), 1);
    const std::vector<float> first = replay(context, tokens, vocabulary);
    REQUIRE(std::ranges::all_of(first, [](float logit) { return std::isfinite(logit); }));
    REQUIRE(first != replay(context, random_tokens(tokens.size(), 2), vocabulary));
    for (int round = 0; round < kReplays; ++round) {
        const std::vector<float> logits = replay(context, tokens, vocabulary);
        INFO("replay ", round);
        REQUIRE(std::memcmp(logits.data(), first.data(), first.size() * sizeof(float)) == 0);
    }
}

TEST_CASE("contexts decoding at once give the tokens that they give alone") {
    if (lacks_device()) return;
    const Model model = load_on_gpu(0, 0);
    // Together the short prompts overflow a narrow pass, and the last takes a wide one.
    const std::vector<size_t> prompt_lengths = {1, 2, 5, 7, 9, 19};
    const auto reply = [&](const Context& context, uint32_t index) {
        sparkinfer_sampling sampling = seeded_sampling(index);
        if (index % 2 == 0) sampling.temperature = 0;
        const Tokens prompt = random_tokens(prompt_lengths[index], index);
        return generate(context, prompt, sampling, step_count());
    };
    std::vector<Context> contexts;
    std::vector<Tokens> alone;
    for (uint32_t i = 0; i < prompt_lengths.size(); ++i) {
        contexts.push_back(new_context(model));
        alone.push_back(reply(contexts[i], i));
        must(sparkinfer_context_reset, contexts[i].get());
    }
    REQUIRE(alone[0] != alone[2]);

    std::latch start(std::ssize(contexts));
    std::vector<std::future<Tokens>> together(contexts.size());
    for (uint32_t i = 0; i < contexts.size(); ++i) {
        together[i] = std::async(std::launch::async, [&, i] {
            start.arrive_and_wait();
            return reply(contexts[i], i);
        });
    }
    for (size_t i = 0; i < contexts.size(); ++i) CHECK(together[i].get() == alone[i]);
}

TEST_CASE("prompts paused for a decoding context give the logits that they give alone") {
    if (lacks_device()) return;
    const Model model = load_on_gpu(0, 0);
    const size_t vocabulary = info_of(model).vocabulary_size;
    const Context prompted = new_context(model), decoding = new_context(model);
    const auto prefill = [&] {
        const Tokens prompt = random_tokens(kContext, 1);
        std::vector<float> logits(vocabulary, NAN);
        must(sparkinfer_context_reset, prompted.get());
        must(sparkinfer_context_eval, prompted.get(), prompt.data(), prompt.size(), 1,
             logits.data(), vocabulary);
        return logits;
    };
    const auto decode = [&] {
        must(sparkinfer_context_reset, decoding.get());
        return generate(decoding, {1}, seeded_sampling(1), step_count());
    };
    const std::vector<float> logits = prefill();
    const Tokens tokens = decode();
    for (size_t round = 0; round < step_count(); ++round) {
        auto paused = std::async(std::launch::async, prefill);
        do {
            REQUIRE(decode() == tokens);
        } while (paused.wait_for(std::chrono::seconds(0)) != std::future_status::ready);
        REQUIRE(paused.get() == logits);
    }
}

TEST_CASE("cancelling a wide pass midway keeps the earlier state") {
    // A real device would finish this pass before the cancel.
    if (cuda_config().module_directory == nullptr)
        return skip_because("this case needs the emulator");
    const Model model = load_on_gpu(0, 0);
    const size_t vocabulary = info_of(model).vocabulary_size;
    const Tokens before = random_tokens(2, 1), dropped = random_tokens(96, 2), after = {7};
    const auto logits_after = [&](bool interrupted) {
        const Context context = new_context(model);
        must(sparkinfer_context_eval, context.get(), before.data(), before.size(), 0, nullptr, 0);
        if (interrupted) {
            auto status = std::async(std::launch::async, [&] {
                return sparkinfer_context_eval(context.get(), dropped.data(), dropped.size(), 0,
                                               nullptr, 0, nullptr);
            });
            while (status.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
                sparkinfer_context_cancel(context.get());
            }
            REQUIRE(status.get() == SPARKINFER_ERROR_CANCELLED);
        }
        std::vector<float> logits(vocabulary, NAN);
        must(sparkinfer_context_eval, context.get(), after.data(), 1, 1, logits.data(), vocabulary);
        return logits;
    };
    CHECK(logits_after(true) == logits_after(false));
}

TEST_CASE("decode after a prefill of any length agrees with decode alone") {
    if (lacks_device()) return;
    // The golden logits' bound on the median error of the tiny hybrid model with experts.
    constexpr double kMedianBound = 0.035;
    constexpr size_t kSteps = 9;
    const Model model = load_on_gpu(0, 0);
    const Context context = new_context(model);
    const size_t vocabulary = info_of(model).vocabulary_size;
    const Tokens tokens = random_tokens(kContext, 3);
    const std::vector<float> alone = replay(context, tokens, vocabulary);
    std::mt19937 random(1);
    double worst = 0;
    for (int trial = 0; trial < 40; ++trial) {
        const size_t length = 17 + random() % (kContext - 17 - kSteps);
        must(sparkinfer_context_reset, context.get());
        must(sparkinfer_context_eval, context.get(), tokens.data(), length, 0, nullptr, 0);
        std::vector<double> errors;
        std::vector<float> logits(vocabulary, NAN);
        for (size_t position = length; position < length + kSteps; ++position) {
            must(sparkinfer_context_eval, context.get(), &tokens[position], 1, 1, logits.data(),
                 vocabulary);
            double difference = 0, size = 0;
            for (size_t i = 0; i < vocabulary; ++i) {
                const double expected = alone[position * vocabulary + i];
                difference += std::pow(logits[i] - expected, 2);
                size += expected * expected;
            }
            errors.push_back(std::sqrt(difference / size));
        }
        std::ranges::sort(errors);
        INFO("after a prefill of ", length);
        CHECK(errors[kSteps / 2] < kMedianBound);
        worst = std::max(worst, errors[kSteps / 2]);
    }
    MESSAGE("the largest median error is ", worst);
}
