// One reply in progress, on a chat from the pool, in the terms of OpenAI's API.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "serve/task.h"

namespace cli::serve {

struct TokenLogprob {
    std::string token, bytes;  // they differ for a part of a character
    float logprob = 0;
    std::vector<TokenLogprob> alternatives = {};
};

// A piece of text or of reasoning, or a whole tool call with its arguments as the text.
struct Piece {
    int32_t kind = SPARKINFER_EVENT_TEXT;
    std::string text = {};
    std::string tool_name = {};
    std::string call_id = {};
    std::vector<TokenLogprob> logprobs = {};  // of the tokens that make up a piece of text
};

// A reply's last event, of which only the numbers are still valid.
using Ending = sparkinfer_event;

inline bool ran_out_of_tokens(const Ending& ending) {
    return ending.end_reason == SPARKINFER_END_TOKEN_LIMIT ||
           ending.end_reason == SPARKINFER_END_CONTEXT_FULL;
}

class Generation {
public:
    // Returns once the prompt is processed, so most failures come before any of the response.
    Generation(const Model& model, ChatPool& pool, const Task& task, IsAbandoned is_abandoned);
    // Cancels the reply if it is still running.
    ~Generation() { cancel(); }
    Generation(const Generation&) = delete;
    Generation& operator=(const Generation&) = delete;

    // Waits for the next piece; nothing after the last.
    std::optional<Piece> next();
    const Ending& ending() const { return ending_; }

private:
    void start(const Task& task);
    void read_event();
    std::optional<Piece> take_event();
    void take_logprobs();
    std::vector<TokenLogprob> logprobs_of(const std::string& text);
    void cancel() noexcept;

    const Model& model_;
    ChatPool& pool_;
    IsAbandoned is_abandoned_;
    ChatPool::Lease chat_;  // null once the reply has ended
    bool is_running_ = false;
    std::optional<sparkinfer_event> event_;  // read, but not yet taken
    std::chrono::steady_clock::time_point next_check_;
    std::vector<TokenLogprob> unclaimed_;  // of the tokens since the last piece
    bool is_in_text_ = false;
    Ending ending_{};
};

}  // namespace cli::serve
