#include "vulkan/host_reserve.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace sparkinfer::vulkan {
namespace {

// VMA's largest need is a block of records, which stays under this for ten thousand buffers. Pages
// that are never drawn on cost nothing.
constexpr size_t kReserveBytes = 1 << 20;

// Lies just before each block.
struct Header {
    void* from_system;  // or null
    size_t bytes;
};

Header& header_of(void* block) {
    return static_cast<Header*>(block)[-1];
}

void release(void* /*reserve*/, void* block) {
    if (block != nullptr) std::free(header_of(block).from_system);
}

}  // namespace

void HostReserve::refill() {
    if (left_ == kReserveBytes) return;
    chunks_.push_back(std::make_unique_for_overwrite<std::byte[]>(kReserveBytes));
    left_ = kReserveBytes;
}

void* HostReserve::allocate(size_t bytes, size_t alignment) noexcept {
    alignment = std::max(alignment, alignof(std::max_align_t));
    size_t room = sizeof(Header) + alignment + bytes;
    void* const from_system = std::malloc(room);
    if (from_system == nullptr && room > left_) return nullptr;
    std::byte* const start = from_system != nullptr ? static_cast<std::byte*>(from_system)
                                                    : &chunks_.back()[left_ -= room];
    void* block = start + sizeof(Header);
    std::align(alignment, bytes, block, room);
    header_of(block) = {from_system, bytes};
    return block;
}

VkAllocationCallbacks HostReserve::callbacks() {
    const auto make = [](void* reserve, size_t bytes, size_t alignment, VkSystemAllocationScope) {
        return static_cast<HostReserve*>(reserve)->allocate(bytes, alignment);
    };
    const auto remake = [](void* reserve, void* old, size_t bytes, size_t alignment,
                           VkSystemAllocationScope) -> void* {
        void* block = nullptr;
        if (bytes != 0) {
            block = static_cast<HostReserve*>(reserve)->allocate(bytes, alignment);
            if (block == nullptr) return nullptr;
            if (old != nullptr) std::memcpy(block, old, std::min(bytes, header_of(old).bytes));
        }
        release(reserve, old);
        return block;
    };
    return {this, make, remake, release};
}

}  // namespace sparkinfer::vulkan
