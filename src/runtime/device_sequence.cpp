#include "runtime/device_sequence.h"

#include <algorithm>
#include <utility>

#include "platform/pages.h"
#include "runtime/warm_state.h"

namespace sparkinfer {

DeviceSequence::DeviceSequence(const DeviceModel& model, size_t most_checkpoints)
    : model_(model), checkpoints_(most_checkpoints) {
    call_backend(model.table().create_sequence, model.handle(), &handle_);
}

void DeviceSequence::set_bias(std::span<const float> bias) {
    call_backend(model_.table().set_bias, handle_, bias.empty() ? nullptr : bias.data());
}

void DeviceSequence::commit(size_t rows) {
    call_backend(model_.table().commit, handle_, static_cast<uint32_t>(rows));
    length_ += static_cast<uint32_t>(rows);
}

void DeviceSequence::go_back(size_t length) {
    if (length >= length_) return;
    auto kept = static_cast<uint32_t>(length);
    if (Buffer freed = checkpoints_.drop_beyond(kept); freed && spares_.empty()) {
        std::promise<Buffer> ready;
        ready.set_value(std::move(freed));
        spares_.push_back(ready.get_future());
    }
    if (const StateCheckpoint* latest = checkpoints_.latest()) {
        kept = latest->length;
        call_backend(model_.table().import_state, handle_, SI_STATE_RECURRENT, kept,
                     latest->state.get());
    } else {
        if (model_.is_recurrent()) kept = 0;
        call_backend(model_.table().rewind, handle_, kept);
    }
    length_ = kept;
}

void DeviceSequence::checkpoint(bool opens_turn) {
    StateCheckpoint* added = checkpoints_.add(length_, opens_turn);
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

void DeviceSequence::expect_checkpoints(size_t count) {
    while (spares_.size() < std::min(count, checkpoints_.room())) {
        spares_.push_back(std::async(allocate_resident, model_.state_bytes(SI_STATE_RECURRENT, 0)));
    }
}

void DeviceSequence::free_checkpoints() noexcept {
    checkpoints_.drop_beyond(0);
    spares_.clear();
}

void DeviceSequence::export_to(std::span<std::byte> exported) {
    call_backend(model_.table().export_state, handle_, kWholeState, exported.data());
}

void DeviceSequence::import_from(std::span<const std::byte> exported, size_t length,
                                 std::vector<StateCheckpoint> checkpoints) {
    length_ = static_cast<uint32_t>(length);
    checkpoints_.assign(std::move(checkpoints));
    spares_.resize(std::min(spares_.size(), checkpoints_.room()));
    call_backend(model_.table().import_state, handle_, kWholeState, length_, exported.data());
}

void DeviceSequence::discard() noexcept {
    // The first failure is the one reported. If these fail too, so will the next pass.
    si_error ignored;
    model_.table().commit(handle_, 0, &ignored);
    model_.table().rewind(handle_, 0, &ignored);
    length_ = 0;
    checkpoints_.drop_beyond(0);
}

}  // namespace sparkinfer
