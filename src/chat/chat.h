// Prompts in, events out. One call at a time, except cancel and set_background.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "chat/event_queue.h"
#include "chat/prompt.h"
#include "chat/reply.h"
#include "chat/transcript.h"
#include "runtime/engine.h"

namespace sparkinfer {

// What all the chats of one model share. Cheap to copy.
struct ChatModel {
    std::shared_ptr<Engine> engine;
    ReplyVocabulary vocabulary;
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
    void set_background(bool is_background);
    void set_wake(std::function<void()> wake) { events_.set_wake(std::move(wake)); }

    // These fail with SI_BUSY while a reply is in progress.
    void require_idle() const { events_.require_idle(); }
    [[nodiscard]] const std::string& messages_json() const;
    void set_messages_json(std::string json);
    [[nodiscard]] Sequence& sequence();  // to be used on the scheduler's thread
    // Takes the sequence back to the last prompt, unless its reply was read to the end. Otherwise a
    // copy of the state would hold text that the messages lack.
    void forget_discarded_reply();

private:
    void require_fit(std::span<const int32_t> prompt) const;

    [[nodiscard]] bool is_cancelled() const noexcept override { return events_.is_cancelled(); }
    [[nodiscard]] bool has_room() const noexcept override { return events_.has_room(); }
    [[nodiscard]] bool is_background() const noexcept override { return is_background_; }
    void on_progress(size_t reused, size_t processed) override;
    TokenMask allowed_tokens() override { return reply_->allowed_tokens(); }
    bool on_token(const SampledToken& token) override;
    void on_finish(std::exception_ptr failure) noexcept override;

    ChatModel model_;
    Transcript transcript_;
    std::vector<int32_t> unanswered_prompt_;  // empty once its reply has been kept whole
    std::unique_ptr<Reply> reply_;  // from send to on_finish it belongs to the scheduler's thread
    std::atomic<bool> is_background_ = false;
    EventQueue events_;
    OpenSequence sequence_;
};

}  // namespace sparkinfer
