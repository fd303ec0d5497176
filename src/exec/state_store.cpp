#include "exec/state_store.h"

#include <algorithm>
#include <bit>

#include "common/plan_facts.h"
#include "exec/model.h"

namespace sparkinfer::exec {
namespace {

// A pass reads one copy of the recurrent state and writes another.
constexpr uint64_t kStateCopies = 2;
constexpr uint32_t kLeastIndexRoom = 1024;

// A window holds its margin and the widest pass too, and may start and end within a page.
uint64_t most_pages(const PageGroup& group, const si_model_desc& desc, uint32_t tokens) {
    const uint32_t window =
        pages_for(uint64_t{group.window} + kWindowMargin + longest_run(desc)) + 1;
    return group.window != 0 ? std::min(window, pages_for(tokens)) : pages_for(tokens);
}

// While an index doubles, its old half is still there.
uint64_t small_bytes(const StateSpec& spec, const si_model_desc& desc, Stash stash,
                     uint32_t tokens) {
    return IndexLayout(spec, tokens).bytes * 3 / 2 + sizeof(int32_t) +
           sizeof(float) * vocabulary_of(desc.plans[0]) + stash.bytes();
}

}  // namespace

IndexLayout::IndexLayout(const StateSpec& spec, uint32_t least_tokens)
    : room(std::bit_ceil(std::max(least_tokens, kLeastIndexRoom))),
      tokens_offset(sizeof(si_address) * spec.groups.size() * pages_for(room)),
      bytes(tokens_offset + sizeof(int32_t) * (uint64_t{room} + 1)) {}

uint64_t sequence_bytes(const StateSpec& spec, const si_model_desc& desc, Stash stash,
                        uint32_t tokens) {
    uint64_t bytes =
        kStateCopies * spec.state_bytes + spec.log_bytes + small_bytes(spec, desc, stash, tokens);
    for (const PageGroup& group : spec.groups)
        bytes += most_pages(group, desc, tokens) * group.page_bytes;
    return bytes;
}

uint64_t staging_bytes(const StateSpec& spec) {
    uint64_t bytes = 0;
    for (const PlacedPart& part : spec.parts)
        bytes =
            std::max(bytes, part.is_recurrence() ? part.bytes : spec.groups[part.group].page_bytes);
    return bytes;
}

StateStore::StateStore(const DeviceQueue& device_queue, const si_model_desc& desc,
                       Stash sequence_stash, Guarantee guarantee, Budget& budget)
    : queue(device_queue),
      spec(desc, queue.traits().state_form),
      stash(sequence_stash),
      budget_(budget),
      guaranteed_pages_(pages_for(guarantee.tokens)),
      small_allowance_(guarantee.sequences * small_bytes(spec, desc, stash, guarantee.tokens)),
      small_charge_(budget.take_guaranteed(small_allowance_)),
      states_(queue, budget, spec.state_bytes, kStateCopies * guarantee.sequences),
      logs_(queue, budget, spec.log_bytes, guarantee.sequences) {
    // A lone sequence has nobody to starve, so all its pages count alike.
    if (guarantee.sequences <= 1) guaranteed_pages_ = UINT32_MAX;
    for (const PageGroup& group : spec.groups) {
        pages_.emplace_back(queue, budget, group.page_bytes,
                            guarantee.sequences * most_pages(group, desc, guarantee.tokens));
    }
}

// One pool's empty allocations may be all that another lacks.
template <class Take>
auto StateStore::take_or_trim(const Take& take) {
    try {
        return take();
    } catch (const Error& refusal) {
        if (refusal.status() != SI_OUT_OF_MEMORY || !trim()) throw;
    }
    return take();
}

Block StateStore::take(Pool& pool, bool is_extra) {
    return take_or_trim([&] { return pool.take(is_extra); });
}

Block StateStore::take_page(uint32_t group, uint32_t index) {
    return take(pages_[group], spec.groups[group].window == 0 && index >= guaranteed_pages_);
}

Block StateStore::take_index(const IndexLayout& layout) {
    // It is beyond the guarantee if half its room would have been enough for that.
    return take_small(layout.bytes, layout.room > kLeastIndexRoom &&
                                        pages_for(layout.room / 2) >= guaranteed_pages_);
}

Block StateStore::take_small(uint64_t bytes, bool is_extra) {
    struct Small {
        ~Small() { *allowance += allowed; }

        uint64_t* allowance = nullptr;
        uint64_t allowed = 0;
        Budget::Charge charge = {};
        Allocation memory = {};
    };
    const auto small = std::make_shared<Small>();
    small->allowance = &small_allowance_;
    if (!is_extra && bytes <= small_allowance_) {
        small_allowance_ -= small->allowed = bytes;
    } else {
        small->charge =
            take_or_trim([&] { return budget_.take(bytes, [&] { return queue.free_bytes(); }); });
        small->charge.touch(bytes);
    }
    small->memory = queue.allocate(bytes);
    return {small, &small->memory->address};
}

const si_block& StateStore::staging() {
    if (!staging_) staging_ = queue.allocate(staging_bytes(spec), true);
    return *staging_;
}

uint64_t StateStore::used_bytes() const {
    uint64_t bytes = states_.used_bytes() + logs_.used_bytes();
    for (const Pool& pool : pages_) bytes += pool.used_bytes();
    return bytes;
}

bool StateStore::trim() noexcept {
    bool has_freed = states_.trim();
    has_freed |= logs_.trim();
    for (Pool& pool : pages_) has_freed |= pool.trim();
    return has_freed;
}

}  // namespace sparkinfer::exec
