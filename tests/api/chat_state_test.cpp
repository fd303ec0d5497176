#include <sys/resource.h>

#include "api/dialogue.h"
#include "platform/file.h"

// Last, because it makes macros of si_status and si_value.
#include <csignal>

namespace {

using sparkinfer::read_file;
using sparkinfer::testing::Scratch;

sparkinfer_config long_config() {
    sparkinfer_config config = tiny_config();
    config.context_length = 2048;
    return config;
}

nlohmann::json describe(const Model& model) {
    return nlohmann::json::parse(fetch<std::string>(sparkinfer_model_describe, model.get(), 1));
}

// The budget is a byte short of one checkpoint more.
Model load_with_checkpoints(uint64_t count, std::string* warnings = nullptr) {
    sparkinfer_config config = long_config();
    const uint64_t bytes = describe(load("qwen35")).at("checkpoint_bytes");
    config.checkpoint_budget = (count + 1) * bytes - 1;
    config.log_user = warnings;
    config.log = [](void* user, int32_t level, const char* text, uint64_t) {
        if (user != nullptr && level == SPARKINFER_LOG_WARNING)
            *static_cast<std::string*>(user) += text;
    };
    Model model = load("qwen35", config);
    config.checkpoint_budget = bytes - 1;
    config.log = nullptr;
    const uint64_t without = describe(load("qwen35", config)).at("host_bytes");
    CHECK(describe(model).at("host_bytes") == without + count * bytes);
    config.context_length -= 16;
    CHECK(describe(load("qwen35", config)).at("host_bytes") == without - 16 * sizeof(int32_t));
    return model;
}

// A chat of two turns, and its file.
struct Saved {
    Saved() {
        dialogue.say(chat, "one");
        dialogue.say(chat, "two");
        must(sparkinfer_chat_save, chat.get(), path.c_str(), kNul);
    }

    Model model = load("qwen35");
    Chat chat = new_chat(model);
    Dialogue dialogue{model};
    Scratch scratch;
    std::string path = scratch.path() + "/chat";
};

}  // namespace

TEST_CASE("in 20 turns, their fork and their file, only the last exchange is processed") {
    check_copies(load_with_checkpoints(2), 20, 6);
}

TEST_CASE("copies of a chat go on as it does") {
    for (const char* name : {"qwen35", "llama"}) {
        on_both_backends(name, [](const Model& model) {
            check_copies(model, 2, 6);
            check_copies_continue(model, 21, 12);
        });
    }
}

TEST_CASE("tool rounds do not push out the checkpoints of their turn and the one before") {
    const Model model = load_with_checkpoints(3);
    const Chat chat = new_chat(model);
    Dialogue dialogue(model);
    const Answer first = dialogue.say(chat, "one");
    const Answer second = dialogue.say(chat, "two");
    Answer round = second;
    for (const char* result : {"a", "b", "c", "d"}) {
        const uint32_t history = round.history;
        round = dialogue.give_tool_result(chat, result);
        CHECK(round.reused >= history);
    }
    CHECK(Dialogue(dialogue).say(fork_of(chat), "three").reused == second.history);
    dialogue.retract(1);
    CHECK(dialogue.say(chat, "edit").reused == first.history);
}

TEST_CASE("after a first request with a history, only the last exchange is processed") {
    const Model model = load_with_checkpoints(2);
    const Chat chat = new_chat(model);
    Dialogue dialogue(model);
    for (int turn = 0; turn < 10; ++turn) {
        dialogue.recall("user", "ask " + std::to_string(turn));
        dialogue.recall("assistant", "tell " + std::to_string(turn));
    }
    const Answer before = Dialogue(dialogue).say(new_chat(model), "before");
    dialogue.recall("user", "before");
    dialogue.recall("assistant", "after");
    const Answer first = dialogue.say(chat, "last");
    dialogue.retract(1);
    const Answer again = dialogue.say(chat, "last");
    CHECK(again.reused == first.history);
    CHECK(again.text == first.text);
    dialogue.retract(1);
    const Answer expected = Dialogue(dialogue).say(new_chat(model), "edit");
    const Answer edited = dialogue.say(chat, "edit");
    CHECK(edited.reused == before.history);
    CHECK(edited.text == expected.text);
}

