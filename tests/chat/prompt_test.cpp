#include "chat/prompt.h"

#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "platform/error.h"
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

TEST_CASE("role and content pairs are checked") {
    CHECK_THROWS_WITH_AS(saying("a\xC3"), "messages[0].content is not valid UTF-8 at byte 1",
                         Error);
    CHECK_THROWS_WITH_AS(Conversation::from_messages({}), "the conversation has no messages",
                         Error);
}
