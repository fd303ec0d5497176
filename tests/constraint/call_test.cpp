#include <doctest/doctest.h>

#include "fixtures.h"

using namespace fixtures;

namespace {

bool takes(const CallForm& form, const std::string& text) {
    return model().takes(Matcher::for_call(model().index, example_tools(), form), text);
}

std::string refusal(const std::vector<Tool>& tools, const CallForm& form = parameter_form()) {
    return error_of([&] { Matcher::for_call(model().index, tools, form); });
}

}  // namespace

TEST_CASE("a call with JSON arguments") {
    const auto call = [](const std::string& name, const std::string& arguments) {
        return takes(json_form(), "\n\n<tool_call>\n{\"name\": \"" + name +
                                      "\", \"arguments\": " + arguments + "}\n</tool_call>");
    };
    CHECK(call("find", R"({"zip": "00501", "days": 7})"));
    CHECK(call("find&go", "{}"));
    CHECK_FALSE(call("find", "{}"));
    CHECK_FALSE(call("find", R"({"zip": 501})"));
    CHECK_FALSE(call("find&go", R"({"zip": "00501"})"));
    CHECK_FALSE(call("other", "{}"));
}

TEST_CASE("a call with tagged arguments") {
    for (const CallForm& form : {parameter_form(), arg_key_form()}) {
        const auto argument = [&](const std::string& key, const std::string& value) {
            return form.key_open + key + form.key_close + value + form.value_close;
        };
        const auto call = [&](const std::string& arguments) {
            return takes(form,
                         form.call_open + "find" + form.name_close + arguments + form.call_close);
        };
        const std::string tag = form.value_close.substr(form.value_close.find('<'), 12);
        const std::string zip = argument("zip", "00501");
        CHECK(call(zip));
        CHECK(call(argument("zip", "<b>\"a\\\n</b></")));
        CHECK(call(zip + argument("unit", "km") + argument("tags", R"(["a"])")));
        CHECK(call(zip + argument("unit", "null") + argument("days", "-3")));
        CHECK_FALSE(call(""));
        CHECK_FALSE(call(zip + zip));
        CHECK_FALSE(call(argument("zip", "é")));
        CHECK_FALSE(call(argument("zip", std::string(41, 'a'))));
        CHECK_FALSE(call(argument("zip", "a\xFF")));
        CHECK_FALSE(call(argument("zip", "a<" + tag + "b")));
        CHECK_FALSE(call(zip + argument("tags", "[\"" + tag + "\"]")));
        CHECK_FALSE(call(zip + argument("unit", "\"km\"")));
        CHECK_FALSE(call(zip + argument("days", "8")));
    }
}

TEST_CASE("tagged arguments keep to their patterns, formats and counts") {
    const CallForm form = parameter_form();
    const std::vector<Tool> tools = {tool("f", R"({"minProperties": 1, "maxProperties": 1,
        "properties": {"day": {"type": "string", "format": "date"}, "note": {"pattern": "^\"[^]*$"}}})")};
    const auto call = [&](const std::vector<std::pair<std::string, std::string>>& arguments) {
        std::string text = form.call_open + "f" + form.name_close;
        for (const auto& [key, value] : arguments)
            text += concat(form.key_open, key, form.key_close, value, form.value_close);
        return model().takes(Matcher::for_call(model().index, tools, form), text + form.call_close);
    };
    CHECK(call({{"day", "2027-01-31"}}));
    CHECK(call({{"note", "\"é\\\n</b>"}}));
    CHECK_FALSE(call({{"day", "Monday"}}));
    CHECK_FALSE(call({{"note", "a"}}));
    CHECK_FALSE(call({{"note", "\"</parameter>"}}));
    CHECK_FALSE(call({}));
    CHECK_FALSE(call({{"day", "2027-01-31"}, {"note", "\""}}));
}

TEST_CASE("a call made of control tokens, with typed arguments") {
    const auto call = [](const std::string& type, const std::string& value) {
        return takes(control_token_form(),
                     "<|open|>call tool=\"find\"<|sep|>"
                     "<|open|>argument key=\"zip\" type=\"string\"<|sep|>ab<|close|>argument<|sep|>"
                     "<|open|>argument key=\"unit\" type=\"" +
                         type + "\"<|sep|>" + value +
                         "<|close|>argument<|sep|><|close|>call<|sep|>");
    };
    CHECK(call("string", "km"));
    CHECK(call("null", "null"));
    CHECK_FALSE(call("string", "null"));
    CHECK(takes(control_token_form(),
                "<|open|>call tool=\"find&amp;go\"<|sep|><|close|>call<|sep|>"));
    CHECK_FALSE(
        Matcher::for_call(model().index, example_tools(), control_token_form()).accept('<'));
}

TEST_CASE("tools that cannot be required") {
    CHECK(refusal({}) == "invalid: a tool is required, but there are no tools");
    CHECK(refusal({tool("f", R"({"type": "string"})")}) ==
          "invalid: the schema of the tool \"f\" must allow an object");
    CHECK(refusal({tool("f", R"({"properties": {"a": {"contains": {}}}})")}) ==
          "unsupported: \"contains\" at #/properties/a in the schema of the tool \"f\" cannot be "
          "enforced");
    CHECK(refusal({tool("f", R"({"properties": {"a": {"const": "</parameter>"}}})")})
              .ends_with("ends an argument in this model's calls"));
    CallForm form = parameter_form();
    form.value_close = "end";
    CHECK(refusal(example_tools(), form).ends_with("neither a tag nor a control token"));
}
