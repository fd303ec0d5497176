// Replies from scripted tokens.
#include "chat/argument_types.h"
#include "chat/reply_script.h"

using namespace sparkinfer;

TEST_CASE("a reply with calls, sent back with their results, gives the tokens that were written") {
    for_each_template([](Script& script, bool is_bare) {
        const Json reply = is_bare ? reply_of("", {"post"}) : reply_of("On it.", {"post", "wait"});
        const std::string post = std::string("post") + kArguments;
        CHECK(script.play(script.tokens_of(reply)) ==
              (is_bare ? Parts{"", "", post} : Parts{"Hm.\nSo.", "On it.", post + "wait{}"}));
        CHECK(script.end_reason == EndReason::kToolCalls);

        Json messages = Json::parse(script.transcript.json());
        const Json calls = messages.at(1).at("tool_calls");
        CHECK((is_bare || calls.at(0).at("id") != calls.at(1).at("id")));
        for (const Json& call : calls) {
            messages.push_back({{"role", "tool"}, {"tool_call_id", call["id"]}, {"content", "ok"}});
        }
        Tokens cached = script.prompt_for(Json::parse(kQuestion)).tokens;
        cached.insert(cached.end(), script.written.begin(), script.written.end());
        CHECK(std::ranges::mismatch(cached, script.prompt_for(messages).tokens).in1 ==
              cached.end());
    });
}

TEST_CASE("a reply that never closes its thinking is sent back as a well-formed one") {
    for_each_template([](Script& script, bool is_bare) {
        if (is_bare) return;
        const ReplyFormat format = script.prompt_for(Json::parse(kQuestion)).format;
        const Tokens close = script.tokenizer.encode(format.think_close, {.parse_control = true});
        const Tokens whole = script.tokens_of(reply_of("", {"post", "wait"}));
        const Parts expected = script.play(whole);
        const std::string messages = script.transcript.json();

        Tokens open = whole;
        const auto marker = std::ranges::search(open, close);
        REQUIRE(!marker.empty());
        open.erase(marker.begin(), marker.end());
        CHECK(script.play(open) == expected);
        CHECK(script.end_reason == EndReason::kToolCalls);
        CHECK(script.transcript.json() == messages);
    });
}

TEST_CASE("a call in open thinking counts under a constraint only if it fits") {
    for (const TokenKind markers : kMarkerKinds) {
        Script script(template_of("function_tags"), markers);
        script.prompt_options.tool_choice = ToolChoice::kRequired;
        const std::string wait = "<function=wait>\n</function>\n</tool_call>";
        CHECK(script.play("Hm\n<tool_call>\n" + wait) == Parts{"Hm", "", "wait{}"});
        CHECK(script.play("Hm\n" + wait) == Parts{"Hm", "", "wait{}"});
        const std::string empty = "<tool_call>\n<function=post>\n</function>\n</tool_call>";
        CHECK(script.play(empty) == Parts{empty, "", "", true});
        script.options.answer.tool_name = "post";
        CHECK(script.play(wait) == Parts{wait, "", "", true});
    }
}

TEST_CASE("an answer that the model has opened is not opened again for its schema") {
    Script script(template_of("nested_elements"), TokenKind::kControl);
    script.options.answer.schema_json = R"({"type": "array"})";
    const std::string reply = "so<|open|>response<|sep|>[2]";
    CHECK(script.play(reply) == Parts{"so", "[2]"});
    CHECK(script.tokenizer.decode(script.written) == reply + "<|im_end|>");
}

TEST_CASE("an end token in ordinary tokens ends the reply there") {
    Script script(template_of("key_value_tags"), TokenKind::kAdded);
    const auto spelled = [&](const std::string& text) {
        Tokens tokens = script.tokenizer.encode(text);
        tokens.push_back(script.tokenizer.find("<|im_end|>").value());
        return tokens;
    };
    const Tokens tokens = spelled("</think>a\n</assistant>b");
    CHECK(script.play(tokens) == Parts{"", "a"});
    CHECK(script.end_reason == EndReason::kEndOfTurn);
    CHECK(script.written == Tokens(tokens.begin(), tokens.end() - 2));

    script.options.answer.schema_json = R"({"type": "string"})";
    CHECK(script.play(spelled("</think>\"</assistant>\"")) == Parts{"", "\"</assistant>\""});
    script.options = {.max_tokens = static_cast<uint32_t>(tokens.size() - 1), .ignore_end = true};
    CHECK(script.play(tokens) == Parts{"", "a\n</assistant>b"});
}

