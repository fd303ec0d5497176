// Many threads at once. The preset `threads` runs this under ThreadSanitizer.
#include <thread>

#include "api/replies.h"

namespace {

constexpr uint32_t kThreads = 32, kRounds = 3, kReplyTokens = 6;

// It ends a reply in each way, and checks the ones that it lets finish.
void converse(const Model& model, const Tokens& prompt, const std::string& expected, uint32_t way) {
    const sparkinfer_request request = token_request(prompt, kReplyTokens);
    Chat chat = new_chat(model);
    must(sparkinfer_chat_send, chat.get(), &request);
    if (way % 4 == 0) return;
    {
        const std::jthread other([&] {
            if (way % 4 == 1) sparkinfer_chat_cancel(chat.get());
            if (way % 4 == 2) sparkinfer_chat_stop(chat.get());
        });
        const Reply reply = read_reply(chat);
        CHECK(expected.starts_with(reply.text));
        if (reply.end.end_reason != SPARKINFER_END_CANCELLED) CHECK(reply.text == expected);
    }
    const Chat fork = fork_of(chat);
    chat.reset();
    CHECK(ask(fork, request).text == expected);
}

}  // namespace

TEST_CASE("32 threads open, cancel, fork and free chats of two models at once") {
    sparkinfer_config pooled = tiny_config(), queued = stand_in_config();
    pooled.threads = 2;
    pooled.draft = SPARKINFER_DRAFT_NGRAM;
    pooled.context_length = queued.context_length = 24;
    const Model models[] = {load("qwen35", pooled), load("llama", queued)};
    const Tokens prompt = random_tokens(5, 1);
    std::vector<std::string> expected;
    for (const Model& model : models) {
        expected.push_back(ask(new_chat(model), token_request(prompt, kReplyTokens)).text);
    }
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (uint32_t thread = 0; thread < kThreads; ++thread) {
        threads.emplace_back([&, thread] {
            for (uint32_t round = 0; round < kRounds; ++round) {
                converse(models[thread % 2], prompt, expected[thread % 2], thread / 2 + round);
            }
            // A model also comes and goes beside the others.
            if (thread % 8 == 0) converse(load("llama", queued), prompt, expected[1], thread / 8);
        });
    }
}
