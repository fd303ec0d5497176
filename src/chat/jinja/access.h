// Reading the parts of a value.
#pragma once

#include <string_view>

#include "chat/jinja/context.h"

namespace sparkinfer::jinja {

// `subject.name` prefers a method to an item, and `subject[key]` an item to a method.
Value get_attribute(const Value& subject, std::string_view name, Context& context);
Value get_item(const Value& subject, const Value& key, Context& context);
// A method or an object's attribute, never an item.
Value get_member(const Value& subject, std::string_view name, Context& context);

// Any of the bounds may be none.
Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step,
                Context& context);

// What a loop over `subject` visits, as a value that has items.
Value iterate(const Value& subject, Context& context);
// A mapping's (key, value) tuples.
List item_pairs(const Dict& dict, Context& context);

}  // namespace sparkinfer::jinja
