// Prompts in, events out. One call at a time, except cancel.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "chat/event_queue.h"
#include "chat/prompt.h"
#include "chat/reply_text.h"
#include "chat/transcript.h"
#include "runtime/engine.h"

namespace sparkinfer {

struct ReplyOptions {
    si_sampler sampler = kGreedySampler;
    std::vector<std::string> stops = {};
    uint32_t max_tokens = 0;  // 0: until the context is full
    bool ignore_end = false;
    bool reuse = true;
};

// What all the chats of one model share. Cheap to copy.
struct ChatModel {
    std::shared_ptr<Engine> engine;
    Tokenizer tokenizer;
};

class Chat final : private JobObserver {
public:
    explicit Chat(ChatModel model);
    ~Chat();
    Chat(const Chat&) = delete;
    Chat& operator=(const Chat&) = delete;

    [[nodiscard]] const ChatModel& model() const { return model_; }

    void send(Prompt prompt, ReplyOptions options);
    Event next(std::optional<std::chrono::milliseconds> timeout);
    void cancel(PartialReply partial);
    void set_wake(std::function<void()> wake) { events_.set_wake(std::move(wake)); }

    // These fail with SI_BUSY while a reply is in progress.
    void require_idle() const { events_.require_idle(); }
    [[nodiscard]] const std::string& messages_json() const;
    void set_messages_json(std::string json);
    [[nodiscard]] Sequence& sequence();  // to be used on the scheduler's thread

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

    ChatModel model_;
    Transcript transcript_;
    Reply reply_;
    EventQueue events_;
    OpenSequence sequence_;
};

}  // namespace sparkinfer
