#include <algorithm>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "api/handles.h"

namespace {

nlohmann::json describe(const Model& model, uint32_t width = 1) {
    return nlohmann::json::parse(fetch<std::string>(sparkinfer_model_describe, model.get(), width));
}

void log_into(sparkinfer_config& config, std::string& log) {
    config.log_user = &log;
    config.log = [](void* user, int32_t, const char* text, uint64_t length) {
        static_cast<std::string*>(user)->append(text, length);
    };
}

}  // namespace

TEST_CASE("a model describes itself") {
    const Model model = load("qwen35moe");
    const sparkinfer_model_info info = info_of(model);
    CHECK(std::string(info.architecture) == "qwen35moe");
    CHECK(info.backend == SPARKINFER_BACKEND_CPU);
    CHECK(info.vocabulary_size == kVocabulary);
    CHECK(info.context_length == kContext);

    const nlohmann::json json = describe(model);
    CHECK(json.at("device_bytes") == info.device_bytes);
    CHECK(json.at("host_bytes") == info.host_bytes);
    CHECK(json.at("quantise_ops") == 0);
    CHECK(json.at("paths").size() == 8);
    CHECK(json.at("paths").at("epilogue_q8").at("state") == "active");
    uint64_t stored = 0;
    for (const auto& type : json.at("weight_types")) stored += type.at("bytes").get<uint64_t>();
    const uint64_t file_size = std::filesystem::file_size(tiny_path("qwen35moe"));
    CHECK((stored < file_size && stored > file_size * 9 / 10));
    uint64_t expert_stages = 0;
    for (const auto& group : json.at("kernels")) {
        if (group.at("stage") == "expert_up") expert_stages += group.at("count").get<uint64_t>();
    }
    CHECK(json.at("layers") == expert_stages);
    CHECK(describe(model, 100000).at("width") == json.at("max_width"));
}

TEST_CASE("paths are active, off or declined") {
    sparkinfer_config config = tiny_config();
    config.disable_paths = SPARKINFER_PATH_EPILOGUE_Q8;
    config.enable_paths = SPARKINFER_PATH_PREFILL_FP8;
    const Model model = load("llama", config);
    CHECK(state_of(model, SPARKINFER_PATH_ACTIVATION_MEMO) == SPARKINFER_PATH_STATE_ACTIVE);
    CHECK(state_of(model, SPARKINFER_PATH_EPILOGUE_Q8) == SPARKINFER_PATH_STATE_OFF);
    CHECK(state_of(model, SPARKINFER_PATH_PREFILL_INT8) == SPARKINFER_PATH_STATE_OFF);
    CHECK(state_of(model, SPARKINFER_PATH_PREFILL_FP8) == SPARKINFER_PATH_STATE_DECLINED);
    CHECK(describe(model).at("quantise_ops") > 0);

    const Model floats = load("llama-F32");
    CHECK(state_of(floats, SPARKINFER_PATH_EPILOGUE_Q8) == SPARKINFER_PATH_STATE_DECLINED);
    CHECK(state_of(floats, SPARKINFER_PATH_ACTIVATION_MEMO) == SPARKINFER_PATH_STATE_DECLINED);
    CHECK(std::string(sparkinfer_path_name(SPARKINFER_PATH_PREFILL_INT8)) == "prefill_int8");
    CHECK(sparkinfer_path_name(3) == nullptr);
    CHECK(sparkinfer_path_name(1 << 8) == nullptr);
    CHECK(std::string(sparkinfer_path_name(SPARKINFER_PATH_PREFILL_FP4)) == "prefill_fp4");
}

TEST_CASE("a bad configuration is refused by name") {
    using Config = sparkinfer_config;
    const auto refused = [](sparkinfer_status status, const char* words, const auto& change) {
        Config config = tiny_config();
        change(config);
        check_failure(try_load("llama", config), status, words);
    };
    constexpr auto kInvalid = SPARKINFER_ERROR_INVALID_ARGUMENT;
    refused(kInvalid, "bit 40", [](Config& c) { c.disable_paths = 1ULL << 40; });
    refused(kInvalid, "epilogue_q8 is both",
            [](Config& c) { c.enable_paths = c.disable_paths = 1; });
    refused(kInvalid, "prefill_int8 and prefill_fp8", [](Config& c) {
        c.enable_paths = SPARKINFER_PATH_PREFILL_INT8 | SPARKINFER_PATH_PREFILL_FP8;
    });
    refused(kInvalid, "unknown backend: 9", [](Config& c) { c.backend = 9; });
    refused(kInvalid, "KV cache type: -1", [](Config& c) { c.kv_type = -1; });
    refused(kInvalid, "config.size is 0", [](Config& c) { c.size = 0; });
    refused(kInvalid, "config.devices is null", [](Config& c) { c.device_count = 1; });
    refused(kInvalid, "unknown split: 3", [](Config& c) { c.split = 3; });
    refused(kInvalid, "unknown offload: 2", [](Config& c) { c.offload = 2; });
    refused(kInvalid, "needs a drafter", [](Config& c) { c.draft_width = 4; });
    refused(kInvalid, "draft width is 17", [](Config& c) { c.draft_width = 17; });
    refused(kInvalid, "draft_path", [](Config& c) { c.draft = SPARKINFER_DRAFT_MODEL; });
    refused(kInvalid, "drafter is not a model", [](Config& c) { c.draft_path = "small.gguf"; });
    for (const int32_t backend : {SPARKINFER_BACKEND_HIP, SPARKINFER_BACKEND_VULKAN}) {
        refused(SPARKINFER_ERROR_DEVICE, "there is no absent/libsparkinfer-", [&](Config& c) {
            c.backend = backend;
            c.module_directory = "absent";
        });
    }
    refused(SPARKINFER_ERROR_OUT_OF_MEMORY, "budget is 4096",
            [](Config& c) { c.memory_budget = 4096; });
    refused(SPARKINFER_ERROR_OUT_OF_MEMORY, "context of 1000000000 tokens",
            [](Config& c) { c.context_length = 1000000000; });
    check_failure(try_load("absent", tiny_config()), SPARKINFER_ERROR_IO, "absent.gguf");
}

