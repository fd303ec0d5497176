// The CPU backend behind an asynchronous face: results appear only at their wait. It records the
// passes, refuses calls that break the table's rules, and fails on request.
#pragma once

#include <algorithm>
#include <deque>
#include <set>
#include <vector>

#include "common/guard.h"
#include "cpu/cpu_backend.h"
#include "runtime/device_model.h"

namespace sparkinfer {

class QueuedBackend {
public:
    struct PassRecord {
        uint32_t plan, rows, outputs;
        size_t sequences;
        bool queued_ahead, has_unseen_token;
    };

    // One at a time, since the table's functions take no pointer to it.
    explicit QueuedBackend(uint32_t max_rows) : table(cpu_backend()) {
        instance_ = this;
        table.traits.asynchronous = 1;
        table.traits.max_rows = max_rows;
        table.run = [](si_model* model, const si_pass* pass, si_error* error) {
            return guarded(error, [&] { instance_->run(model, *pass); });
        };
        table.wait = [](si_model*, si_error* error) {
            return guarded(error, [&] { instance_->wait(); });
        };
        table.commit = [](si_sequence* sequence, uint32_t rows, si_error* error) {
            return guarded(error, [&] { instance_->commit(sequence, rows); });
        };
    }

    [[nodiscard]] bool is_idle() const { return results_.empty() && staged_.empty(); }

    si_backend table;
    uint32_t vocabulary_size = 0;
    std::vector<PassRecord> passes;
    size_t aborts = 0;
    int runs_until_failure = -1, waits_until_failure = -1;

private:
    struct Result {
        std::vector<int32_t> tokens;
        std::vector<float> logits;
        int32_t* tokens_target;
        float* logits_target;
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
                          !results_.empty(), has_unseen_token});

        Result& result = results_.emplace_back(Result{{}, {}, pass.tokens, pass.logits});
        std::fill_n(pass.tokens, pass.output_count, INT32_MAX);
        result.tokens.resize(pass.output_count);
        pass.tokens = result.tokens.data();
        if (pass.logits != nullptr) {
            result.logits.resize(size_t{pass.output_count} * vocabulary_size);
            pass.logits = result.logits.data();
        }
        call_backend(cpu_backend().run, model, &pass);
        call_backend(cpu_backend().wait, model);
    }

    void wait() {
        if (results_.empty()) fail(SI_INTERNAL, "there is no pass to wait for");
        const Result result = std::move(results_.front());
        results_.pop_front();
        if (waits_until_failure-- == 0) fail(SI_DEVICE, "the pass failed");
        std::ranges::copy(result.tokens, result.tokens_target);
        std::ranges::copy(result.logits, result.logits_target);
    }

    void commit(si_sequence* sequence, uint32_t rows) {
        if (staged_.erase(sequence) == 0) fail(SI_INTERNAL, "there is nothing to commit");
        if (rows == 0) ++aborts;
        call_backend(cpu_backend().commit, sequence, rows);
    }

    static inline QueuedBackend* instance_ = nullptr;
    std::deque<Result> results_;
    std::set<si_sequence*> staged_;
};

}  // namespace sparkinfer