TEST_CASE("an edit of the first message keeps a long system message") {
    const Model model = load_with_checkpoints(2);
    const Chat chat = new_chat(model);
    Dialogue dialogue(model);
    std::string rules;
    for (int rule = 0; rule < 60; ++rule) rules += " rule " + std::to_string(rule);
    dialogue.recall("system", rules);
    dialogue.say(chat, "one");
    dialogue.retract(1);
    const Answer expected = Dialogue(dialogue).say(new_chat(model), "edit");
    const Answer edited = dialogue.say(chat, "edit");
    CHECK(edited.history - edited.reused == count_tokens(model, "edit<|im_end|>\n"));
    CHECK(edited.text == expected.text);
}

TEST_CASE("a file is the same whichever reply was discarded or left unread") {
    for (const char* name : {"qwen35", "llama"}) {
        on_both_backends(name, [](const Model& model) {
            const Scratch scratch;
            const std::string path = scratch.path() + "/chat";
            const auto file_after = [&](uint64_t seed, auto end_reply) {
                const Chat chat = new_chat(model);
                const sparkinfer_sampling sampling = seeded_sampling(seed);
                sparkinfer_request request = limited_request(30);
                request.messages_json = R"([{"role": "user", "content": "Hi"}])";
                request.sampling = &sampling;
                request.flags |= SPARKINFER_REQUEST_LOGPROBS;
                must(sparkinfer_chat_send, chat.get(), &request);
                while (next_event(chat).generated_tokens < 8) continue;
                end_reply(chat.get());
                read_reply(chat);
                const std::string messages = messages_of(chat);
                must(sparkinfer_chat_save, chat.get(), path.c_str(), kNul);
                const std::string file = read_file(path);
                must(sparkinfer_chat_load, chat.get(), path.c_str(), kNul);
                CHECK(messages_of(chat) == messages);
                CHECK(ask(chat, request).end.reused_tokens > 0);
                return file;
            };
            const auto read_on = [](sparkinfer_chat*) {};
            const std::string cancelled = file_after(1, sparkinfer_chat_cancel);
            CHECK((file_after(2, sparkinfer_chat_cancel) == cancelled));
            CHECK((file_after(2, read_on) != file_after(1, read_on)));
            // The messages come first, and differ by the part that was read.
            const std::string stopped = file_after(1, sparkinfer_chat_stop);
            CHECK(stopped.ends_with(cancelled.substr(cancelled.size() / 2)));
        });
    }
}

TEST_CASE("a cancel costs no checkpoint") {
    const Model model = load_with_checkpoints(2);
    const Chat chat = new_chat(model);
    Dialogue dialogue(model, 20);
    dialogue.say(chat, "one");
    const Answer before = dialogue.say(chat, "two");
    const Answer expected = Dialogue(dialogue).say(fork_of(chat), "three");
    dialogue.send_message(chat, "three");
    while (next_event(chat).generated_tokens == 0) continue;
    sparkinfer_chat_cancel(chat.get());
    dialogue.finish(chat);

    dialogue.retract(1);
    const Answer again = dialogue.say(chat, "three");
    CHECK(again.reused == expected.history);
    CHECK(again.text == expected.text);
    dialogue.retract(1);
    dialogue.send_message(chat, "four");
    sparkinfer_chat_cancel(chat.get());
    dialogue.finish(chat);
    dialogue.retract(1);
    CHECK(dialogue.say(chat, "five").reused >= before.history);
}

TEST_CASE("a budget of less than two checkpoints warns, and serves what it can") {
    for (const uint64_t count : {0, 1}) {
        std::string warnings;
        const Model model = load_with_checkpoints(count, &warnings);
        CHECK(warnings.find(count == 0 ? "most turns" : "an edit") != std::string::npos);
        const Chat chat = new_chat(model);
        Dialogue dialogue(model);
        const Answer first = dialogue.say(chat, "one");
        CHECK(dialogue.say(chat, "two").reused == count * first.history);
        dialogue.retract(1);
        CHECK(dialogue.say(chat, "edit").reused == 0);
    }
}

