#include <bit>

#include "api/boundary.h"
#include "api/inputs.h"
#include "formats/ollama_store.h"

using namespace sparkinfer;
using namespace sparkinfer::api;

sparkinfer_status sparkinfer_plan_memory(const char* path, uint64_t path_length,
                                         const sparkinfer_config* config,
                                         sparkinfer_memory_plan* plan, sparkinfer_error** error) {
    return guard(error, [&] {
        const std::string file(path_argument(path, path_length, "the model's path"));
        const MemoryReport report = plan_memory(file, read_config(config));
        write_struct(plan,
                     {.size = sizeof(sparkinfer_memory_plan),
                      .fits = report.shortage ? 0U : 1U,
                      .backend = static_cast<int32_t>(report.backend),
                      .context_length = report.context_length,
                      .fitting_context_length = report.fitting_context,
                      .cpu_expert_layers = report.hosted_layers,
                      .cpu_layers = report.cpu_layers,
                      .reserved = 0,
                      .device_bytes = report.device_bytes,
                      .host_bytes = report.host_bytes,
                      .needed_bytes = report.shortage ? report.shortage->needed : 0,
                      .available_bytes = report.shortage ? report.shortage->available : 0},
                     "plan");
    });
}

sparkinfer_status sparkinfer_resolve_ollama_name(const char* name, uint64_t name_length,
                                                 const char* store, uint64_t store_length,
                                                 const char* home, uint64_t home_length, char* path,
                                                 uint64_t capacity, uint64_t* length,
                                                 sparkinfer_error** error) {
    return guard(error, [&] {
        const std::string model(path_argument(name, name_length, "the model's name"));
        write_array(resolve_ollama_name(model, path_argument(store, store_length, "the store"),
                                        path_argument(home, home_length, "the home folder")),
                    path, capacity, length);
    });
}

sparkinfer_status sparkinfer_model_load(const char* path, uint64_t path_length,
                                        const sparkinfer_config* config, sparkinfer_model** model,
                                        sparkinfer_error** error) {
    return guard(error, [&] {
        require(model, "the pointer for the model") = nullptr;
        const std::string file(path_argument(path, path_length, "the model's path"));
        *model = new sparkinfer_model{load_model(file, read_config(config))};
    });
}

void sparkinfer_model_free(sparkinfer_model* model) {
    free_handle(model);
}

sparkinfer_status sparkinfer_model_get_info(const sparkinfer_model* model,
                                            sparkinfer_model_info* info, sparkinfer_error** error) {
    return guard(error, [&] {
        const LoadedModel& loaded = require(model, "model").loaded;
        sparkinfer_model_info facts{};
        facts.vocabulary_size = loaded.vocabulary_size;
        facts.architecture = loaded.architecture.c_str();
        facts.architecture_length = loaded.architecture.size();
        facts.device = "";
        facts.capabilities = model->capabilities;
        facts.chat_template = loaded.tokenizer.chat_format().source.c_str();
        facts.chat_template_length = loaded.tokenizer.chat_format().source.size();
        if (const Engine* engine = loaded.engine.get()) {
            facts.backend = static_cast<int32_t>(engine->device().backend);
            facts.context_length = engine->context_length();
            facts.device_bytes = engine->placement().device_bytes(1);
            facts.host_bytes = engine->host_bytes();
            facts.device = engine->device().name.c_str();
            facts.device_length = engine->device().name.size();
        }
        write_struct(info, facts, "info");
    });
}

sparkinfer_status sparkinfer_model_get_sampling(const sparkinfer_model* model,
                                                sparkinfer_sampling* sampling,
                                                sparkinfer_error** error) {
    return guard(error, [&] {
        const si_sampler defaults = sampler_of(require(model, "model").loaded.sampling);
        sparkinfer_sampling values{};
        values.temperature = defaults.temperature;
        values.top_k = defaults.top_k;
        values.top_p = defaults.top_p;
        values.min_p = defaults.min_p;
        values.repetition_penalty = defaults.repetition_penalty;
        values.presence_penalty = defaults.presence_penalty;
        values.frequency_penalty = defaults.frequency_penalty;
        values.seed = SPARKINFER_RANDOM_SEED;
        values.penalty_window = defaults.penalty_window;
        write_struct(sampling, values, "sampling");
    });
}

sparkinfer_status sparkinfer_model_get_path(const sparkinfer_model* model, uint64_t path,
                                            sparkinfer_path_info* info, sparkinfer_error** error) {
    return guard(error, [&] {
        const Engine& engine = *require_engine(require(model, "model").loaded);
        if (path_name(path) == nullptr) fail(SI_INVALID_ARGUMENT, "unknown kernel path: ", path);
        const PathReport& report = engine.paths()[std::countr_zero(path)];
        write_struct(info,
                     {.size = sizeof(sparkinfer_path_info),
                      .state = static_cast<int32_t>(report.state),
                      .reason = report.reason.c_str(),
                      .reason_length = report.reason.size()},
                     "info");
    });
}

sparkinfer_status sparkinfer_model_describe(const sparkinfer_model* model, uint32_t width,
                                            char* json, uint64_t capacity, uint64_t* length,
                                            sparkinfer_error** error) {
    return guard(error, [&] {
        const auto capabilities = name_capabilities(require(model, "model").capabilities);
        write_array(describe_model(model->loaded, capabilities, width), json, capacity, length);
    });
}

sparkinfer_status sparkinfer_tokenize(const sparkinfer_model* model, const char* text,
                                      uint64_t text_length, uint32_t flags, int32_t* tokens,
                                      uint64_t capacity, uint64_t* count,
                                      sparkinfer_error** error) {
    return guard(error, [&] {
        const Tokenizer& tokenizer = require(model, "model").loaded.tokenizer;
        require_known_flags(flags, SPARKINFER_TOKENIZE_ADD_BOS | SPARKINFER_TOKENIZE_PARSE_CONTROL,
                            "tokenize flags");
        const EncodeOptions options{
            .add_bos = (flags & SPARKINFER_TOKENIZE_ADD_BOS) != 0,
            .parse_control = (flags & SPARKINFER_TOKENIZE_PARSE_CONTROL) != 0};
        write_array(tokenizer.encode(text_argument(text, text_length, "the text"), options), tokens,
                    capacity, count);
    });
}

sparkinfer_status sparkinfer_detokenize(const sparkinfer_model* model, const int32_t* tokens,
                                        uint64_t count, char* text, uint64_t capacity,
                                        uint64_t* length, sparkinfer_error** error) {
    return guard(error, [&] {
        const LoadedModel& loaded = require(model, "model").loaded;
        const std::span<const int32_t> ids = array_argument(tokens, count, "tokens");
        require_tokens_below(ids, loaded.vocabulary_size);
        write_array(loaded.tokenizer.decode(ids), text, capacity, length);
    });
}

sparkinfer_status sparkinfer_token_bytes(const sparkinfer_model* model, int32_t token, char* bytes,
                                         uint64_t capacity, uint64_t* length,
                                         sparkinfer_error** error) {
    return guard(error, [&] {
        const LoadedModel& loaded = require(model, "model").loaded;
        require_tokens_below({&token, 1}, loaded.vocabulary_size);
        write_array(std::string(loaded.tokenizer.token_bytes(token)), bytes, capacity, length);
    });
}
