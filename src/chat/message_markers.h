// Decides in which messages a marker such as "<think>" is a token.
#pragma once

#include "chat/jinja/value.h"
#include "text/tokenizer.h"

namespace sparkinfer {

// The messages, with the markers of the system and the assistant no longer literal. A system
// message may teach their use, and a reply that is sent back must give the tokens that the model
// wrote.
jinja::Value admit_markers(const jinja::Value& messages, const Tokenizer& tokenizer);

// The same for one text of theirs.
jinja::Text admit_in_text(const jinja::Text& text, const Tokenizer& tokenizer);

}  // namespace sparkinfer
