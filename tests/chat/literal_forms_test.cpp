// The replies of Gemma 4 and LFM2, whose calls have literals that are not JSON's.
#include <random>

#include "chat/argument_types.h"
#include "chat/reply_script.h"
#include "platform/error.h"

using namespace sparkinfer;

namespace {

const std::string kThought = "<|channel>thought\nHm.\n<channel|>";

template <class Check>
void for_each_gemma(const Check& check) {
    for_each_source({"bare_keys"}, {"google-gemma-4-31B-it", "google-gemma-4-31B-it-interleaved"},
                    check);
}

// A tilde stands for the token that quotes strings.
std::string gemma_call(std::string_view call) {
    std::string text = "<|tool_call>call:";
    for (const char byte : call)
        text += byte == '~' ? std::string(R"(<|"|>)") : std::string(1, byte);
    return text + "<tool_call|>";
}

std::string python_calls(std::string_view calls) {
    return concat("<|tool_call_start|>[", calls, "]<|tool_call_end|>");
}

Json with_result(const Json& reply) {
    Json messages = Json::parse(kQuestion);
    messages.push_back(reply);
    messages.push_back({{"role", "tool"}, {"content", "posted"}});
    return messages;
}

}  // namespace

TEST_CASE("Gemma 4's calls have bare keys and strings without escapes") {
    for_each_gemma([](Script& script) {
        const std::vector<std::pair<std::string, std::string>> cases = {
            {"wait{}", "{}"},
            {"wait{a:~x\\n\"}\n<tool_call|>~,b:~~}", R"({"a": "x\\n\"}\n<tool_call|>", "b": ""})"},
            {"wait{ first name: [~a~, {~k:~:None},-1.5e3] , t:true}",
             R"({"first name": ["a", {"k:": null}, -1500.0], "t": true})"},
            {R"(wait{a:{"b": "c"}})", R"({"a": {"b": "c"}})"}};
        for (const auto& [call, arguments] : cases) {
            CHECK(script.play(concat(kThought, gemma_call(call), gemma_call("post{zip:5}"),
                                     "<|tool_response>")) ==
                  Parts{"Hm.", "", concat("wait", arguments, R"(post{"zip": "5"})")});
            CHECK(script.end_reason == EndReason::kToolCalls);
        }
        for (const char* call :
             {"wait{a}", "wait{a:b}", "wait{a:[1}}", "wait{a:1}}", "{}", "wait"}) {
            CHECK(script.play(gemma_call(call)) == Parts{"", gemma_call(call)});
        }
        CHECK(script.play(gemma_call("wait{a:~x}")) ==
              Parts{"", gemma_call("wait{a:~x}"), "", true});
    });
}

TEST_CASE("a channel of Gemma 4 is thinking wherever it opens") {
    for_each_gemma([](Script& script) {
        CHECK(script.play(kThought + "A<turn|>") == Parts{"Hm.", "A"});
        CHECK(script.play(concat("A", kThought, "B")) == Parts{"Hm.", "AB"});
        CHECK(script.play("<|channel>plan\nb<channel|>A") == Parts{"plan\nb", "A"});
        CHECK(script.play("<|channel>thought\nHm." + gemma_call("wait{}")) ==
              Parts{"Hm.", "", "wait{}"});
        script.options.think_budget = 3;
        CHECK(script.play("<|channel>thought\nabYZ") == Parts{"ab", "YZ"});
        script.prompt_options.think = Think::kOff;
        CHECK(script.prompt_for(script.asked).start == ReplyStart::kAnswer);
        CHECK(script.play(kThought + "A") == Parts{"Hm.", "A"});
    });
}

TEST_CASE("Gemma 4's turn goes on after a result, whatever text came with the call") {
    for_each_gemma([](Script& script) {
        const std::string text = script.prompt_for(with_result(reply_of("On it.", {"wait"}))).text;
        const std::string turn = text.substr(text.rfind("<|turn>"));
        CHECK(turn.starts_with("<|turn>model\n<|channel>thought\nHm.\nSo.\n\nOn it."));
        CHECK(turn.find(gemma_call("wait{}") + "<|tool_response>") != std::string::npos);
        CHECK(turn.find("posted") != std::string::npos);
        CHECK(turn.ends_with("<tool_response|>"));
    });
}

TEST_CASE("Gemma 4's constrained calls have sorted keys") {
    for_each_gemma([](Script& script) {
        const std::string call = gemma_call("post{count:2,note:~\"\n~,size:{cm:[1,2.5]},zip:~0~}");
        const Parts wanted = {
            "Hm.", "", R"(post{"count": 2, "note": "\"\n", "size": {"cm": [1, 2.5]}, "zip": "0"})"};
        for (const ToolChoice choice : {ToolChoice::kAuto, ToolChoice::kRequired}) {
            script.has_strict_tool = true;
            script.prompt_options.tool_choice = choice;
            CHECK(script.play(kThought + call) == wanted);
            for (const char* wrong :
                 {"post{count:2}", "post{count:0,zip:~0~}", "post{count:2,zip:~123456~}"}) {
                CHECK(!script.may_write(gemma_call(wrong)));
            }
        }
    });
}

