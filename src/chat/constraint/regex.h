// Turns a regular expression into the set of the texts that it matches.
#pragma once

#include "chat/constraint/text_set.h"

namespace sparkinfer::constraint {

// As in JSON Schema, the match may lie anywhere in a text unless the expression has anchors. It
// fails as parse_regex does.
TextSet texts_matching(std::string_view regex, WorkBudget& budget);
TextSet texts_matching_whole(std::string_view regex, WorkBudget& budget);
TextSet texts_containing(std::string_view text, WorkBudget& budget);

}  // namespace sparkinfer::constraint
