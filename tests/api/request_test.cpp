#include <algorithm>

#include "api/replies.h"

namespace {

// Turns alternate between the user and the assistant.
class Conversation {
public:
    Conversation(std::initializer_list<const char*> turns) {
        for (const char* turn : turns) {
            sparkinfer_message& message = messages.emplace_back();
            sparkinfer_message_init(&message, sizeof(message));
            if (messages.size() % 2 == 0) message.role = "assistant";
            message.content = turn;
        }
        request.messages = messages.data();
        request.message_count = messages.size();
    }

    std::vector<sparkinfer_message> messages;
    sparkinfer_request request = limited_request(12);
};

Tokens prompt_tokens(const Model& model, const sparkinfer_request& request) {
    return fetch<Tokens>(sparkinfer_prompt_tokens, model.get(), &request);
}

// Checks the reply against a fresh chat's.
uint32_t reused_by(const Model& model, const Chat& chat, sparkinfer_request request) {
    const Reply reply = ask(chat, request);
    request.flags |= SPARKINFER_REQUEST_NO_REUSE;
    CHECK(reply.text == ask(new_chat(model), request).text);
    return reply.end.reused_tokens;
}

}  // namespace

TEST_CASE("the four forms of a prompt agree") {
    const Model model = load("llama");
    const Conversation conversation{"Hi"};
    const auto text =
        fetch<std::string>(sparkinfer_prompt_text, model.get(), &conversation.request);
    CHECK(text == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n");
    const Tokens tokens = prompt_tokens(model, conversation.request);

    sparkinfer_request request = limited_request(1);
    request.messages_json = R"([{"role": "user", "content": "Hi"}])";
    CHECK(prompt_tokens(model, request) == tokens);
    request = limited_request(1);
    request.raw_text = text.c_str();
    CHECK(prompt_tokens(model, request) == tokens);
    request = token_request(tokens, 1);
    CHECK(fetch<std::string>(sparkinfer_prompt_text, model.get(), &request) == text);
}

TEST_CASE("an array of a newer caller's messages is read at its own stride") {
    struct Newer {
        sparkinfer_message message;
        uint64_t future;
    } newer[2];
    for (Newer& each : newer) {
        sparkinfer_message_init(&each.message, sizeof(each));
        each.message.content = "Hi";
    }
    newer[1].message.role = "assistant";
    sparkinfer_request request = limited_request(1);
    request.messages = &newer[0].message;
    request.message_count = 2;
    const Model model = load("llama");
    CHECK(prompt_tokens(model, request) == prompt_tokens(model, Conversation{"Hi", "Hi"}.request));
}

TEST_CASE("a bad request is refused by name, and the chat goes on") {
    const Model model = load("llama");
    const Chat chat = new_chat(model);
    const auto refused = [&](const sparkinfer_request& request, const char* words,
                             sparkinfer_status status = SPARKINFER_ERROR_INVALID_ARGUMENT) {
        check_failure(attempt(sparkinfer_chat_send, chat.get(), &request), status, words);
    };
    refused(limited_request(1), "exactly one");
    refused(Conversation{"Hi", "\xC3("}.request, "messages[1].content is not valid UTF-8");
    refused(Conversation{nullptr}.request, "messages[0].content is null");
    refused(token_request({3, 512}, 1), "token 512");

    const Conversation good{"Hi"};
    sparkinfer_request request = good.request;
    request.raw_text = "";
    refused(request, "exactly one");
    request.messages = nullptr;
    request.message_count = 0;
    refused(request, "the prompt is empty");
    request = good.request;
    request.flags = 1 << 9;
    refused(request, "flags");
    request = good.request;
    request.chat_template = "{{ raise_exception('no small talk') }}";
    refused(request, "no small talk", SPARKINFER_ERROR_TEMPLATE);

    sparkinfer_event event{};
    event.size = sizeof(event);
    check_failure(attempt(sparkinfer_chat_next, chat.get(), 0, &event),
                  SPARKINFER_ERROR_INVALID_ARGUMENT, "no reply");
    CHECK(ask(chat, good.request).end.generated_tokens == 12);
}

TEST_CASE("an attention model reuses every token that it has in common") {
    on_both_backends("llama", [](const Model& model) {
        const Chat chat = new_chat(model);
        Tokens prompt = random_tokens(40, 1);
        CHECK(reused_by(model, chat, token_request(prompt, 8)) == 0);
        CHECK(reused_by(model, chat, token_request(prompt, 8)) == 39);
        prompt[17] ^= 1;
        sparkinfer_request request = token_request(prompt, 8);
        CHECK(reused_by(model, chat, request) == 17);
        request.flags |= SPARKINFER_REQUEST_NO_REUSE;
        CHECK(reused_by(model, chat, request) == 0);
    });
}

TEST_CASE("a recurrent model goes on from a reply that the next prompt includes") {
    on_both_backends("qwen35", [](const Model& model) {
        const Chat chat = new_chat(model);
        Tokens prompt = random_tokens(11, 2);
        ask(chat, token_request(prompt, 8));
        std::ranges::copy(generate(new_context(model), prompt, seeded_sampling(1), 8),
                          std::back_inserter(prompt));
        prompt.push_back(42);
        CHECK(reused_by(model, chat, token_request(prompt, 8)) == 11 + 7);
    });
}

TEST_CASE("a recurrent model returns to where a generation prompt started") {
    on_both_backends("qwen35", [](const Model& model) {
        const size_t generation_prompt = count_tokens(model, "<|im_start|>assistant\n");
        const auto history = [&](const Conversation& conversation) {
            return prompt_tokens(model, conversation.request).size() - generation_prompt;
        };
        const Conversation first{"Name a river."};
        const Conversation second{"Name a river.", "The Nile.", "Another?"};
        const Conversation edited{"Name a river.", "The Nile.", "A lake?"};
        const Chat chat = new_chat(model);
        CHECK(reused_by(model, chat, first.request) == 0);
        CHECK(reused_by(model, chat, second.request) == history(first));
        CHECK(reused_by(model, chat, second.request) == history(second));
        CHECK(reused_by(model, chat, edited.request) == history(first));

        Conversation other{"Name a sea."};
        CHECK(reused_by(model, chat, other.request) == 0);
        other.request.flags |= SPARKINFER_REQUEST_NO_REUSE;
        ask(chat, other.request);
        CHECK(reused_by(model, chat, Conversation{"Name a sea."}.request) == 0);
    });
}
