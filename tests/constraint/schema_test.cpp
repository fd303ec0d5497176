// Which texts a schema takes. tests/e2e/test_schema.py checks sampled replies with a validator.
#include <pthread.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "schema_checks.h"

using namespace fixtures;

TEST_CASE("any JSON, with bounded white space") {
    check(
        "\xEF\xBB\xBF{\r\n\"title\": \"x\", \"x-own\": {\"pattern\": 1}, \"format\": "
        "\"int32\"}\r\n",
        {"null", "\n\n true", "-1.5E+10", R"({"a":[1,{}],"":[]})", "{\n  \"a\": [ 1, 2 ]\n}"},
        {"", "nul", "[1,]", "[,]", "{,}", R"({"a":1,})", "01", "1.", "+1", "1e999", "1 ", "     1",
         "[  1]", "[\n\n1]", "[\n" + repeated(" ", 33) + "1]"});
}

TEST_CASE("strings count code points, however they are spelled") {
    check(R"({"type": "string", "minLength": 2, "maxLength": 3})",
          {R"("ab")", R"("é語😀")", R"("\n\"\u00e9")", R"("\ud83d\uDE00a\/")"},
          {R"("a")", R"("abcd")", R"("😀")", R"("\ud83d\ude00")", R"("a\ud83d")", R"("a\ude00")",
           R"("a\x")", "\"a\n\"", "\"a\xC3\"", "\"a\xC0\x80\"", "\"a\xED\xA0\x80\"",
           "\"a\xF4\x90\x80\x80\"", "\"a<|open|>\""});
    check(R"({"maxLength": 1e30, "minLength": 1.0})", {R"("abc")"}, {R"("")"});
}

TEST_CASE("every short number is taken if and only if it is in range") {
    const std::vector<double> bounds = {-100, -12.5, -1, -0.25, 0, 0.05, 1, 9, 10, 99.99, 101};
    for (size_t low = 0; low < bounds.size(); ++low) {
        for (size_t high = low; high < bounds.size(); high += 2) {
            const bool open_low = high > low && low % 2 == 0;
            const bool open_high = high > low && high % 3 == 0;
            const bool integers = high > low + 2 && (low + high) % 4 == 0;
            const std::string schema = concat(
                R"({"type": ")", integers ? "integer" : "number",
                open_low ? R"(", "exclusiveMinimum": )" : R"(", "minimum": )", bounds[low],
                open_high ? R"(, "exclusiveMaximum": )" : R"(, "maximum": )", bounds[high], "}");
            const Matcher matcher = Matcher::for_schema(model().index, schema);
            Texts wrong;
            for (int decimals = 0; decimals <= 2; ++decimals) {
                for (int count = -1100; count <= 1100; ++count) {
                    char text[32];
                    std::snprintf(text, sizeof text, "%.*f", decimals,
                                  count / std::pow(10, decimals));
                    const double x = std::strtod(text, nullptr);
                    const bool fits = (open_low ? x > bounds[low] : x >= bounds[low]) &&
                                      (open_high ? x < bounds[high] : x <= bounds[high]) &&
                                      !(integers && decimals > 0);
                    if (model().takes(matcher, text) != fits) wrong.emplace_back(text);
                }
            }
            CHECK_MESSAGE(wrong.empty(), schema, " and ", wrong.empty() ? "" : wrong.front());
        }
    }
}

TEST_CASE("numbers stay in range when they are read as doubles") {
    check(R"({"exclusiveMinimum": 0, "exclusiveMaximum": 1})", {"0.9999999999999999", "0.00001"},
          {"0.99999999999999999", "0.000", "1", "0.5e1"});
    check(R"({"exclusiveMinimum": 0})", {"6.02e23", "1e-99"}, {"0e5", "-1e2", "1e-999"});
    check(R"({"exclusiveMaximum": 9223372036854775808, "minimum": -1e20})",
          {"9223372036854775807", "-100000000000000000000"},
          {"9223372036854775808", "9223372036854775807.5", "-100000000000000000001"});
    check(R"({"exclusiveMinimum": 0, "maximum": 1e-30})", {"0." + repeated("0", 29) + "1"}, {"0"});
    check(R"({"type": "integer", "minimum": 1, "exclusiveMinimum": true})", {"2"}, {"1"});
}

