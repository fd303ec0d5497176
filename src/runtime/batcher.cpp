#include "runtime/batcher.h"

#include <algorithm>

namespace sparkinfer {
namespace {

// Only a wide pass asks, and it has one job.
uint32_t is_cancelled(const void* job) {
    return static_cast<const RunningJob*>(job)->is_cancelled() ? 1 : 0;
}

}  // namespace

Batcher::Batcher(const DeviceModel& model) : model_(model) {
    for (Pass& pass : passes_) {
        pass.shares.reserve(SI_NARROW_ROWS);
        pass.rows.reserve(model.max_rows());
        pass.outputs.reserve(model.max_rows());
        pass.sampled.resize(model.max_rows());
    }
}

bool Batcher::step() noexcept {
    Pass& next = passes_[in_flight_ == passes_.data() ? 1 : 0];
    fill(next);
    const bool launched = !next.shares.empty() && launch(next);
    // The earlier pass's tokens decide whether the rows just staged are kept.
    const bool collected = collect();
    if (launched) {
        for (const Share& share : next.shares) share.job->settle(share.slice);
        in_flight_ = &next;
        // Nothing queues behind a wide pass: it would gain little, and slow down a cancel.
        if (!model_.table().traits.asynchronous || plan_for(next.rows.size()) == kWidePlan) {
            collect();
        }
    }
    jobs_.remove_if([](RunningJob& job) { return job.try_finish(); });
    return collected || !next.shares.empty();
}

// The longest unserved job decides whether the pass is wide, so a long prompt and the decoding jobs
// take turns.
void Batcher::fill(Pass& pass) noexcept {
    pass.shares.clear();
    pass.rows.clear();
    pass.outputs.clear();
    for (auto job = jobs_.begin(); job != jobs_.end(); ++job) {
        const size_t count = job->prepare();
        if (count == 0) continue;
        if (pass.shares.empty()) {
            if (plan_for(count) == kWidePlan && in_flight_ != nullptr) return;
        } else if (pass.rows.size() + count > SI_NARROW_ROWS) {
            continue;
        }
        pass.shares.push_back({job, job->take(count, pass.rows, pass.outputs)});
    }
    for (const Share& share : pass.shares) jobs_.splice(jobs_.end(), jobs_, share.job);
}

float* Batcher::place_logits(Pass& pass) const {
    if (pass.shares.size() == 1) return pass.shares.front().slice.logits;
    if (std::ranges::none_of(pass.shares, [](const Share& share) { return share.slice.logits; })) {
        return nullptr;
    }
    pass.shared_logits.resize(pass.outputs.size() * model_.vocabulary_size());
    return pass.shared_logits.data();
}

bool Batcher::launch(Pass& pass) noexcept {
    try {
        pass.logits = place_logits(pass);
        const si_pass request{.plan = plan_for(pass.rows.size()),
                              .row_count = static_cast<uint32_t>(pass.rows.size()),
                              .output_count = static_cast<uint32_t>(pass.outputs.size()),
                              .rows = pass.rows.data(),
                              .outputs = pass.outputs.data(),
                              .tokens = pass.sampled.data(),
                              .logits = pass.logits,
                              .cancelled = is_cancelled,
                              .user = &*pass.shares.front().job};
        call_backend(model_.table().run, model_.handle(), &request);
        return true;
    } catch (const Error& error) {
        const auto give_up =
            error.status() == SI_CANCELLED ? &RunningJob::abandon : &RunningJob::lose;
        for (const Share& share : pass.shares) (*share.job.*give_up)(std::current_exception());
    } catch (...) {
        for (const Share& share : pass.shares) share.job->lose(std::current_exception());
    }
    return false;
}

bool Batcher::collect() noexcept {
    if (in_flight_ == nullptr) return false;
    const Pass& pass = *in_flight_;
    in_flight_ = nullptr;
    try {
        call_backend(model_.table().wait, model_.handle());
    } catch (...) {
        for (const Share& share : pass.shares) share.job->lose(std::current_exception());
        return true;
    }
    const size_t width = model_.vocabulary_size();
    size_t output = 0;
    for (const auto& [job, slice] : pass.shares) {
        if (slice.logits != nullptr && slice.logits != pass.logits) {
            std::copy_n(pass.logits + output * width, slice.output_count * width, slice.logits);
        }
        job->receive(slice, pass.sampled.data() + output);
        output += slice.output_count;
    }
    return true;
}

}  // namespace sparkinfer