TEST_CASE("an answer comes without its markers") {
    for_each_template([](Script& script, bool is_bare) {
        CHECK(script.play(script.tokens_of(reply_of("A < b\n\nOK", {}))) ==
              Parts{is_bare ? "" : "Hm.\nSo.", "A < b\n\nOK"});
        CHECK(script.end_reason == EndReason::kEndOfTurn);
    });
}

TEST_CASE("a required call may be written as the template writes it, after thinking") {
    for_each_template([](Script& script, bool is_bare) {
        Json reply = reply_of("", {"post"});
        reply["tool_calls"][0]["function"]["arguments"] = R"({"zip": "00501", "count": 12})";
        Tokens tokens = script.tokens_of(reply);
        // Laguna's line break before the end of the turn is no part of the call.
        if (tokens.end()[-2] == '\n') tokens.erase(tokens.end() - 2);
        script.prompt_options.tool_choice = ToolChoice::kRequired;
        CHECK(script.play(tokens) ==
              Parts{is_bare ? "" : "Hm.\nSo.", "", R"(post{"zip": "00501", "count": 12})"});
    });
}

TEST_CASE("a tool that a constraint cannot spell is refused before the reply") {
    const auto start = [](const char* form, const constraint::Tool& tool, ToolChoice choice) {
        Script script(template_of(form), TokenKind::kControl);
        script.prompt_options.tool_choice = choice;
        Prompt prompt = script.prompt_for(Json::parse(kQuestion));
        prompt.tools = {tool};
        const Reply reply(std::move(prompt), {.answer = {.schema_json = "{}"}},
                          {script.tokenizer, script.tokenizer.size()}, 1);
    };
    constexpr ToolChoice kRequired = ToolChoice::kRequired;
    for (const char* form : kForms) {
        CHECK_THROWS_WITH(start(form, {"", {}}, kRequired), "a tool's name is empty");
    }
    for (const char* form : {"function_tags", "key_value_tags", "nested_elements"}) {
        for (const std::string name : {"a\nb", "a<b", "a>b", "a "}) {
            const std::string quoted = Json(name).dump();
            const auto schema = try_parse_json(R"({"properties": {)" + quoted + ": {}}}");
            CHECK_THROWS_WITH(start(form, {name, {}}, kRequired),
                              doctest::Contains(quoted.c_str()));
            CHECK_THROWS_WITH(start(form, {"f", schema}, kRequired),
                              doctest::Contains(quoted.c_str()));
        }
    }
    for (const char* form : {"python_list", "bare_keys", "channels"}) {
        CHECK_THROWS_WITH(start(form, {"a b", {}}, kRequired), doctest::Contains("\"a b\""));
    }
    const auto contains = try_parse_json(R"({"properties": {"a": {"contains": {}}}})");
    CHECK_THROWS_WITH(
        start("json_in_tags", {"f", contains}, ToolChoice::kAuto),
        "with a constrained answer, tool calls are constrained too, and \"contains\" at "
        "#/properties/a in the schema of the tool \"f\" cannot be enforced");
}

TEST_CASE("a call that is cut anywhere is not lost") {
    for (const char* form : kForms) {
        INFO(std::string(form));
        Script script(template_of(form), TokenKind::kControl);
        const Tokens tokens = script.tokens_of(reply_of("", {"post"}));
        const auto zip = std::ranges::search(tokens, Tokens{'0', '0', '5', '0', '1'}).end();
        for (auto end = zip; end != tokens.end(); ++end) {
            script.options.max_tokens = static_cast<uint32_t>(end - tokens.begin());
            const Parts parts = script.play(tokens);
            CHECK(parts.cut_short == parts.calls.empty());
            CHECK((parts.cut_short ? parts.text : parts.calls).find("00501") != std::string::npos);
            CHECK((parts.cut_short || parts.text.empty()));
        }
    }
}

