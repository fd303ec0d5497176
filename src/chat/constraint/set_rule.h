// The spellings of a set of strings, in and out of quotes. Each character has one spelling: itself,
// or in quotes the shortest escape if JSON demands one.
#pragma once

#include "chat/constraint/text_set.h"

namespace sparkinfer::constraint {

// Gives the rule's first state. The set must have a text of at most `longest` characters.
StateId add_set_rule(Grammar& grammar, const TextSet& texts, uint32_t longest, bool quoted);

}  // namespace sparkinfer::constraint
