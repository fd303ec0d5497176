// A CPU model behind an asynchronous face: results appear only at their wait. It records the
// passes, refuses calls that break the scheduler's rules, and fails on request.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cpu_backend.h"
#include "runtime/engine.h"

namespace sparkinfer {

class QueuedBackend {
public:
    struct PassRecord {
        uint32_t plan, rows, outputs;
        size_t sequences;
        bool queued_ahead, has_unseen_token;
        uint32_t steered;
    };

    Engine::Wrap wrap() {
        return [this](std::unique_ptr<exec::Model> inner, const si_model_desc& desc) {
            return std::make_unique<Face>(*this, std::move(inner), desc);
        };
    }

    [[nodiscard]] bool is_idle() const {
        return results_.empty() && staged_.empty() && wide_sequences_.empty() && !unsteered_;
    }
    [[nodiscard]] bool is_paused() const { return in_parts_.has_value(); }

    std::vector<PassRecord> passes;
    // A letter for each narrow pass (n), and each part of a wide one: drained (W) or not (w).
    std::string work;
    std::function<void()> after_part, before_export;
    bool refuses_to_share = false, packs_prompts = false;
    size_t aborts = 0;
    int runs_until_failure = -1, waits_until_failure = -1;
    int parts_until_failure = -1, steers_until_failure = -1;

private:
    class Face final : public exec::Model {
    public:
        Face(QueuedBackend& queue, std::unique_ptr<exec::Model> inner, const si_model_desc& desc)
            : Model(desc, inner->shape(), true), queue_(queue), inner_(std::move(inner)) {}

        void load_weight(uint32_t index, const void* data, bool lasting) override {
            inner_->load_weight(index, data, lasting);
        }
        const char* path_declined(uint64_t path) const override {
            return inner_->path_declined(path);
        }
        const char* kernel_notice() const override { return inner_->kernel_notice(); }
        bool has_independent_rows() const override { return queue_.packs_prompts; }
        uint64_t state_bytes() const override { return inner_->state_bytes(); }
        std::unique_ptr<exec::Sequence> create_sequence() override {
            return std::make_unique<Watched>(*this, queue_, inner_->create_sequence());
        }
        void run(const exec::Pass& pass) override { queue_.run(*inner_, pass); }
        bool advance(bool drain) override { return queue_.advance(*inner_, drain); }
        void steer(std::span<const uint32_t* const> masks) override {
            queue_.steer(*inner_, masks);
        }
        void wait() override { queue_.wait(); }

        void list_stages(uint32_t, uint32_t, si_stage_callback, void*) override { refuse(); }
        void resample(uint32_t, const uint32_t*) override { refuse(); }
        void profile(const exec::Pass&, si_stage_callback, void*) override { refuse(); }
        void copy_rows(const exec::Place&, const exec::Place&, uint32_t) override { refuse(); }

    private:
        static void refuse() { fail(SI_INTERNAL, "the scheduler's tests do not use this call"); }

        QueuedBackend& queue_;
        std::unique_ptr<exec::Model> inner_;
    };

    struct Watched final : exec::Sequence {
        Watched(const exec::Model& model, QueuedBackend& owner, std::unique_ptr<Sequence> real)
            : Sequence(model), queue(owner), inner(std::move(real)) {}

        static Sequence& inner_of(Sequence& watched) {
            return *static_cast<Watched&>(watched).inner;
        }

        void set_bias(std::span<const float> bias) override { inner->set_bias(bias); }
        void reserve(uint32_t rows) override { inner->reserve(rows); }
        void rest() override { inner->rest(); }
        void export_state(exec::StateParts parts, std::span<std::byte> image) override {
            if (queue.before_export) queue.before_export();
            inner->export_state(parts, image);
        }
        void keep_staged(uint32_t rows) override { queue.commit(inner.get(), rows); }
        void cut_to(uint32_t length) override { inner->rewind(length); }
        void take_state_of(Sequence& source) override {
            if (queue.refuses_to_share) fail(SI_OUT_OF_MEMORY, "there is no room to share");
            inner->share(inner_of(source));
        }
        void take_image(exec::StateParts parts, uint32_t length,
                        std::span<const std::byte> image) override {
            inner->import_state(parts, length, image);
        }

