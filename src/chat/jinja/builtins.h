// Everything that a template can call. None of it reaches files or the environment.
#pragma once

#include <span>
#include <string_view>

#include "chat/jinja/context.h"

namespace sparkinfer::jinja {

std::span<const Builtin> scalar_filters();
std::span<const Builtin> sequence_filters();
std::span<const Builtin> tests();
std::span<const Builtin> globals();
std::span<const Builtin> string_methods();
std::span<const Builtin> list_methods();
std::span<const Builtin> dict_methods();

inline const Builtin* find_filter(std::string_view name) {
    const Builtin* filter = find_builtin(scalar_filters(), name);
    return filter != nullptr ? filter : find_builtin(sequence_filters(), name);
}

// Both take the name from `call`.
inline Value apply_filter(const Value& subject, Call& call) {
    const Builtin* filter = find_filter(call.name);
    if (filter == nullptr) raise("no filter named '", call.name, "'");
    return run_builtin(*filter, subject, call);
}

inline bool apply_test(const Value& subject, Call& call) {
    const Builtin* test = find_builtin(tests(), call.name);
    if (test == nullptr) raise("no test named '", call.name, "'");
    return run_builtin(*test, subject, call).is_true();
}

}  // namespace sparkinfer::jinja
