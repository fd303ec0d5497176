// What publishers' templates write, the quirks of some families, and unknown control tokens.
#include "chat/argument_types.h"
#include "chat/jinja/template.h"
#include "chat/reply_script.h"
#include "platform/error.h"

using namespace sparkinfer;

namespace {

const std::string kPost = std::string("post") + kArguments;

Json calls_with_ids(const char* first, const char* second) {
    Json reply = reply_of("", {"post", "wait"});
    reply.erase("reasoning_content");
    for (Json& call : reply["tool_calls"]) {
        call["type"] = "function";
        call["id"] = std::exchange(first, second);
        call["function"]["arguments"] =
            Json::parse(call["function"]["arguments"].get<std::string>());
    }
    return reply;
}

std::string render(const std::string& source, const Json& messages, bool asks) {
    const Json variables = {{"messages", messages},
                            {"add_generation_prompt", asks},
                            {"eos_token", "</s>"},
                            {"enable_thinking", true}};
    const jinja::Value values = try_parse_json(variables.dump());
    return std::string(jinja::Template(source).render(values.as_dict()).view());
}

// Parses what the template itself writes for a reply.
Parts parse_rendered(const std::string& source, const Json& reply, TokenKind markers) {
    Json messages = Json::parse(kQuestion);
    const std::string prompt = render(source, messages, true);
    messages.push_back(reply);
    const std::string whole = render(source, messages, false);
    const auto shared =
        static_cast<size_t>(std::ranges::mismatch(prompt, whole).in1 - prompt.begin());
    // A prompt that opens the thinking shares its first bytes with the marker that comes instead.
    const size_t think = prompt.rfind("<think>", shared);
    const size_t begin = think != std::string::npos && shared < think + 7 ? think : shared;
    const Tokenizer tokenizer = byte_tokenizer(markers);
    const ReplyFormat format = detect_reply_format(source);
    ReplyParser parser(
        format, tokenizer,
        {find_reply_start(format, whole.substr(0, begin)), {{"post", {}}, {"wait", {}}}});
    Parts parts;
    for (const int32_t token : tokenizer.encode(whole.substr(begin), {.parse_control = true})) {
        if (tokenizer.is_end(token)) break;
        const std::string_view bytes = tokenizer.token_bytes(token);
        parts.add(tokenizer.is_control(token) ? parser.push_control(bytes) : parser.push(bytes));
    }
    parts.add(parser.finish(true));
    return parts;
}

Json after_calls(const Json& reply) {
    Json messages = Json::parse(kQuestion);
    messages.push_back(reply);
    for (const Json& call : reply.at("tool_calls")) {
        messages.push_back({{"role", "tool"}, {"tool_call_id", call["id"]}, {"content", "ok"}});
    }
    return messages;
}

}  // namespace

