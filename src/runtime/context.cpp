#include "runtime/context.h"

#include <condition_variable>
#include <utility>

namespace sparkinfer {
namespace {

// Lets a caller sleep through a whole job.
class BlockingObserver final : public JobObserver {
public:
    BlockingObserver(const std::atomic<bool>& cancelled, int32_t* generated)
        : cancelled_(cancelled), next_(generated) {}

    void wait() {
        std::unique_lock lock(mutex_);
        signal_.wait(lock, [&] { return finished_; });
        if (failure_) std::rethrow_exception(failure_);
    }

private:
    [[nodiscard]] bool is_cancelled() const noexcept override { return cancelled_; }

    bool on_token(const SampledToken& token) override {
        *next_++ = token.id;
        return true;
    }

    void on_finish(std::exception_ptr failure) noexcept override {
        // Notifying under the lock keeps the waiter from destroying this too early.
        const std::lock_guard lock(mutex_);
        failure_ = std::move(failure);
        finished_ = true;
        signal_.notify_one();
    }

    const std::atomic<bool>& cancelled_;
    int32_t* next_;
    std::mutex mutex_;
    std::condition_variable signal_;
    std::exception_ptr failure_;
    bool finished_ = false;
};

}  // namespace

Context::Context(std::shared_ptr<Engine> engine)
    : engine_(std::move(engine)), sequence_(engine_->open_sequence()) {}

void Context::eval(std::span<const int32_t> tokens, size_t logit_rows, std::span<float> logits) {
    const auto call = begin_call();
    if (logit_rows > tokens.size()) {
        fail(SI_INVALID_ARGUMENT, "logit_rows is ", logit_rows, ", but there are only ",
             tokens.size(), " tokens");
    }
    require_room(tokens, 0);
    const uint64_t needed = uint64_t{logit_rows} * engine_->model().vocabulary_size;
    if (logits.size() < needed) {
        fail(SI_BUFFER_TOO_SMALL, "the logits need ", needed, " floats, but the buffer holds ",
             logits.size());
    }
    if (tokens.empty()) return;
    run({.tokens = tokens, .logit_rows = logit_rows, .logits = logits.data()}, {});
}

void Context::generate(std::span<const int32_t> tokens, const si_sampler& sampler,
                       std::span<int32_t> generated, std::span<const float> bias) {
    const auto call = begin_call();
    if (tokens.empty()) fail(SI_INVALID_ARGUMENT, "generating needs at least one token to append");
    require_room(tokens, generated.empty() ? 0 : generated.size() - 1);
    run({.tokens = tokens, .generate = generated.size(), .sampler = sampler, .bias = bias},
        generated);
}

std::vector<Stage> Context::profile(std::span<const int32_t> tokens) {
    const auto call = begin_call();
    if (tokens.empty() || tokens.size() > engine_->max_rows()) {
        fail(SI_INVALID_ARGUMENT, "a pass takes from 1 to ", engine_->max_rows(), " tokens, not ",
             tokens.size());
    }
    require_room(tokens, 0);
    return engine_->profile(std::array{sequence_.get()}, tokens);
}

std::vector<Stage> Context::profile_step(std::span<Context* const> contexts,
                                         std::span<const int32_t> tokens) {
    if (contexts.empty()) fail(SI_INVALID_ARGUMENT, "a decode step needs at least one context");
    if (const uint32_t most = contexts[0]->engine_->device_model().batch_rows();
        contexts.size() > most) {
        fail(SI_INVALID_ARGUMENT, "a decode step takes from 1 to ", most, " sequences, not ",
             contexts.size());
    }
    std::vector<std::unique_lock<std::mutex>> calls;
    std::vector<Sequence*> sequences;
    for (Context* context : contexts) {
        if (context->engine_ != contexts[0]->engine_ || std::ranges::count(contexts, context) > 1) {
            fail(SI_INVALID_ARGUMENT, "a decode step needs different contexts of one model");
        }
        calls.push_back(context->begin_call());
        context->require_room(tokens.subspan(sequences.size(), 1), 0);
        sequences.push_back(context->sequence_.get());
    }
    return contexts[0]->engine_->profile(sequences, tokens);
}

void Context::reset() {
    const auto call = begin_call();
    engine_->scheduler().call([&] { sequence_->clear(); });
}

void Context::cancel() {
    cancelled_ = true;
    engine_->scheduler().poke();
}

std::unique_lock<std::mutex> Context::begin_call() {
    std::unique_lock call(call_mutex_, std::try_to_lock);
    if (!call) fail(SI_BUSY, "another call on this context is in progress");
    cancelled_ = false;
    return call;
}

void Context::require_room(std::span<const int32_t> tokens, uint64_t generated) const {
    const uint64_t room = engine_->context_length() - length();
    if (tokens.size() > room || generated > room - tokens.size()) {
        fail(SI_CONTEXT_FULL, "the call needs room for ", length() + tokens.size() + generated,
             " tokens, but the context holds ", engine_->context_length());
    }
    require_tokens_below(tokens, engine_->model().vocabulary_size);
}

void Context::run(Job job, std::span<int32_t> generated) {
    BlockingObserver observer(cancelled_, generated.data());
    job.sequence = sequence_.get();
    job.observer = &observer;
    engine_->scheduler().submit(job);
    observer.wait();
}

}  // namespace sparkinfer
