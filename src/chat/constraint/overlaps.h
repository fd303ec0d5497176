// Finds the branches of a "oneOf" that a reply for another branch might fit too.
#pragma once

#include "chat/constraint/alternatives.h"

namespace sparkinfer::constraint {

// Errs towards an overlap. False if it finds none that was not known.
bool add_overlaps(const Shapes& shapes, Overlaps& overlaps, WorkBudget& budget);

}  // namespace sparkinfer::constraint