TEST_CASE("what the templates of these families write is parsed back") {
    SUBCASE("published templates") {
        const char* folder = std::getenv("SPARKINFER_PUBLIC_FILES");
        if (folder == nullptr) return skip_because("there are no public files");
        const auto source = [&](const std::string& name) {
            return read_file(join_path(folder, name + ".jinja"));
        };
        const auto check = [&](const std::string& name, const Json& reply, const Parts& wanted) {
            for (const TokenKind markers : kMarkerKinds) {
                INFO(name, ", with markers of kind ", int(markers));
                CHECK(parse_rendered(source(name), reply, markers) == wanted);
            }
        };
        const std::string nemo = "mistralai-Mistral-Nemo-Instruct-2407";
        const std::string small = "Mistral-Small-3.2-24B-Instruct-2506";
        const std::string ministral = "mistralai-Ministral-3-14B-Reasoning-2512";
        for (const std::string& name : std::vector<std::string>{
                 nemo, small, ministral, "unsloth-mistral-Devstral-Small-2507",
                 "ibm-granite-granite-4.0", "ibm-granite-granite-4.1", "Qwen-Qwen2.5-7B-Instruct",
                 "Qwen-QwQ-32B", "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
                 "llama-cpp-deepseek-r1"}) {
            check(name, calls_with_ids("abcdefgh1", "abcdefgh2"), {"", "", kPost + "wait{}"});
        }
        const auto said = [](const Json& content) {
            return Json{{"role", "assistant"}, {"content", content}};
        };
        const Parts thought = {"Hm.", "Done."};
        check(
            ministral,
            said(Json::parse(
                R"([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Done."}])")),
            thought);
        check("HuggingFaceTB-SmolLM3-3B", said("<think>\nHm.\n</think>\nDone."), thought);
        check("ibm-granite-granite-3.3-2B-Instruct",
              said("<think>Hm.</think><response>Done.</response>"), thought);

        Json both = calls_with_ids("a", "b");
        check("NVIDIA-Nemotron-Nano-v2", both, {"", "", kPost + "wait{}"});
        both["reasoning_content"] = both["thinking"] = "Hm.";
        Json answer = both;
        answer.erase("tool_calls");
        answer["content"] = "Done.";
        for (const char* name :
             {"GLM-4.6", "GLM-4.7-Flash", "LFM2.5-8B-A1B", "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"}) {
            check(name, both, {"Hm.", "", kPost + "wait{}"});
            check(name, answer, thought);
        }
        check("openai-gpt-oss-120b", both, {"Hm.", "", kPost});
        check("openai-gpt-oss-120b", answer, thought);
        check("NVIDIA-Nemotron-Nano-v2", said("Hm.\n</think>\n\nDone."), thought);
        check("LFM2.5-Instruct", said("<think>Hm.</think>Done."), thought);
        const std::string sorted =
            "post" + write_json(try_parse_json(nlohmann::json::parse(kArguments).dump()));
        for (const char* name : {"google-gemma-4-31B-it", "google-gemma-4-31B-it-interleaved"}) {
            check(name, both, {"Hm.", "", sorted + "wait{}"});
        }

        for (const std::string& name : {nemo, small}) {
            const std::string text = source(name);
            const auto conversation =
                Conversation::from_json(after_calls(calls_with_ids("call_1", "call_2")).dump());
            CHECK_NOTHROW(build_prompt(byte_tokenizer(TokenKind::kControl), conversation,
                                       {.chat_template = text}));
        }
    }
}

TEST_CASE("Mistral's call ids have nine letters or digits") {
    Script script(template_of("named_json"), TokenKind::kControl);
    script.play("a</think>[TOOL_CALLS]wait[CALL_ID]123456789[ARGS]{}");
    const std::string id = Json::parse(script.transcript.json())[1]["tool_calls"][0]["id"];
    CHECK(id.size() == 9);
    CHECK(std::ranges::all_of(id, [](char byte) { return std::isalnum(byte) != 0; }));

    Script shown(
        "{# [TOOL_CALLS] #}{{ tools }}|{% for m in messages %}{{ m.tool_call_id }}"
        "{% for call in m.tool_calls or [] %}{{ call.id }}{% endfor %}{% endfor %}",
        TokenKind::kControl);
    const std::string text =
        shown.prompt_for(after_calls(calls_with_ids("call_1", "abcdefgh2"))).text;
    const std::string ids = text.substr(text.rfind('|') + 1);
    CHECK(ids == ids.substr(0, 9) + "abcdefgh2" + ids.substr(0, 9) + "abcdefgh2");
}

TEST_CASE("calls that a template omits are written into the content, and their texts stay text") {
    const std::string body =
        "{{ tools }}{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}";
    for (const char* signs : {"<|tool_call|> <|start_of_role|>", "<tool_call> arguments"}) {
        Script script(concat("{# ", signs, " #}", body), TokenKind::kControl);
        Json reply = calls_with_ids("a", "b");
        reply["tool_calls"][1]["function"]["arguments"]["x"] = "<|im_end|>]";
        CHECK(script.play(script.tokens_of(reply)) ==
              Parts{"", "", kPost + R"(wait{"x": "<|im_end|>]"})"});
    }
}

