// Keywords that relate the parts of a value, or that make it fail a schema.
#include <cstdio>

#include "schema_checks.h"

using namespace fixtures;

TEST_CASE("every short number is taken if and only if it is a multiple") {
    for (const int hundredths : {1, 5, 25, 100, 150, 300, 700, 1000}) {
        const std::string schema =
            concat(R"({"multipleOf": )", hundredths / 100.0, R"(, "exclusiveMinimum": -21})");
        const Matcher matcher = Matcher::for_schema(model().index, schema);
        Texts wrong;
        for (int count = -2500; count <= 2500; ++count) {
            char text[32];
            std::snprintf(text, sizeof text, "%g", count / 100.0);
            if (model().takes(matcher, text) != (count > -2100 && count % hundredths == 0))
                wrong.emplace_back(text);
        }
        CHECK_MESSAGE(wrong.empty(), schema, " and ", wrong.empty() ? "" : wrong.front());
    }
    check(R"({"allOf": [{"multipleOf": 4}, {"multipleOf": 0.6}]})", {"12", "-24", "0"},
          {"4", "6", "1.2", "12e-1"});
    check(R"({"multipleOf": 86400, "maximum": 604800})", {"604800", "-172800"},
          {"691200", "86401"});
    check(R"({"multipleOf": 1e-13})", {"0.0000000000003"}, {"0.00000000000003"});
    check(R"({"type": "integer", "multiple_of": 5})", {"15"}, {"16"});
    check(R"({"type": "integer", "multipleOf": 1.5})", {"3"}, {"1.5", "2"});
    check(R"({"enum": [0.3, 0.35], "multipleOf": 0.1})", {"0.3"}, {"0.35"});
}

TEST_CASE("a key meets every pattern that it matches") {
    check(R"({"properties": {"ab": {"maximum": 2}}, "additionalProperties": {"type": "null"},
              "patternProperties": {"^a": {"type": "integer"}, "b$": {"minimum": 1}}})",
          {R"({"ab":1,"a":0,"axb":9,"x":null})"},
          {R"({"ab":0})", R"({"ab":3})", R"({"ab":1.5})", R"({"axb":0})", R"({"a":null})",
           R"({"x":1})", R"({"\u0061":null})"});
    check(R"({"patternProperties": {"^\\d$": {}}, "additionalProperties": false})",
          {R"({"1":1,"2":[]})"}, {R"({"12":1})"});
    check(R"({"propertyNames": {"pattern": "^[ab]+$", "maxLength": 2}})", {R"({"ab":1,"b":2})"},
          {R"({"aba":1})", R"({"c":1})"});
    check(R"({"propertyNames": {"enum": ["a", "b"]}, "additionalProperties": {"const": 1}})",
          {R"({"a":1,"b":1})", R"({"b":1})"}, {R"({"c":1})", R"({"a":1,"a":1})", R"({"a":2})"});
}

TEST_CASE("counts of properties") {
    const std::string listed = R"({"properties": {"a": {}, "b": {}, "c": {}}, )";
    check(listed + R"("minProperties": 2, "maxProperties": 2})",
          {R"({"a":1,"b":1})", R"({"a":1,"c":1})", R"({"b":1,"c":1})"},
          {"{}", R"({"a":1})", R"({"c":1})", R"({"a":1,"b":1,"c":1})"});
    check(listed + R"("required": ["c"], "maxProperties": 1})", {R"({"c":1})"},
          {R"({"a":1})", R"({"a":1,"c":1})"});
    check(R"({"properties": {"a": false}, "patternProperties": {"^_": false}, "minProperties": 1})",
          {R"({"x":1})"}, {"{}", R"({"a":1})", R"({"_":1})"});
    check(R"({"minProperties": 1, "maxProperties": 2})", {R"({"x":1})", R"({"x":1,"y":1})"},
          {"{}", R"({"x":1,"y":1,"z":1})"});
    check(R"({"properties": {"a": {}}, "additionalProperties": {}, "minProperties": 2})",
          {R"({"a":1,"x":1})"}, {R"({"x":1,"x":1})"});
}

TEST_CASE("dependencies") {
    const std::string listed = R"({"properties": {"a": {}, "b": {}}, )";
    for (const char* keyword : {"dependentRequired", "dependencies"}) {
        check(concat(listed, '"', keyword, R"(": {"a": ["b"]}})"),
              {"{}", R"({"b":1})", R"({"a":1,"b":1})"}, {R"({"a":1})"});
    }
    check(listed + R"("dependentSchemas": {"a": {"properties": {"b": {"const": 2}}}}})",
          {R"({"b":1})", R"({"a":1,"b":2})"}, {R"({"a":1,"b":1})"});
}