TEST_CASE("objects") {
    const std::string properties = R"("properties": {"a": {"const": 1}, "b": {"const": 2},
        "c\"": {"const": 3}, "no": false}, "required": ["b"])";
    check("{" + properties + "}", {R"({"b":2})", R"({"a":1,"b":2,"c\"":3})"},
          {"{}", R"({"a":1})", R"({"b":2,"b":2})", R"({"b":2,"x":1})", R"({"b":2,"no":1})", "1"});
    check("{" + properties + R"(, "additionalProperties": {"type": "null"}})",
          {R"({"b":2,"":null,"n":null,"not":null,"x\n":null})"},
          {R"({"b":2,"x":1})", R"({"b":2,"a":null})", R"({"b":2,"no":null})",
           R"({"b":2,"\u0061":null})", R"({"b":2,"c\"":null})"});
    check(R"({"required": ["a"], "additionalProperties": {"type": "integer"}})",
          {R"({"a":1,"b":2})"}, {R"({"b":2})", R"({"a":"1"})"});
    check(R"({"additionalProperties": false})", {"{}", "{ }"}, {R"({"a":1})"});
}

TEST_CASE("arrays") {
    check(R"({"items": {"type": "null"}, "minItems": 2, "maxItems": 3})",
          {"[null,null]", "[null,null,null]"}, {"[]", "[null]", "[null,null,null,null]", "[1,1]"});
    check(R"({"prefixItems": [{"const": 1}, {"const": 2}], "items": {"const": 3}})",
          {"[]", "[1]", "[1,2,3,3]"}, {"[2]", "[1,3]", "[1,2,2]", "[1,]"});
    check(R"({"items": [{"const": 1}], "additionalItems": false, "uniqueItems": false})", {"[1]"},
          {"[1,1]"});
    check(R"({"maxItems": 0})", {"[]"}, {"[1]"});
}

TEST_CASE("enums and constants meet the keywords beside them") {
    check(R"({"enum": [1, 12, 2.5, "é", "abc", true, null, [1, {"a": 2}]], "maxLength": 2,
              "maximum": 5})",
          {"1", "2.5", R"("é")", "true", "null", R"([1, {"a": 2}])"},
          {"12", R"("abc")", "false", "[1]", R"([1,{"a":2,"b":1}])", "[1,{}]"});
    check(R"({"type": ["integer", "null"], "enum": [1, 1.5, true, null]})", {"1", "null"},
          {"1.5", "true"});
    check(R"({"const": 1, "enum": [true, 1.0]})", {"1.0"}, {"true"});
}

TEST_CASE("references and combinations") {
    check(R"({"$ref": "#/$defs/a~1b%20c", "maximum": 5,
              "$defs": {"a/b c": {"allOf": [{"type": "integer"}, {"minimum": 3}]}}})",
          {"3", "5"}, {"2", "6", "3.5"});
    check(
        R"({"properties": {"a": {}, "b": {}}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]})",
        {R"({"a":1})", R"({"b":1})", R"({"a":1,"b":1})"}, {"{}"});
    check(R"({"discriminator": {"propertyName": "is"}, "oneOf": [
              {"type": "object", "properties": {"is": {"const": "a"}, "x": {"type": "null"}}},
              {"type": "object", "properties": {"is": {"const": "b"}}}]})",
          {R"({"is":"a","x":null})", R"({"is":"b"})"}, {"{}", R"({"is":"b","x":null})"});
    check(
        R"({"oneOf": [{"type": "integer", "exclusiveMaximum": 0}, {"type": "number", "minimum": 0},
                        {"const": -0.5}, {"type": "string"}]})",
        {"-1", "0", "-0.5", R"("")"}, {"-1.5"});
}

TEST_CASE("alternatives that stay open through deep nesting do not multiply") {
    check(R"({"anyOf": [{"const": 0},
              {"prefixItems": [{"$ref": "#"}, {"const": 1}], "minItems": 2, "maxItems": 2},
              {"prefixItems": [{"$ref": "#"}, {"const": 2}], "minItems": 2, "maxItems": 2}]})",
          {repeated("[", 2000) + "0" + repeated(",1],2]", 1000)},
          {repeated("[", 2001) + "0" + repeated(",1],2]", 1000)});
}

