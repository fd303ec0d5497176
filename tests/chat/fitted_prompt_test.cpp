#include "chat/fitted_prompt.h"

#include "chat/scripted.h"

using namespace sparkinfer;

namespace {

// Each message has ten bytes, and so ten tokens.
Conversation turns(size_t count) {
    nlohmann::json messages = nlohmann::json::array();
    for (size_t turn = 0; turn < count; ++turn) {
        for (const char* role : {"user", "assistant"}) {
            messages.push_back({{"role", role}, {"content", std::to_string(1'000'000'000 + turn)}});
        }
    }
    return Conversation::from_json(messages.dump());
}

Prompt fit(size_t count, const std::string& source) {
    return build_fitted_prompt(byte_tokenizer(TokenKind::kAdded), turns(count),
                               {.chat_template = source}, 1010, 10);
}

}  // namespace

TEST_CASE("turns that were dropped long ago are not rendered again") {
    const Prompt prompt = fit(2000,
                              "{{ raise_exception('too many') if messages | length > 200 }}"
                              "{{ messages | map(attribute='content') | join }}");
    CHECK(prompt.tokens.size() == (4000 - prompt.dropped_messages) * 10);
    CHECK(prompt.tokens.size() > 700);
    CHECK(prompt.tokens.size() <= 1000);
}

TEST_CASE("what the template writes decides the cut, however far the estimate is from it") {
    CHECK(fit(2000, "{{ messages[-1].content }}").dropped_messages == 0);
    CHECK(fit(2, "{{ 'x' * 250 * messages | length }}").dropped_messages == 0);
    CHECK(fit(5, "{{ 'x' * 250 * messages | length }}").dropped_messages == 6);
    CHECK(fit(5, "{{ 'x' * 2000 }}").dropped_messages == 8);
    CHECK(fit(1, "{{ 'x' * 2000 }}").dropped_messages == 0);
}
