// A conversation under a template that drops earlier thinking, and checks that any backend takes.
#pragma once

#include <nlohmann/json.hpp>

#include "api/replies.h"
#include "drops_thinking.h"
#include "platform/scratch.h"

struct Answer {
    std::string text;      // reasoning included
    uint32_t history = 0;  // the prompt's tokens before its generation prompt
    uint32_t reused = 0;
};

inline std::string messages_of(const Chat& chat) {
    return fetch<std::string>(sparkinfer_chat_messages, chat.get());
}

// Holds the messages alone, so that a copy can go on in another chat.
class Dialogue {
public:
    explicit Dialogue(const Model& model, uint32_t reply_tokens = 6)
        : reply_tokens_(reply_tokens),
          opening_tokens_(count_tokens(model, "<|im_start|>assistant\n<think>\n")) {}

    // A message that no chat has seen.
    void recall(const std::string& role, const std::string& text) {
        messages_.push_back({{"role", role}, {"content", text}});
    }

    Answer say(const Chat& chat, const std::string& text) {
        send_message(chat, text);
        return finish(chat);
    }

    void send_message(const Chat& chat, const std::string& text) {
        turn_starts_.push_back(messages_.size());
        messages_.push_back({{"role", "user"}, {"content", text}});
        send(chat);
    }

    // Takes the last turns back. With one and the same text again, that is a second try.
    void retract(size_t turns) {
        const auto first =
            static_cast<std::ptrdiff_t>(turn_starts_.at(turn_starts_.size() - turns));
        messages_.erase(messages_.begin() + first, messages_.end());
        turn_starts_.resize(turn_starts_.size() - turns);
    }

    // As if the last reply had ended with a call.
    Answer give_tool_result(const Chat& chat, const std::string& result) {
        messages_.back()["tool_calls"] = nlohmann::json::parse(
            R"([{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}])");
        messages_.push_back({{"role", "tool"}, {"tool_call_id", "1"}, {"content", result}});
        send(chat);
        return finish(chat);
    }

    // Random weights close no think block, so the reply serves as both thinking and answer.
    Answer finish(const Chat& chat) {
        Answer answer;
        sparkinfer_event event{};
        while (event.kind != SPARKINFER_EVENT_END) {
            event = next_event(chat);
            answer.text.append(event.text, event.text_length);
        }
        answer.history = event.prompt_tokens - static_cast<uint32_t>(opening_tokens_);
        answer.reused = event.reused_tokens;
        messages_.push_back(
            {{"role", "assistant"}, {"reasoning_content", answer.text}, {"content", answer.text}});
        return answer;
    }

private:
    void send(const Chat& chat) const {
        const std::string json = messages_.dump();
        sparkinfer_request request = limited_request(reply_tokens_);
        request.messages_json = json.c_str();
        request.chat_template = kDropsThinking;
        must(sparkinfer_chat_send, chat.get(), &request);
    }

    uint32_t reply_tokens_;
    size_t opening_tokens_;
    nlohmann::json messages_ = nlohmann::json::array();
    std::vector<size_t> turn_starts_;
};

// After `turns` turns, a fork and a reopened file each take a second try, an edit and a new turn as
// the chat itself does, and process no more than the last exchange for them.
inline void check_copies(const Model& model, size_t turns, uint32_t reply_tokens) {
    const Chat chat = new_chat(model);
    Dialogue dialogue(model, reply_tokens);
    std::vector<Answer> answers;
    for (size_t turn = 0; turn < turns; ++turn) {
        answers.push_back(dialogue.say(chat, std::to_string(turn)));
        if (turn > 0) CHECK(answers[turn].reused >= answers[turn - 1].history);
    }
    const sparkinfer::testing::Scratch scratch;
    const std::string path = scratch.path() + "/chat";
    must(sparkinfer_chat_save, chat.get(), path.c_str(), kNul);
    const Chat fork = fork_of(chat);
    const Chat reopened = new_chat(model);
    Dialogue(model, 1).say(reopened, "x");
    must(sparkinfer_chat_load, reopened.get(), path.c_str(), kNul);
    CHECK(messages_of(fork) == messages_of(chat));
    CHECK(messages_of(reopened) == messages_of(chat));

    const auto go_on = [&](const Chat& target) {
        Dialogue branch = dialogue;
        branch.retract(1);
        const Answer again = branch.say(target, std::to_string(turns - 1));
        CHECK(again.text == answers.back().text);
        CHECK(again.reused >= answers.back().history);
        branch.retract(1);
        const Answer edited = branch.say(target, "edit");
        CHECK(edited.reused >= answers[turns - 2].history);
        const Answer next = branch.say(target, "next");
        CHECK(next.reused >= edited.history);
        return edited.text + '|' + next.text;
    };
    const std::string expected = go_on(chat);
    CHECK(go_on(fork) == expected);
    CHECK(go_on(reopened) == expected);
}

// With no template nothing is rolled back, so this reads the state at the very end of the copies.
inline void check_copies_continue(const Model& model, size_t prompt_tokens, uint32_t reply_tokens) {
    const Chat chat = new_chat(model);
    Tokens prompt = random_tokens(prompt_tokens, 1);
    ask(chat, token_request(prompt, 1));
    const sparkinfer::testing::Scratch scratch;
    const std::string path = scratch.path() + "/chat";
    must(sparkinfer_chat_save, chat.get(), path.c_str(), kNul);
    const Chat fork = fork_of(chat);
    const Chat reopened = new_chat(model);
    must(sparkinfer_chat_load, reopened.get(), path.c_str(), kNul);

    prompt.push_back(7);
    const Reply expected = ask(chat, token_request(prompt, reply_tokens));
    for (const Chat* copy : {&fork, &reopened}) {
        const Reply reply = ask(*copy, token_request(prompt, reply_tokens));
        CHECK(reply.end.reused_tokens == prompt_tokens);
        CHECK(reply.text == expected.text);
    }
}
