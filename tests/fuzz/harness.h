// What the fuzz targets share. docs/testing.md says how to run them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "sparkinfer.h"

namespace fuzz {

// An input, which a target takes apart. What it lacks reads as zeros and empty texts.
class Input {
public:
    explicit Input(std::string_view bytes) : rest_(bytes) {}

    uint8_t byte();
    uint32_t word();
    std::string bytes(size_t count);
    // Up to the next NUL.
    std::string text();
    std::string rest() { return bytes(rest_.size()); }
    [[nodiscard]] bool is_spent() const { return rest_.empty(); }

private:
    std::string_view rest_;
};

// Each is true if the library took the input all the way, as it must a seed.
bool gguf(Input input);
bool folder(Input input);
bool hfq(Input input);
bool tokenizer(Input input);
bool chat_template(Input input);
bool schema(Input input);
bool reply(Input input);
bool chat_file(Input input);
bool calls(Input input);

// Reads --target=NAME and --model=FILE.
void configure(int count, char** arguments);
bool run(std::string_view bytes);

using Model = std::unique_ptr<sparkinfer_model, decltype(&sparkinfer_model_free)>;
using Chat = std::unique_ptr<sparkinfer_chat, decltype(&sparkinfer_chat_free)>;
constexpr uint64_t kNul = SPARKINFER_NUL_TERMINATED;

// A finding: it ends the program.
void require(bool condition, std::string_view rule);
// Fails on a status that no input should cause, and on a failure without words.
bool judge(sparkinfer_status status, sparkinfer_error* error);

template <class Function, class... Arguments>
bool succeeds(Function function, Arguments... arguments) {
    sparkinfer_error* error = nullptr;
    const sparkinfer_status status = function(arguments..., &error);
    return judge(status, error);
}

// In a folder that lasts as long as the program.
std::string scratch_path(std::string_view name);
// The file goes on with a hole of `zeros`, which serves as weights.
std::string write_scratch(std::string_view name, std::string_view bytes, uint64_t zeros = 0);

sparkinfer_config small_config();
// Null if it is refused.
Model load(const std::string& path, const sparkinfer_config& config);
Chat open_chat(sparkinfer_model* model);
const std::string& sound_model_path();
sparkinfer_model* sound_model();

sparkinfer_request short_request();
// True if the reply reaches its end.
bool ask(sparkinfer_chat* chat, const sparkinfer_request& request);

}  // namespace fuzz
