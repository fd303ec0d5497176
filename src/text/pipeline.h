// The steps that rewrite a text and cut it into the pieces that are merged separately.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "text/pattern.h"
#include "text/unicode.h"

namespace sparkinfer {

struct Prepend {
    std::string text;
};

struct Replace {
    Pattern pattern;
    std::string replacement;
};

using NormalizerStep = std::variant<NormalForm, Prepend, Replace>;

// A text that continues another skips the Prepend steps.
std::string apply_normalizers(std::span<const NormalizerStep> steps, std::string_view text,
                              bool is_continuation = false);

// What becomes of a delimiter.
enum class SplitMode : uint8_t { kIsolate, kRemove, kJoinPrevious, kJoinNext, kJoinDelimiters };

struct Split {
    Pattern pattern;
    SplitMode mode = SplitMode::kIsolate;
    bool invert = false;  // the text between matches is the delimiter
};

// Puts `text` before a piece that does not start with it.
struct EnsurePrefix {
    std::string text;
    bool first_only = false;  // only at the start of the whole input
};

using PreTokenizerStep = std::variant<Split, Replace, EnsurePrefix>;

// Each step works inside the pieces of the one before. `emit` gets no empty piece.
void for_each_piece(std::span<const PreTokenizerStep> steps, std::string_view text, bool at_start,
                    const std::function<void(std::string_view)>& emit);

}  // namespace sparkinfer
