#include "chat/reply_text.h"

#include <doctest/doctest.h>

#include "platform/error.h"

using namespace sparkinfer;

namespace {

// Feeds the bytes in every way that they can be split.
void check_every_split(const std::string& bytes, const std::vector<std::string>& stops,
                       const std::string& expected, bool stops_early) {
    for (uint32_t cuts = 0; cuts < 1U << (bytes.size() - 1); ++cuts) {
        ReplyText text(stops);
        std::string joined;
        size_t begin = 0;
        for (size_t end = 1; end <= bytes.size(); ++end) {
            if (end < bytes.size() && (cuts >> (end - 1) & 1) == 0) continue;
            const std::string piece = text.push(bytes.substr(begin, end - begin));
            REQUIRE(find_invalid_utf8(piece) == std::string::npos);
            joined += piece;
            begin = end;
        }
        REQUIRE(joined + text.finish() == expected);
        REQUIRE(text.is_stopped() == stops_early);
    }
}

}  // namespace

TEST_CASE("a stop string is found wherever the tokens split") {
    check_every_split("ab</s>cd", {"</s>"}, "ab", true);
    check_every_split("aaaab", {"aab"}, "aa", true);
    check_every_split("x日本語", {"本"}, "x日", true);
    check_every_split("abaabababac", {"ababac"}, "abaab", true);
    check_every_split("aabaaabaaac", {"aabaaac", "bb"}, "aaba", true);
    check_every_split("stop", {"stop"}, "", true);
}

TEST_CASE("the stop string that ends first wins") {
    check_every_split("xabcd", {"abcd", "bc"}, "xa", true);
    check_every_split("xabcd", {"bc", "abc"}, "x", true);
}

TEST_CASE("the start of a stop string is released once it cannot be one") {
    check_every_split("a<b</", {"</s>"}, "a<b</", false);
    ReplyText text({"END"});
    CHECK(text.push("the E") == "the ");
    CHECK(text.push("N") == "");
    CHECK(text.push("T") == "ENT");
}

TEST_CASE("text is whole UTF-8") {
    check_every_split("é😀", {}, "é😀", false);
    check_every_split("a\xFFz\xE6\x97", {}, "a\uFFFDz\uFFFD", false);
}

TEST_CASE("a bad stop string is named") {
    CHECK_THROWS_WITH_AS(ReplyText({"a", ""}), "stop string 1 is empty", Error);
    CHECK_THROWS_AS(ReplyText({"\xC3"}), Error);
}
