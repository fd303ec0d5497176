#include "chat/reply_parser.h"

#include "chat/scripted.h"
#include "platform/error.h"

using namespace sparkinfer;

namespace {

struct Form {
    explicit Form(const std::string& name, Think think = Think::kDefault) {
        const std::string source = template_of(name);
        prompt = build_prompt(tokenizer, with_tools(kQuestion),
                              {.think = think, .chat_template = source});
    }

    [[nodiscard]] Parts parse(const std::vector<std::string_view>& pieces) const {
        ReplyParser parser(prompt.format, tokenizer, {prompt.start, prompt.tools});
        Parts parts;
        for (const std::string_view piece : pieces) parts.add(parser.push(piece));
        parts.add(parser.finish(ends_turn));
        parts.cut_short = parser.has_cut_call();
        return parts;
    }

    // In two pieces at every place, and in pieces of every short length.
    void check(std::string_view reply, const Parts& expected) const {
        INFO(std::string(reply));
        for (size_t at = 0; at <= reply.size(); ++at) {
            REQUIRE(parse({reply.substr(0, at), reply.substr(at)}) == expected);
        }
        for (size_t length = 1; length < 8; ++length) {
            std::vector<std::string_view> pieces;
            for (size_t at = 0; at < reply.size(); at += length) {
                pieces.push_back(reply.substr(at, length));
            }
            REQUIRE(parse(pieces) == expected);
        }
    }

    void check_text(const std::string& reply, bool cut_short = false) const {
        check(reply, {.text = reply, .cut_short = cut_short});
    }

    Tokenizer tokenizer = byte_tokenizer(TokenKind::kUnused);
    Prompt prompt;
    bool ends_turn = true;
};

}  // namespace

TEST_CASE("thinking that the model opens") {
    const Form form("json_in_tags");
    form.check("<think>\né <b>\n\n</thin\n</think>\n\n  Yes\n", {"é <b>\n\n</thin", "  Yes\n"});
    form.check(" <think></think>No", {"", "No"});
    form.check("<think>\nCut\n</th", {"Cut\n</th"});
    form.check_text("<thinking> is a tag, as are <think> and </think>");
    form.check_text("<thi");
}

TEST_CASE("thinking that the prompt opens, or has closed") {
    Form("function_tags").check("So <tool_call>\n</think>\n\nHi", {"So <tool_call>", "Hi"});
    Form("function_tags", Think::kOff).check_text("<think>Hi</think>");
    Form("key_value_tags", Think::kOn).check("\nHm\n</think>\nHi\n\nyou\n", {"Hm", "Hi\n\nyou"});
    Form("key_value_tags").check("\nHi\n", {"", "Hi"});
    Form("bare_json").check_text("\n<think>Hm</think>\n");
    Form("nested_elements")
        .check(
            "\nHm\n<|close|>think<|sep|><|open|>response<|sep|>\nHi\n<|close|>response<|sep|>"
            "<|close|>message<|sep|>",
            {"\nHm\n", "\nHi\n"});
}

TEST_CASE("calls as JSON between tags") {
    const Form form("json_in_tags");
    form.check(R"(Sure.
<tool_call>
{"name": "post", "arguments": {"zip":501,"count":"3","note":"\"</tool_call>"}}
</tool_call>
<tool_call>{"arguments": "{\"a\": 1}", "name": "other"}</tool_call> <tool_call>{"name": "wait"}
</tool_call>
)",
               {"", "Sure.",
                R"(post{"zip": "501", "count": 3, "note": "\"</tool_call>"}other{"a": 1}wait{})"});
    form.check("<tool_call>{\"name\": \"wait\"}</tool_call>\nDone", {"", "\nDone", "wait{}"});
}

TEST_CASE("a call that is malformed or cut comes as text") {
    const Form json("json_in_tags");
    json.check_text(
        "A\n<tool_call>\n{\"name\": \"post\", \"arguments\": {\"zip\": 00501}}</tool_call>");
    json.check_text(R"(<tool_call>{"name": "post", "zip": "1"}</tool_call>)");
    json.check_text(R"(<tool_call>{"name": "post", "arguments": [1]}</tool_call>)");
    json.check_text("A\n<tool_call>\n{\"name\": \"po", true);
    json.check_text("A\n<tool_ca");
    const std::string bad = "<tool_call>{\"name\": \"post}\n</tool_call>";
    json.check(bad + "\n<tool_call>{\"name\": \"wait\"}</tool_call>", {"", bad, "wait{}"});

    const Form tags("function_tags", Think::kOff);
    tags.check_text("<tool_call>\n<function=post>\n<parameter=zip>\n1\n</parameter>\n</tool_call>");
    tags.check_text("<tool_call>\n<function=>\n</function>\n</tool_call>");
    tags.check_text("<tool_call>\n<function=post>\n<parameter=zip>\n1\n</function></tool_call>",
                    true);
    tags.check_text(
        "<tool_call><function=post><parameter=zip>1</function></tool_call>\n"
        "<tool_call><function=post><parameter=zip>2</parameter></function></tool_call>");
}

