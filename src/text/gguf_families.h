// A GGUF file does not hold the rules that cut a text into words. It names their family.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "text/tokenizer_spec.h"

namespace sparkinfer {

struct Family {
    std::string_view names;  // its values of tokenizer.ggml.pre, separated by spaces
    std::array<std::string_view, 5> patterns;
    bool whole_pieces = false;
    bool adds_bos = false;                      // where the file does not say
    std::array<std::string_view, 3> ends = {};  // which the file need not name
};

// If `name` is empty or "default", the family is the one that owns this vocabulary. Fails if the
// name or the vocabulary is unknown, since a wrong family would give wrong tokens in silence.
const Family& find_family(std::string_view name, std::span<const TokenSpec> tokens);

}  // namespace sparkinfer