TEST_CASE("unique items") {
    check(R"({"items": {"enum": ["a", "ab", 1, 1.0, null]}, "uniqueItems": true, "minItems": 1,
              "maxItems": 3})",
          {"[1]", R"(["ab", "a"])", R"([null,1,"a"])"},
          {"[]", "[1,1]", "[1,1.0]", R"(["a",1,"a"])", R"(["a","ab",1,null])"});
    check(R"({"items": {"type": "string"}, "uniqueItems": true, "maxItems": 1})", {R"(["a"])"}, {});
    check(R"({"items": {"type": "string"}, "uniqueItems": true})",
          {"[]", R"(["a", "ab", "", "a,\"]", "a,\""])"},
          {R"(["a","a"])", R"(["","b", "" ])", R"(["a","\u0061"])", R"(["\\","\\"])"});
    check(R"({"items": {"items": {"type": ["integer", "null"]}, "uniqueItems": true}})",
          {"[[1,12,-1,null],[1, 2 ]]"}, {"[[1,1]]", "[[12,\n1,12 ]]", "[[0,-0]]", "[[null,null]]"});
    check(R"({"anyOf": [{"items": {"type": "integer"}, "uniqueItems": true}, {"const": [1, 1]}]})",
          {"[1,1]", "[2,1]"}, {"[2,2]"});
    check(R"({"items": {"type": "integer", "minimum": 1, "maximum": 3}, "uniqueItems": true,
              "minItems": 3})",
          {"[3,1,2]"}, {"[1,2]"});

    for (const char* items : {R"({"type": "integer", "minimum": 1, "exclusiveMaximum": 3})",
                              R"({"type": "string", "pattern": "^a?$"})"}) {
        CHECK(refusal(concat(R"({"type": "array", "uniqueItems": true, "minItems": 3, "items": )",
                             items, "}"))
                  .ends_with(R"(with fewer different items than "minItems")"));
    }
    for (const char* items : {R"({"type": "number"})", R"({"type": "object"})",
                              R"({"anyOf": [{"type": "integer"}, {"const": 1.0}]})"}) {
        CHECK(refusal(concat(R"({"uniqueItems": true, "items": )", items, "}"))
                  .ends_with("unless the items are strings, integers or constants"));
    }
}

TEST_CASE("a reply cannot start an item that could only repeat one") {
    const auto start = [](const char* items, std::string_view text) {
        const std::string schema = concat(R"({"uniqueItems": true, "items": )", items, "}");
        return Matcher::for_schema(model().index, schema).accept_text(text);
    };
    const char* words = R"({"type": "string", "pattern": "^(abc|abd|x)$"})";
    CHECK(start(words, R"(["abc", "ab)"));
    CHECK_FALSE(start(words, R"(["abc", "abd", "a)"));
    CHECK_FALSE(start(words, R"(["abc", "abd", "x",)"));
    CHECK(start(R"({"type": "integer", "minimum": 1, "maximum": 10})", "[1, 1"));
    CHECK_FALSE(start(R"({"type": "integer", "minimum": 1, "maximum": 10})", "[1, 10, 1"));
}

TEST_CASE("Pydantic's short names of bounds") {
    check(R"({"ge": 3, "lt": 9})", {"3", "8.5"}, {"2.9", "9"});
    check(R"({"type": "integer", "not": {"gt": 3, "le": 9}})", {"3", "10"}, {"4", "9"});
}

TEST_CASE("a value of a oneOf fits no second branch") {
    check(R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", {"1.5"}, {"1", "1.0", "1e1"});
    check(R"({"type": "integer", "oneOf": [{"maximum": 5}, {"minimum": 3}]})", {"2", "6"},
          {"3", "5"});
    check(R"({"type": "string", "oneOf": [{"pattern": "^a"}, {"pattern": "b$"}, {"const": "a"}]})",
          {R"("ax")", R"("b")"}, {R"("ab")", R"("a")", R"("x")"});
    check(R"({"type": "object", "properties": {"a": {}, "b": {}},
              "oneOf": [{"required": ["a"]}, {"required": ["b"]}]})",
          {R"({"a":1})", R"({"b":1})"}, {"{}", R"({"a":1,"b":1})"});
    check(R"({"oneOf": [{"type": "object", "properties": {"a": {"const": 1}}},
                        {"type": "object", "properties": {"a": {"const": 2}}}]})",
          {R"({"a":1})", R"({"a":2})"}, {"{}"});
    check(R"({"type": "string", "oneOf": [{"format": "time"}, {"maxLength": 9}]})",
          {R"("12:00:00.5Z")", R"("noon")"}, {R"("12:00:00Z")", R"("23:59:60Z")"});
}