TEST_CASE("LFM2's calls are a list in Python's syntax") {
    const std::vector<std::string> published = {"LFM2-8B-A1B", "LFM2.5-Instruct", "LFM2.5-8B-A1B"};
    for_each_source({"python_list"}, published, [](Script& script) {
        const bool is_thinking = script.prompt_for(script.asked).start == ReplyStart::kReasoning;
        const auto play = [&](const std::string& text) {
            return script.play((is_thinking ? "</think>" : "") + text);
        };
        const std::vector<std::pair<std::string, std::string>> cases = {
            {"a = True, b=None, c=(1, -2.5,),", R"({"a": true, "b": null, "c": [1, -2.5]})"},
            {R"x(a='it's', b='\'"', c="')]<|tool_call_end|>", d='')x",
             R"x({"a": "it's", "b": "'\"", "c": "')]<|tool_call_end|>", "d": ""})x"},
            {R"(a='\n\x41\u00e9\U0001F642\ud83d\ude42\d\us')", R"({"a": "\nAé🙂🙂\\d\\us"})"},
            {"a='''x',\ny''', b={'k': [False], \"j\": null}",
             R"({"a": "x',\ny", "b": {"k": [false], "j": null}})"}};
        for (const auto& [written, arguments] : cases) {
            CHECK(play(python_calls(concat("wait(", written, "), wait()")) + "Soon.") ==
                  Parts{"", "Soon.", concat("wait", arguments, "wait{}")});
        }
        for (const char* calls :
             {"", "wait", "wait(1)", "wait(a=b)", "wait() wait()", "wait(), 3"}) {
            CHECK(play(python_calls(calls)) == Parts{"", python_calls(calls)});
        }
        // Two of the publisher's templates leave a message's calls out.
        Json reply = reply_of("", {"post", "wait"});
        reply.erase("reasoning_content");
        const std::string text = script.prompt_for(with_result(reply)).text;
        const size_t begin = text.find("<|tool_call_start|>");
        CHECK(play(text.substr(begin)).calls == concat("post", kArguments, "wait{}"));
    });
}

TEST_CASE("whatever the grammar of literals allows is a call that fits its schema") {
    const std::string schema =
        R"({"type": "object", "required": ["b c", "tree"], "maxProperties": 4,
        "additionalProperties": false, "properties": {
        "tree": {"$ref": "#/$defs/node"},
        "b c": {"type": "array", "minItems": 1, "maxItems": 2, "items": {"enum": ["x", true, null]}},
        "Map": {"type": "object", "maxProperties": 1, "additionalProperties": {"const": "'"}},
        "set": {"type": "array", "uniqueItems": true, "items": {"enum": ["p", "q"]}},
        "word": {"type": "string", "maxLength": 3}},
        "$defs": {"node": {"type": "object", "additionalProperties": false, "properties": {
            "id": {"type": "string", "pattern": "^[a-c]{2}$"}, "next": {"$ref": "#/$defs/node"}}}}})";
    std::minstd_rand random(1);
    for (const char* form : {"bare_keys", "python_list"}) {
        for (const TokenKind markers : kMarkerKinds) {
            Script script(template_of(form), markers);
            script.prompt_options = {Think::kOff, ToolChoice::kRequired};
            Prompt prompt = script.prompt_for(script.asked);
            prompt.tools = {{"f", try_parse_json(schema)}};
            const ReplyVocabulary vocabulary(script.tokenizer, script.tokenizer.size());
            for (int round = 0; round < 30; ++round) {
                Reply reply(prompt, {}, vocabulary, 10000);
                Parts parts;
                while (reply.end_reason() == EndReason::kNone) {
                    const TokenMask mask = reply.allowed_tokens();
                    int32_t token = 0;
                    do {
                        token = static_cast<int32_t>(random() % script.tokenizer.size());
                    } while (!allows(mask, token));
                    parts.add(reply.take({token}));
                }
                INFO(std::string(form), " ", parts);
                REQUIRE(parts.calls.starts_with("f{"));
                const Json arguments = Json::parse(parts.calls.substr(1));
                CHECK(arguments.size() <= 4);
                const Json& items = arguments.at("b c");
                CHECK((items.size() == 1 || items.size() == 2));
                for (const Json& item : items)
                    CHECK((item == "x" || item == true || item.is_null()));
                CHECK(arguments.at("tree").value("id", "ab").size() == 2);
                for (const Json& value : arguments.value("Map", Json::object()))
                    CHECK(value == "'");
            }
        }
    }
}
