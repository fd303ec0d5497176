#include <algorithm>
#include <atomic>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>

#include "api/handles.h"

namespace {

std::vector<float> logits_of(const Model& model, const Tokens& tokens, size_t batch) {
    const Context context = new_context(model);
    std::vector<float> logits(tokens.size() * kVocabulary, NAN);
    for (size_t begin = 0; begin < tokens.size(); begin += batch) {
        const size_t count = std::min(batch, tokens.size() - begin);
        must(sparkinfer_context_eval, context.get(), &tokens[begin], count, count,
             &logits[begin * kVocabulary], count * kVocabulary);
    }
    return logits;
}

uint64_t length_of(const Context& context) {
    uint64_t length = UINT64_MAX;
    must(sparkinfer_context_length, context.get(), &length);
    return length;
}

}  // namespace

TEST_CASE("logits are the same at every narrow width, with the plan's paths on or off") {
    const Tokens tokens = random_tokens(23, 1);
    for (const std::string name : {"llama", "qwen3moe", "qwen35moe"}) {
        const std::vector<float> narrow = logits_of(load(name), tokens, 1);
        const std::vector<float> wide = logits_of(load(name), tokens, 23);
        for (const uint64_t disabled : {0, 1, 2, 3}) {
            INFO(name, " without paths ", disabled);
            sparkinfer_config config = tiny_config();
            config.disable_paths = disabled;
            const Model model = load(name, config);
            CHECK(logits_of(model, tokens, 16 - 3 * disabled) == narrow);
            CHECK(logits_of(model, tokens, 23) == wide);
        }
    }
}

TEST_CASE("generating continues across calls, follows its seed, and repeats after a reset") {
    const Model model = load("qwen35");
    const Context context = new_context(model);
    const Tokens prompt = random_tokens(9, 2);
    const Tokens whole = generate(context, prompt, seeded_sampling(5), 16);
    CHECK(length_of(context) == 9 + 15);

    must(sparkinfer_context_reset, context.get());
    Tokens parts = generate(context, prompt, seeded_sampling(5), 6);
    std::ranges::copy(generate(context, {parts.back()}, seeded_sampling(5), 10),
                      std::back_inserter(parts));
    CHECK(parts == whole);
    CHECK(generate(new_context(model), prompt, seeded_sampling(6), 16) != whole);
    const sparkinfer_sampling random = seeded_sampling(SPARKINFER_RANDOM_SEED);
    CHECK(generate(new_context(model), prompt, random, 32) !=
          generate(new_context(model), prompt, random, 32));
}

TEST_CASE("a refused call appends nothing") {
    const Model model = load("llama");
    const Context context = new_context(model);
    constexpr auto kInvalid = SPARKINFER_ERROR_INVALID_ARGUMENT;
    std::vector<float> logits(kVocabulary);
    const auto eval = [&](const Tokens& tokens, uint64_t rows) {
        return attempt(sparkinfer_context_eval, context.get(), tokens.data(), tokens.size(), rows,
                       logits.data(), logits.size());
    };
    check_failure(eval({1, 512}, 1), kInvalid, "token 512 at index 1");
    check_failure(eval({-1}, 1), kInvalid, "token -1");
    check_failure(eval({1}, 2), kInvalid, "logit_rows");
    check_failure(eval({1, 2}, 2), SPARKINFER_ERROR_BUFFER_TOO_SMALL, "1024");
    check_failure(eval(Tokens(kContext + 1), 1), SPARKINFER_ERROR_CONTEXT_FULL,
                  "401 tokens, but the context holds 400");

    using Sampling = sparkinfer_sampling;
    const auto refused = [&](const char* name, float Sampling::*setting, float value) {
        Sampling sampling = seeded_sampling(1);
        sampling.*setting = value;
        int32_t token = 1;
        check_failure(
            attempt(sparkinfer_context_generate, context.get(), &token, 1, &sampling, &token, 1),
            kInvalid, name);
    };
    refused("temperature is nan", &Sampling::temperature, NAN);
    refused("temperature is -0.5", &Sampling::temperature, -0.5F);
    refused("top_p", &Sampling::top_p, 1.5F);
    refused("min_p", &Sampling::min_p, -1);
    refused("repetition_penalty", &Sampling::repetition_penalty, 0);
    refused("presence_penalty", &Sampling::presence_penalty, INFINITY);
    refused("frequency_penalty", &Sampling::frequency_penalty, NAN);

    CHECK(length_of(context) == 0);
    CHECK(eval(Tokens(kContext), 1).status == SPARKINFER_OK);
    CHECK(eval({1}, 1).status == SPARKINFER_ERROR_CONTEXT_FULL);
}

TEST_CASE("another thread can cancel a call, and the context goes on") {
    sparkinfer_config config = tiny_config();
    config.context_length = 50000;
    const Model model = load("llama", config);
    const Context context = new_context(model);
    const Tokens prompt = random_tokens(3, 3);
    {
        const std::jthread canceller([&](const std::stop_token& stop) {
            while (!stop.stop_requested()) {
                sparkinfer_context_cancel(context.get());
                std::this_thread::sleep_for(std::chrono::milliseconds(2));
            }
        });
        Tokens generated(49000);
        CHECK(attempt(sparkinfer_context_generate, context.get(), prompt.data(), prompt.size(),
                      nullptr, generated.data(), generated.size())
                  .status == SPARKINFER_ERROR_CANCELLED);
    }
    must(sparkinfer_context_reset, context.get());
    CHECK(generate(context, prompt, seeded_sampling(1), 4) ==
          generate(new_context(model), prompt, seeded_sampling(1), 4));
}

