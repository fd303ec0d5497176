#include "runtime/sequence.h"

#include <algorithm>
#include <utility>

#include "platform/pages.h"

namespace sparkinfer {

Sequence::Sequence(const DeviceModel& model, size_t most_checkpoints)
    : model_(model), checkpoints_(most_checkpoints) {
    call_backend(model.table().create_sequence, model.handle(), &handle_);
}

void Sequence::commit(std::span<const int32_t> tokens) {
    call_backend(model_.table().commit, handle_, static_cast<uint32_t>(tokens.size()));
    tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
}

void Sequence::clear() {
    checkpoints_.drop_beyond(0);
    rewind(0);
}

void Sequence::keep_prefix_of(std::span<const int32_t> prompt) {
    const auto difference = std::ranges::mismatch(tokens_, prompt.first(prompt.size() - 1));
    const auto common = static_cast<uint32_t>(difference.in1 - tokens_.begin());
    if (common == length()) return;
    if (!model_.is_recurrent()) return rewind(common);

    if (Buffer freed = checkpoints_.drop_beyond(common); freed && spares_.empty()) {
        std::promise<Buffer> ready;
        ready.set_value(std::move(freed));
        spares_.push_back(ready.get_future());
    }
    const StateCheckpoint* latest = checkpoints_.latest();
    if (latest == nullptr) return rewind(0);
    call_backend(model_.table().import_state, handle_, SI_STATE_RECURRENT, latest->length,
                 latest->state.get());
    tokens_.resize(latest->length);
}

void Sequence::checkpoint(bool opens_turn) {
    StateCheckpoint* added = checkpoints_.add(length(), opens_turn);
    if (added == nullptr) return;
    if (!added->state && !spares_.empty()) {
        std::future<Buffer> spare = std::move(spares_.front());
        spares_.pop_front();
        added->state = spare.get();
    }
    if (!added->state) added->state = allocate_resident(model_.state_bytes(SI_STATE_RECURRENT, 0));
    call_backend(model_.table().export_state, handle_, SI_STATE_RECURRENT, added->state.get());
    expect_checkpoints(1);
}

void Sequence::expect_checkpoints(size_t count) {
    while (spares_.size() < std::min(count, checkpoints_.room())) {
        spares_.push_back(std::async(allocate_resident, model_.state_bytes(SI_STATE_RECURRENT, 0)));
    }
}

void Sequence::free_checkpoints() noexcept {
    checkpoints_.drop_beyond(0);
    spares_.clear();
}

void Sequence::export_to(WarmState& state, WhichCheckpoints which) {
    state.tokens = tokens_;
    state.checkpoints =
        which == WhichCheckpoints::kAll ? checkpoints_.share_all() : checkpoints_.share_vital();
    call_backend(model_.table().export_state, handle_, kWholeState, state.exported.data());
}

void Sequence::import_from(WarmState& state) {
    try {
        tokens_ = std::move(state.tokens);
        checkpoints_.assign(std::move(state.checkpoints));
        spares_.resize(std::min(spares_.size(), checkpoints_.room()));
        call_backend(model_.table().import_state, handle_, kWholeState, length(),
                     state.exported.data());
    } catch (...) {
        discard();
        throw;
    }
}

void Sequence::discard() noexcept {
    // The first failure is the one reported. If these fail too, so will the next pass.
    si_error ignored;
    model_.table().commit(handle_, 0, &ignored);
    model_.table().rewind(handle_, 0, &ignored);
    tokens_.clear();
    checkpoints_.drop_beyond(0);
}

void Sequence::rewind(uint32_t length) {
    call_backend(model_.table().rewind, handle_, length);
    tokens_.resize(length);
}

}  // namespace sparkinfer
