// Jobs for the scheduler's tests, and a tiny model on the queued and on the plain backend.
#pragma once

#include <future>

#include "runtime/queued_backend.h"
#include "runtime/tiny_engine.h"

namespace sparkinfer {

using Tokens = std::vector<int32_t>;
constexpr uint32_t kWideRows = 40;

// One job on a sequence of its own.
class Client final : public JobObserver {
public:
    Client(Engine& engine, Tokens tokens, size_t generate)
        : prompt(std::move(tokens)), sequence(engine.open_sequence()) {
        job = {
            .sequence = sequence.get(), .observer = this, .tokens = prompt, .generate = generate};
        job.sampler.temperature = 1;
        job.sampler.seed = prompt.size();
    }

    const Tokens& wait() {
        if (const std::exception_ptr failure = finished_.get_future().get()) {
            std::rethrow_exception(failure);
        }
        return generated;
    }

    Tokens prompt, generated;
    Job job;
    size_t stop_after = SIZE_MAX, cancel_after = SIZE_MAX;
    // For a steered job: the mask that follows the tokens so far.
    std::function<std::vector<uint32_t>(const Tokens&)> mask_after;
    std::vector<float> logprobs, top_logprobs;
    Tokens top_tokens;
    std::function<void(std::span<int32_t>)> revise;
    std::atomic<bool> background = false;
    size_t reused = 0, drafted = 0, accepted = 0;

private:
    bool is_cancelled() const noexcept override { return generated.size() >= cancel_after; }
    bool is_background() const noexcept override { return background; }
    void on_progress(size_t kept, size_t) override { reused = kept; }
    TokenMask allowed_tokens() override { return mask_ = mask_after(generated); }
    void revise_drafts(std::span<int32_t> drafts) override {
        if (revise) revise(drafts);
    }
    bool on_token(const SampledToken& token) override {
        drafted += token.drafted;
        accepted += token.was_drafted ? 1 : 0;
        logprobs.push_back(token.logprob);
        top_tokens.insert(top_tokens.end(), token.top_tokens.begin(), token.top_tokens.end());
        top_logprobs.insert(top_logprobs.end(), token.top_logprobs.begin(),
                            token.top_logprobs.end());
        generated.push_back(token.id);
        return generated.size() < stop_after;
    }
    void on_finish(std::exception_ptr failure) noexcept override {
        finished_.set_value(std::move(failure));
    }

    std::vector<uint32_t> mask_;
    std::promise<std::exception_ptr> finished_;

public:
    OpenSequence sequence;  // closes first, which waits for on_finish to return
};

// The scheduler sees them all at once.
inline void submit_together(Engine& engine, const std::deque<Client>& clients) {
    engine.scheduler().call([&] {
        for (const Client& client : clients) engine.scheduler().submit(client.job);
    });
}

struct Engines {
    explicit Engines(const std::string& model = "qwen35", uint32_t batch_rows = SI_RUN_ROWS) {
        plain_table.traits.batch_rows = batch_rows;
        plain_table.traits.max_rows = kWideRows;
        queued = tiny_engine(model, plain_table, tiny_settings(), backend.wrap());
        plain = tiny_engine(model, plain_table);
    }

    [[nodiscard]] Tokens alone(const Client& like) const {
        Client client(*plain, like.prompt, like.job.generate);
        client.job.bias = like.job.bias;
        client.job.steered = like.job.steered;
        client.mask_after = like.mask_after;
        plain->scheduler().submit(client.job);
        return client.wait();
    }

    QueuedBackend backend;
    si_backend plain_table = cpu_backend();
    std::shared_ptr<Engine> queued, plain;
};

}  // namespace sparkinfer