TEST_CASE("a branch overlaps by all that it allows, even if no reply would write that for it") {
    check(R"({"oneOf": [{"type": "object", "properties": {"t": {"const": 1}}},
                        {"type": "object", "discriminator": {"propertyName": "t"},
                         "properties": {"t": {"const": 2}}}]})",
          {R"({"t":1})", R"({"t":2})"}, {"{}"});
    check(
        R"({"oneOf": [{"const": "root@localhost"}, {"format": "email", "enum": ["root@localhost", "a@b"]}]})",
        {R"("a@b")"}, {R"("root@localhost")"});
    check(
        R"({"propertyNames": {"anyOf": [{"const": "z"}, {"oneOf": [{"minimum": 1}, {"maximum": 1}]}]}})",
        {R"({"z":1})"}, {R"({"a":1})"});
    CHECK(refusal(R"({"type": "object", "oneOf": [{"required": ["root@localhost"]},
                      {"propertyNames": {"format": "email"}}]})")
              .starts_with(R"(unsupported: "propertyNames")"));
}

TEST_CASE("a oneOf of thousands of constants or a thousand tags is within the limit") {
    std::string constants, tagged;
    for (int i = 0; i < 2000; ++i) constants += concat(R"({"const": "c)", i, R"("},)");
    for (int i = 0; i < 1000; ++i) {
        tagged +=
            concat(R"({"type": "object", "required": ["t"], "properties": {"t": {"const": "c)", i,
                   R"("}}},)");
    }
    check(R"({"oneOf": [)" + constants + "false]}", {R"("c1999")"}, {R"("c2000")"});
    check(R"({"oneOf": [)" + tagged + "false]}", {R"({"t":"c999"})"}, {R"({"t":"c1000"})"});
}

TEST_CASE("not and if") {
    check(R"({"type": "number", "minimum": 1e7, "not": {"type": "integer"}})", {"10000000.5"},
          {"10000001"});
    check(R"({"properties": {"why": {}, "ok": {}}, "required": ["why", "ok"],
              "allOf": [{"if": {"properties": {"ok": {"const": true}}}, "then": {"minProperties": 1}}]})",
          {R"({"why":1,"ok":true})", R"({"why":1,"ok":false})"}, {});
    check(R"({"type": ["integer", "string"], "not": {"enum": [3, "a"]}})", {"2", "30", R"("ab")"},
          {"3", R"("a")", R"("\u0061")"});
    check(R"({"properties": {"kind": {"enum": [1, 2]}, "size": {"type": "integer"}},
              "required": ["kind", "size"], "if": {"properties": {"kind": {"const": 1}}},
              "then": {"properties": {"size": {"maximum": 0}}},
              "else": {"properties": {"size": {"minimum": 9}}}})",
          {R"({"kind":1,"size":0})", R"({"kind":2,"size":9})"},
          {R"({"kind":1,"size":9})", R"({"kind":2,"size":0})"});
}

TEST_CASE("a keyword that forbids nothing is accepted") {
    check(R"({"type": "integer", "contains": {}, "uniqueItems": true, "pattern": "(a)\\1"})", {"1"},
          {});
    check(R"({"contains": false, "minContains": 0, "unevaluatedItems": true, "if": false})",
          {"[1]"}, {});
}

TEST_CASE("OpenAI's wrappers are opened") {
    const std::string named = R"({"name": "n", "strict": true, "schema": {"const": 1}})";
    check(named, {"1"}, {"2"});
    CHECK(refusal(R"({"schema": {}, "regex": "a"})")
              .starts_with(R"(unsupported: the field "regex")"));
    check(R"({"type": "json_schema", "json_schema": )" + named + '}', {"1"}, {"2"});
    check(R"({"type": "json_schema", "name": "n", "schema": {"const": 1}})", {"1"}, {"2"});
    check(R"({"response_format": {"json_schema": {"title": "t", "schema": {"const": 1}}}})", {"1"},
          {"2"});
    check(R"({"type": "json_object"})", {R"({"a":1})"}, {"1"});
    check(R"({"type": "json_object", "schema": {"const": 1}})", {"1"}, {"{}"});
    check(R"({"const": 2, "schema": {"const": 1}})", {"2"}, {"1"});
}

TEST_CASE("a near miss of a keyword is refused, and other words are annotations") {
    for (const auto& [slip, keyword] : std::vector<std::pair<std::string, std::string>>{
             {"requried", "required"},
             {"max_length", "maxLength"},
             {"anyof", "anyOf"},
             {"ref", "$ref"},
             {"item", "items"},
             {"additonalProperties", "additionalProperties"}}) {
        CHECK(refusal(concat("{\"", slip, "\": {}}")) ==
              concat("invalid: \"", slip, "\" at # in the schema is not a keyword; did you mean \"",
                     keyword, "\"?"));
    }
    check(R"({"id": "a", "unit": "km", "x-type": 1, "_enum": 1, "nullable": true,
              "properties": {"requried": {"const": 1}}})",
          {R"({"requried":1})"}, {});
}