TEST_CASE("an error names the keyword and its path") {
    const std::vector<std::pair<std::string, std::string>> cases = {
        {"{\r\n \"type\" 1}", "invalid: syntax error in the schema at line 2, column 9"},
        {R"({"properties": {"a/b": {"items": {"contains": {}}}}})",
         R"(unsupported: "contains" at #/properties/a~1b/items in the schema cannot be enforced)"},
        {R"({"uniqueItems": true})", R"(unsupported: "uniqueItems" at #)"},
        {R"({"anyOf": [{}, {"type": "text"}]})",
         R"(invalid: "type" at #/anyOf/1 in the schema must)"},
        {R"({"minLength": -1})", R"(invalid: "minLength" at #)"},
        {R"({"minimum": true})", R"(invalid: "minimum" at #)"},
        {R"({"required": true})", R"(invalid: "required" at #)"},
        {R"({"items": 3})", "invalid: the value at #/items in the schema must be a schema"},
        {R"({"$ref": "#/$defs/a"})", R"(invalid: "$ref" at # in the schema names "#/$defs/a")"},
        {R"({"$ref": "other.json"})", R"(unsupported: "$ref" at #)"},
        {R"({"anyOf": [{"$ref": "#"}]})",
         R"(invalid: "$ref" at #/anyOf/0 in the schema leads back)"},
        {R"({"items": {"$id": "inner", "items": {"$ref": "#"}}})",
         R"(unsupported: "$id" at #/items)"},
        {R"({"multipleOf": 0})", R"(invalid: "multipleOf" at #)"},
        {R"({"multipleOf": 1e10})", R"(unsupported: "multipleOf" at #)"},
        {R"({"multipleOf": 999983})", "unsupported: the schema is too complex"},
        {R"({"minProperties": 2})", R"(unsupported: "minProperties" at #)"},
        {R"({"not": {"multipleOf": 2}})", R"(unsupported: "multipleOf" at #/not)"},
        {R"({"type": "object", "not": {"additionalProperties": false}})",
         R"(unsupported: "not", "if" or "oneOf" cannot be enforced)"},
        {R"({"oneOf": [{"const": 1}, {"const": 1}]})", "invalid: nothing satisfies"},
        {"false", "invalid: nothing satisfies the schema: no value fits #"},
        {R"({"enum": []})", "invalid: nothing satisfies"},
        {R"({"type": "string", "minLength": 2, "maxLength": 1})", "invalid: nothing satisfies"},
        {R"({"type": "object", "required": ["a"],
             "properties": {"a": {"type": "integer", "minimum": 1.2, "maximum": 1.8}}})",
         "invalid: nothing satisfies the schema: no value fits #/properties/a"},
        {R"({"type": "array", "minItems": 1, "items": {"$ref": "#"}})",
         "invalid: nothing satisfies the schema: a value would have to hold itself"},
        {R"({"allOf": [)" + repeated(R"({"anyOf": [{"minimum": 1}, {"maximum": 9}]},)", 40) +
             "{}]}",
         "unsupported: the schema is too complex"},
        {R"({"const": ")" + repeated("a", 600'000) + "\"}", "unsupported: the schema is too large"},
    };
    for (const auto& [schema, expected] : cases) {
        CHECK(refusal(schema).substr(0, expected.size()) == expected);
    }
}

TEST_CASE("deep schemas and deep replies fit a small stack") {
    const auto run = [](void* /*unused*/) -> void* {
        std::string chain = R"({"$ref": "#/$defs/0", "$defs": {)";
        for (int i = 0; i < 3000; ++i) {
            chain +=
                concat('"', i, R"(": {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/)",
                       i + 1, "\"}},");
        }
        check(chain + R"("3000": {"const": 0}}})",
              {repeated("[", 3000) + "0" + repeated("]", 3000)}, {"[0]"});
        check(repeated(R"({"items":)", 63) + "{}" + repeated("}", 63), {"[[]]"}, {"[1]"});
        CHECK(refusal(repeated(R"({"items":)", 9999)).ends_with("levels deep"));
        return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    REQUIRE(pthread_attr_setstacksize(&attributes, size_t{128} << 10U) == 0);
    pthread_t thread{};
    REQUIRE(pthread_create(&thread, &attributes, run, nullptr) == 0);
    pthread_join(thread, nullptr);
    pthread_attr_destroy(&attributes);
}