        QueuedBackend& queue;
        std::unique_ptr<Sequence> inner;
    };

    template <class Element>
    struct Withheld {
        std::vector<Element> values;
        Element* target = nullptr;

        // Has the CPU write here in place of `place`.
        void divert(Element*& place, size_t count) {
            if (place == nullptr) return;
            values.resize(count);
            target = std::exchange(place, values.data());
        }
        void release() const { std::ranges::copy(values, target); }
    };
    struct Result {
        Withheld<int32_t> tokens;
        Withheld<float> logits;
        Withheld<si_logprobs> logprobs;
        bool steered = false;
    };

    void run(exec::Model& model, exec::Pass pass) {
        if (runs_until_failure-- == 0) fail(SI_DEVICE, "the launch failed");
        if (results_.size() == 2) fail(SI_INTERNAL, "a third pass was queued");
        if (!staged_.empty()) fail(SI_INTERNAL, "the last pass was not committed");
        bool has_unseen_token = false;
        std::vector rows(pass.rows.begin(), pass.rows.end());
        for (exec::Row& row : rows) {
            staged_.insert(row.sequence = &Watched::inner_of(*row.sequence));
            has_unseen_token |= row.token == SI_TOKEN_SAMPLED;
        }
        pass.rows = rows;
        const auto outputs = static_cast<uint32_t>(pass.outputs.size());
        const auto steered = static_cast<uint32_t>(
            std::ranges::count(pass.outputs, true, &exec::Output::is_steered));
        passes.push_back({pass.plan, static_cast<uint32_t>(rows.size()), outputs, staged_.size(),
                          !results_.empty(), has_unseen_token, steered});

        Result result;
        result.steered = steered != 0;
        std::fill_n(pass.tokens, outputs, INT32_MAX);
        result.tokens.divert(pass.tokens, outputs);
        result.logits.divert(pass.logits, size_t{outputs} * model.vocabulary_size());
        result.logprobs.divert(pass.options.logprobs, outputs);
        model.run(pass);
        if (!pass.options.in_parts) {
            work += 'n';
            return queue(model, std::move(result));
        }
        in_parts_ = std::move(result);
        wide_sequences_ = std::exchange(staged_, {});
    }

    void queue(exec::Model& model, Result result) {
        if (std::exchange(result.steered, false)) {
            unsteered_ = std::move(result);
            return;
        }
        model.wait();
        results_.push_back(std::move(result));
    }

    bool advance(exec::Model& model, bool drain) {
        if (parts_until_failure-- == 0) fail(SI_DEVICE, "the part failed");
        if (!results_.empty()) fail(SI_INTERNAL, "a token waits for a part of a wide pass");
        const bool finished = model.advance(drain);
        work += drain ? 'W' : 'w';
        if (finished) {
            staged_.merge(wide_sequences_);
            queue(model, std::exchange(in_parts_, std::nullopt).value());
        }
        if (after_part) after_part();
        return finished;
    }

    void steer(exec::Model& model, std::span<const uint32_t* const> masks) {
        model.steer(masks);
        queue(model, std::exchange(unsteered_, std::nullopt).value());
        if (steers_until_failure-- != 0) return;
        results_.pop_back();
        fail(SI_DEVICE, "the sampling failed");
    }

    void wait() {
        if (results_.empty()) fail(SI_INTERNAL, "there is no pass to wait for");
        const Result result = std::move(results_.front());
        results_.pop_front();
        if (waits_until_failure-- == 0) fail(SI_DEVICE, "the pass failed");
        result.tokens.release();
        result.logits.release();
        result.logprobs.release();
    }

    void commit(exec::Sequence* sequence, uint32_t rows) {
        if (wide_sequences_.erase(sequence) != 0) {
            in_parts_.reset();
        } else if (staged_.erase(sequence) == 0 && rows != 0) {
            fail(SI_INTERNAL, "there is nothing to commit");
        }
        if (rows == 0) ++aborts;
        sequence->commit(rows);
    }

    std::deque<Result> results_;
    std::set<exec::Sequence*> staged_;
    std::optional<Result> in_parts_, unsteered_;
    std::set<exec::Sequence*> wide_sequences_;  // of the pass in parts
};

}  // namespace sparkinfer