TEST_CASE("a control token is a marker, and its spelling in ordinary tokens is not") {
    Script script(template_of("function_tags"), TokenKind::kControl);
    Tokens tokens = script.tokenizer.encode("a</think>b");
    std::ranges::copy(script.tokenizer.encode("</think>c<think><|python_tag|>d<|im_end|>",
                                              {.parse_control = true}),
                      std::back_inserter(tokens));
    CHECK(script.play(tokens) == Parts{"a</think>b", "cd"});
    CHECK(Script(template_of("bare_json"), TokenKind::kControl)
              .play(R"(<|python_tag|>{"name": "wait", "parameters": {}})")
              .calls == "wait{}");
}

TEST_CASE("thinking is closed when its budget is spent") {
    for (const TokenKind markers : kMarkerKinds) {
        Script opened(template_of("function_tags"), markers);
        opened.options.think_budget = 3;
        CHECK(opened.play("abcdef") == Parts{"abc", "def"});
        opened.options.think_budget = 9;
        CHECK(opened.play("a</think>bcdefghijklm") == Parts{"a", "bcdefghijklm"});
        Script own(template_of("json_in_tags"), markers);
        own.options.think_budget = 3;
        CHECK(own.play("<think>abcdef") == Parts{"abc", "def"});
        CHECK(own.play("abcdef") == Parts{"", "abcdef"});
        own.options.think_budget = 0;
        CHECK(own.play("<think>abcdef") == Parts{"", "abcdef"});
    }
}

TEST_CASE("a schema holds from the end of any thinking") {
    const char* schema = R"({"type": "array", "items": {"type": "integer"}})";
    Script nested(template_of("nested_elements"), TokenKind::kControl);
    nested.options.answer.schema_json = schema;
    CHECK(nested.play("so<|close|>think<|sep|>[2]") == Parts{"so", "[2]"});

    for (const TokenKind markers : kMarkerKinds) {
        Script script(template_of("json_in_tags"), markers);
        script.options.answer.schema_json = schema;
        CHECK(script.play("<think>free</think>\n\n[1]") == Parts{"free", "[1]"});
        CHECK(script.play("[1]") == Parts{"", "[1]"});
        CHECK(script.play("<tool_call>\n{\"name\": \"wait\", \"arguments\": {}}\n</tool_call>") ==
              Parts{"", "", "wait{}"});
        CHECK(script.play("<think>gives up") == Parts{"gives up", "", "", true});

        script.options.stops = {"]"};
        CHECK(script.play("<think>]</think>[1]") == Parts{"]", "[1", "", true});
        CHECK(script.end_reason == EndReason::kStopString);
        script.options.max_tokens = 2;
        CHECK(script.play("[1]") == Parts{"", "[1", "", true});
        CHECK(script.end_reason == EndReason::kTokenLimit);
    }
}

TEST_CASE("stop strings apply to the answer's text alone") {
    Script script(template_of("json_in_tags"), TokenKind::kAdded);
    script.options.stops = {"wait", "ab"};
    const std::string call = R"(<tool_call>{"name": "wait"}</tool_call>)";
    CHECK(script.play("<think>wait</think>a" + call + "b wait more") ==
          Parts{"wait", "ab ", "wait{}"});
    CHECK(script.end_reason == EndReason::kStopString);
}

TEST_CASE("a stop string may be a control token") {
    Script script(template_of("json_in_tags"), TokenKind::kControl);
    script.options.stops = {"<tool_call>"};
    CHECK(script.play(R"(a<tool_call>{"name": "wait"}</tool_call>)") == Parts{"", "a"});
    CHECK(script.end_reason == EndReason::kStopString);
}

TEST_CASE("with no choice of tools a call is text, and its token is banned") {
    Script script(template_of("json_in_tags"), TokenKind::kAdded);
    script.prompt_options.tool_choice = ToolChoice::kNone;
    const std::string call = R"(<tool_call>{"name": "wait"}</tool_call>)";
    CHECK(script.play(call) == Parts{"", call});
    const Reply reply(script.prompt_for(Json::parse(kQuestion)), {},
                      {script.tokenizer, script.tokenizer.size()}, 1);
    REQUIRE(!reply.job().bias.empty());
    CHECK(reply.job().bias[script.tokenizer.find("<tool_call>").value()] == -INFINITY);
}