TEST_CASE("an older caller's struct is neither read nor written past its size") {
    constexpr uint32_t kOld = offsetof(sparkinfer_config, memory_budget);
    sparkinfer_config config;
    std::memset(&config, 0x55, sizeof(config));
    REQUIRE(sparkinfer_config_init(&config, kOld) == SPARKINFER_OK);
    CHECK(config.memory_budget == 0x5555555555555555);
    config.backend = SPARKINFER_BACKEND_CPU;
    const Model model = load("llama", config);

    sparkinfer_model_info info{};
    info.size = offsetof(sparkinfer_model_info, device_bytes);
    info.device_bytes = 77;
    must(sparkinfer_model_get_info, model.get(), &info);
    CHECK(info.size == offsetof(sparkinfer_model_info, device_bytes));
    CHECK(info.vocabulary_size == kVocabulary);
    CHECK(info.device_bytes == 77);
}

TEST_CASE("a newer caller works until it sets a field that the library lacks") {
    struct {
        sparkinfer_config config;
        uint64_t future = 1;
    } newer;
    REQUIRE(sparkinfer_config_init(&newer.config, sizeof(newer)) == SPARKINFER_OK);
    CHECK(newer.future == 0);
    newer.config.backend = SPARKINFER_BACKEND_CPU;
    CHECK(try_load("llama", newer.config).status == SPARKINFER_OK);
    newer.future = 1;
    check_failure(try_load("llama", newer.config), SPARKINFER_ERROR_UNSUPPORTED, "newer version");
}

TEST_CASE("loading reports progress and can be cancelled") {
    struct Progress {
        std::vector<uint64_t> done;
        uint64_t total = 0;
        size_t cancel_at = SIZE_MAX;
    } progress;
    sparkinfer_config config = tiny_config();
    config.progress_user = &progress;
    config.progress = [](void* user, uint64_t done, uint64_t total) -> int32_t {
        auto& seen = *static_cast<Progress*>(user);
        seen.done.push_back(done);
        seen.total = total;
        return seen.done.size() == seen.cancel_at;
    };
    load("llama", config);
    CHECK(std::ranges::is_sorted(progress.done));
    CHECK(progress.done.back() == progress.total);

    progress = {{}, 0, 3};
    check_failure(try_load("llama", config), SPARKINFER_ERROR_CANCELLED, "cancelled");
    CHECK(progress.done.size() == 3);
}

TEST_CASE("without a module, auto takes the CPU and says why, and cuda is an error") {
    sparkinfer_config config = stand_in_config();
    config.module_directory = TINY_MODELS;
    std::string log;
    log_into(config, log);
    CHECK(info_of(load("llama", config)).backend == SPARKINFER_BACKEND_CPU);
    CHECK(log.find("libsparkinfer-cuda.so") != std::string::npos);
    config.backend = SPARKINFER_BACKEND_CUDA;
    check_failure(try_load("llama", config), SPARKINFER_ERROR_DEVICE, "not installed");
}

TEST_CASE("auto takes a module's usable device, and does not fall back from it") {
    sparkinfer_config config = stand_in_config();
    CHECK(std::string(info_of(load("llama", config)).device) == "Stand-in");
    CHECK(std::string(info_of(load("qwen35moe", config)).device) == "Stand-in");
    config.offload = SPARKINFER_OFFLOAD_NONE;
    check_failure(try_load("qwen35moe", config), SPARKINFER_ERROR_OUT_OF_MEMORY, "cpu backend");

    std::string listed;
    const sparkinfer_device_callback list = [](void* user, const sparkinfer_device_info* device) {
        *static_cast<std::string*>(user) +=
            std::to_string(device->backend) + (device->available != 0 ? "+" : "-");
    };
    must(sparkinfer_list_devices, &config, list, &listed);
    CHECK(listed == "1+2+2-3-4-");

    uint32_t device = 1;
    config.devices = &device;
    config.device_count = 1;
    check_failure(try_load("llama", config), SPARKINFER_ERROR_DEVICE, "too old");
    device = 2;
    check_failure(try_load("llama", config), SPARKINFER_ERROR_DEVICE, "no cuda device 2");
}

