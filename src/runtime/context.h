// Tokens in, logits or tokens out. One call at a time, except cancel.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "runtime/engine.h"

namespace sparkinfer {

class Context {
public:
    explicit Context(std::shared_ptr<Engine> engine);

    // Writes the logits of the last `logit_rows` tokens.
    void eval(std::span<const int32_t> tokens, size_t logit_rows, std::span<float> logits);
    // Fills `generated`, and appends all of it but the last token.
    void generate(std::span<const int32_t> tokens, const si_sampler& sampler,
                  std::span<int32_t> generated, std::span<const float> bias = {});
    std::vector<Stage> profile(std::span<const int32_t> tokens);
    // Profiles one decode step, in which each context appends its token.
    static std::vector<Stage> profile_step(std::span<Context* const> contexts,
                                           std::span<const int32_t> tokens);

    [[nodiscard]] uint32_t length() const { return sequence_->length(); }
    [[nodiscard]] uint32_t vocabulary_size() const { return engine_->model().vocabulary_size; }
    void reset();
    void cancel();

private:
    std::unique_lock<std::mutex> begin_call();
    void require_room(std::span<const int32_t> tokens, uint64_t generated) const;
    void run(Job job, std::span<int32_t> generated);

    std::shared_ptr<Engine> engine_;
    OpenSequence sequence_;
    std::mutex call_mutex_;
    std::atomic<bool> cancelled_ = false;
};

}  // namespace sparkinfer
