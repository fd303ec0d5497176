#include <algorithm>
#include <semaphore>
#include <thread>

#include "api/replies.h"

TEST_CASE("a reply is the text of the tokens that a context samples, in whole characters") {
    on_both_backends("qwen35", [](const Model& model) {
        const Tokens prompt = random_tokens(10, 1);
        const Reply reply = ask(new_chat(model), token_request(prompt, 60));
        Tokens tokens = generate(new_context(model), prompt, seeded_sampling(1), 60);
        std::erase_if(tokens, [](uint32_t token) { return token >= kVocabulary - 3; });  // controls
        CHECK(reply.text ==
              fetch<std::string>(sparkinfer_detokenize, model.get(), tokens.data(), tokens.size()));
        for (const std::string& piece : reply.pieces) {
            // The tokenizer refuses anything but UTF-8.
            CHECK(!fetch<Tokens>(sparkinfer_tokenize, model.get(), piece.data(), piece.size(), 0)
                       .empty());
        }
        CHECK(reply.progress.back() == 10);
        CHECK(reply.end.end_reason == SPARKINFER_END_TOKEN_LIMIT);
        CHECK(reply.end.prompt_tokens == 10);
        CHECK(reply.end.generated_tokens == 60);
    });
}

TEST_CASE("an end token ends the turn") {
    on_both_backends("llama", [](const Model& model) {
        const Tokens prompt = random_tokens(4, 2);
        const auto is_end = [](int32_t token) { return token == 509 || token == 511; };
        sparkinfer_sampling sampling = seeded_sampling(1);
        sampling.temperature = 100;
        sampling.top_k = 0;
        Tokens tokens;
        while (std::ranges::none_of(tokens, is_end)) {
            REQUIRE(++sampling.seed < 100);
            tokens = generate(new_context(model), prompt, sampling, 100);
        }
        sparkinfer_request request = token_request(prompt, 0);
        request.flags = 0;
        request.sampling = &sampling;
        const Reply reply = ask(new_chat(model), request);
        CHECK(reply.end.end_reason == SPARKINFER_END_OF_TURN);
        CHECK(reply.end.generated_tokens ==
              std::ranges::find_if(tokens, is_end) - tokens.begin() + 1);
    });
}

TEST_CASE("a stop string that spans tokens ends the reply and is not given") {
    on_both_backends("qwen35", [](const Model& model) {
        const Chat chat = new_chat(model);
        const Tokens prompt = random_tokens(6, 3);
        sparkinfer_request request = token_request(prompt, 30);
        const Reply whole = ask(chat, request);
        const std::string stop = whole.pieces.at(8) + whole.pieces.at(9) + whole.pieces.at(10);
        const char* stops[] = {"never seen", stop.data()};
        const uint64_t lengths[] = {kNul, stop.size()};
        request.stops = stops;
        request.stop_lengths = lengths;
        request.stop_count = 2;
        const Reply cut = ask(chat, request);
        CHECK(cut.end.end_reason == SPARKINFER_END_STOP_STRING);
        CHECK(cut.text == whole.text.substr(0, whole.text.find(stop)));
    });
}

TEST_CASE("a reply ends when the context is full, and a longer prompt is refused") {
    on_both_backends("llama", [](const Model& model) {
        const Chat chat = new_chat(model);
        const Tokens too_long = random_tokens(kContext + 1, 4);
        sparkinfer_request request = token_request(too_long, 50);
        check_failure(attempt(sparkinfer_chat_send, chat.get(), &request),
                      SPARKINFER_ERROR_CONTEXT_FULL, "401 tokens, but the context holds 400");
        for (const uint32_t room : {5U, 0U}) {
            request.raw_token_count = kContext - room;
            const Reply reply = ask(chat, request);
            CHECK(reply.end.end_reason == SPARKINFER_END_CONTEXT_FULL);
            CHECK(reply.end.generated_tokens == std::max(room, 1U));
        }
    });
}

