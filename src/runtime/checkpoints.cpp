#include "runtime/checkpoints.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace sparkinfer {

std::shared_ptr<std::byte[]> Checkpoints::drop_beyond(uint32_t length) {
    std::shared_ptr<std::byte[]> freed;
    for (; !kept_.empty() && kept_.back().length > length; kept_.pop_back()) {
        if (!kept_.back().is_shared) freed = std::move(kept_.back().state);
    }
    return freed;
}

StateCheckpoint* Checkpoints::add(uint32_t length, bool opens_turn) {
    if (!kept_.empty() && kept_.back().length == length) {
        kept_.back().opens_turn |= opens_turn;
        return nullptr;
    }
    kept_.push_back({length, opens_turn});
    if (kept_.size() > capacity_) {
        StateCheckpoint removed = remove(least_useful());
        if (removed.length == length) return nullptr;
        // Recurrent state has one size at every length, and pages already touched copy faster.
        if (!removed.is_shared) kept_.back().state = std::move(removed.state);
    }
    return &kept_.back();
}

std::vector<StateCheckpoint> Checkpoints::share_all() {
    for (StateCheckpoint& kept : kept_) kept.is_shared = true;
    return kept_;
}

std::vector<StateCheckpoint> Checkpoints::share_vital() {
    std::vector<size_t> indices = vital_indices();
    std::ranges::sort(indices);
    std::vector<StateCheckpoint> vital;
    for (const size_t index : indices) {
        kept_[index].is_shared = true;
        vital.push_back(kept_[index]);
    }
    return vital;
}

void Checkpoints::assign(std::vector<StateCheckpoint> checkpoints) {
    kept_ = std::move(checkpoints);
    while (kept_.size() > capacity_) remove(least_useful());
}

std::vector<size_t> Checkpoints::vital_indices() const {
    std::vector<size_t> vital;
    for (size_t index = kept_.size(); index-- > 0 && vital.size() < 2;) {
        if (kept_[index].opens_turn) vital.push_back(index);
    }
    if (!kept_.empty() && !kept_.back().opens_turn) {
        vital.insert(vital.begin() + (vital.empty() ? 0 : 1), kept_.size() - 1);
    }
    return vital;
}

// Tool rounds go first. Then goes the one whose loss leaves the least gap for its distance from the
// end, so that gaps grow with age, as does the work that an edit there costs anyway.
size_t Checkpoints::least_useful() const {
    const std::vector<size_t> vital = vital_indices();
    const auto worth = [&](size_t index) {
        const uint32_t gap = kept_[index + 1].length - (index > 0 ? kept_[index - 1].length : 0);
        const uint32_t distance = kept_.back().length - kept_[index].length;
        return std::pair(kept_[index].opens_turn, static_cast<double>(gap) / distance);
    };
    std::optional<size_t> least;
    for (size_t index = 0; index + 1 < kept_.size(); ++index) {
        if (std::ranges::count(vital, index) != 0) continue;
        if (!least || worth(index) < worth(*least)) least = index;
    }
    return least.value_or(vital.back());
}

StateCheckpoint Checkpoints::remove(size_t index) {
    StateCheckpoint removed = std::move(kept_[index]);
    kept_.erase(kept_.begin() + static_cast<std::ptrdiff_t>(index));
    return removed;
}

}  // namespace sparkinfer
