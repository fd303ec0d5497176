#include "runtime/prompt_feed.h"

#include <algorithm>

namespace sparkinfer {
namespace {

size_t first_checkpoint(const Job& job, size_t reused) {
    if (job.checkpoint_at < reused) return 0;
    const size_t earlier = job.earlier_checkpoint_at;
    const bool gains = earlier >= reused + kLeastCheckpointGain && earlier < job.checkpoint_at;
    return gains ? earlier : job.checkpoint_at;
}

}  // namespace

// What the sequence keeps never depends on what other chats have left to share, and so neither do
// the reply's bits. A little of the prefix is given up for the chance to share it, but most of it
// is not.
PromptFeed::Phase PromptFeed::rewind() {
    if (job_.start == JobStart::kAfresh) job_.sequence->clear();
    if (job_.start != JobStart::kReuse) return Phase::kRunning;
    job_.sequence->keep_prefix_of(job_.tokens);
    if (job_.sequence->length() >= job_.prefix_tokens / 2) return Phase::kRunning;
    job_.sequence->clear();
    return Phase::kSeekingPrefix;
}

PromptFeed::Phase PromptFeed::seek_prefix() {
    if (const std::shared_ptr<Sequence> shared = prefixes_.find(job_)) {
        job_.sequence->share(*shared);
        return Phase::kRunning;
    }
    awaited_maker_ = prefixes_.maker_for(job_, awaited_maker_);
    if (awaited_maker_ != nullptr) return Phase::kSeekingPrefix;
    prefixes_.add_maker(job_);
    return Phase::kMakingPrefix;
}

bool PromptFeed::find_start() {
    if (phase_ == Phase::kNew) phase_ = rewind();
    if (phase_ == Phase::kSeekingPrefix) phase_ = seek_prefix();
    if (phase_ == Phase::kSeekingPrefix) return false;
    if (job_.start != JobStart::kReuse) return true;
    reused = processed = taken = job_.sequence->length();
    if (model_.needs_checkpoints())
        next_checkpoint_ = first_checkpoint(job_, std::max(reused, job_.prefix_tokens));
    if (next_checkpoint_ != 0)
        job_.sequence->expect_checkpoints(next_checkpoint_ == job_.checkpoint_at ? 1 : 2);
    return true;
}

size_t PromptFeed::prepare_slice() {
    if (phase_ == Phase::kMakingPrefix && taken == job_.prefix_tokens) {
        // Other chats must not get a prefix whose pass may yet fail.
        if (processed != taken) return 0;
        phase_ = Phase::kRunning;
        leave();
        prefixes_.keep(job_);
    }
    if (next_checkpoint_ != 0 && taken == next_checkpoint_) {
        const bool is_earlier = taken < job_.checkpoint_at;
        next_checkpoint_ = is_earlier ? job_.checkpoint_at : 0;
        job_.sequence->checkpoint(is_earlier || job_.checkpoint_opens_turn, !is_earlier);
    }
    size_t end = next_checkpoint_ != 0 ? next_checkpoint_ : job_.tokens.size();
    if (taken < job_.prefix_tokens) end = job_.prefix_tokens;
    return std::min<size_t>(end - taken, model_.max_rows());
}

}  // namespace sparkinfer
