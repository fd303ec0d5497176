#include "chat/argument_types.h"

#include <doctest/doctest.h>

#include "chat/messages.h"

using namespace sparkinfer;

namespace {

std::string typed(const std::string& schema, std::string_view text, std::string_view stated = "") {
    const jinja::Value parameters = try_parse_json(R"({"properties": {"x": )" + schema + R"(},
        "$defs": {"Zip": {"type": "string"},
                  "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}, {"$ref": "#/$defs/Loop"}]}}})");
    REQUIRE(parameters.is_defined());
    return write_json(type_tagged_argument({"f", parameters}, "x", text, stated));
}

}  // namespace

TEST_CASE("an argument is a string wherever its schema says so") {
    for (const char* schema :
         {R"({"type": "string"})", R"({"type": ["null", "string"]})", R"({"enum": ["501", "a"]})",
          R"({"const": "501"})", R"({"$ref": "#/$defs/Zip"})",
          R"({"allOf": [{"$ref": "#/$defs/Zip"}]})",
          R"({"anyOf": [{"$ref": "#/$defs/Zip"}, {"type": "null"}]})"}) {
        INFO(std::string(schema));
        CHECK(typed(schema, "501") == R"("501")");
        CHECK(typed(schema, "501", "number") == R"("501")");
        CHECK(typed(schema, "true") == R"("true")");
    }
}

TEST_CASE("other types are read as JSON, and text that is not of them stays text") {
    CHECK(typed(R"({"type": "integer"})", " 123456789012345678901234\n") ==
          "123456789012345678901234");
    CHECK(typed(R"({"type": "integer"})", "00501") == R"("00501")");
    CHECK(typed(R"({"type": ["integer", "string"]})", "1.5") == R"("1.5")");
    CHECK(typed(R"({"type": "number"})", "1.5") == "1.5");
    CHECK(typed(R"({"type": "boolean"})", "False") == "false");
    CHECK(typed(R"({"type": ["string", "null"]})", "None") == "null");
    CHECK(typed(R"({"type": ["string", "null"]})", "null", "string") == R"("null")");
    CHECK(typed(R"({"type": "array"})", R"([1,"a"])") == R"([1, "a"])");
    CHECK(typed(R"({"type": "object"})", "{'a': 1}") == R"("{'a': 1}")");
}

TEST_CASE("text that may be a string is one if the schema refuses its other reading") {
    const auto or_string = [](const std::string& schema, std::string_view text) {
        return typed(R"({"anyOf": [{"type": "string", "maxLength": 9}, )" + schema + "]}", text);
    };
    const std::string digit = R"({"type": "integer", "minimum": 0, "maximum": 9})";
    CHECK(or_string(digit, "9") == "9");
    CHECK(or_string(digit, "10") == R"("10")");
    CHECK(or_string(digit, "1234567890") == "1234567890");
    const std::string list = R"({"type": "array", "maxItems": 1, "items": )" + digit + "}";
    CHECK(or_string(list, "[9]") == "[9]");
    CHECK(or_string(list, "[10]") == R"("[10]")");
    CHECK(or_string(list, "[1,2]") == R"("[1,2]")");
    const std::string object =
        R"({"type": "object", "required": ["a"], "properties": {"a": )" + digit + "}}";
    CHECK(or_string(object, R"({"a": 9})") == R"({"a": 9})");
    CHECK(or_string(object, R"({"a":10})") == R"("{\"a\":10}")");
    CHECK(or_string(object, "{}") == R"("{}")");
    CHECK(typed(R"({"enum": ["1", 2]})", "1") == R"("1")");
    CHECK(typed(R"({"enum": ["1", 2]})", "2") == "2");
    CHECK(or_string(R"({"type": "integer", "multipleOf": 2})", "4") == "4");
    CHECK(or_string(R"({"type": "integer", "multipleOf": 2})", "5") == R"("5")");
}

TEST_CASE("with no usable schema, an argument is JSON if it reads as JSON") {
    for (const char* schema : {"{}", "true", R"({"$ref": "#/$defs/Loop"})", R"({"type": 3})"}) {
        CHECK(typed(schema, "501") == "501");
        CHECK(typed(schema, "00501") == R"("00501")");
        CHECK(typed(schema, R"("quoted")") == R"("\"quoted\"")");
    }
}

TEST_CASE("a tool's schema is read once, however many arguments are ambiguous") {
    const constraint::Tool tool{"f", try_parse_json(R"({"additionalProperties": {"anyOf": [
        {"type": "integer", "maximum": 9}, {"type": "string", "pattern": "^\\d+$"}]}})")};
    CHECK(write_json(type_tagged_argument(tool, "a", "10", "")) == R"("10")");
    const auto first = tool.read_schema;
    CHECK(write_json(type_tagged_argument(tool, "b", "9", "")) == "9");
    CHECK((first != nullptr && tool.read_schema == first));
}
