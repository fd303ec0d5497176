// Which shapes have values at all, and whether a given value is among them.
#pragma once

#include "chat/constraint/shapes.h"

namespace sparkinfer::constraint {

// A scalar is neither an array nor an object.
bool are_equal_scalars(const jinja::Value& a, const jinja::Value& b);
bool admits_scalar(const Shape& shape, const jinja::Value& scalar);
// Whether the schema lets an object have this member.
bool admits_member(const Shapes& shapes, std::string_view key, const jinja::Value& value,
                   WorkBudget& budget);

void mark_satisfiable(Shapes& shapes, WorkBudget& budget);
void require_satisfiable_root(const Shapes& shapes, const SchemaDocument& document);

}  // namespace sparkinfer::constraint
