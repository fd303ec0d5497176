#include "library.h"

#include <algorithm>
#include <chrono>
#include <climits>

#include "console.h"
#include "hub/model_files.h"
#include "hub/names.h"
#include "hub/settings.h"

namespace cli {

Names backend_names() {
    return {{"auto", SPARKINFER_BACKEND_AUTO},
            {"cpu", SPARKINFER_BACKEND_CPU},
            {"cuda", SPARKINFER_BACKEND_CUDA},
            {"hip", SPARKINFER_BACKEND_HIP},
            {"vulkan", SPARKINFER_BACKEND_VULKAN}};
}

Names path_names() {
    Names names;
    for (uint64_t path = 1; path != 0; path <<= 1) {
        if (const char* name = sparkinfer_path_name(path)) names.emplace_back(name, path);
    }
    return names;
}

std::string name_of(int64_t value, const Names& names) {
    const auto found = std::ranges::find(names, value, &Names::value_type::second);
    return found == names.end() ? std::to_string(value) : found->first;
}

std::string join(const Names& names, const char* separator) {
    std::string text;
    for (const auto& entry : names) text += (text.empty() ? "" : separator) + entry.first;
    return text;
}

std::string library_version() {
    const uint32_t version = sparkinfer_version();
    return format("%u.%u.%u", version / 10000, version / 100 % 100, version % 100);
}

sparkinfer::Config make_config(const ModelOptions& options) {
    sparkinfer::Config config;
    static_cast<sparkinfer_config&>(config) = options.config;
    config.devices = options.devices.data();
    config.device_count = options.devices.size();
    if (!options.module_directory.empty()) {
        config.module_directory = options.module_directory.data();
        config.module_directory_length = options.module_directory.size();
    }
    if (!options.cache_directory.empty()) {
        config.cache_directory = options.cache_directory.data();
        config.cache_directory_length = options.cache_directory.size();
    }
    if (config.draft == SPARKINFER_DRAFT_MODEL) {
        config.draft_path = options.draft_name.data();
        config.draft_path_length = options.draft_name.size();
    }
    config.log = [](void*, int32_t level, const char* text, uint64_t length) {
        if (level >= SPARKINFER_LOG_WARNING) notice({text, length});
    };
    return config;
}

ModelOptions with_local_files(ModelOptions options) {
    const bool vocabulary_only = options.config.vocabulary_only != 0;
    const auto locate = [&](std::string& name) {
        if (hub::is_reference(name)) name = hub::fetch_model(name, vocabulary_only);
        const std::string store = hub::environment("OLLAMA_MODELS"),
                          home = hub::environment("HOME");
        name =
            fetch<std::string>(PATH_MAX, sparkinfer_resolve_ollama_name, name.data(), name.size(),
                               store.data(), store.size(), home.data(), home.size());
    };
    locate(options.name);
    if (options.config.draft == SPARKINFER_DRAFT_MODEL && !vocabulary_only) {
        locate(options.draft_name);
    }
    return options;
}

sparkinfer_memory_plan plan_memory(const ModelOptions& options) {
    const ModelOptions local = with_local_files(options);
    const std::string& path = local.name;
    sparkinfer_config config = make_config(local);
    config.log = nullptr;
    sparkinfer_memory_plan plan{};
    plan.size = sizeof plan;
    call(sparkinfer_plan_memory, path.data(), path.size(), &config, &plan);
    return plan;
}

Model load_model(const ModelOptions& options, double* load_seconds) {
    const ModelOptions local = with_local_files(options);
    ProgressBar bar("Loading");
    const auto start = std::chrono::steady_clock::now();
    Model model(local.name, make_config(local), [&](uint64_t done_bytes, uint64_t total_bytes) {
        bar.update(done_bytes, total_bytes);
        return false;
    });
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (load_seconds) *load_seconds = elapsed.count();
    return model;
}

Model load_vocabulary(ModelOptions options) {
    options.config.vocabulary_only = 1;
    return load_model(options);
}

Model load_model_for(uint64_t tokens, ModelOptions options, double* load_seconds) {
    uint32_t& context_length = options.config.context_length;
    if (context_length == 0) context_length = std::min<uint64_t>(tokens, UINT32_MAX);
    if (tokens > context_length) {
        throw std::runtime_error("this needs " + std::to_string(tokens) +
                                 " tokens of context, but --context is " +
                                 std::to_string(context_length));
    }
    return load_model(options, load_seconds);
}

sparkinfer_event next_event(const Chat& chat, int32_t timeout_ms) {
    sparkinfer_event event{};
    event.size = sizeof event;
    call(sparkinfer_chat_next, chat.get(), timeout_ms, &event);
    return event;
}

}  // namespace cli
