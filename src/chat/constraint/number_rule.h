// The spellings of the numbers in a range.
#pragma once

#include "chat/constraint/decimal.h"
#include "chat/constraint/grammar.h"
#include "chat/constraint/work_budget.h"

namespace sparkinfer::constraint {

// The rule's first state, or kNoState if no number fits. Whatever it spells is in the range both
// exactly and when read as a double.
StateId add_number_rule(Grammar& grammar, const NumberRange& range, WorkBudget& budget);

}  // namespace sparkinfer::constraint
