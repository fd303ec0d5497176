#include "text/utf8.h"

#include <doctest/doctest.h>

#include <string>
#include <utility>

#include "platform/error.h"

using namespace sparkinfer;

TEST_CASE("ill-formed UTF-8 is found at its first byte") {
    CHECK(find_invalid_utf8("aé中🙂\xF4\x8F\xBF\xBF\xED\x9F\xBF") == std::string::npos);
    for (const std::string bad : {"\x80", "\xC0\xAF", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xE4\xB8",
                                  "\xF0\x8F\xBF\xBF", "\xF4\x90\x80\x80", "\xF5\x80\x80\x80"}) {
        CHECK(find_invalid_utf8("é" + bad) == 2);
    }
    CHECK_THROWS_WITH_AS(require_utf8("ab\xFF", "the name"),
                         "the name is not valid UTF-8 at byte 2", Error);
}

TEST_CASE("every character survives encoding and decoding") {
    size_t failures = 0;
    for (char32_t character = 0; character <= 0x10FFFF; ++character) {
        if (character >= 0xD800 && character <= 0xDFFF) continue;
        std::string text;
        append_code_point(text, character);
        size_t offset = 0;
        const bool valid = find_invalid_utf8(text) == std::string::npos;
        if (!valid || next_code_point(text, offset) != character) ++failures;
    }
    CHECK(failures == 0);
}

TEST_CASE("a stream decodes the same wherever it is cut") {
    // The second is the Unicode Standard's example of replacing maximal subparts.
    for (const auto& example :
         {std::pair<std::string, std::string>{"é中🙂\xF0\x9F", "é中🙂�"},
          {"a\xF1\x80\x80\xE1\x80\xC2"
           "b\x80"
           "c\x80\xBF"
           "d",
           "a���b�c��d"}}) {
        for (size_t step = 1; step <= example.first.size(); ++step) {
            Utf8Decoder decoder;
            std::string text;
            for (size_t offset = 0; offset < example.first.size(); offset += step) {
                text += decoder.push(example.first.substr(offset, step));
                CHECK(find_invalid_utf8(text) == std::string::npos);
            }
            CHECK(text + decoder.finish() == example.second);
            CHECK(decoder.finish().empty());
        }
    }
}
