// The states that a model's chats share: one after each system prompt, with its tools.
//
// A job that finds its prefix here takes it on without copying. Otherwise it computes the prefix as
// its *maker*, and jobs with the same one wait for it instead of repeating the work. A prefix is
// always computed from the start, in the same passes, so it has the same bits whoever made it.
#pragma once

#include <functional>
#include <list>

#include "runtime/job.h"
#include "runtime/sequence.h"

namespace sparkinfer {

// Used by the scheduler's thread alone.
class PrefixCache {
public:
    using MakeSequence = std::function<std::unique_ptr<Sequence>()>;

    explicit PrefixCache(MakeSequence make_sequence) : make_sequence_(std::move(make_sequence)) {}

    // Null if the job's prefix is not here.
    std::shared_ptr<Sequence> find(const Job& job);
    // The job's sequence holds just its prefix. Without the memory to keep that, this does nothing.
    void keep(const Job& job);
    // Gives up the prefix that was used longest ago. The chats that took it keep their pages.
    bool give_up_one() noexcept;

    void add_maker(const Job& job) { makers_.push_back(&job); }
    void remove_maker(const Job& job) noexcept { std::erase(makers_, &job); }
    // A maker of the job's prefix that is worth waiting for, or null. `known` is the last answer.
    [[nodiscard]] const Job* maker_for(const Job& job, const Job* known) const noexcept;

private:
    struct Entry {
        std::vector<int32_t> tokens;
        std::shared_ptr<Sequence> sequence;
    };

    MakeSequence make_sequence_;
    std::list<Entry> entries_;  // the latest used first
    std::vector<const Job*> makers_;
};

}  // namespace sparkinfer
