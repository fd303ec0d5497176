// The replies of gpt-oss, which are several messages with headers.
#include "chat/reply_script.h"
#include "platform/error.h"

using namespace sparkinfer;

namespace {

const std::string kThought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
const std::string kFinal = "<|channel|>final<|message|>";
const std::string kPostHeader =
    "<|channel|>commentary to=functions.post <|constrain|>json<|message|>";
const std::string kPostBody = R"({"zip": "0}1", "count": 2})";

template <class Check>
void for_each_script(const Check& check) {
    for_each_source({"channels"}, {"openai-gpt-oss-120b"}, check);
}

Json call_of(const char* id, const char* name) {
    return {{"id", id}, {"function", {{"name", name}, {"arguments", "{}"}}}};
}

}  // namespace

TEST_CASE("a message's header says whether it is thinking, text or a call") {
    for_each_script([](Script& script) {
        CHECK(script.play(kThought + kFinal + "A < b<|return|>") == Parts{"Hm.", "A < b"});
        CHECK(script.end_reason == EndReason::kEndOfTurn);
        CHECK(script.play(kThought + kThought + kFinal + "A") == Parts{"Hm.Hm.", "A"});
        CHECK(script.play("<|channel|>final <|constrain|>json<|message|>{}") == Parts{"", "{}"});
        CHECK(script.play("total") == Parts{"", "total"});
        for (const std::string& header : std::vector<std::string>{
                 kPostHeader, " to=functions.post<|channel|>commentary json<|message|>",
                 "<|channel|>analysis to=functions.post code<|message|>"}) {
            const std::string call = header + kPostBody + "<|call|>";
            CHECK(script.play(call) == Parts{"", "", "post" + kPostBody});
            CHECK(script.play(concat(kThought, "<|channel|>commentary<|message|>On it.<|end|>",
                                     "<|start|>assistant", call)) ==
                  Parts{"Hm.", "On it.", "post" + kPostBody});
            CHECK(script.end_reason == EndReason::kToolCalls);
        }
    });
}

TEST_CASE("only a message to the user is the answer") {
    for_each_script([](Script& script) {
        for (const char* header : {"<|channel|>notes", "<|channel|>commentary to=browser.open",
                                   " to=python<|channel|>final", "<|start|>user", ""}) {
            CHECK(script.play(concat(header, "<|message|>secret")) == Parts{"secret"});
        }
        CHECK(script.play(kFinal + "A<|channel|>analysis<|message|>b") == Parts{"b", "A"});
        CHECK(script.play("<|channel|>analysis b") == Parts{"<|channel|>analysis b"});
        script.prompt_options.tool_choice = ToolChoice::kNone;
        CHECK(script.play(kPostHeader + kPostBody) == Parts{kPostBody});
    });
}

TEST_CASE("a message that is a malformed or cut call arrives as text") {
    for_each_script([](Script& script) {
        CHECK(script.play(kPostHeader + "{x}") == Parts{"", kPostHeader + "{x}"});
        CHECK(script.play(concat(kPostHeader, "{<|end|><|start|>assistant", kThought)) ==
              Parts{"Hm.", kPostHeader + "{"});
        CHECK(script.play(kThought + kPostHeader + "{") ==
              Parts{"Hm.", kPostHeader + "{", "", true});
        CHECK(script.play(kThought + " to=functions.po") ==
              Parts{"Hm.", "to=functions.po", "", true});
        CHECK(script.play(kThought + "<|channel|>fin") == Parts{"Hm."});
    });
}

TEST_CASE("constraints and budgets keep the headers of messages") {
    for_each_script([](Script& script) {
        script.options.think_budget = 3;
        script.options.answer.schema_json = R"({"type": "array"})";
        CHECK(script.play(kThought + kFinal + "[1]") == Parts{"Hm.", "[1]"});
        for (const char* wrong : {"Hm.x", "Hm.<|end|>[", "Hm.<|end|><|start|>assistant["}) {
            CHECK(!script.may_write(concat("<|channel|>analysis<|message|>", wrong)));
        }
        script.options = {.answer = {.choices = {"yes", "no"}}};
        CHECK(script.play(kThought + kFinal + "no") == Parts{"Hm.", "no"});
        CHECK(script.play(kFinal + "yes") == Parts{"", "yes"});
        CHECK(script.play(kPostHeader + kPostBody) == Parts{"", "", "post" + kPostBody});
        CHECK(!script.may_write("yes"));

        script.options = {};
        script.prompt_options.tool_choice = ToolChoice::kRequired;
        CHECK(script.play(kThought + kPostHeader + kPostBody) ==
              Parts{"Hm.", "", "post" + kPostBody});
        CHECK(!script.may_write(kThought + kFinal));
        script.prompt_options.think = Think::kOff;
        CHECK(!script.may_write(kThought));
        script.prompt_options.tool_choice = ToolChoice::kAuto;
        CHECK(!script.may_write(kThought));
        CHECK(script.play("<|channel|>analysis<|message|><|end|><|start|>assistant" + kFinal +
                          "A") == Parts{"", "A"});
    });
}

TEST_CASE("a strict tool's call is held to its schema after either header") {
    for_each_script([](Script& script) {
        script.has_strict_tool = true;
        for (const std::string& header :
             {kPostHeader, std::string(" to=functions.post<|channel|>commentary<|message|>")}) {
            CHECK(script.play(concat(kThought, header, kPostBody)).calls == "post" + kPostBody);
            CHECK(!script.may_write(concat(kThought, header, R"({"zip": 1)")));
        }
        CHECK(!script.may_write(kThought + "<|channel|>commentary to=functions.x"));
    });
}

TEST_CASE("the thinking or the answer of several messages can be continued") {
    for_each_script([](Script& script) {
        script.prompt_options.continues = true;
        script.asked.push_back({{"role", "assistant"}, {"content", ""}, {"thinking", "Hm"}});
        CHECK(script.prompt_for(script.asked).text.ends_with("analysis<|message|>Hm"));
        CHECK(script.play(".<|end|><|start|>assistant" + kFinal + "A") == Parts{".", "A"});
        script.asked.back()["content"] = "[1";
        script.options.answer.schema_json = R"({"type": "array"})";
        CHECK(script.prompt_for(script.asked).text.ends_with(kFinal + "[1"));
        CHECK(script.play("2]") == Parts{"", "2]"});
    });
}

TEST_CASE("each earlier call is a message of its own, followed by its result") {
    for_each_script([](Script& script) {
        Json messages = Json::parse(kQuestion);
        messages.push_back({{"role", "assistant"},
                            {"content", "On it."},
                            {"reasoning_content", "Hm."},
                            {"tool_calls", {call_of("a", "post"), call_of("b", "wait")}}});
        messages.push_back({{"role", "tool"}, {"tool_call_id", "b"}, {"content", "waited"}});
        messages.push_back({{"role", "tool"}, {"tool_call_id", "a"}, {"content", "posted"}});
        const std::string text = script.prompt_for(messages).text;
        size_t at = 0;
        for (const char* piece : {"analysis<|message|>Hm.\n\nOn it.<|end|>", "to=functions.post",
                                  "posted", "to=functions.wait", "waited"}) {
            at = text.find(piece, at);
            REQUIRE_MESSAGE(at != std::string::npos, std::string(piece), " in ", text);
        }
        CHECK(text.find("Hm.") == text.rfind("Hm."));
    });
}
