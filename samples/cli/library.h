// The C API with owning handles, and exceptions for its errors.
#pragma once

#include <sparkinfer.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "options.h"

namespace cli {

template <auto kFree>
struct Deleter {
    void operator()(auto* handle) const { kFree(handle); }
};
using Model = std::unique_ptr<sparkinfer_model, Deleter<sparkinfer_model_free>>;
using Context = std::unique_ptr<sparkinfer_context, Deleter<sparkinfer_context_free>>;
using Chat = std::unique_ptr<sparkinfer_chat, Deleter<sparkinfer_chat_free>>;

struct LibraryError : std::runtime_error {
    LibraryError(sparkinfer_status failed_status, const char* message)
        : std::runtime_error(message), status(failed_status) {}
    sparkinfer_status status;
};

// Input that the program turns down, after which a chat can go on.
struct Refusal : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Calls a function whose last parameter is the error object.
void call(auto function, auto... arguments) {
    sparkinfer_error* error = nullptr;
    const sparkinfer_status status = function(arguments..., &error);
    const std::unique_ptr<sparkinfer_error, Deleter<sparkinfer_error_free>> owner(error);
    if (status != SPARKINFER_OK) throw LibraryError(status, sparkinfer_error_message(error));
}

// Calls a function that ends in (buffer, capacity, count, error), again if `guess` is too small.
template <class Buffer>
Buffer call_for(size_t guess, auto function, auto... arguments) {
    Buffer buffer(guess, 0);
    uint64_t count = 0;
    try {
        call(function, arguments..., buffer.data(), buffer.size(), &count);
    } catch (const LibraryError& error) {
        if (error.status != SPARKINFER_ERROR_BUFFER_TOO_SMALL) throw;
        buffer.resize(count);
        call(function, arguments..., buffer.data(), buffer.size(), &count);
    }
    buffer.resize(count);
    return buffer;
}

// The words that stand for the API's constants.
using Names = std::vector<std::pair<std::string, int64_t>>;
Names backend_names();
Names path_names();
std::string name_of(int64_t value, const Names& names);
std::string join(const Names& names, const char* separator);

std::string library_version();

// The result points into `options`.
sparkinfer_config make_config(const ModelOptions& options);

// The same options with a path for each "ollama:" or "hf:" name. It downloads what is missing.
ModelOptions with_local_files(ModelOptions options);

// These download the model first if its name starts with "hf:".
sparkinfer_memory_plan plan_memory(const ModelOptions& options);
Model load_model(const ModelOptions& options, double* load_seconds = nullptr);
Model load_vocabulary(ModelOptions options);
// Sizes the context to `tokens`, unless the user chose a size.
Model load_model_for(uint64_t tokens, ModelOptions options, double* load_seconds = nullptr);

sparkinfer_model_info model_info(const Model& model);
Context create_context(const Model& model);
Chat create_chat(const Model& model);
sparkinfer_event next_event(const Chat& chat, int32_t timeout_ms);

}  // namespace cli