TEST_CASE("a profiled pass reports its stages and appends its tokens") {
    const Model model = load("qwen35");
    const Context context = new_context(model);
    Tokens tokens = random_tokens(5, 4);
    std::vector<std::string> names;
    const sparkinfer_stage_callback note = [](void* user, const sparkinfer_stage* stage) {
        if (stage->bytes > 0 && stage->seconds > 0 && stage->kernel_length > 0) {
            static_cast<std::vector<std::string>*>(user)->emplace_back(stage->name);
        }
    };
    must(sparkinfer_context_profile, context.get(), tokens.data(), 4, note, &names);
    CHECK(std::ranges::count(names, "head") == 1);
    CHECK(generate(context, {tokens[4]}, seeded_sampling(1), 8) ==
          generate(new_context(model), tokens, seeded_sampling(1), 8));
    check_failure(attempt(sparkinfer_context_profile, context.get(), nullptr, 0, note, &names),
                  SPARKINFER_ERROR_INVALID_ARGUMENT, "from 1 to");
}

TEST_CASE("a profiled step of several contexts gives each its own token") {
    const Model model = load("qwen35"), other_model = load("qwen35");
    const Context first = new_context(model), second = new_context(model);
    const Tokens tokens = random_tokens(3, 4);
    size_t heads = 0;
    const sparkinfer_stage_callback note = [](void* user, const sparkinfer_stage* stage) {
        *static_cast<size_t*>(user) += std::string_view(stage->name) == "head";
    };
    const auto step = [&](std::vector<sparkinfer_context*> contexts) {
        return attempt(sparkinfer_context_profile_step, contexts.data(), tokens.data(),
                       contexts.size(), note, &heads);
    };
    const std::vector both = {first.get(), second.get()};
    must(sparkinfer_context_profile_step, both.data(), tokens.data(), 2, note, &heads);
    CHECK(heads == 1);
    CHECK(generate(first, {tokens[2]}, seeded_sampling(1), 8) ==
          generate(new_context(model), {tokens[0], tokens[2]}, seeded_sampling(1), 8));
    CHECK(generate(second, {tokens[2]}, seeded_sampling(1), 8) ==
          generate(new_context(model), {tokens[1], tokens[2]}, seeded_sampling(1), 8));

    check_failure(step({}), SPARKINFER_ERROR_INVALID_ARGUMENT, "at least one");
    check_failure(step({first.get(), first.get()}), SPARKINFER_ERROR_INVALID_ARGUMENT, "different");
    check_failure(step({first.get(), new_context(other_model).get()}),
                  SPARKINFER_ERROR_INVALID_ARGUMENT, "one model");
}

TEST_CASE("logits that are not finite are an error") {
    const std::string path = tiny_path("not finite é");
    std::filesystem::copy_file(tiny_path("llama-F32"), path,
                               std::filesystem::copy_options::overwrite_existing);
    const std::string nans(1 << 16, '\xFF');
    std::ofstream(path, std::ios::in | std::ios::binary)
            .seekp(-static_cast<std::streamoff>(nans.size()), std::ios::end)
        << nans;
    const Context context = new_context(load("not finite é"));
    int32_t prompt = 1;
    Tokens generated(4);
    check_failure(attempt(sparkinfer_context_generate, context.get(), &prompt, 1, nullptr,
                          generated.data(), generated.size()),
                  SPARKINFER_ERROR_NUMERIC, "not finite");
    std::filesystem::remove(path);
}

TEST_CASE("a logit bias steers a context, and a wrong one names its fault") {
    const Context context = new_context(load("llama"));
    const Tokens prompt = random_tokens(3, 1);
    sparkinfer_sampling sampling = seeded_sampling(1);
    const auto try_bias = [&](const Tokens& tokens, const std::vector<float>& values, Tokens& out) {
        sampling.bias_tokens = tokens.data();
        sampling.bias_values = values.empty() ? nullptr : values.data();
        sampling.bias_count = tokens.size();
        return attempt(sparkinfer_context_generate, context.get(), prompt.data(), prompt.size(),
                       &sampling, out.data(), out.size());
    };
    Tokens generated(4, -7);
    const auto check_refused = [&](const Tokens& tokens, const std::vector<float>& values,
                                   const char* words) {
        check_failure(try_bias(tokens, values, generated), SPARKINFER_ERROR_INVALID_ARGUMENT,
                      words);
    };
    check_refused({1, 512}, {0, 0}, "bias_tokens[1] is 512, but the vocabulary has 512");
    check_refused({-1}, {0}, "bias_tokens[0] is -1");
    check_refused({5, 6, 5}, {1, 2, 3}, "lists 5 twice");
    check_refused({5}, {NAN}, "bias_values[0] is nan");
    check_refused({5}, {INFINITY}, "bias_values[0] is inf");
    check_refused({5}, {}, "bias_values");
    Tokens all(kVocabulary);
    std::iota(all.begin(), all.end(), 0);
    std::vector<float> bans(kVocabulary, -INFINITY);
    check_refused(all, bans, "bans every token");
    CHECK(length_of(context) == 0);

    bans[300] = -50;
    CHECK(try_bias(all, bans, generated).status == SPARKINFER_OK);
    CHECK(generated == Tokens(4, 300));
}
