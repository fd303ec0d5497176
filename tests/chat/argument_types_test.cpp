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
    return write_json(type_tagged_argument(parameters, "x", text, stated));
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

TEST_CASE("with no usable schema, an argument is JSON if it reads as JSON") {
    for (const char* schema : {"{}", "true", R"({"$ref": "#/$defs/Loop"})", R"({"type": 3})"}) {
        CHECK(typed(schema, "501") == "501");
        CHECK(typed(schema, "00501") == R"("00501")");
        CHECK(typed(schema, R"("quoted")") == R"("\"quoted\"")");
    }
}
