#include "runtime/device_sequence.h"

#include <algorithm>
#include <utility>

#include "common/guard.h"
#include "exec/state_store.h"

namespace sparkinfer {

bool SequenceHome::give_up_snapshot() noexcept {
    if (snapshot_owner != nullptr) snapshot_owner->finish_checkpoint();
    return std::exchange(snapshot, nullptr) != nullptr;
}

DeviceSequence::DeviceSequence(SequenceHome& home)
    : home_(home), sequence_(home.model.create_sequence()), checkpoints_(home.most_checkpoints) {
    home.checkpoints.watch(checkpoints_);
}

void DeviceSequence::set_bias(std::span<const float> bias) {
    home_.reclaimer.make_room_for([&] { sequence_->set_bias(bias); });
}

void DeviceSequence::reserve(size_t rows) {
    if (plan_for(rows) == reserved_plan_ && length() + rows <= reserved_length_) return;
    reserved_length_ = 0;
    home_.reclaimer.make_room_for([&] { sequence_->reserve(static_cast<uint32_t>(rows)); });
    reserved_plan_ = plan_for(rows);
    reserved_length_ = exec::pages_for(length() + rows) * SI_PAGE_TOKENS;
}

void DeviceSequence::rest() {
    reserved_length_ = 0;
    sequence_->rest();
}

// A sliding window can often go back by itself. A checkpoint close by still comes first, since it
// serves a chat that was saved and reopened too, and the two then cut their prompts alike.
void DeviceSequence::go_back(size_t length) {
    if (length >= this->length()) return;
    const auto kept = static_cast<uint32_t>(length);
    reserved_length_ = 0;
    home_.checkpoints.recycle(checkpoints_.drop_beyond(kept));
    const bool can_rewind = sequence_->can_rewind_to(kept);
    const StateCheckpoint* latest = checkpoints_.latest();
    if (latest == nullptr) return sequence_->rewind(can_rewind ? kept : 0);
    if (can_rewind && (latest->length == kept || kept - latest->length > kLeastCheckpointGain))
        return sequence_->rewind(kept);
    // Making room may drop the checkpoint from the list.
    const StateCheckpoint target = *latest;
    home_.reclaimer.make_room_for([&] {
        sequence_->import_state(exec::kCheckpointState, target.length,
                                {target.state.get(), home_.checkpoints.bytes()});
    });
}

void DeviceSequence::export_checkpoint(exec::Sequence& source, bool opens_turn) {
    StateCheckpoint* added = checkpoints_.add(source.length(), opens_turn);
    if (added == nullptr) return;
    if (!added->state) added->state = home_.checkpoints.take();
    if (!added->state) return static_cast<void>(checkpoints_.drop_beyond(source.length() - 1));
    source.export_state(exec::kCheckpointState, {added->state.get(), home_.checkpoints.bytes()});
    expect_checkpoints(1);
}

// On the CPU the further copy of the state that a snapshot causes would cost as much as it saves.
void DeviceSequence::begin_checkpoint(bool opens_turn) {
    if (!home_.model.is_asynchronous()) return checkpoint(opens_turn);
    if (home_.snapshot_owner != nullptr) home_.snapshot_owner->finish_checkpoint();
    if (!home_.snapshot) home_.snapshot = home_.model.create_sequence();
    reserved_length_ = 0;
    if (!finds_room([&] { home_.snapshot->share(*sequence_); })) {
        home_.snapshot.reset();
        return checkpoint(opens_turn);
    }
    home_.snapshot_owner = this;
    snapshot_opens_turn_ = opens_turn;
}

void DeviceSequence::finish_checkpoint() noexcept {
    if (home_.snapshot_owner != this) return;
    si_error failure;
    if (guarded(&failure, [&] { export_checkpoint(*home_.snapshot, snapshot_opens_turn_); }) !=
        SI_OK) {
        checkpoints_.drop_beyond(home_.snapshot->length() - 1);
        guarded(&failure, [&] { home_.checkpoints.note_refusal(failure.message); });
    }
    empty_snapshot();
}

void DeviceSequence::empty_snapshot() noexcept {
    if (home_.snapshot_owner != this) return;
    home_.snapshot_owner = nullptr;
    si_error ignored;
    if (guarded(&ignored, [&] { home_.snapshot->rewind(0); }) != SI_OK) home_.snapshot.reset();
}

void DeviceSequence::expect_checkpoints(size_t count) {
    home_.checkpoints.expect(std::min(count, checkpoints_.room()));
}

void DeviceSequence::share(DeviceSequence& source) {
    reserved_length_ = source.reserved_length_ = 0;
    checkpoints_.release();
    home_.reclaimer.make_room_for([&] { sequence_->share(*source.sequence_); });
    checkpoints_.assign(source.checkpoints_.share_all());
}

void DeviceSequence::import_from(std::span<const std::byte> image, size_t length,
                                 std::vector<StateCheckpoint> checkpoints) {
    reserved_length_ = 0;
    checkpoints_.release();
    home_.reclaimer.make_room_for(
        [&] { sequence_->import_state(exec::kWholeState, static_cast<uint32_t>(length), image); });
    for (StateCheckpoint& each : checkpoints)
        each.state = home_.checkpoints.adopt(std::move(each.state));
    std::erase_if(checkpoints, [](const StateCheckpoint& each) { return !each.state; });
    checkpoints_.assign(std::move(checkpoints));
}

void DeviceSequence::discard() noexcept {
    // The first failure is the one reported. If these fail too, so will the next pass.
    si_error ignored;
    guarded(&ignored, [&] { sequence_->commit(0); });
    guarded(&ignored, [&] { sequence_->rewind(0); });
    guarded(&ignored, [&] { rest(); });
    empty_snapshot();
    checkpoints_.release();
}

}  // namespace sparkinfer
