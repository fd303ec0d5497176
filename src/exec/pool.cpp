#include "exec/pool.h"

#include <algorithm>

namespace sparkinfer::exec {
namespace {

// Drivers allow only some thousands of allocations, and a larger one would waste more of a budget.
uint64_t most_slab_blocks(uint64_t block_bytes) {
    return std::max<uint64_t>((uint64_t{64} << 20) / block_bytes, 1);
}

}  // namespace

Pool::Pool(const DeviceQueue& queue, Budget& budget, uint64_t block_bytes, uint64_t guaranteed)
    : queue_(queue),
      budget_(budget),
      block_bytes_(block_bytes),
      guaranteed_(block_bytes != 0 ? guaranteed : 0) {
    while (capacity_ < guaranteed_) {
        const uint64_t blocks = std::min(guaranteed_ - capacity_, most_slab_blocks(block_bytes));
        add_slab(blocks, budget.take_guaranteed(blocks * block_bytes));
    }
}

void Pool::add_slab(uint64_t blocks, Budget::Charge charge) {
    Slab slab{std::move(charge), queue_.allocate(blocks * block_bytes_),
              std::vector<si_address>(blocks), blocks, blocks};
    for (uint64_t i = 0; i < blocks; ++i)
        slab.free[i] = slab.memory->address + (blocks - 1 - i) * block_bytes_;
    slabs_.push_back(std::move(slab));
    capacity_ += blocks;
}

// By an eighth, or by less if the budget has no room for that.
void Pool::grow() {
    uint64_t blocks = std::clamp<uint64_t>(capacity_ / 8, 1, most_slab_blocks(block_bytes_));
    for (Budget::Charge charge;; blocks /= 2) {
        try {
            charge = budget_.take(blocks * block_bytes_, [&] { return queue_.free_bytes(); });
        } catch (const Error& refusal) {
            if (refusal.status() != SI_OUT_OF_MEMORY || blocks == 1) throw;
            continue;
        }
        return add_slab(blocks, std::move(charge));
    }
}

Block Pool::take(bool is_extra) {
    if (used_ == capacity_ || (is_extra && guaranteed_ + extra_ >= capacity_)) grow();
    Slab& slab = *std::ranges::find_if(slabs_, [](const Slab& each) { return !each.free.empty(); });
    const auto give_back = [this, &slab, is_extra](const si_address* address) {
        slab.free.push_back(*address);
        --used_;
        extra_ -= is_extra ? 1 : 0;
        delete address;
    };
    // If the pointer cannot be made it calls its deleter, so the counts change in between.
    const auto* address = new si_address(slab.free.back());
    if (slab.free.size() == slab.never_used) {
        --slab.never_used;
        slab.charge.touch(block_bytes_);
    }
    slab.free.pop_back();
    ++used_;
    extra_ += is_extra ? 1 : 0;
    return {address, give_back};
}

bool Pool::trim() noexcept {
    const uint64_t before = capacity_;
    for (auto slab = slabs_.end(); slab != slabs_.begin();) {
        --slab;
        if (slab->free.size() != slab->size || capacity_ - slab->size < guaranteed_ + extra_)
            continue;
        capacity_ -= slab->size;
        slab = slabs_.erase(slab);
    }
    return capacity_ != before;
}

}  // namespace sparkinfer::exec
