#include "split/nccl.h"

#include <mutex>
#include <thread>

#include "common/plan_facts.h"
#include "platform/threads.h"
#include "split/bind.h"
#include "split/rank.h"

namespace sparkinfer::split {
namespace {

constexpr int kFloat32 = 7, kSum = 0;

}  // namespace

Nccl::Nccl(const std::string& library, std::span<const uint32_t> devices) : library_(library) {
    library_.keep_loaded();
    int (*init_all)(Communicator*, int count, const int* devices) = nullptr;
    bind(library_, "ncclCommInitAll", init_all);
    bind(library_, "ncclGetErrorString", error_string_);
    bind(library_, "ncclAllReduce", all_reduce_);
    bind(library_, "ncclAllGather", all_gather_);
    bind(library_, "ncclGroupStart", group_start_);
    bind(library_, "ncclGroupEnd", group_end_);
    bind(library_, "ncclCommAbort", abort_);
    bind(library_, "ncclCommDestroy", destroy_);
    const std::vector<int> ordinals(devices.begin(), devices.end());
    communicators_.resize(devices.size());
    check(init_all(communicators_.data(), static_cast<int>(ordinals.size()), ordinals.data()),
          "joining the devices");
}

Nccl::~Nccl() {
    for (Communicator communicator : communicators_) destroy_(communicator);
}

void Nccl::check(int result, const char* doing) const {
    if (result != 0)
        fail(SI_DEVICE, "the collective library failed in ", doing, ": ", error_string_(result));
}

void Nccl::queue(uint32_t rank, const exec::Trade& trade) {
    const std::shared_lock lock(mutex_);
    const size_t ranks = communicators_.size();
    if (ranks == 0) fail(kAbandoned, "another rank failed");
    Communicator own = communicators_[rank];
    const auto as_group = [&](size_t count, const auto& call) {
        check(group_start_(), "an exchange");
        int result = 0;
        for (size_t i = 0; i < count && result == 0; ++i) result = call(i);
        const int ended = group_end_();
        check(result != 0 ? result : ended, "an exchange");
    };
    if (is_gather(trade)) {
        const size_t width = input_width(trade, 0);
        return as_group(trade.rows, [&](size_t row) {
            return all_gather_(trade.inputs[0] + row * width,
                               trade.outputs[0] + row * width * ranks, width, kFloat32, own,
                               trade.stream);
        });
    }
    // The order of a sum follows the message's size, so a narrow pass sends each row by itself.
    const size_t step = !is_wide(*trade.plan) && ranks > 2 ? 1 : trade.rows;
    for (size_t row = 0; row < trade.rows; row += step) {
        as_group(trade.op->input_count, [&](size_t i) {
            const size_t width = input_width(trade, i);
            return all_reduce_(trade.inputs[i] + row * width, trade.outputs[i] + row * width,
                               step * width, kFloat32, kSum, own, trade.stream);
        });
    }
}

// Each abort may wait for the other ranks' to begin.
void Nccl::call_off() noexcept {
    const std::unique_lock lock(mutex_);
    std::vector<std::jthread> aborts;
    for (Communicator communicator : communicators_) {
        try {
            aborts.reserve(communicators_.size());
            aborts.push_back(start_thread([this, communicator] { abort_(communicator); }));
        } catch (const std::exception&) {
            abort_(communicator);
        }
    }
    communicators_.clear();
}

}  // namespace sparkinfer::split
