// Blocks of one size, such as pages, that are cut from a few large allocations.
//
// Sequences share a block by sharing its pointer, and it returns to the pool when the last one
// drops it. A block can be used again at once, since all work on a device happens in the order of
// its queue.
#pragma once

#include <list>
#include <vector>

#include "exec/budget.h"
#include "exec/device_queue.h"

namespace sparkinfer::exec {

using Block = std::shared_ptr<const si_address>;

inline si_address address_of(const Block& block) {
    return block ? *block : 0;
}

class Pool {
public:
    // Allocates the guaranteed blocks now, and keeps as many for good. It outlives its blocks.
    Pool(const DeviceQueue& queue, Budget& budget, uint64_t block_bytes, uint64_t guaranteed);
    Pool(const Pool&) = delete;
    Pool& operator=(const Pool&) = delete;

    [[nodiscard]] uint64_t block_bytes() const { return block_bytes_; }
    [[nodiscard]] uint64_t used_bytes() const { return used_ * block_bytes_; }

    // A block that `is_extra` never takes the room of a guaranteed one, so that a chat which
    // outgrows its guarantee cannot starve the others. Fails with SI_OUT_OF_MEMORY.
    Block take(bool is_extra = false);
    // Releases the allocations that are empty and not guaranteed, and says whether there were any.
    bool trim() noexcept;

private:
    struct Slab {
        Budget::Charge charge;
        Allocation memory;
        std::vector<si_address> free;  // has room for all, so that returning one cannot fail
        size_t size, never_used;
    };

    void add_slab(uint64_t blocks, Budget::Charge charge);
    void grow();

    const DeviceQueue& queue_;
    Budget& budget_;
    uint64_t block_bytes_, guaranteed_;
    uint64_t capacity_ = 0, used_ = 0, extra_ = 0;
    std::list<Slab> slabs_;
};

}  // namespace sparkinfer::exec
