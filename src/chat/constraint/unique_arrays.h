// Decides whether a schema's "uniqueItems" can be enforced. written_items.h then enforces it.
#pragma once

#include "chat/constraint/shapes.h"

namespace sparkinfer::constraint {

// An array of unique constants is no longer than their number, which may leave it no value.
void limit_unique_arrays(Shapes& shapes, WorkBudget& budget);

// Takes shapes whose satisfiability is known. Items are compared by their spelling, so this fails
// unless each value has only one, and there are enough values for the shortest array.
void require_enforceable_uniqueness(const Shapes& shapes, const SchemaDocument& document,
                                    WorkBudget& budget);

// The constants among these shapes, with only the first of equal ones such as 1 and 1.0.
std::vector<const jinja::Value*> distinct_constants(const Shapes& shapes,
                                                    std::span<const ShapeId> ids,
                                                    WorkBudget& budget);

}  // namespace sparkinfer::constraint
