// Prompts in, events out. One call at a time, except cancel.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "chat/event_queue.h"
#include "chat/prompt.h"
#include "chat/reply_text.h"
#include "runtime/engine.h"

namespace sparkinfer {

struct ReplyOptions {
    si_sampler sampler = kGreedySampler;
    std::vector<std::string> stops = {};
    uint32_t max_tokens = 0;  // 0: until the context is full
    bool ignore_end = false;
    bool reuse = true;
};

class Chat final : private JobObserver {
public:
    Chat(std::shared_ptr<Engine> engine, Tokenizer tokenizer);
    ~Chat();
    Chat(const Chat&) = delete;
    Chat& operator=(const Chat&) = delete;

    [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }

    void send(Prompt prompt, ReplyOptions options);
    Event next(std::optional<std::chrono::milliseconds> timeout) { return events_.next(timeout); }
    void cancel();
    void set_wake(std::function<void()> wake) { events_.set_wake(std::move(wake)); }

private:
    // From send to on_finish it belongs to the scheduler's thread.
    struct Reply {
        std::vector<int32_t> prompt;
        ReplyText text;
        ReplyCounts counts;
        uint32_t limit = 0;
        EndReason reason_at_limit = EndReason::kNone;
        bool ignore_end = false;
        EndReason end_reason = EndReason::kNone;
    };

    void require_fit(std::span<const int32_t> prompt) const;
    std::string take_token(int32_t token);

    [[nodiscard]] bool is_cancelled() const noexcept override { return events_.is_cancelled(); }
    [[nodiscard]] bool has_room() const noexcept override { return events_.has_room(); }
    void on_progress(size_t reused, size_t processed) override;
    bool on_token(const SampledToken& token) override;
    void on_finish(std::exception_ptr failure) noexcept override;

    std::shared_ptr<Engine> engine_;
    Tokenizer tokenizer_;
    Reply reply_;
    EventQueue events_;
    OpenSequence sequence_;
};

}  // namespace sparkinfer
