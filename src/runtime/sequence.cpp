#include "runtime/sequence.h"

#include <algorithm>
#include <utility>

namespace sparkinfer {
namespace {

// One serves a new turn or a second try; the one before it serves an edit of the last message.
constexpr size_t kCheckpointsKept = 2;

}  // namespace

Sequence::Sequence(const DeviceModel& model) : model_(model) {
    call_backend(model.table().create_sequence, model.handle(), &handle_);
}

uint64_t Sequence::most_host_bytes(const DeviceModel& model, uint32_t length) {
    return length * sizeof(int32_t) +
           kCheckpointsKept * model.table().state_bytes(model.handle(), SI_STATE_RECURRENT, length);
}

void Sequence::commit(std::span<const int32_t> tokens) {
    call_backend(model_.table().commit, handle_, static_cast<uint32_t>(tokens.size()));
    tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
}

void Sequence::clear() {
    checkpoints_.clear();
    rewind(0);
}

void Sequence::keep_prefix_of(std::span<const int32_t> prompt) {
    const auto difference = std::ranges::mismatch(tokens_, prompt.first(prompt.size() - 1));
    const auto common = static_cast<uint32_t>(difference.in1 - tokens_.begin());
    if (common == length()) return;
    if (!model_.is_recurrent()) return rewind(common);

    std::erase_if(checkpoints_, [&](const Checkpoint& saved) { return saved.length > common; });
    if (checkpoints_.empty()) return rewind(0);
    const Checkpoint& latest = checkpoints_.back();
    call_backend(model_.table().import_state, handle_, SI_STATE_RECURRENT, latest.length,
                 latest.state.get());
    tokens_.resize(latest.length);
}

void Sequence::checkpoint() {
    if (!checkpoints_.empty() && checkpoints_.back().length == length()) return;
    Checkpoint saved;
    if (checkpoints_.size() == kCheckpointsKept) {
        // Recurrent state has one size at every length, and pages already touched copy faster.
        saved = std::move(checkpoints_.front());
        checkpoints_.erase(checkpoints_.begin());
    } else {
        saved.state = std::make_unique_for_overwrite<std::byte[]>(
            model_.table().state_bytes(model_.handle(), SI_STATE_RECURRENT, length()));
    }
    saved.length = length();
    call_backend(model_.table().export_state, handle_, SI_STATE_RECURRENT, saved.state.get());
    checkpoints_.push_back(std::move(saved));
}

void Sequence::discard() noexcept {
    // The first failure is the one reported. If these fail too, so will the next pass.
    si_error ignored;
    model_.table().commit(handle_, 0, &ignored);
    model_.table().rewind(handle_, 0, &ignored);
    tokens_.clear();
    checkpoints_.clear();
}

void Sequence::rewind(uint32_t length) {
    call_backend(model_.table().rewind, handle_, length);
    tokens_.resize(length);
}

}  // namespace sparkinfer