TEST_CASE_FIXTURE(Saved, "a refused file changes nothing, and any flipped byte is refused") {
    const std::string whole = read_file(path);
    const Answer expected = Dialogue(dialogue).say(fork_of(chat), "three");
    const std::string messages = messages_of(chat);
    for (size_t at = 0; at < whole.size(); at += at < 600 ? 1 : whole.size() / 23) {
        CAPTURE(at);
        std::string flipped = whole;
        flipped[at] = static_cast<char>(flipped[at] ^ (1 << at % 8));
        for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
            const std::string file = scratch.write("damaged", damaged);
            check_failure(attempt(sparkinfer_chat_load, chat.get(), file.c_str(), kNul),
                          SPARKINFER_ERROR_BAD_CHAT_FILE, file);
        }
    }
    CHECK(messages_of(chat) == messages);
    const Answer answer = dialogue.say(chat, "three");
    CHECK(answer.text == expected.text);
    CHECK(answer.reused == expected.reused);
}

TEST_CASE_FIXTURE(Saved, "a state that does not fit is refused, and its messages can be read") {
    const auto check_refused = [&](const Model& other, const std::string& words) {
        const Chat target = new_chat(other);
        check_failure(attempt(sparkinfer_chat_load, target.get(), path.c_str(), kNul),
                      SPARKINFER_ERROR_STATE_MISMATCH, words);
        CHECK(messages_of(target) == "[]");
    };
    check_refused(load("llama"), "another model");
    sparkinfer_config config = tiny_config();
    config.kv_type = SPARKINFER_KV_Q8;
    check_refused(load("qwen35", config), "KV type f16, not q8");
    config = tiny_config();
    config.context_length = 20;
    check_refused(load("qwen35", config), "the context holds 20");
    CHECK(fetch<std::string>(sparkinfer_chat_file_messages, path.c_str(), kNul) ==
          messages_of(chat));
}

TEST_CASE_FIXTURE(Saved, "a file opens with another context length and fewer checkpoints") {
    const Answer expected = Dialogue(dialogue).say(chat, "three");
    const Chat other = new_chat(load_with_checkpoints(1));
    must(sparkinfer_chat_load, other.get(), path.c_str(), kNul);
    const Answer answer = dialogue.say(other, "three");
    CHECK(answer.text == expected.text);
    CHECK(answer.reused == expected.reused);
}

TEST_CASE_FIXTURE(Saved, "a save that runs out of room keeps the old file and leaves no other") {
    const std::string old = read_file(path);
    dialogue.say(chat, "three");
    rlimit usual{};
    REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    const rlimit tight{old.size() / 2, usual.rlim_max};
    REQUIRE((std::signal(SIGXFSZ, SIG_IGN) != SIG_ERR));
    REQUIRE(setrlimit(RLIMIT_FSIZE, &tight) == 0);
    const Outcome outcome = attempt(sparkinfer_chat_save, chat.get(), path.c_str(), kNul);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0);
    check_failure(outcome, SPARKINFER_ERROR_IO, path);
    CHECK((read_file(path) == old));
    CHECK(std::distance(std::filesystem::directory_iterator(scratch.path()), {}) == 1);
}

TEST_CASE_FIXTURE(Saved, "a busy chat is not copied or replaced, and an empty one is") {
    dialogue.send_message(chat, "three");
    sparkinfer_chat* fork = nullptr;
    CHECK(attempt(sparkinfer_chat_fork, chat.get(), &fork).status == SPARKINFER_ERROR_BUSY);
    for (const auto call : {sparkinfer_chat_save, sparkinfer_chat_load}) {
        CHECK(attempt(call, chat.get(), path.c_str(), kNul).status == SPARKINFER_ERROR_BUSY);
    }
    dialogue.finish(chat);

    must(sparkinfer_chat_save, fork_of(new_chat(model)).get(), path.c_str(), kNul);
    must(sparkinfer_chat_load, chat.get(), path.c_str(), kNul);
    CHECK(messages_of(chat) == "[]");
    const Answer answer = Dialogue(model).say(chat, "one");
    CHECK(answer.reused == 0);
    CHECK(answer.text == Dialogue(model).say(new_chat(model), "one").text);
}
