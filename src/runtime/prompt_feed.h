// Finds where a job's prompt starts, and cuts the rest into slices.
//
// The job's sequence may hold the start of the prompt already, or another chat may have left its
// prefix to share. The rest is cut where the prefix ends and where a checkpoint is due, and
// otherwise into the longest slices that a pass takes. The cuts depend on the job alone, so that
// other jobs never change its results.
#pragma once

#include "runtime/prefix_cache.h"

namespace sparkinfer {

// If a call throws, the state of the job's sequence is unknown.
class PromptFeed {
public:
    // The job must outlive this.
    PromptFeed(const Job& job, const exec::Model& model, PrefixCache& prefixes)
        : job_(job), model_(model), prefixes_(prefixes) {}

    // Has the sequence hold what the job keeps of it. False while another job computes the prefix.
    bool find_start();
    // Does what is due at this place in the prompt, and gives the length of the next slice. That is
    // 0 if the slices before must be processed first. They must all be committed.
    size_t prepare_slice();
    // Lets another job compute the prefix, if this one has not.
    void leave() noexcept { prefixes_.remove_maker(job_); }

    // Counts of the job's tokens: those that needed no pass, then also those whose pass has been
    // collected, then also those whose pass has begun.
    size_t reused = 0, processed = 0, taken = 0;

private:
    enum class Phase : uint8_t { kNew, kSeekingPrefix, kMakingPrefix, kRunning };

    Phase rewind();
    Phase seek_prefix();

    const Job& job_;
    const exec::Model& model_;
    PrefixCache& prefixes_;
    Phase phase_ = Phase::kNew;
    const Job* awaited_maker_ = nullptr;
    size_t next_checkpoint_ = 0;  // a count of the job's tokens, or 0 for none
};

}  // namespace sparkinfer
