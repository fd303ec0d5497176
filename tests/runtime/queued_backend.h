// The CPU backend behind an asynchronous face: results appear only at their wait. It records the
// passes, refuses calls that break the table's rules, and fails on request.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/guard.h"
#include "cpu_backend.h"
#include "runtime/device_model.h"

namespace sparkinfer {

class QueuedBackend {
public:
    struct PassRecord {
        uint32_t plan, rows, outputs;
        size_t sequences;
        bool queued_ahead, has_unseen_token;
        uint32_t steered;
    };

    // One at a time, since the table's functions take no pointer to it.
    explicit QueuedBackend(uint32_t max_rows) : table(cpu_backend()) {
        instance_ = this;
        table.traits.asynchronous = 1;
        table.traits.max_rows = max_rows;
        table.run = [](si_model* model, const si_pass* pass, si_error* error) {
            return guarded(error, [&] { instance_->run(model, *pass); });
        };
        table.advance = [](si_model* model, uint32_t drain, uint32_t* finished, si_error* error) {
            return guarded(error, [&] { instance_->advance(model, drain, finished); });
        };
        table.steer = [](si_model* model, const uint32_t* const* masks, si_error* error) {
            return guarded(error, [&] { instance_->steer(model, masks); });
        };
        table.wait = [](si_model*, si_error* error) {
            return guarded(error, [&] { instance_->wait(); });
        };
        table.commit = [](si_sequence* sequence, uint32_t rows, si_error* error) {
            return guarded(error, [&] { instance_->commit(sequence, rows); });
        };
    }

    [[nodiscard]] bool is_idle() const {
        return results_.empty() && staged_.empty() && !in_parts_ && !unsteered_;
    }
    [[nodiscard]] bool is_paused() const { return in_parts_.has_value(); }

    si_backend table;
    uint32_t vocabulary_size = 0;
    std::vector<PassRecord> passes;
    // A letter for each narrow pass (n), and each part of a wide one: drained (W) or not (w).
    std::string work;
    std::function<void()> after_part;
    size_t aborts = 0;
    int runs_until_failure = -1, waits_until_failure = -1;
    int parts_until_failure = -1, steers_until_failure = -1;

private:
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

    void run(si_model* model, si_pass pass) {
        if (runs_until_failure-- == 0) fail(SI_DEVICE, "the launch failed");
        if (results_.size() == 2) fail(SI_INTERNAL, "a third pass was queued");
        if (!staged_.empty()) fail(SI_INTERNAL, "the last pass was not committed");
        bool has_unseen_token = false;
        for (uint32_t i = 0; i < pass.row_count; ++i) {
            staged_.insert(pass.rows[i].sequence);
            has_unseen_token |= pass.rows[i].token == SI_TOKEN_SAMPLED;
        }
        passes.push_back({pass.plan, pass.row_count, pass.output_count, staged_.size(),
                          !results_.empty(), has_unseen_token, pass.options.steered});

        Result result;
        result.steered = pass.options.steered != 0;
        std::fill_n(pass.tokens, pass.output_count, INT32_MAX);
        result.tokens.divert(pass.tokens, pass.output_count);
        result.logits.divert(pass.logits, size_t{pass.output_count} * vocabulary_size);
        result.logprobs.divert(pass.options.logprobs, pass.output_count);
        call_backend(cpu_backend().run, model, &pass);
        if (pass.options.in_parts == 0) {
            work += 'n';
            return queue(model, std::move(result));
        }
        in_parts_ = std::move(result);
        wide_sequence_ = staged_.extract(staged_.begin()).value();
    }

    void queue(si_model* model, Result result) {
        if (std::exchange(result.steered, false)) {
            unsteered_ = std::move(result);
            return;
        }
        call_backend(cpu_backend().wait, model);
        results_.push_back(std::move(result));
    }

    void advance(si_model* model, uint32_t drain, uint32_t* finished) {
        if (parts_until_failure-- == 0) fail(SI_DEVICE, "the part failed");
        if (!results_.empty()) fail(SI_INTERNAL, "a token waits for a part of a wide pass");
        call_backend(cpu_backend().advance, model, drain, finished);
        work += drain != 0 ? 'W' : 'w';
        if (*finished != 0) {
            staged_.insert(wide_sequence_);
            queue(model, std::exchange(in_parts_, std::nullopt).value());
        }
        if (after_part) after_part();
    }

    void steer(si_model* model, const uint32_t* const* masks) {
        call_backend(cpu_backend().steer, model, masks);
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

    void commit(si_sequence* sequence, uint32_t rows) {
        if (in_parts_ && sequence == wide_sequence_) {
            in_parts_.reset();
        } else if (staged_.erase(sequence) == 0) {
            fail(SI_INTERNAL, "there is nothing to commit");
        }
        if (rows == 0) ++aborts;
        call_backend(cpu_backend().commit, sequence, rows);
    }

    static inline QueuedBackend* instance_ = nullptr;
    std::deque<Result> results_;
    std::set<si_sequence*> staged_;
    std::optional<Result> in_parts_, unsteered_;
    si_sequence* wide_sequence_ = nullptr;  // of the pass in parts
};

}  // namespace sparkinfer
