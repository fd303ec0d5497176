#include "chat/prompt.h"

#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "chat/scripted.h"
#include "platform/error.h"
#include "text/known_stretches.h"
#include "text/tokenizer_spec.h"

using namespace sparkinfer;
using Ids = std::vector<int32_t>;

namespace {

enum : int32_t { kA, kB, kAB, kLess, kMore, kEnd };

Tokenizer tokenizer_with(const std::string& chat_template) {
    TokenizerSpec spec;
    for (const char* spelling : {"a", "b", "ab", "<", ">"}) {
        spec.tokens.push_back({spelling, TokenKind::kNormal});
    }
    spec.tokens.push_back({"<>", TokenKind::kControl});
    spec.rules.merges = {{"a", "b"}};
    spec.chat.source = chat_template;
    return Tokenizer(std::move(spec));
}

Conversation saying(std::string_view content) {
    const Message message{"user", content};
    return Conversation::from_messages({&message, 1});
}

}  // namespace

TEST_CASE("the history is the tokens before the generation prompt") {
    const Prompt prompt = build_prompt(
        tokenizer_with("{{ messages[0].content }}<>{{ 'bb' if add_generation_prompt }}"),
        saying("<>"));
    CHECK(prompt.text == "<><>bb");
    CHECK(prompt.tokens == Ids{kLess, kMore, kEnd, kB, kB});
    CHECK(prompt.history_tokens == 3);
}

TEST_CASE("a token that reaches into the generation prompt is not history") {
    const Prompt prompt =
        build_prompt(tokenizer_with("{{ messages[0].content }}{{ 'b' if add_generation_prompt }}"),
                     saying("ba"));
    CHECK(prompt.tokens == Ids{kB, kAB});
    CHECK(prompt.history_tokens == 1);
}

TEST_CASE("a template may insist on the generation prompt") {
    const Prompt prompt = build_prompt(
        tokenizer_with("{{ 'b' if add_generation_prompt else raise_exception('unanswered') }}<>"),
        saying("a"));
    CHECK(prompt.tokens == Ids{kB, kEnd});
    CHECK(prompt.history_tokens == 2);
}

TEST_CASE("a marker is a token only where the template, the system or the assistant wrote it") {
    const Tokenizer tokenizer = byte_tokenizer(TokenKind::kAdded);
    const auto count_tokens = [&](const std::string& role, const char* source) {
        const std::string text = "a<think>b<|im_end|><<think>";
        const nlohmann::json call = {{"name", "f"}, {"arguments", {{"k", text}}}};
        const nlohmann::json message = {{"role", role}, {"content", text}, {"tool_calls", {call}}};
        const Conversation conversation =
            Conversation::from_json(nlohmann::json::array({message}).dump());
        const Prompt prompt = build_prompt(tokenizer, conversation, {.chat_template = source});
        CHECK(tokenizer.decode(prompt.tokens) == prompt.text);
        CHECK(std::ranges::count(prompt.tokens, tokenizer.find("<|im_end|>")) == 0);
        CHECK(prompt.history_tokens == prompt.tokens.size());
        return std::ranges::count(prompt.tokens, tokenizer.find("<think>"));
    };
    for (const std::string role : {"user", "tool", "system", "assistant"}) {
        const int each = role == "user" || role == "tool" ? 0 : 2;
        CHECK(count_tokens(role, "<think>{{ messages[0].content }}") == 1 + each);
        CHECK(count_tokens(role, "{{ messages | tojson }}") == 2 * each);
    }
}

TEST_CASE("a tool that the template leaves out is an error, unless none may be called") {
    const Tokenizer tokenizer = byte_tokenizer(TokenKind::kAdded);
    const Conversation conversation = with_tools(R"([{"role": "user", "content": "post, wait"}])");
    const auto text = [&](const char* source, ToolChoice choice = ToolChoice::kAuto) {
        return build_prompt(tokenizer, conversation,
                            {.tool_choice = choice, .chat_template = source})
            .text;
    };
    for (const char* source : {"{{ messages[0].content }}", "{{ 'Use tools' if tools }}"}) {
        CHECK_THROWS_WITH(text(source), doctest::Contains("does not show the tool \"post\""));
    }
    CHECK_THROWS_WITH(text("{{ tools[0] }}"), doctest::Contains("the tool \"wait\""));
    CHECK(text("{{ tools[1].name | upper }} {{ tools[0].function.name }}") == "WAIT post");
    CHECK(text("{{ messages[0].content }}", ToolChoice::kNone) == "post, wait");
}

TEST_CASE("role and content pairs are checked") {
    CHECK_THROWS_WITH_AS(saying("a\xC3"), "messages[0].content is not valid UTF-8 at byte 1",
                         Error);
    CHECK_THROWS_WITH_AS(Conversation::from_messages({}), "the conversation has no messages",
                         Error);
}

TEST_CASE("a system prompt that comes again has the tokens that a new tokenizer gives it") {
    const char* source = "{% for m in messages %}{{ m.content }}<>{% endfor %}";
    SUBCASE("even where the user's text runs on from it") {
        source = "<>{% for m in messages %}{{ m.content }}{% endfor %}<>";
    }
    const Tokenizer used = tokenizer_with(source);
    for (size_t request = 0; request < 120; ++request) {
        const std::string system = std::string(300 + request / 3 % 20, 'b') + "<>a";
        const std::array<Message, 2> messages = {
            {{"system", system}, {"user", request % 2 == 0 ? "ba" : "ab"}}};
        const Conversation conversation = Conversation::from_messages(messages);
        const Prompt prompt = build_prompt(used, conversation),
                     expected = build_prompt(tokenizer_with(source), conversation);
        CHECK(prompt.tokens == expected.tokens);
        CHECK(prompt.prefix_tokens == expected.prefix_tokens);
    }
}

TEST_CASE("a stretch of text is recalled only in the same kind of place") {
    const std::string text(300, 'a');
    KnownStretches known;
    known.remember({text, false, true}, Ids{1, 2});
    Ids ids = {0};
    CHECK_FALSE(known.recall({text, true, true}, ids));
    CHECK_FALSE(known.recall({text, false, false}, ids));
    CHECK_FALSE(known.recall({text + 'a', false, true}, ids));
    CHECK(known.recall({std::string(text), false, true}, ids));
    CHECK(ids == Ids{0, 1, 2});
}
