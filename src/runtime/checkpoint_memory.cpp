#include "runtime/checkpoint_memory.h"

#include <utility>

#include "platform/cpu_features.h"
#include "platform/error.h"
#include "platform/pages.h"

namespace sparkinfer {

struct CheckpointMemory::Charged {
    static Buffer hold(const std::shared_ptr<Charged>& charged, Buffer memory) {
        charged->memory = std::move(memory);
        charged->charge.touch(UINT64_MAX);
        return {charged, charged->memory.get()};
    }

    std::shared_ptr<exec::Budget> budget;
    exec::Budget::Charge charge;
    Buffer memory = {};
};

std::shared_ptr<CheckpointMemory::Charged> CheckpointMemory::charge(bool is_needed) {
    try {
        return std::make_shared<Charged>(
            Charged{budget_, budget_->take(bytes_, [] { return host_memory().available_bytes; })});
    } catch (const Error& refusal) {
        if (refusal.status() != SI_OUT_OF_MEMORY) throw;
        if (is_needed) note_refusal(refusal.what());
        return nullptr;
    }
}

void CheckpointMemory::expect(size_t count) {
    while (spares_.size() < count) {
        std::shared_ptr<Charged> charged = charge(false);
        if (!charged) return;
        spares_.push_back(std::async([charged = std::move(charged), bytes = bytes_]() mutable {
            return Charged::hold(std::exchange(charged, nullptr), allocate_resident(bytes));
        }));
    }
}

CheckpointMemory::Buffer CheckpointMemory::take() {
    if (spares_.empty()) {
        const std::shared_ptr<Charged> charged = charge(true);
        return charged ? Charged::hold(charged, allocate_resident(bytes_)) : nullptr;
    }
    std::future<Buffer> spare = std::move(spares_.front());
    spares_.pop_front();
    return spare.get();
}

CheckpointMemory::Buffer CheckpointMemory::adopt(Buffer buffer) {
    const std::shared_ptr<Charged> charged = charge(true);
    return charged ? Charged::hold(charged, std::move(buffer)) : nullptr;
}

void CheckpointMemory::recycle(Buffer buffer) {
    if (!buffer || !spares_.empty()) return;
    std::promise<Buffer> ready;
    ready.set_value(std::move(buffer));
    spares_.push_back(ready.get_future());
}

bool CheckpointMemory::give_up_one(bool even_vital) {
    if (!spares_.empty()) {
        spares_.pop_back();
        return true;
    }
    const auto most = std::ranges::max_element(watched_, {}, &Checkpoints::count);
    if (most == watched_.end() || (*most)->count() <= (even_vital ? 0 : Checkpoints::kMostVital))
        return false;
    (*most)->drop_least_useful();
    return true;
}

}  // namespace sparkinfer