TEST_CASE("a vocabulary alone tokenizes, and has no contexts") {
    sparkinfer_config config = tiny_config();
    config.vocabulary_only = 1;
    const Model model = load("llama", config);
    const std::string text("a\0<|im_end|> né", 16);
    const auto tokenize = [&](uint32_t flags) {
        return fetch<Tokens>(sparkinfer_tokenize, model.get(), text.data(), text.size(), flags);
    };
    CHECK(std::ranges::count(tokenize(0), kVocabulary - 1) == 0);
    const Tokens tokens = tokenize(SPARKINFER_TOKENIZE_PARSE_CONTROL);
    CHECK(std::ranges::count(tokens, kVocabulary - 1) == 1);
    CHECK(fetch<std::string>(sparkinfer_detokenize, model.get(), tokens.data(), tokens.size()) ==
          text);

    constexpr auto kInvalid = SPARKINFER_ERROR_INVALID_ARGUMENT;
    uint64_t count = 0;
    int32_t token = kVocabulary;
    check_failure(attempt(sparkinfer_tokenize, model.get(), "a\xFF", kNul, 0, nullptr, 0, &count),
                  kInvalid, "UTF-8");
    check_failure(attempt(sparkinfer_tokenize, model.get(), "!?", kNul, 0, &token, 1, &count),
                  SPARKINFER_ERROR_BUFFER_TOO_SMALL, "holds 1");
    CHECK(count == 2);
    check_failure(attempt(sparkinfer_detokenize, model.get(), &token, 1, nullptr, 0, &count),
                  kInvalid, "token 512");
    sparkinfer_context* context = nullptr;
    check_failure(attempt(sparkinfer_context_create, model.get(), &context), kInvalid,
                  "vocabulary");
}

TEST_CASE("null handles are errors, and freeing them does nothing") {
    const auto refused = [](auto function, auto... arguments) {
        check_failure(attempt(function, nullptr, arguments...), SPARKINFER_ERROR_INVALID_ARGUMENT,
                      "is null");
    };
    sparkinfer_model* model = nullptr;
    sparkinfer_context* context = nullptr;
    sparkinfer_chat* chat = nullptr;
    refused(sparkinfer_list_devices, nullptr, nullptr);
    refused(sparkinfer_model_load, kNul, nullptr, &model);
    refused(sparkinfer_model_get_info, nullptr);
    refused(sparkinfer_model_get_path, 1, nullptr);
    refused(sparkinfer_model_describe, 1, nullptr, 0, nullptr);
    refused(sparkinfer_tokenize, "", 0, 0, nullptr, 0, nullptr);
    refused(sparkinfer_detokenize, nullptr, 0, nullptr, 0, nullptr);
    refused(sparkinfer_prompt_text, nullptr, nullptr, 0, nullptr);
    refused(sparkinfer_prompt_tokens, nullptr, nullptr, 0, nullptr);
    refused(sparkinfer_context_create, &context);
    refused(sparkinfer_context_eval, nullptr, 0, 0, nullptr, 0);
    refused(sparkinfer_context_generate, nullptr, 0, nullptr, nullptr, 0);
    refused(sparkinfer_context_profile, nullptr, 0, nullptr, nullptr);
    refused(sparkinfer_context_length, nullptr);
    refused(sparkinfer_context_reset);
    refused(sparkinfer_chat_create, &chat);
    refused(sparkinfer_chat_set_wake, nullptr, nullptr);
    refused(sparkinfer_chat_send, nullptr);
    refused(sparkinfer_chat_next, 0, nullptr);
    refused(sparkinfer_chat_messages, nullptr, 0, nullptr);
    refused(sparkinfer_chat_fork, &chat);
    refused(sparkinfer_chat_save, "chat", kNul);
    refused(sparkinfer_chat_load, "chat", kNul);
    CHECK(sparkinfer_chat_stop(nullptr) == SPARKINFER_ERROR_INVALID_ARGUMENT);
    CHECK(sparkinfer_context_cancel(nullptr) == SPARKINFER_ERROR_INVALID_ARGUMENT);
    CHECK(sparkinfer_chat_cancel(nullptr) == SPARKINFER_ERROR_INVALID_ARGUMENT);
    CHECK(sparkinfer_config_init(nullptr, 8) == SPARKINFER_ERROR_INVALID_ARGUMENT);
    sparkinfer_model_free(nullptr);
    sparkinfer_context_free(nullptr);
    sparkinfer_chat_free(nullptr);
}
