#include "fuzz/harness.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <span>

#include "text/utf8.h"

namespace fuzz {
namespace {

struct Setup {
    Setup() { require(mkdtemp(scratch.data()) != nullptr, "a scratch folder can be made"); }
    Setup(const Setup&) = delete;
    Setup& operator=(const Setup&) = delete;
    ~Setup() { std::filesystem::remove_all(scratch); }

    bool (*target)(Input) = nullptr;
    std::string model;
    std::string scratch = std::filesystem::temp_directory_path() / "sparkinfer-fuzz-XXXXXX";
};

Setup& setup() {
    static Setup only;
    return only;
}

void require_text(std::string_view text) {
    sparkinfer::Utf8Decoder decoder;
    require(decoder.push(text) == text, "text is whole UTF-8");
}

}  // namespace

uint8_t Input::byte() {
    return static_cast<uint8_t>(bytes(1)[0]);
}

uint32_t Input::word() {
    uint32_t value = 0;
    for (int shift = 0; shift < 32; shift += 8) value |= uint32_t{byte()} << shift;
    return value;
}

std::string Input::bytes(size_t count) {
    std::string taken(rest_.substr(0, count));
    rest_.remove_prefix(taken.size());
    return taken;
}

std::string Input::text() {
    std::string taken = bytes(rest_.find('\0'));
    byte();
    return taken;
}

void configure(int count, char** arguments) {
    const std::map<std::string_view, bool (*)(Input)> targets = {
        {"gguf", gguf},           {"folder", folder},          {"hfq", hfq},
        {"tokenizer", tokenizer}, {"template", chat_template}, {"schema", schema},
        {"reply", reply},         {"chat_file", chat_file},    {"calls", calls}};
    for (const std::string_view argument : std::span(arguments, count)) {
        const std::string_view value = argument.substr(argument.find('=') + 1);
        if (argument.starts_with("--model=")) setup().model = value;
        if (argument.starts_with("--target=") && targets.contains(value)) {
            setup().target = targets.at(value);
        }
    }
    require(setup().target != nullptr && !setup().model.empty(),
            "the arguments have --target=NAME and --model=FILE");
}

bool run(std::string_view bytes) {
    return setup().target(Input(bytes));
}

void require(bool condition, std::string_view rule) {
    if (condition) return;
    std::fprintf(stderr, "broken: %s\n", std::string(rule).c_str());
    std::abort();
}

bool judge(sparkinfer_status status, sparkinfer_error* error) {
    const std::string message = sparkinfer_error_message(error);
    require(sparkinfer_error_status(error) == status, "an error has its call's status");
    sparkinfer_error_free(error);
    require(status != SPARKINFER_ERROR_INTERNAL, "no input is an internal error: " + message);
    require(message.empty() == (status == SPARKINFER_OK), "a failure has a message");
    require_text(message);
    return status == SPARKINFER_OK;
}

std::string scratch_path(std::string_view name) {
    return setup().scratch + '/' + std::string(name);
}

std::string write_scratch(std::string_view name, std::string_view bytes, uint64_t zeros) {
    const std::string path = scratch_path(name);
    std::filesystem::remove(path);
    std::ofstream(path, std::ios::binary) << bytes;
    std::filesystem::resize_file(path, bytes.size() + zeros);
    return path;
}

sparkinfer_config small_config() {
    sparkinfer_config config;
    sparkinfer_config_init(&config, sizeof config);
    config.backend = SPARKINFER_BACKEND_CPU;
    config.threads = 1;
    config.context_length = 96;
    config.memory_budget = config.checkpoint_budget = 32 << 20;
    return config;
}

Model load(const std::string& path, const sparkinfer_config& config) {
    sparkinfer_model* model = nullptr;
    succeeds(sparkinfer_model_load, path.c_str(), kNul, &config, &model);
    return {model, sparkinfer_model_free};
}

Chat open_chat(sparkinfer_model* model) {
    sparkinfer_chat* chat = nullptr;
    succeeds(sparkinfer_chat_create, model, &chat);
    return {chat, sparkinfer_chat_free};
}

const std::string& sound_model_path() {
    return setup().model;
}

sparkinfer_model* sound_model() {
    static const Model kModel = load(sound_model_path(), small_config());
    require(kModel != nullptr, "the model loads");
    return kModel.get();
}

sparkinfer_request short_request() {
    static const sparkinfer_sampling kSampling = [] {
        sparkinfer_sampling sampling;
        sparkinfer_sampling_init(&sampling, sizeof sampling);
        sampling.seed = 1;
        return sampling;
    }();
    sparkinfer_request request;
    sparkinfer_request_init(&request, sizeof request);
    request.sampling = &kSampling;
    request.max_tokens = 2;
    return request;
}

bool ask(sparkinfer_chat* chat, const sparkinfer_request& request) {
    if (!succeeds(sparkinfer_chat_send, chat, &request)) return false;
    sparkinfer_event event{};
    event.size = sizeof event;
    while (event.kind != SPARKINFER_EVENT_END) {
        if (!succeeds(sparkinfer_chat_next, chat, SPARKINFER_WAIT_FOREVER, &event)) return false;
        require_text({event.text, event.text_length});
    }
    return true;
}

}  // namespace fuzz

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer's
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
    fuzz::configure(*count, *arguments);
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
    fuzz::run({reinterpret_cast<const char*>(bytes), size});
    return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
