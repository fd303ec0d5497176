// Reads the tokenizer.json format of Hugging Face.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "text/bpe_tables.h"
#include "text/tokenizer_spec.h"

namespace sparkinfer {

// A member, or null if it is missing. A value of the wrong type, here and below, throws
// nlohmann::json::exception.
const nlohmann::json& member(const nlohmann::json& object, std::string_view name);

TokenizerSpec read_tokenizer_json(const nlohmann::json& root, BpeTables tables);

// `entry` has the shape of those in "added_tokens". An id far beyond `expected_count` is an error.
void read_added_token(const nlohmann::json& entry, uint64_t id, size_t expected_count,
                      TokenizerSpec& spec);

}  // namespace sparkinfer
