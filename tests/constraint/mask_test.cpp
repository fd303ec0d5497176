// Masks come from tables and shortcuts; `accept` reads each byte. They must agree everywhere.
#include <doctest/doctest.h>

#include <algorithm>
#include <thread>

#include "fixtures.h"
#include "text/utf8.h"

using namespace fixtures;

namespace {

// Empty if the mask differs from what `accept` says of any id.
std::vector<int32_t> allowed_tokens(const Matcher& matcher) {
    std::vector<uint32_t> mask(model().index.mask_words(), 0xA5A5A5A5);
    matcher.fill_mask(mask);
    std::vector<int32_t> allowed;
    for (size_t id = 0; id < mask.size() * 32; ++id) {
        const bool is_set = ((mask[id / 32] >> (id % 32)) & 1U) != 0;
        if (is_set != Matcher(matcher).accept(static_cast<int32_t>(id))) return {};
        if (is_set) allowed.push_back(static_cast<int32_t>(id));
    }
    return allowed;
}

// Returns the replies that ended.
std::vector<std::string> walk_at_random(const Matcher& start) {
    std::mt19937 random(2);
    std::vector<std::string> replies;
    for (int steps = 0; steps < 700;) {
        Matcher matcher = start;
        std::string text;
        for (int length = 0; length < 200; ++length, ++steps) {
            CAPTURE(text);
            const std::vector<int32_t> allowed = allowed_tokens(matcher);
            REQUIRE_FALSE(allowed.empty());
            CHECK(std::ranges::binary_search(allowed, kEnd) == matcher.is_complete());
            int32_t token = allowed[random() % allowed.size()];
            // Left to chance, a walk would seldom leave a string.
            for (const int32_t way_out : {int32_t{'"'}, int32_t{'<'}, kEnd + 2}) {
                if (random() % 12 == 0 && std::ranges::binary_search(allowed, way_out))
                    token = way_out;
            }
            REQUIRE(matcher.accept(token));
            if (token == kEnd) {
                CHECK(find_invalid_utf8(text) == std::string::npos);
                replies.push_back(text);
                break;
            }
            text += model().tokenizer.token_bytes(token);
        }
    }
    return replies;
}

}  // namespace

TEST_CASE("a schema's masks are exact and never empty, and its replies are JSON") {
    for (
        const std::string schema : {
            "true",
            R"({"type": "string", "minLength": 2, "maxLength": 5})",
            R"({"type": "string", "minLength": 34, "maxLength": 40})",
            R"({"items": {"type": "number", "exclusiveMinimum": -1.25, "maximum": 250}})",
            R"({"items": {"anyOf": [{"maxLength": 1}, {"minLength": 3, "maxLength": 6},
                                     {"enum": ["ab", "é語", 1, 125]}]}, "minItems": 3})",
            R"({"properties": {"a": {}, "name": false, "é": {"type": "null"}},
                 "additionalProperties": {"type": "boolean"}})",
            R"({"pattern": "^[a-zé\\n\"]+(語|😀)?$", "minLength": 2, "maxLength": 6})",
            R"({"items": {"pattern": "^[a-z ]{2,34}\\d?$"}, "minItems": 1})",
            R"({"items": {"pattern": "^\\S{1,5}b{3}$", "maxLength": 7}, "minItems": 1})",
            R"({"items": {"pattern": "^.+$", "maxLength": 4}, "minItems": 1})",
            R"({"items": {"pattern": "a.*<", "maxLength": 35}, "minItems": 1})",
            R"({"items": {"oneOf": [{"multipleOf": 0.7, "type": "number"}, {"type": "string", "format": "date"}]}})",
            R"({"properties": {"a": {}, "b": {}}, "patternProperties": {"^n": {"type": "null"}},
                 "minProperties": 2, "maxProperties": 3})",
            R"({"items": {"enum": ["a", "ab", 1, 125]}, "uniqueItems": true, "minItems": 2})",
            R"({"items": {"pattern": "^[ab,\"]{0,2}$"}, "uniqueItems": true, "minItems": 12})",
            R"({"items": {"items": {"type": "string", "maxLength": 1}, "uniqueItems": true}})",
            R"({"items": {"type": "integer", "minimum": -2, "maximum": 25}, "uniqueItems": true,
                "minItems": 20})",
            R"({"anyOf": [{"prefixItems": [{"$ref": "#"}, {"const": 1}], "items": false},
                           {"prefixItems": [{"$ref": "#"}, {"maxLength": 2}], "maxItems": 2}]})",
        }) {
        CAPTURE(schema);
        const auto replies = walk_at_random(Matcher::for_schema(model().index, schema));
        CHECK(replies.size() >= 3);
        for (const std::string& reply : replies) CHECK_NOTHROW(jinja::parse_json(reply, "a reply"));
    }
}

TEST_CASE("a call's masks are exact and never empty, in every form") {
    for (const CallForm& form :
         {json_form(), parameter_form(), arg_key_form(), control_token_form()}) {
        CAPTURE(form.call_open);
        const auto replies =
            walk_at_random(Matcher::for_call(model().index, example_tools(), form));
        CHECK_FALSE(replies.empty());
        for (const std::string& reply : replies) CHECK(reply.ends_with(form.call_close));
    }
}

TEST_CASE("masks are exact all along a tag that text must not finish") {
    Matcher matcher = Matcher::for_call(model().index, example_tools(), parameter_form());
    for (const char byte : std::string("<tool_call>\n<function=find>\n<parameter=zip>\n"
                                       "x<</parameter</parameter")) {
        REQUIRE(matcher.accept(byte));
        CHECK_FALSE(allowed_tokens(matcher).empty());
    }
    CHECK_FALSE(matcher.accept('>'));
}

TEST_CASE("a refused token changes nothing, and copies go on by themselves on any thread") {
    Matcher matcher = Matcher::for_schema(model().index, R"({"type": "array"})");
    REQUIRE(matcher.accept('['));
    const std::vector<int32_t> before = allowed_tokens(matcher);
    for (const int32_t token : {int32_t{'}'}, kEnd, kEnd + 1, -1, INT32_MAX}) {
        CHECK_FALSE(matcher.accept(token));
    }
    {
        const auto finish = [matcher] { CHECK(model().takes(matcher, R"([{"a": [1]}], 2])")); };
        const std::jthread one(finish);
        const std::jthread other(finish);
        CHECK(allowed_tokens(matcher) == before);
    }
    CHECK(model().takes(matcher, "]"));
}

TEST_CASE("a vocabulary that could strand a reply is refused") {
    TokenizerSpec spec;
    spec.tokens = {{"a", TokenKind::kNormal}};
    const TokenIndex index(Tokenizer(std::move(spec)), 1);
    CHECK(error_of([&] { Matcher::for_schema(index, "true"); }).ends_with("for the byte 32"));
}
