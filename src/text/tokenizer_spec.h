// A tokenizer as plain data, whichever kind of file it came from.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/pipeline.h"
#include "text/tokenizer.h"

namespace sparkinfer {

// GPT-2's way of cutting words, which several tokenizers share.
constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

enum class TokenKind : uint8_t {
    kUnused,  // an id with no text
    kNormal,
    kByte,     // "<0x0A>"
    kAdded,    // cut out of any text before merging
    kControl,  // cut out only where the caller allows it
};

struct TokenSpec {
    std::string spelling;
    TokenKind kind = TokenKind::kUnused;
    // For added and control tokens:
    bool strip_left = false;  // takes the white space before it
    bool strip_right = false;
    bool normalized = false;  // is looked for in the normalised text
};

struct MergeRules {
    bool byte_level = false;  // pieces start as bytes, not as characters
    // A pair merges by its rank here, or by the joined token's score if there are scores.
    std::vector<std::pair<std::string, std::string>> merges;
    std::vector<float> scores;
    bool whole_pieces = false;  // a piece that is already a token is not merged
    // A character that the vocabulary lacks becomes the first of these that applies, or is an
    // error.
    bool byte_fallback = false;
    std::optional<int32_t> unknown;
    bool fuse_unknown = false;
};

struct TokenizerSpec {
    std::vector<TokenSpec> tokens;
    MergeRules rules;
    std::vector<NormalizerStep> normalizers;
    std::vector<PreTokenizerStep> pre_tokenizers;
    bool adds_space = false;     // encoding puts a space before the text
    std::optional<int32_t> bos;  // only if it is added
    std::vector<int32_t> ends;   // those that the files name; others are known by their spelling
    ChatFormat chat;
};

}  // namespace sparkinfer
