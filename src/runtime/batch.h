// The jobs' rows in one pass of the model, and the way of that pass from its launch to its results.
//
// Each job has one *slice* of the rows: a piece of its prompt, or the token that it sampled last
// followed by any drafts. A batch is launched, then settled, then collected. Its rows are committed
// as soon as it is known which to keep. Without drafts that is when it is settled, so the next
// batch can be queued while this one runs. A speculative *round* has to be collected first.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "runtime/passes.h"

namespace sparkinfer {

class RunningJob;

struct Slice {
    RunningJob* job;
    uint32_t first_row, first_output;
    std::span<const int32_t> prompt = {};  // empty if the job decodes
    uint32_t outputs = 0, drafts = 0;
    uint32_t right_rows = 0;  // in a collected round: the first row, and the accepted drafts
    float* logits = nullptr;  // where its outputs' logits belong
    bool awaits_mask = false;
};

// It allocates only for logits that several jobs share. If the model fails, so do the batch's jobs,
// and the call returns false.
struct Batch {
    Batch(exec::Model& of_model, uint32_t of_plan);

    // Empties the batch, for jobs to add their slices.
    void begin(bool as_round) noexcept;
    [[nodiscard]] bool holds(const RunningJob& job) const noexcept;

    // Queues a narrow pass, or only stages a wide one. An empty batch gives false too.
    bool launch() noexcept;
    // Does the next op of a wide pass, and sets `is_queued` after the last.
    bool advance(bool drain, bool& is_queued) noexcept;
    // Gives up an unfinished wide pass. Its jobs will offer the same rows again.
    void drop() noexcept;
    // Gives a queued pass its masks. Earlier batches must be collected, since their tokens decide
    // the masks and whether a job has ended.
    bool settle() noexcept;
    // Waits for the results, and hands them to the jobs.
    void collect() noexcept;

    exec::Model& model;
    const uint32_t plan;
    bool is_round = false;
    std::vector<Slice> slices;
    std::vector<exec::Row> rows;
    std::vector<exec::Output> outputs;
    exec::PassOptions options;
    std::vector<int32_t> sampled;                        // by output
    std::array<si_logprobs, SI_NARROW_ROWS> logprobs{};  // by output
    std::array<int32_t, SI_NARROW_ROWS> row_tokens{};    // a round's rows, as the device had them

private:
    template <class Body>
    bool attempt(const Body& body) noexcept;

    std::vector<float> shared_logits_;
};

}  // namespace sparkinfer