TEST_CASE("calls with a tag for each parameter") {
    const Form form("function_tags", Think::kOff);
    form.check(R"(Sure.

<tool_call>
<function=post>
<parameter=zip>
00501
</parameter>
<parameter=note>

 a </parameter> b </tool_call>

</parameter>
<parameter=urgent>
True
</parameter>
</function>
</tool_call>
<tool_call><function=post><parameter=zip>12345</parameter><parameter=note>
</parameter></function></tool_call>)",
               {"", "Sure.",
                R"(post{"zip": "00501", "note": "\n a </parameter> b </tool_call>\n", )"
                R"("urgent": true}post{"zip": "12345", "note": ""})"});
}

TEST_CASE("calls with tags for keys and values") {
    Form("key_value_tags")
        .check(
            "\n<tool_call>post\n<arg_key>zip</arg_key>\n<arg_value>12345</arg_value>\n"
            "<arg_key>count</arg_key><arg_value>7</arg_value></tool_call>\n"
            "<tool_call>wait</tool_call>\n",
            {"", "", R"(post{"zip": "12345", "count": 7}wait{})"});
}

TEST_CASE("a bare call is told from an answer in JSON") {
    const Form form("bare_json");
    form.check(R"( {"name": "post", "parameters": {"note": "}"}}; {"name":"wait","parameters":{}})",
               {"", "", R"(post{"note": "}"}wait{})"});
    form.check_text(R"( {"name": "Ada", "parameters": {}} is JSON)");
    form.check_text(R"(Write {"name": "wait", "parameters": {}})");
    form.check_text(R"({"name": "post", "parameters": {)", true);
    form.check_text("{ is a brace");
}

TEST_CASE("calls as nested elements") {
    Form("nested_elements", Think::kOff)
        .check(R"(<|close|>response<|sep|><|open|>tools<|sep|>)"
               R"(<|open|>call tool="a&amp;b" index="1"<|sep|>)"
               R"(<|open|>argument key="&quot;" type="string"<|sep|>7<|close|>argument<|sep|>)"
               R"(<|open|>argument key="n" type="number"<|sep|>7<|close|>argument<|sep|>)"
               R"(<|close|>call<|sep|><|open|>call tool="post" index="12"<|sep|>)"
               R"(<|open|>json type="object"<|sep|>{"count":2}<|close|>json<|sep|>)"
               R"(<|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|>)",
               {"", "", R"(a&b{"\"": "7", "n": 7}post{"count": 2})"});
}

TEST_CASE("a call in open thinking counts if it ends the turn") {
    const std::vector<std::array<std::string, 4>> cases = {
        {"json_in_tags", "<think>\n", "<tool_call>", "\n{\"name\": \"wait\"}\n</tool_call>"},
        {"function_tags", "", "<tool_call>", "\n<function=wait>\n</function>\n</tool_call>"},
        {"function_tags", "", "<function=", "wait>\n</function>\n</tool_call>"},
        {"function_tags", "", "<function=", "wait></function>"},
        {"key_value_tags", "", "<tool_call>", "wait\n</tool_call>"}};
    for (const auto& [name, think, marker, rest] : cases) {
        Form form(name, Think::kOn);
        const std::string call = marker + rest;
        const auto check = [&form, &opening = think](const std::string& text, const Parts& parts) {
            form.check(opening + text, parts);
        };
        const auto check_reasoning = [&](const std::string& text) { check(text, {text}); };
        check("So.\n\n" + call, {"So.", "", "wait{}"});
        check(call + "\n" + call + " \n", {"", "", "wait{}wait{}"});
        check(concat("Use ", marker, " now.\n", call), {"Use " + marker + " now.", "", "wait{}"});
        check(concat(call, "\nYes.\n", call), {call + "\nYes.", "", "wait{}"});

        check_reasoning("So.\n" + call + "\nOr not.");
        check_reasoning(concat(call, "\n", marker, rest.substr(0, 6)));
        check_reasoning("Between " + marker + " and </tool_call>");
        check_reasoning(std::string(call).replace(call.find("wait"), 4, "other"));
        check("So.\n" + call + "\n</think>\n\nNo.", {"So.\n" + call, "No."});
        check("So.\n" + call + "\n</think>\n\n ", {"So.", "", "wait{}"});
        check(concat(call, "</think>", call), {call, "", "wait{}"});
        const std::string begun = marker + rest.substr(0, rest.rfind('<'));
        check(concat(begun, "?</think>", call), {begun + "?", "", "wait{}"});
        form.ends_turn = false;
        check_reasoning("So.\n" + call + "\n");
        check(call + "\n</think>", {call});
    }
}

