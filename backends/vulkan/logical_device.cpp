#include "vulkan/logical_device.h"

#include <algorithm>

#include "platform/error.h"
#include "vulkan/arithmetic.h"
#include "vulkan/pipelines.h"

namespace sparkinfer::vulkan {
namespace {

constexpr uint64_t kArenaBufferBytes = uint64_t{1} << 30;
// Anything above half of this gets memory of its own, so little is taken beyond what was measured.
constexpr uint64_t kSharedBlockBytes = 16 << 20;

Adapter usable_adapter(const Instance& instance, uint32_t index) {
    const std::vector<VkPhysicalDevice> devices = instance.physical_devices();
    if (index >= devices.size()) fail(SI_DEVICE, "there is no Vulkan device ", index);
    Adapter adapter(instance, devices[index]);
    if (adapter.description.unusable[0] != '\0') {
        fail(SI_DEVICE, "cannot use ", adapter.description.name, ": ",
             adapter.description.unusable);
    }
    return adapter;
}

}  // namespace

// Opening a device and compiling its pipelines take seconds, so a second model must find them.
std::shared_ptr<Device> Device::open(uint32_t index) {
    static std::mutex mutex;
    static std::weak_ptr<Device> opened[64];
    if (index >= std::size(opened)) fail(SI_DEVICE, "there is no Vulkan device ", index);
    const std::lock_guard lock(mutex);
    std::shared_ptr<Device> device = opened[index].lock();
    if (!device || device->is_lost_) opened[index] = device = std::make_shared<Device>(index);
    return device;
}

Device::Device(uint32_t index) : adapter_(usable_adapter(instance_, index)) {
    create_device();
    create_allocator();
    pipelines_ = std::make_unique<Pipelines>(*this);
}

Device::~Device() = default;

void Device::create_device() {
    const bool has_matrices = adapter_.matrices.m != 0;
    Features features(has_matrices, adapter_.reduces_matrices);
    features.request();
    std::vector<const char*> extensions;
    if (has_matrices) extensions.push_back(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
    if (adapter_.reduces_matrices) extensions.push_back(VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME);
    if (adapter_.has_budget) extensions.push_back(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    if (adapter_.is_subset) extensions.push_back(kPortabilitySubset);
    const float priority = 0.5F;
    const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                        .queueFamilyIndex = adapter_.queue_family,
                                        .queueCount = 1,
                                        .pQueuePriorities = &priority};
    const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                  .pNext = &features.core,
                                  .queueCreateInfoCount = 1,
                                  .pQueueCreateInfos = &queue,
                                  .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                  .ppEnabledExtensionNames = extensions.data()};
    VkDevice created = nullptr;
    check(instance_.vkCreateDevice(adapter_.handle, &info, nullptr, &created), "open the device");
#define SI_FIND(name) reinterpret_cast<PFN_##name>(instance_.vkGetDeviceProcAddr(created, #name))
    const auto destroy = SI_FIND(vkDestroyDevice);
    handle_ = {created, [destroy](VkDevice device) { destroy(device, nullptr); }};
#define SI_LOAD(name) \
    if (((name) = SI_FIND(name)) == nullptr) fail(SI_DEVICE, "the Vulkan driver lacks " #name);
    SI_DEVICE_CALLS(SI_LOAD)
    vkGetDeviceQueue(created, adapter_.queue_family, 0, &queue_);
}

void Device::create_allocator() {
    const VmaVulkanFunctions calls{.vkGetInstanceProcAddr = instance_.vkGetInstanceProcAddr,
                                   .vkGetDeviceProcAddr = instance_.vkGetDeviceProcAddr};
    const VkAllocationCallbacks callbacks = reserve_.callbacks();
    VmaAllocatorCreateInfo info{.flags = VMA_ALLOCATOR_CREATE_BUFFER_DEVICE_ADDRESS_BIT,
                                .physicalDevice = adapter_.handle,
                                .device = handle(),
                                .preferredLargeHeapBlockSize = kSharedBlockBytes,
                                .pAllocationCallbacks = &callbacks,
                                .pVulkanFunctions = &calls,
                                .instance = instance_.handle(),
                                .vulkanApiVersion = VK_API_VERSION_1_3};
    if (adapter_.has_budget) info.flags |= VMA_ALLOCATOR_CREATE_EXT_MEMORY_BUDGET_BIT;
    VmaAllocator created = nullptr;
    reserve_.refill();
    check(vmaCreateAllocator(&info, &created), "make an allocator");
    allocator_ = {created, vmaDestroyAllocator};
}

void Device::check(VkResult result, const char* action) {
    if (result == VK_ERROR_DEVICE_LOST) is_lost_ = true;
    vulkan::check(result, action);
}

Buffer Device::allocate(uint64_t bytes, Memory memory) {
    const VkBufferCreateInfo info{
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = bytes,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    VmaAllocationCreateInfo wish{.usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE};
    if (memory == Memory::kHost) {
        wish = {.flags =
                    VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT | VMA_ALLOCATION_CREATE_MAPPED_BIT,
                .usage = VMA_MEMORY_USAGE_AUTO_PREFER_HOST,
                .requiredFlags = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT};
    } else if (adapter_.description.kind == SI_DEVICE_DISCRETE) {
        // Spilling to the host's memory would be many times slower, and silent.
        wish.flags = VMA_ALLOCATION_CREATE_WITHIN_BUDGET_BIT;
        wish.requiredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    }
    VkBuffer made = nullptr;
    VmaAllocation allocation = nullptr;
    VmaAllocationInfo result{};
    const std::string action = concat("allocate ", bytes, " bytes");
    {
        const std::lock_guard lock(buffers_mutex_);
        reserve_.refill();
        check(vmaCreateBufferWithAlignment(allocator_.get(), &info, &wish, Arena::kAlignment, &made,
                                           &allocation, &result),
              action.c_str());
    }
    const VkBufferDeviceAddressInfo query{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                          .buffer = made};
    const Address address = vkGetBufferDeviceAddress(handle(), &query);
    const auto release = [this, address, allocation](VkBuffer buffer) {
        const std::lock_guard lock(buffers_mutex_);
        buffers_.erase(address);
        vmaDestroyBuffer(allocator_.get(), buffer, allocation);
    };
    Buffer buffer{address, static_cast<std::byte*>(result.pMappedData), {made, release}};
    const std::lock_guard lock(buffers_mutex_);
    buffers_[address] = made;
    return buffer;
}

BufferPlace Device::locate(Address address) {
    const std::lock_guard lock(buffers_mutex_);
    const auto next = buffers_.upper_bound(address);
    if (next == buffers_.begin()) fail(SI_INTERNAL, "an address lies in no buffer");
    const auto& [start, buffer] = *std::prev(next);
    return {buffer, address - start};
}

VkResult Device::submit(const VkSubmitInfo& submission) {
    const std::lock_guard lock(queue_mutex_);
    return vkQueueSubmit(queue_, 1, &submission, nullptr);
}

Arena::Arena(Device& device, std::span<const uint64_t> sizes) {
    const uint64_t largest = device.adapter().largest_buffer;
    for (size_t first = 0, end = 0; first < sizes.size(); first = end) {
        uint64_t total = 0;
        do {
            places_.push_back(total);
            total += round_up(sizes[end++], kAlignment);
        } while (end < sizes.size() &&
                 total + round_up(sizes[end], kAlignment) <= std::min(largest, kArenaBufferBytes));
        if (total > largest) {
            fail(SI_OUT_OF_MEMORY, "the model needs ", total, " bytes in one piece, but ",
                 device.adapter().description.name, " allows only ", largest);
        }
        buffers_.push_back(device.allocate(std::max(total, kAlignment), Memory::kDevice));
        for (size_t i = first; i < end; ++i) places_[i] += buffers_.back().address;
    }
}

uint64_t Arena::bytes(std::span<const uint64_t> sizes) {
    uint64_t total = 0;
    for (const uint64_t size : sizes) total += round_up(size, kAlignment);
    return total;
}

}  // namespace sparkinfer::vulkan
