#include "runtime/batch.h"

#include <algorithm>

#include "runtime/running_job.h"

namespace sparkinfer {

Batch::Batch(exec::Model& of_model, uint32_t of_plan)
    : model(of_model),
      plan(of_plan),
      sampled(std::max<uint32_t>(plan == kWidePlan ? model.max_rows() : 0, SI_NARROW_ROWS)) {
    slices.reserve(SI_NARROW_ROWS);
    rows.reserve(sampled.size());
    outputs.reserve(sampled.size());
}

template <class Body>
bool Batch::attempt(const Body& body) noexcept {
    try {
        body();
        return true;
    } catch (...) {
        for (const Slice& slice : slices) slice.job->lose(std::current_exception());
        return false;
    }
}

void Batch::begin(bool as_round) noexcept {
    is_round = as_round;
    slices.clear();
    rows.clear();
    outputs.clear();
    options = {.in_parts = plan == kWidePlan, .row_tokens = is_round ? row_tokens.data() : nullptr};
}

bool Batch::holds(const RunningJob& job) const noexcept {
    return std::ranges::find(slices, &job, &Slice::job) != slices.end();
}

bool Batch::launch() noexcept {
    return !slices.empty() && attempt([&] {
        float* logits = slices.front().logits;
        if (slices.size() > 1 && std::ranges::any_of(slices, &Slice::logits)) {
            shared_logits_.resize(outputs.size() * model.vocabulary_size());
            logits = shared_logits_.data();
        }
        model.run({plan, rows, outputs, sampled.data(), logits, options});
    });
}

bool Batch::advance(bool drain, bool& is_queued) noexcept {
    return attempt([&] { is_queued = model.advance(drain); });
}

void Batch::drop() noexcept {
    for (const Slice& slice : slices) slice.job->take_back(slice);
}

bool Batch::settle() noexcept {
    if (is_round) return true;
    if (std::ranges::any_of(slices, &Slice::awaits_mask)) {
        std::array<const uint32_t*, SI_NARROW_ROWS> masks{};
        for (const Slice& slice : slices) {
            if (slice.awaits_mask) masks[slice.first_output] = slice.job->allowed_tokens();
        }
        if (!attempt([&] { model.steer(masks); })) return false;
    }
    for (const Slice& slice : slices) slice.job->commit(*this, slice);
    return true;
}

void Batch::collect() noexcept {
    if (!attempt([&] { model.wait(); })) return;
    const size_t width = model.vocabulary_size();
    for (Slice& slice : slices) {
        if (slice.logits != nullptr && slices.size() > 1)
            std::copy_n(&shared_logits_[slice.first_output * width], slice.outputs * width,
                        slice.logits);
        slice.job->receive(*this, slice);
    }
    // A job may have a row sampled again as it receives, which no commit may come before.
    if (!is_round) return;
    for (const Slice& slice : slices) slice.job->commit(*this, slice);
}

}  // namespace sparkinfer
