// Reads a regular expression in the dialect of JSON Schema, which is ECMAScript's over code points.
#pragma once

#include "chat/constraint/text_set.h"

namespace sparkinfer::constraint {

struct CharacterRange {
    char32_t first, last;
};

using Characters = std::vector<CharacterRange>;

struct Expression {
    enum class Kind : uint8_t {
        kCharacter,
        kSequence,
        kChoice,
        kRepeat,
        kStart,
        kEnd,
        kLookahead,
        kNegativeLookahead
    };

    Kind kind;
    std::vector<Expression> parts = {};
    Characters characters = {};  // ascending and disjoint
    Length repeats = {};
};

// Fails with SI_INVALID_ARGUMENT for bad syntax, and with SI_UNSUPPORTED for what no automaton of
// ours can follow. The message starts with "it".
Expression parse_regex(std::string_view source, WorkBudget& budget);

}  // namespace sparkinfer::constraint
