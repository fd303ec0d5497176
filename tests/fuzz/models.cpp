// Targets for what comes with a model. An input has the headers, and the weights are zeros.
#include <cstring>
#include <filesystem>
#include <vector>

#include "fuzz/harness.h"

namespace fuzz {
namespace {

constexpr uint64_t kWeightBytes = 16 << 20;
constexpr const char* kMessages = R"([{"role": "user", "content": "Hé"}])";

bool tokenizes(sparkinfer_model* model, const std::string& text) {
    std::vector<int32_t> tokens(4096);
    std::string back(1 << 16, '\0');
    uint64_t count = 0, length = 0;
    return succeeds(sparkinfer_tokenize, model, text.data(), text.size(),
                    SPARKINFER_TOKENIZE_ADD_BOS | SPARKINFER_TOKENIZE_PARSE_CONTROL, tokens.data(),
                    tokens.size(), &count) &&
           succeeds(sparkinfer_detokenize, model, tokens.data(), count, back.data(), back.size(),
                    &length);
}

bool renders(sparkinfer_model* model, const sparkinfer_request& request) {
    std::vector<int32_t> tokens(4096);
    uint64_t count = 0;
    return succeeds(sparkinfer_prompt_tokens, model, &request, tokens.data(), tokens.size(),
                    &count);
}

// `choices` picks the settings, and whether the prompt takes a wide pass.
bool gives_a_token(const std::string& path, uint8_t choices) {
    sparkinfer_config config = small_config();
    config.context_length = 24;
    config.quantize = choices & 3;
    config.kv_type = choices >> 2 & 1;
    config.draft = (choices & 8) != 0 ? SPARKINFER_DRAFT_MTP : SPARKINFER_DRAFT_NONE;
    config.vocabulary_only = choices >> 5 == 7 ? 1 : 0;
    const Model model = load(path, config);
    if (!model) return false;
    tokenizes(model.get(), "Hé, <s> 12  b\n");
    sparkinfer_request request = short_request();
    request.messages_json = kMessages;
    renders(model.get(), request);
    std::string description(1 << 16, '\0');
    uint64_t length = 0;
    succeeds(sparkinfer_model_describe, model.get(), 1, description.data(), description.size(),
             &length);

    const std::vector<int32_t> prompt((choices & 16) != 0 ? 18 : 1, 1);
    request = short_request();
    request.raw_tokens = prompt.data();
    request.raw_token_count = prompt.size();
    const Chat chat = open_chat(model.get());
    return chat && ask(chat.get(), request);
}

// An empty text leaves the file out.
void place_file(const char* name, const std::string& text) {
    std::filesystem::remove(scratch_path(name));
    if (!text.empty()) write_scratch(name, text);
}

}  // namespace

bool gguf(Input input) {
    const uint8_t choices = input.byte();
    return gives_a_token(write_scratch("model.gguf", input.rest(), kWeightBytes), choices);
}

bool hfq(Input input) {
    const uint8_t choices = input.byte();
    return gives_a_token(write_scratch("model.hfq", input.rest(), kWeightBytes), choices);
}

// The config, the safetensors header, and any index.
bool folder(Input input) {
    const uint8_t choices = input.byte();
    place_file("tokenizer.json",
               R"({"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []}})");
    place_file("config.json", input.text());
    std::string header = std::string(8, '\0') + input.text();
    const uint64_t length = header.size() - 8;
    std::memcpy(header.data(), &length, sizeof length);
    const std::string index = input.text();
    place_file("model.safetensors.index.json", index);
    place_file("model.safetensors", "");
    write_scratch(index.empty() ? "model.safetensors" : "shard", header, kWeightBytes);
    return gives_a_token(scratch_path(""), choices);
}

// tokenizer.json, its config, and a text.
bool tokenizer(Input input) {
    place_file("tokenizer.json", input.text());
    place_file("tokenizer_config.json", input.text());
    sparkinfer_config config = small_config();
    config.vocabulary_only = 1;
    const Model model = load(scratch_path(""), config);
    return model && tokenizes(model.get(), input.rest());
}

// The template, and any messages and tools.
bool chat_template(Input input) {
    const std::string source = input.text(), messages = input.text(), tools = input.text();
    sparkinfer_request request = short_request();
    request.chat_template = source.c_str();
    request.messages_json = messages.empty() ? kMessages : messages.c_str();
    if (!tools.empty()) request.tools_json = tools.c_str();
    return renders(sound_model(), request);
}

}  // namespace fuzz
