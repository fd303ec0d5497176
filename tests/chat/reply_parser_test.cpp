#include "chat/reply_parser.h"

#include "chat/scripted.h"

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
        parts.add(parser.finish());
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

TEST_CASE("under a constraint, no text escapes it and none of its text is a marker") {
    const Form form("function_tags");
    ReplyParser parser(form.prompt.format, form.tokenizer,
                       {form.prompt.start, form.prompt.tools, true});
    Parts parts;
    for (const char* piece : {"Hm</think", ">So", "\n\"<tool_call>\""})
        parts.add(parser.push(piece));
    CHECK(parts == Parts{"HmSo", "\"<tool_call>\""});
}
