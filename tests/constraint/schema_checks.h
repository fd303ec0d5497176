// Checks of which texts a schema takes, and of why one is refused.
#pragma once

#include <doctest/doctest.h>

#include "fixtures.h"

namespace fixtures {

using Texts = std::vector<std::string>;

inline void check(const std::string& schema, const Texts& taken, const Texts& refused) {
    CAPTURE(schema);
    const Matcher matcher = Matcher::for_schema(model().index, schema);
    for (const std::string& text : taken) CHECK_MESSAGE(model().takes(matcher, text), text);
    for (const std::string& text : refused) CHECK_FALSE_MESSAGE(model().takes(matcher, text), text);
}

inline std::string refusal(const std::string& schema) {
    return error_of([&] { Matcher::for_schema(model().index, schema); });
}

inline std::string repeated(const std::string& text, int count) {
    std::string result;
    for (int i = 0; i < count; ++i) result += text;
    return result;
}

}  // namespace fixtures
