// One sequence's caches and recurrent state. Committing is bookkeeping alone: the next pass acts on
// it.
#pragma once

#include "gpu/driver.h"
#include "gpu/memory_plan.h"

namespace sparkinfer::gpu {

uint64_t state_bytes(const SequencePlan& plan, uint32_t parts, uint32_t length);

class Sequence {
public:
    Sequence(Driver& driver, const SequencePlan& plan, uint32_t capacity);

    [[nodiscard]] uint32_t length() const { return length_; }
    [[nodiscard]] uint8_t* memory() const { return static_cast<uint8_t*>(memory_.get()); }
    // Whether committed rows are still only in the log.
    [[nodiscard]] bool has_logged_rows() const { return logged_rows_ != 0 && plan_.log.bytes != 0; }

    // On the device, or null.
    [[nodiscard]] const float* bias() const;
    void set_bias(const float* bias);

    // Throws unless a pass may append `rows` rows at `position`.
    void require_room(uint32_t position, uint32_t rows) const;
    // For a pass that is about to be queued. With no rows, that pass only replays the log.
    Span stage(uint32_t first_row, uint32_t rows, bool wide);
    void commit(uint32_t rows);

    void rewind(uint32_t length);
    // The log must have been replayed.
    void export_state(uint32_t parts, uint8_t* data) const;
    void import_state(uint32_t parts, uint32_t length, const uint8_t* data);

private:
    void require_nothing_staged() const;
    [[nodiscard]] DeltaState* state(uint32_t which) const;

    Driver& driver_;
    const SequencePlan& plan_;
    uint32_t capacity_;
    Resource memory_;
    uint32_t length_ = 0, current_state_ = 0;
    uint32_t staged_rows_ = 0, logged_rows_ = 0;
    bool staged_wide_ = false, is_biased_ = false;
};

}  // namespace sparkinfer::gpu
