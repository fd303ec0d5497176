#include "runtime/prefix_cache.h"

#include <algorithm>

namespace sparkinfer {
namespace {

// An application has a few system prompts. One that writes the time into each has no use for more.
constexpr size_t kMostPrefixes = 8;

std::span<const int32_t> prefix_of(const Job& job) {
    return job.tokens.first(job.prefix_tokens);
}

}  // namespace

std::shared_ptr<Sequence> PrefixCache::find(const Job& job) {
    const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
        return std::ranges::equal(entry.tokens, prefix_of(job));
    });
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return found->sequence;
}

void PrefixCache::keep(const Job& job) {
    if (find(job)) return;
    Entry entry{{prefix_of(job).begin(), prefix_of(job).end()}, make_sequence_()};
    if (!finds_room([&] { entry.sequence->share(*job.sequence); })) return;
    entries_.push_front(std::move(entry));
    if (entries_.size() > kMostPrefixes) entries_.pop_back();
}

bool PrefixCache::give_up_one() noexcept {
    if (entries_.empty()) return false;
    entries_.pop_back();
    return true;
}

const Job* PrefixCache::maker_for(const Job& job, const Job* known) const noexcept {
    const auto found = std::ranges::find_if(makers_, [&](const Job* maker) {
        const JobObserver& other = *maker->observer;
        return (maker == known || std::ranges::equal(prefix_of(*maker), prefix_of(job))) &&
               !other.is_cancelled() && other.has_room() &&
               (!other.is_background() || job.observer->is_background());
    });
    return found != makers_.end() ? *found : nullptr;
}

}  // namespace sparkinfer
