// The memory that all of a model's sequences draw from: a pool for each size of block, and single
// allocations for the small things whose sizes vary.
#pragma once

#include <deque>

#include "common/state_spec.h"
#include "exec/pool.h"

namespace sparkinfer::exec {

// A ring of F32 rows in each sequence, for copy_rows. It is no part of the sequence's state.
struct Stash {
    uint32_t rows = 0, width = 0;

    [[nodiscard]] uint64_t bytes() const { return sizeof(float) * rows * width; }
};

// Memory that is taken at load: enough for so many sequences of so many tokens each.
struct Guarantee {
    uint32_t sequences = 0, tokens = 0;
};

constexpr uint32_t pages_for(uint64_t tokens) {
    return static_cast<uint32_t>((tokens + SI_PAGE_TOKENS - 1) / SI_PAGE_TOKENS);
}

// A sequence's index is its page table, the token last sampled and its tokens. Its room doubles.
struct IndexLayout {
    IndexLayout() = default;
    IndexLayout(const StateSpec& spec, uint32_t least_tokens);

    uint32_t room = 0;  // in tokens
    uint64_t tokens_offset = 0, bytes = 0;
};

// The most that one sequence of so many tokens takes, in the middle of any pass.
uint64_t sequence_bytes(const StateSpec& spec, const si_model_desc& desc, Stash stash,
                        uint32_t tokens);
// The host memory through which state is exported and imported.
uint64_t staging_bytes(const StateSpec& spec);

class StateStore {
public:
    StateStore(const DeviceQueue& device_queue, const si_model_desc& desc, Stash sequence_stash,
               Guarantee guarantee, Budget& budget);

    // These fail with SI_OUT_OF_MEMORY.
    Block take_page(uint32_t group, uint32_t index);
    Block take_state() { return take(states_, false); }
    Block take_log() { return take(logs_, false); }
    Block take_index(const IndexLayout& layout);
    Block take_small(uint64_t bytes, bool is_extra = false);

    [[nodiscard]] const si_block& staging();
    // The size of the pages, states and logs that sequences hold.
    [[nodiscard]] uint64_t used_bytes() const;
    // Releases what no sequence holds and the guarantee does not cover.
    bool trim() noexcept;

    const DeviceQueue& queue;
    const StateSpec spec;
    const Stash stash;

private:
    Block take(Pool& pool, bool is_extra);
    template <class Take>
    auto take_or_trim(const Take& take);

    Budget& budget_;
    uint32_t guaranteed_pages_;  // of one sequence
    uint64_t small_allowance_;   // what is left of the guarantee for small allocations
    Budget::Charge small_charge_;
    std::deque<Pool> pages_;  // by group
    Pool states_, logs_;
    Allocation staging_;
};

}  // namespace sparkinfer::exec