TEST_CASE("a reply that may have one call ends at it") {
    for_each_template([](Script& script, bool is_bare) {
        if (is_bare) return;
        const Tokens tokens = script.tokens_of(reply_of("On it.", {"wait", "post"}));
        script.options.one_call = true;
        CHECK(script.play(tokens) == Parts{"Hm.\nSo.", "On it.", "wait{}"});
        CHECK(script.end_reason == EndReason::kToolCalls);
        // The calls of a list arrive together, at its end.
        const ReplyFormat format = script.prompt_for(Json::parse(kQuestion)).format;
        if (format.json_call != JsonCall::kList &&
            format.call.literals != constraint::Literals::kPython) {
            CHECK(script.written.size() < tokens.size() - std::string_view(kArguments).size() / 2);
        }
    });
}

TEST_CASE("the tokens of thinking are counted with its markers") {
    Script script(template_of("json_in_tags"), TokenKind::kAdded);
    script.play("<think>abc</think>defg");
    CHECK(script.counts.reasoning == 5);
    CHECK(script.counts.generated == 10);
}

TEST_CASE("an answer under a regular expression has just the text that matches") {
    for (const TokenKind markers : kMarkerKinds) {
        Script script(template_of("key_value_tags"), markers);
        script.options.answer.regex = R"( ?[a-c]+\n)";
        CHECK(script.play("so\n</think>\n\n ab\n") == Parts{"so", " ab\n"});
        CHECK(script.play("so</think>c\n") == Parts{"so", "c\n"});
        script.options.answer = {.choices = {"\n\nx", "y"}};
        CHECK(script.play("so</think>\n\nx") == Parts{"so", "\n\nx"});
        CHECK(script.play("so</think><tool_call>wait\n</tool_call>") == Parts{"so", "", "wait{}"});
        script.prompt_options.think = Think::kOff;
        CHECK(script.play("\n\nx") == Parts{"", "\n\nx"});
        script.options.max_tokens = 1;
        CHECK(script.play("\n\nx") == Parts{"", "\n", "", true});
    }
}

TEST_CASE("with a strict tool, text is free and calls fit their schemas") {
    for_each_template([](Script& script, bool is_bare) {
        script.has_strict_tool = true;
        Json reply = is_bare ? reply_of("", {"post"}) : reply_of("On it.", {"post"});
        Json& arguments = reply["tool_calls"][0]["function"]["arguments"];
        arguments = R"({"zip": "00501", "count": 12})";
        const std::string call = "post" + arguments.get<std::string>();
        CHECK(script.play(script.tokens_of(reply)) ==
              (is_bare ? Parts{"", "", call} : Parts{"Hm.\nSo.", "On it.", call}));

        // The script would write a count of 0, which the mask forbids.
        arguments = R"({"zip": "00501", "count": 0})";
        const Tokens tokens = script.tokens_of(reply);
        Reply guided(script.prompt_for(script.asked), {},
                     {script.tokenizer, script.tokenizer.size()}, 1000);
        size_t taken = 0;
        while (taken < tokens.size() && allows(guided.allowed_tokens(), tokens[taken]))
            guided.take({tokens[taken++]});
        REQUIRE(taken < tokens.size());
        CHECK(script.tokenizer.decode(std::span(tokens).first(taken)).find("count") !=
              std::string::npos);
    });
}

TEST_CASE("the middle of a text ends at any of the tokens that lay it out") {
    TokenizerSpec spec;
    spec.tokens = {{"a", TokenKind::kNormal}};
    for (const char* marker :
         {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_separator|>"}) {
        spec.tokens.push_back({marker, TokenKind::kAdded});
    }
    const Tokenizer tokenizer(std::move(spec));
    for (const int32_t end : {1, 2, 3, 4}) {
        Reply reply(build_completion_prompt(tokenizer, "a", "a"), {}, {tokenizer, tokenizer.size()},
                    9);
        CHECK(reply.take({0}).at(0).text == "a");
        CHECK(reply.take({end}).empty());
        CHECK(reply.end_reason() == EndReason::kEndOfTurn);
    }
}