TEST_CASE("GLM-4.7's required call has no line breaks") {
    const std::string call =
        "<tool_call>post<arg_key>zip</arg_key><arg_value>1</arg_value><arg_key>count</"
        "arg_key><arg_value>2</arg_value></tool_call>";
    for (const TokenKind markers : kMarkerKinds) {
        Script script("{# <tool_call> </arg_key><arg_value> #}{{ tools }}<think>", markers);
        script.prompt_options.tool_choice = ToolChoice::kRequired;
        CHECK(script.play(concat("Hm</think>", call, "<|observation|>")) ==
              Parts{"Hm", "", R"(post{"zip": "1", "count": 2})"});
        CHECK(script.play("</think><tool_call>wait</tool_call><|user|>").calls == "wait{}");
        CHECK(script.tokenizer.decode(script.written).ends_with("<|user|>"));
        CHECK(!script.may_write("</think><tool_call>wait\n"));
    }
}

TEST_CASE("Nemotron Nano v2's thinking is switched by a word that the model does not see") {
    for_each_source({"json_list_in_tags"}, {"NVIDIA-Nemotron-Nano-v2"}, [](Script& script) {
        const std::string call = R"(<TOOLCALL>[{"name": "wait", "arguments": {}}]</TOOLCALL>)";
        CHECK(script.play(concat("Hm\n</think>\n\nA\n", call, "\n<SPECIAL_12>")) ==
              Parts{"Hm", "A", "wait{}"});
        CHECK(script.play("</think>A\n<SPECIAL_12>") == Parts{"", "A"});
        std::string wanted = script.prompt_for(script.asked).text;
        REQUIRE(wanted.ends_with("<think>\n"));
        wanted.pop_back();
        script.prompt_options = {Think::kOff, ToolChoice::kRequired};
        CHECK(script.prompt_for(script.asked).text == wanted + "</think>");
        CHECK(script.play(call) == Parts{"", "", "wait{}"});
    });
}

TEST_CASE("Granite's list may follow a plain tag, if nothing but calls comes after it") {
    for (const TokenKind markers : kMarkerKinds) {
        Script script("{# <|tool_call|> <|start_of_role|> #}{{ tools }}", markers);
        const std::string call = R"(<tool_call>[{"arguments": {"a": [1]}, "name": "wait"}])";
        CHECK(script.play(call) == Parts{"", "", R"(wait{"a": [1]})"});
        CHECK(script.play(call + " is one.") == Parts{"", call + " is one."});
    }
}

TEST_CASE("a malformed list or named call arrives as text") {
    for (const auto& [form, call] :
         {std::pair{"json_list", R"([TOOL_CALLS][{"name": "wait"}, 3])"},
          std::pair{"json_list", "[TOOL_CALLS][]"}, std::pair{"named_json", "[TOOL_CALLS]wait{}"},
          std::pair{"named_json", "[TOOL_CALLS][ARGS]{}"},
          std::pair{"named_json", "[TOOL_CALLS]wait[ARGS]{x}"}}) {
        for (const TokenKind markers : kMarkerKinds) {
            CHECK(Script(template_of(form), markers).play(concat("a</think>", call)) ==
                  Parts{"a", call});
        }
    }
}

TEST_CASE("what follows an unknown control token of thinking or calls is not the answer") {
    Script script(template_of("bare_json"), TokenKind::kControl);
    CHECK(script.play("[THINK]Hm é[/THINK]Yes.") == Parts{"Hm é", "Yes."});
    CHECK(script.play("<think>Hm</think>Yes.") == Parts{"Hm", "Yes."});
    CHECK(script.play("Wait.[TOOL_CALLS]wait[ARGS]{}") == Parts{"wait{}", "Wait."});
}