TEST_CASE("a mention of a marker holds up no reasoning, and hides no call") {
    const Form form("function_tags");
    ReplyParser parser(form.prompt.format, form.tokenizer, {form.prompt.start, form.prompt.tools});
    Parts parts;
    const std::string mention = "With <tool_call> or <function=post> I can";
    parts.add(parser.push(mention));
    CHECK(parts == Parts{mention});
    Form("json_in_tags")
        .check("I use <tool_call> so:\n<tool_call>{\"name\": \"wait\"}</tool_call>",
               {"", "I use <tool_call> so:", "wait{}"});
}

TEST_CASE("a call may lack its opener") {
    Form form("function_tags", Think::kOff);
    const std::string inner =
        "<function=post>\n<parameter=note>\n</function>\n</parameter>\n</function>";
    const std::string call = R"(post{"note": "</function>"})";
    const std::string opened = "<tool_call>\n" + inner + "\n</tool_call>";
    form.check("Sure.\n\n" + inner + "\n</tool_call>", {"", "Sure.", call});
    form.check(inner + "\n</tool_call>Done", {"", "Done", call});
    form.check(inner + "\n" + inner + "\n", {"", "", call + call});
    form.check(inner + opened + inner, {"", "", call + call + call});
    form.check_text("Write\n" + inner + "\nto post.");
    form.check_text("Write <function=post> or <function=NAME></function></tool_call>");
    form.check_text(inner.substr(0, inner.size() - 3), true);
    form.ends_turn = false;
    form.check_text(inner, true);
}

TEST_CASE("an answer or a call may open before the element of thinking is closed") {
    const Form form("nested_elements");
    const std::string end = "<|close|>message<|sep|>";
    const std::string calls = R"(<|open|>tools<|sep|><|open|>call tool="wait" index="1"<|sep|>)"
                              "<|close|>call<|sep|><|close|>tools<|sep|>";
    const std::string answer = "<|open|>response<|sep|>Hi<|close|>response<|sep|>";
    form.check("Hm" + answer + end, {"Hm", "Hi"});
    form.check("Hm" + answer + calls + end, {"Hm", "Hi", "wait{}"});
    form.check("Hm" + calls + end, {"Hm", "", "wait{}"});
    form.check("Hm" + calls + "No" + answer, {"Hm" + calls + "No", "Hi"});
}

TEST_CASE("the end of the turn may be spelled out") {
    const Form form("key_value_tags", Think::kOn);
    const std::string call = "<tool_call>wait</tool_call>\n";
    const std::string end = "</assistant>\n<user>" + call;
    form.check("Hm</think>Done.\n" + end, {"Hm", "Done."});
    form.check("Hm</think>" + call + end, {"Hm", "", "wait{}"});
    form.check("Hm\n" + call + end, {"Hm", "", "wait{}"});
    form.check("Hm" + end, {"Hm"});
    form.check("</think></assist", {"", "</assist"});
    Form("json_in_tags").check_text("a</assistant>b");
}

TEST_CASE("held white space is given whole, in its place") {
    const std::string lines(40, '\n');
    const Form form("json_in_tags");
    form.check_text(" " + lines + " a" + lines + " " + lines + "b" + lines);
    form.check(concat(lines, "<think>a", lines, "b", lines, "</think>", lines, "c"),
               {"a" + lines + "b", "c"});
}

TEST_CASE("under a constraint, no text escapes it and none of its text is a marker") {
    const Form form("function_tags");
    ReplyParser parser(form.prompt.format, form.tokenizer,
                       {form.prompt.start, form.prompt.tools, true});
    Parts parts;
    for (const char* piece : {"Hm</think", ">So", "\n\"<tool_call>\""})
        parts.add(parser.push(piece));
    CHECK(parts == Parts{"HmSo", "\"<tool_call>\""});
}