TEST_CASE("chats on several threads give the replies that they give alone") {
    on_both_backends("qwen35", [](const Model& model) {
        const auto converse = [&](uint32_t i) {
            const Tokens prompt = random_tokens(1 + 13 * i, i);
            return ask(new_chat(model), token_request(prompt, 25)).text;
        };
        std::vector<std::string> together(5);
        {
            std::vector<std::jthread> threads;
            for (uint32_t i = 0; i < together.size(); ++i) {
                threads.emplace_back([&, i] { together[i] = converse(i); });
            }
        }
        for (uint32_t i = 0; i < together.size(); ++i) CHECK(together[i] == converse(i));
    });
}

TEST_CASE("a slow reader pauses only its own chat, and loses nothing") {
    on_both_backends("llama", [](const Model& model) {
        const Tokens prompt = random_tokens(2, 5);
        const sparkinfer_request request = token_request(prompt, 390);
        const Chat slow = new_chat(model);
        const Chat abandoned = new_chat(model);
        must(sparkinfer_chat_send, slow.get(), &request);
        must(sparkinfer_chat_send, abandoned.get(), &request);
        const Reply fast = ask(new_chat(model), request);

        CHECK(read_reply(slow).text == fast.text);
        sparkinfer_chat_cancel(abandoned.get());
        const Reply paused = read_reply(abandoned);
        CHECK(paused.end.end_reason == SPARKINFER_END_CANCELLED);
        CHECK((paused.end.generated_tokens >= 250 && paused.end.generated_tokens < 390));
    });
}

TEST_CASE("a chat is busy until a cancelled reply's end is read, and then works as new") {
    on_both_backends("qwen35", [](const Model& model) {
        const Tokens prompt = random_tokens(8, 6);
        const Chat chat = new_chat(model);
        const sparkinfer_request endless = token_request(prompt, 0);
        must(sparkinfer_chat_send, chat.get(), &endless);
        while (next_event(chat).kind != SPARKINFER_EVENT_TEXT) continue;
        std::thread(sparkinfer_chat_cancel, chat.get()).join();
        CHECK(attempt(sparkinfer_chat_send, chat.get(), &endless).status == SPARKINFER_ERROR_BUSY);
        CHECK(read_reply(chat).end.end_reason == SPARKINFER_END_CANCELLED);

        sparkinfer_chat_cancel(chat.get());
        const sparkinfer_request request = token_request(prompt, 10);
        CHECK(ask(chat, request).text == ask(new_chat(model), request).text);
    });
}

TEST_CASE("a loop that polls only when woken gets the whole reply") {
    const Model model = load("llama");
    std::counting_semaphore<> wakes(0);
    const Chat chat = new_chat(model);
    const sparkinfer_wake_callback wake = [](void* user) {
        static_cast<std::counting_semaphore<>*>(user)->release();
    };
    must(sparkinfer_chat_set_wake, chat.get(), wake, &wakes);
    const Tokens prompt = random_tokens(30, 7);
    const sparkinfer_request request = token_request(prompt, 20);
    must(sparkinfer_chat_send, chat.get(), &request);

    std::string text;
    for (sparkinfer_event event{}; event.kind != SPARKINFER_EVENT_END;) {
        if (event.kind == SPARKINFER_EVENT_NONE) wakes.acquire();
        event = next_event(chat, 0);
        text.append(event.text, event.text_length);
    }
    CHECK(text == ask(new_chat(model), request).text);
}

TEST_CASE("handles can be freed in any order, in the middle of a reply") {
    const Tokens prompt = random_tokens(5, 8);
    const sparkinfer_request request = token_request(prompt, 0);
    const Tokens expected = generate(new_context(load("qwen35")), prompt, seeded_sampling(1), 3);
    std::string order = "chm";
    do {
        Model model = load("qwen35", stand_in_config());
        Context context = new_context(model);
        Chat chat = new_chat(model);
        must(sparkinfer_chat_send, chat.get(), &request);
        for (const char handle : order) {
            if (handle == 'm') model.reset();
            if (handle == 'h') chat.reset();
            if (handle == 'c') {
                CHECK(generate(context, prompt, seeded_sampling(1), 3) == expected);
                context.reset();
            }
            if (chat) CHECK(next_event(chat).kind != SPARKINFER_EVENT_END);
        }
    } while (std::ranges::next_permutation(order).found);
}
