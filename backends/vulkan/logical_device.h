// An open device, which every model on it shares. Its calls are safe from any thread.
#pragma once

#include <vk_mem_alloc.h>

#include <atomic>
#include <map>
#include <mutex>
#include <span>

#include "vulkan/adapter.h"
#include "vulkan/host_reserve.h"
#include "vulkan/shaders/args.h"

#define SI_DEVICE_CALLS(X)        \
    X(vkAllocateCommandBuffers)   \
    X(vkBeginCommandBuffer)       \
    X(vkCmdBindPipeline)          \
    X(vkCmdCopyBuffer)            \
    X(vkCmdDispatchBase)          \
    X(vkCmdFillBuffer)            \
    X(vkCmdPipelineBarrier)       \
    X(vkCmdPushConstants)         \
    X(vkCmdResetQueryPool)        \
    X(vkCmdWriteTimestamp)        \
    X(vkCreateCommandPool)        \
    X(vkCreateComputePipelines)   \
    X(vkCreatePipelineCache)      \
    X(vkCreatePipelineLayout)     \
    X(vkCreateQueryPool)          \
    X(vkCreateSemaphore)          \
    X(vkCreateShaderModule)       \
    X(vkDestroyCommandPool)       \
    X(vkDestroyPipeline)          \
    X(vkDestroyPipelineCache)     \
    X(vkDestroyPipelineLayout)    \
    X(vkDestroyQueryPool)         \
    X(vkDestroySemaphore)         \
    X(vkDestroyShaderModule)      \
    X(vkEndCommandBuffer)         \
    X(vkFreeCommandBuffers)       \
    X(vkGetBufferDeviceAddress)   \
    X(vkGetDeviceQueue)           \
    X(vkGetPipelineCacheData)     \
    X(vkGetQueryPoolResults)      \
    X(vkGetSemaphoreCounterValue) \
    X(vkQueueSubmit)              \
    X(vkWaitSemaphores)

namespace sparkinfer::vulkan {

class Pipelines;

enum class Memory : uint8_t { kDevice, kHost };

struct Buffer {
    Address address = 0;
    std::byte* mapped = nullptr;  // if it is the host's
    Owned<VkBuffer> handle;
};

struct BufferPlace {
    VkBuffer buffer;
    VkDeviceSize offset;
};

class Device {
public:
    // Gives the device that is open already, unless it was lost.
    static std::shared_ptr<Device> open(uint32_t index);

    explicit Device(uint32_t index);
    ~Device();

    [[nodiscard]] VkDevice handle() const { return handle_.get(); }
    [[nodiscard]] const Adapter& adapter() const { return adapter_; }
    [[nodiscard]] Pipelines& pipelines() const { return *pipelines_; }

    // Fails as vulkan::check does, and remembers if the device was lost.
    void check(VkResult result, const char* action);

    // Calls a vkCreate function. What it makes must not outlive the device.
    template <class Info, class Handle>
    Owned<Handle> create(VkResult (*make)(VkDevice, const Info*, const VkAllocationCallbacks*,
                                          Handle*),
                         void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*),
                         const Info& info, const char* action) {
        Handle made = nullptr;
        check(make(handle(), &info, nullptr, &made), action);
        return {made, [this, destroy](Handle each) { destroy(handle(), each, nullptr); }};
    }

    Buffer allocate(uint64_t bytes, Memory memory);
    [[nodiscard]] BufferPlace locate(Address address);
    [[nodiscard]] VkResult submit(const VkSubmitInfo& submission);
    [[nodiscard]] uint64_t free_bytes() const { return adapter_.free_bytes(instance_); }

    SI_DEVICE_CALLS(SI_DECLARE_CALL)

private:
    void create_device();
    void create_allocator();

    Instance instance_;
    Adapter adapter_;
    Owned<VkDevice> handle_;
    HostReserve reserve_;  // under buffers_mutex_
    Owned<VmaAllocator> allocator_;
    VkQueue queue_ = nullptr;
    std::mutex queue_mutex_, buffers_mutex_;
    std::map<Address, VkBuffer> buffers_;
    std::atomic<bool> is_lost_ = false;
    std::unique_ptr<Pipelines> pipelines_;
};

// Regions of device memory, packed into few buffers.
class Arena {
public:
    static constexpr uint64_t kAlignment = 256;

    Arena(Device& device, std::span<const uint64_t> sizes);

    static uint64_t bytes(std::span<const uint64_t> sizes);
    [[nodiscard]] std::span<const Address> places() const { return places_; }

private:
    std::vector<Buffer> buffers_;
    std::vector<Address> places_;
};

}  // namespace sparkinfer::vulkan
