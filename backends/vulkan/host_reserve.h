// Host memory for VMA, which crashes if an allocation of its own fails.
//
// Each call that may allocate follows a refill, and what the system denies it comes from the
// reserve. One thread at a time.
#pragma once

#include <vulkan/vulkan_core.h>

#include <cstddef>
#include <memory>
#include <vector>

namespace sparkinfer::vulkan {

class HostReserve {
public:
    HostReserve() = default;
    HostReserve(const HostReserve&) = delete;
    HostReserve& operator=(const HostReserve&) = delete;
    ~HostReserve() = default;

    // Throws std::bad_alloc if the reserve has been drawn on and cannot be replaced.
    void refill();
    // The driver gets them too. This must outlive what they allocate.
    [[nodiscard]] VkAllocationCallbacks callbacks();

private:
    void* allocate(size_t bytes, size_t alignment) noexcept;

    std::vector<std::unique_ptr<std::byte[]>> chunks_;  // the last is the reserve
    size_t left_ = 0;
};

}  // namespace sparkinfer::vulkan
