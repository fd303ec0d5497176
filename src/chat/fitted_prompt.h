// Makes room for a reply by leaving out a conversation's oldest turns.
#pragma once

#include <cstdint>

#include "chat/prompt.h"

namespace sparkinfer {

// As build_prompt. The leading system messages and the last turn always stay, so the prompt may
// still be too long. `max_tokens` is the reply's limit, or 0.
Prompt build_fitted_prompt(const Tokenizer& tokenizer, const Conversation& conversation,
                           const PromptOptions& options, uint32_t context_length,
                           uint32_t max_tokens);

}  // namespace sparkinfer
