// The C API as the tests use it: owning handles, and calls that must succeed or fail.
#pragma once

#include <doctest/doctest.h>

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "sparkinfer.h"

using Tokens = std::vector<int32_t>;
using Model = std::unique_ptr<sparkinfer_model, decltype(&sparkinfer_model_free)>;
using Context = std::unique_ptr<sparkinfer_context, decltype(&sparkinfer_context_free)>;
using Chat = std::unique_ptr<sparkinfer_chat, decltype(&sparkinfer_chat_free)>;

constexpr uint32_t kVocabulary = 512;
constexpr uint32_t kContext = 400;
constexpr uint64_t kNul = SPARKINFER_NUL_TERMINATED;

struct Outcome {
    sparkinfer_status status;
    std::string message;
};

template <class Function, class... Arguments>
Outcome attempt(Function function, Arguments... arguments) {
    sparkinfer_error* error = nullptr;
    const sparkinfer_status status = function(arguments..., &error);
    CHECK(sparkinfer_error_status(error) == status);
    Outcome outcome{status, sparkinfer_error_message(error)};
    sparkinfer_error_free(error);
    return outcome;
}

template <class Function, class... Arguments>
void must(Function function, Arguments... arguments) {
    const Outcome outcome = attempt(function, arguments...);
    REQUIRE_MESSAGE(outcome.status == SPARKINFER_OK, outcome.message);
}

inline void check_failure(const Outcome& outcome, sparkinfer_status status,
                          const std::string& words) {
    INFO("expected \"", words, "\" in: ", outcome.message);
    CHECK(outcome.status == status);
    CHECK(outcome.message.find(words) != std::string::npos);
}

// Asks for the length first, as applications do.
template <class Result, class Function, class... Arguments>
Result fetch(Function function, Arguments... arguments) {
    uint64_t count = 0;
    attempt(function, arguments..., nullptr, 0, &count);
    Result result(count, 0);
    must(function, arguments..., result.data(), count, &count);
    return result;
}

inline sparkinfer_config tiny_config() {
    sparkinfer_config config;
    sparkinfer_config_init(&config, sizeof(config));
    config.backend = SPARKINFER_BACKEND_CPU;
    config.threads = 1;
    config.context_length = kContext;
    return config;
}

inline sparkinfer_config stand_in_config() {
    sparkinfer_config config = tiny_config();
    config.backend = SPARKINFER_BACKEND_AUTO;
    config.module_directory = STAND_IN_FOLDER;
    return config;
}

inline std::string tiny_path(const std::string& name) {
    return TINY_MODELS + name + ".gguf";
}

inline Model load(const std::string& name, const sparkinfer_config& config = tiny_config()) {
    sparkinfer_model* model = nullptr;
    must(sparkinfer_model_load, tiny_path(name).c_str(), kNul, &config, &model);
    return {model, sparkinfer_model_free};
}

inline Outcome try_load(const std::string& name, const sparkinfer_config& config) {
    sparkinfer_model* model = nullptr;
    Outcome outcome =
        attempt(sparkinfer_model_load, tiny_path(name).c_str(), kNul, &config, &model);
    sparkinfer_model_free(model);
    return outcome;
}

inline Context new_context(const Model& model) {
    sparkinfer_context* context = nullptr;
    must(sparkinfer_context_create, model.get(), &context);
    return {context, sparkinfer_context_free};
}

inline Chat new_chat(const Model& model) {
    sparkinfer_chat* chat = nullptr;
    must(sparkinfer_chat_create, model.get(), &chat);
    return {chat, sparkinfer_chat_free};
}

inline Chat fork_of(const Chat& chat) {
    sparkinfer_chat* fork = nullptr;
    must(sparkinfer_chat_fork, chat.get(), &fork);
    return {fork, sparkinfer_chat_free};
}

inline sparkinfer_model_info info_of(const Model& model) {
    sparkinfer_model_info info{};
    info.size = sizeof(info);
    must(sparkinfer_model_get_info, model.get(), &info);
    return info;
}

inline int32_t state_of(const Model& model, uint64_t path) {
    sparkinfer_path_info info{};
    info.size = sizeof(info);
    must(sparkinfer_model_get_path, model.get(), path, &info);
    CHECK((info.reason_length == 0) == (info.state == SPARKINFER_PATH_STATE_ACTIVE));
    return info.state;
}

// A control token's spelling counts as one.
inline size_t count_tokens(const Model& model, const char* text) {
    return fetch<Tokens>(sparkinfer_tokenize, model.get(), text, kNul,
                         SPARKINFER_TOKENIZE_PARSE_CONTROL)
        .size();
}

inline Tokens random_tokens(size_t count, uint32_t seed) {
    std::mt19937 random(seed);
    Tokens tokens(count);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random() % kVocabulary);
    return tokens;
}

inline sparkinfer_sampling seeded_sampling(uint64_t seed) {
    sparkinfer_sampling sampling;
    sparkinfer_sampling_init(&sampling, sizeof(sampling));
    sampling.seed = seed;
    return sampling;
}

inline Tokens generate(const Context& context, const Tokens& prompt,
                       const sparkinfer_sampling& sampling, size_t count) {
    Tokens generated(count, -7);
    must(sparkinfer_context_generate, context.get(), prompt.data(), prompt.size(), &sampling,
         generated.data(), count);
    return generated;
}
