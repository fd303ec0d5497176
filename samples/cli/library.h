// The library as the program's commands use it.
#pragma once

#include <sparkinfer.hpp>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "options.h"

namespace cli {

using sparkinfer::call;
using sparkinfer::Chat;
using sparkinfer::Context;
using sparkinfer::fetch;
using sparkinfer::Model;
using LibraryError = sparkinfer::Error;

// Input that the program turns down, after which a chat can go on.
struct Refusal : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// The words that stand for the API's constants.
using Names = std::vector<std::pair<std::string, int64_t>>;
Names backend_names();
Names path_names();
std::string name_of(int64_t value, const Names& names);
std::string join(const Names& names, const char* separator);

std::string library_version();

// The result points into `options`.
sparkinfer::Config make_config(const ModelOptions& options);

// The same options with a path for each "ollama:" or "hf:" name. It downloads what is missing.
ModelOptions with_local_files(ModelOptions options);

// These download the model first if its name starts with "hf:".
sparkinfer_memory_plan plan_memory(const ModelOptions& options);
Model load_model(const ModelOptions& options, double* load_seconds = nullptr);
Model load_vocabulary(ModelOptions options);
// Sizes the context to `tokens`, unless the user chose a size.
Model load_model_for(uint64_t tokens, ModelOptions options, double* load_seconds = nullptr);

sparkinfer_event next_event(const Chat& chat, int32_t timeout_ms);

}  // namespace cli
