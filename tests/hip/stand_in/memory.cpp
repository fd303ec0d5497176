// HIP's calls for memory.
#include <algorithm>
#include <cstring>
#include <new>

#include "machine.h"

namespace sparkinfer::hip {

using namespace stand_in;

namespace {

constexpr size_t kGuardBytes = 256;
constexpr std::align_val_t kAlignment{256};
constexpr std::byte kPoison{0xff};

Status allocate(Machine& m, void** memory, size_t bytes, bool pinned) {
    require(bytes != 0, "HIP gives a null pointer for no bytes");
    if (!pinned) {
        size_t& used = m.cards[current_device()].used_bytes;
        if (bytes > m.card_bytes - used) return Status::kOutOfMemory;
        used += bytes;
    }
    auto* const begin = static_cast<std::byte*>(::operator new(bytes + kGuardBytes, kAlignment));
    std::fill_n(begin, bytes + kGuardBytes, kPoison);
    m.allocations[begin] = {current_device(), pinned, bytes};
    *memory = begin;
    return Status::kSuccess;
}

// As in HIP, this first waits for every stream of the memory's device.
void free_memory(Machine& m, void* memory, bool pinned) {
    const auto found = m.allocations.find(static_cast<const std::byte*>(memory));
    require(found != m.allocations.end() && found->second.pinned == pinned,
            "memory must be freed once, by the call that matches its allocation");
    const auto [begin, allocation] = *found;
    for (const auto& [handle, stream] : m.streams.all()) {
        if (stream->device == allocation.device) m.run(*stream);
    }
    require(std::count(begin + allocation.bytes, begin + allocation.bytes + kGuardBytes, kPoison) ==
                kGuardBytes,
            "a kernel must not write past an allocation");
    if (!pinned) m.cards[allocation.device].used_bytes -= allocation.bytes;
    m.allocations.erase(found);
    ::operator delete(memory, kAlignment);
}

// The allocation that holds the range, or null for ordinary host memory.
const Allocation* holder(const Machine& m, const void* memory, size_t bytes) {
    const auto* const first = static_cast<const std::byte*>(memory);
    const auto after = m.allocations.upper_bound(first);
    if (after == m.allocations.begin()) return nullptr;
    const auto& [begin, allocation] = *std::prev(after);
    if (first >= begin + allocation.bytes) return nullptr;
    require(first + bytes <= begin + allocation.bytes, "a range must end within its allocation");
    return &allocation;
}

void require_device_memory(const Machine& m, const void* memory, size_t bytes) {
    const Allocation* const allocation = holder(m, memory, bytes);
    require(allocation != nullptr && !allocation->pinned && allocation->device == current_device(),
            "the device's side of a copy must be memory of the current device");
}

}  // namespace

Status hipMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
    return enter(__func__, [&](Machine& m) {
        *free_bytes = m.card_bytes - m.cards[current_device()].used_bytes;
        *total_bytes = m.card_bytes;
        return Status::kSuccess;
    });
}

Status hipMalloc(void** memory, size_t bytes) {
    return enter(__func__, [&](Machine& m) { return allocate(m, memory, bytes, false); });
}

Status hipFree(void* memory) {
    return release(__func__, [&](Machine& m) { free_memory(m, memory, false); });
}

Status hipHostMalloc(void** memory, size_t bytes, unsigned flags) {
    return enter(__func__, [&](Machine& m) {
        require((flags & kHostMapped) != 0 && (flags & kHostCoherent) != 0,
                "pinned memory that kernels use must be mapped and coherent");
        return allocate(m, memory, bytes, true);
    });
}

Status hipHostFree(void* memory) {
    return release(__func__, [&](Machine& m) { free_memory(m, memory, true); });
}

Status hipMemcpyAsync(void* to, const void* from, size_t bytes, Direction direction,
                      Stream* stream) {
    return enter(__func__, [&](Machine& m) {
        Stream& queue = current(m.streams, stream);
        const bool uploads = direction == Direction::kToDevice;
        require_device_memory(m, uploads ? to : from, bytes);
        const Allocation* const host = holder(m, uploads ? from : to, bytes);
        require(host == nullptr || host->pinned, "the host's side of a copy must be host memory");
        // Ordinary host memory is read, or written, before the call returns.
        if (uploads && host == nullptr) {
            queue.queue.emplace_back(
                [to, staged = std::string(static_cast<const char*>(from), bytes)] {
                    staged.copy(static_cast<char*>(to), staged.size());
                });
            return Status::kSuccess;
        }
        queue.queue.emplace_back([=] { std::memcpy(to, from, bytes); });
        return host == nullptr ? m.run(queue) : Status::kSuccess;
    });
}

Status hipMemsetAsync(void* memory, int value, size_t bytes, Stream* stream) {
    return enter(__func__, [&](Machine& m) {
        require_device_memory(m, memory, bytes);
        current(m.streams, stream).queue.emplace_back([=] { std::memset(memory, value, bytes); });
        return Status::kSuccess;
    });
}

}  // namespace sparkinfer::hip
