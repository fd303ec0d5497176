// Fill-in-the-middle: a prompt that asks a code model for the text between a prefix and a suffix.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace sparkinfer {

struct InfillPrompt {
    std::vector<int32_t> tokens;
    size_t prefix_end = 0;      // the number of tokens up to the end of the prefix
    std::vector<int32_t> ends;  // tokens that end the middle, besides the vocabulary's end tokens
};

[[nodiscard]] bool has_infill_tokens(const Tokenizer& tokenizer);

// Both texts stay text. Fails with SI_UNSUPPORTED if the vocabulary has no such tokens.
InfillPrompt encode_infill(const Tokenizer& tokenizer, std::string_view prefix,
                           std::string_view suffix);

}  // namespace sparkinfer
