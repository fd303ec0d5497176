// The rules that spell a call of a tool.
#pragma once

#include "chat/constraint/constraint.h"
#include "chat/constraint/grammar.h"

namespace sparkinfer::constraint {

// Gives the rule's first state.
StateId add_call_rule(Grammar& grammar, std::span<const Tool> tools, const CallForm& form,
                      const Tokenizer& tokenizer);

// A state that reads `text`, with its control tokens, and goes on at `next`.
StateId add_opening(Grammar& grammar, std::string_view text, const Tokenizer& tokenizer,
                    StateId next);

}  // namespace sparkinfer::constraint
