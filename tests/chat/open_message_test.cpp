// Replies that continue the assistant's last message.
#include "chat/reply_script.h"

using namespace sparkinfer;

namespace {

void leave_open(Script& script, const Json& message) {
    script.asked = Json::parse(kQuestion);
    script.asked.push_back(message);
    script.prompt_options.continues = true;
}

Json said(const std::string& content, const std::string& reasoning = "") {
    return {{"role", "assistant"}, {"content", content}, {"reasoning_content", reasoning}};
}

Json last_message(const Script& script) {
    const Json messages = Json::parse(script.transcript.json());
    REQUIRE(messages.size() == 2);
    Json message = messages.back();
    if (message.contains("tool_calls")) message["tool_calls"][0].erase("id");
    return message;
}

}  // namespace

TEST_CASE("a reply that is cut anywhere and continued gives the same message") {
    for_each_template([](Script& script, bool is_bare) {
        Json reply = reply_of(is_bare ? "" : "A < b\n\nOK", {"post"});
        reply["tool_calls"][0]["function"]["arguments"] = R"({"zip": "00501", "count": 12})";
        const Tokens tokens = script.tokens_of(reply);
        script.play(tokens);
        const Json whole = last_message(script);
        const Tokens asked = script.prompt_for(Json::parse(kQuestion)).tokens;
        size_t continued = 0;
        for (size_t cut = 1; cut + 1 < tokens.size(); ++cut) {
            script.asked = Json::parse(kQuestion);
            script.prompt_options.continues = false;
            script.options.max_tokens = static_cast<uint32_t>(cut);
            const Parts first = script.play(tokens);
            if (!first.calls.empty()) break;
            leave_open(script, last_message(script));

            // The model goes on from the prompt, which lacks a marker that the cut has dropped.
            // A cut within a marker has made text of it, and then there is nothing to compare.
            const Tokens prompt = script.prompt_for(script.asked).tokens;
            const Tokens written(prompt.begin() + std::ssize(asked), prompt.end());
            if (std::ranges::mismatch(written, tokens).in1 != written.end()) continue;
            if (first.text.empty() && first.reasoning.find('<') != std::string::npos) continue;
            if (!first.text.empty() && std::string_view("<think>").starts_with(first.text))
                continue;
            if (first.text.find("<|") != std::string::npos || first.text.ends_with("OK<")) continue;
            INFO("cut after ", script.tokenizer.decode(written));
            script.options.max_tokens = 0;
            const Parts rest =
                script.play(Tokens(tokens.begin() + std::ssize(written), tokens.end()));
            CHECK(last_message(script)["tool_calls"] == whole["tool_calls"]);
            CHECK(last_message(script)["content"] == whole["content"]);
            CHECK(last_message(script).value("reasoning_content", "") ==
                  whole.value("reasoning_content", ""));
            CHECK((first.text + rest.text).starts_with(whole["content"].get<std::string>()));
            ++continued;
        }
        CHECK(continued >= 15);
    });
}

TEST_CASE("events give nothing that the open message has") {
    Script script(template_of("json_in_tags"), TokenKind::kUnused);
    leave_open(script, said("a\n<tool"));
    CHECK(script.play("box>") == Parts{"", "box>"});
    CHECK(last_message(script)["content"] == "a\n<toolbox>");
    leave_open(script, said("", "hm\n"));
    CHECK(script.play("\nso</think>b") == Parts{"\nso", "b"});
    CHECK(last_message(script) == said("b", "hm\n\nso"));
}

TEST_CASE("thinking may be left open in the content, and the message keeps its own fields") {
    Script script(template_of("json_in_tags"), TokenKind::kAdded);
    leave_open(script, {{"role", "assistant"}, {"content", "<think>\nhm"}, {"id", 7}});
    CHECK(script.prompt_for(script.asked).text.ends_with("assistant\n<think>\nhm"));
    CHECK(script.play(", so</think>b") == Parts{", so", "b"});
    CHECK(
        last_message(script) ==
        Json(
            {{"role", "assistant"}, {"content", "b"}, {"id", 7}, {"reasoning_content", "hm, so"}}));
}

TEST_CASE("a constraint counts the open message as the start of the answer") {
    Script script(template_of("json_in_tags"), TokenKind::kAdded);
    script.options.answer.schema_json = R"({"const": [12, 3]})";
    leave_open(script, said("[1"));
    CHECK(script.play("2, 3]") == Parts{"", "2, 3]"});
    leave_open(script, said("", "hm"));
    CHECK(script.play("</think>[12,3]") == Parts{"", "[12,3]"});
    leave_open(script, said("[2"));
    CHECK_THROWS_WITH(script.play("]"), doctest::Contains("is not the start of any answer"));

    script.prompt_options.tool_choice = ToolChoice::kRequired;
    const std::string call = "<tool_call>\n{\"name\": \"wait\", \"arguments\": {}}\n</tool_call>";
    leave_open(script, said("Let me see."));
    CHECK(script.play("\n" + call) == Parts{"", "", "wait{}"});
    CHECK(last_message(script)["content"] == "Let me see.");
    leave_open(script, said(call.substr(0, 24)));
    CHECK(script.play(call.substr(24)) == Parts{"", "", "wait{}"});
    CHECK(last_message(script)["content"] == "");
}
