// A Vulkan device that runs no kernel, so that the module's every call can be failed in little
// time. Each object is a block of memory, so one that leaks is counted.
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "faults/faults.h"

namespace {

constexpr VkDeviceSize kHeapBytes = 1 << 30, kAlignment = 256;

struct Object {
    uint64_t bytes;  // of a buffer or a pipeline cache
    uint64_t address;
};

template <class Handle>
Object& object(Handle handle) {
    return *reinterpret_cast<Object*>(handle);
}

VkResult outcome() {
    const auto fails =
        reinterpret_cast<decltype(&device_call_fails)>(dlsym(RTLD_DEFAULT, "device_call_fails"));
    return fails() ? VK_ERROR_OUT_OF_DEVICE_MEMORY : VK_SUCCESS;
}

template <class Handle>
VkResult make(Handle* handle, uint64_t bytes = 0, uint64_t room = sizeof(Object)) {
    if (const VkResult result = outcome(); result != VK_SUCCESS) return result;
    *handle = static_cast<Handle>(std::calloc(1, std::max(room, sizeof(Object))));
    if (*handle == nullptr) return VK_ERROR_OUT_OF_HOST_MEMORY;
    object(*handle).bytes = bytes;
    return VK_SUCCESS;
}

template <class Visit>
void for_each_link(void* first, const Visit& visit) {
    for (auto* link = static_cast<VkBaseOutStructure*>(first); link != nullptr;
         link = link->pNext) {
        visit(link->sType, static_cast<void*>(link));
    }
}

// As a software device it is spared the known answers, which it could not give.
void get_properties(VkPhysicalDevice /*device*/, VkPhysicalDeviceProperties* properties) {
    *properties = {.apiVersion = VK_API_VERSION_1_3,
                   .deviceType = VK_PHYSICAL_DEVICE_TYPE_CPU,
                   .deviceName = "idle",
                   .limits = {.maxPushConstantsSize = 256,
                              .maxMemoryAllocationCount = 4096,
                              .bufferImageGranularity = 1,
                              .maxComputeSharedMemorySize = 32 << 10,
                              .maxComputeWorkGroupInvocations = 256,
                              .maxComputeWorkGroupSize = {256},
                              .nonCoherentAtomSize = 1}};
}

void get_more_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties2* properties) {
    get_properties(device, &properties->properties);
    for_each_link(properties, [](VkStructureType type, void* link) {
        if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES) {
            auto& v11 = *static_cast<VkPhysicalDeviceVulkan11Properties*>(link);
            v11.subgroupSize = 32;
            v11.subgroupSupportedOperations = VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
            v11.maxMemoryAllocationSize = kHeapBytes;
        } else if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES) {
            static_cast<VkPhysicalDeviceVulkan13Properties*>(link)->maxBufferSize = kHeapBytes;
        }
    });
}

void get_features(VkPhysicalDevice /*device*/, VkPhysicalDeviceFeatures2* features) {
    features->features.shaderInt64 = VK_TRUE;
    for_each_link(features, [](VkStructureType type, void* link) {
        if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES) {
            auto& v12 = *static_cast<VkPhysicalDeviceVulkan12Features*>(link);
            v12.bufferDeviceAddress = v12.scalarBlockLayout = v12.timelineSemaphore = VK_TRUE;
        } else if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES) {
            auto& v13 = *static_cast<VkPhysicalDeviceVulkan13Features*>(link);
            v13.computeFullSubgroups = v13.maintenance4 = VK_TRUE;
            v13.subgroupSizeControl = v13.shaderIntegerDotProduct = VK_TRUE;
        }
    });
}

void get_memory(VkPhysicalDevice /*device*/, VkPhysicalDeviceMemoryProperties* memory) {
    constexpr VkMemoryPropertyFlags kAll = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT |
                                           VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                           VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    *memory = {1, {{kAll, 0}}, 1, {{2 * kHeapBytes, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}};
}

PFN_vkVoidFunction find_function(std::string_view name) {
#define GIVE(function, ...) \
    if (name == #function) return reinterpret_cast<PFN_vkVoidFunction>(PFN_##function{__VA_ARGS__})
#define GIVE_OBJECT(Kind)                                                          \
    GIVE(vkCreate##Kind, [](auto, auto, auto, auto* made) { return make(made); }); \
    GIVE(vkDestroy##Kind, [](auto, auto each, auto) { std::free(each); })
#define GIVE_FALLIBLE(function) GIVE(function, [](auto...) { return outcome(); })
#define GIVE_NOTHING(function) GIVE(function, [](auto...) {})

    GIVE(vkGetDeviceProcAddr, [](auto, const char* each) { return find_function(each); });
    GIVE(vkEnumerateInstanceVersion, [](uint32_t* version) {
        *version = VK_API_VERSION_1_3;
        return VK_SUCCESS;
    });
    GIVE(vkCreateInstance, [](auto, auto, auto* made) { return make(made); });
    GIVE(vkDestroyInstance, [](auto each, auto) { std::free(each); });
    GIVE(vkEnumeratePhysicalDevices, [](auto instance, uint32_t* count, auto* devices) {
        *count = 1;
        if (devices != nullptr) *devices = reinterpret_cast<VkPhysicalDevice>(instance);
        return outcome();
    });
    GIVE(vkEnumerateInstanceExtensionProperties, [](auto, uint32_t* count, auto) {
        *count = 0;
        return outcome();
    });
    GIVE(vkEnumerateDeviceExtensionProperties, [](auto, auto, uint32_t* count, auto) {
        *count = 0;
        return outcome();
    });
    GIVE(vkGetPhysicalDeviceProperties, get_properties);
    GIVE(vkGetPhysicalDeviceProperties2, get_more_properties);
    GIVE(vkGetPhysicalDeviceFeatures2, get_features);
    GIVE(vkGetPhysicalDeviceMemoryProperties, get_memory);
    GIVE(vkGetPhysicalDeviceMemoryProperties2,
         [](auto device, auto* memory) { get_memory(device, &memory->memoryProperties); });
    GIVE(vkGetPhysicalDeviceQueueFamilyProperties, [](auto, uint32_t* count, auto* families) {
        *count = 1;
        if (families != nullptr) *families = {VK_QUEUE_COMPUTE_BIT, 1};
    });
    GIVE(vkCreateDevice, [](auto, auto, auto, auto* made) { return make(made); });
    GIVE(vkDestroyDevice, [](auto each, auto) { std::free(each); });

    GIVE(vkAllocateMemory,
         [](auto, auto* info, auto, auto* made) { return make(made, 0, info->allocationSize); });
    GIVE(vkFreeMemory, [](auto, auto each, auto) { std::free(each); });
    GIVE(vkMapMemory, [](auto, auto memory, auto, auto, auto, void** mapped) {
        *mapped = memory;
        return outcome();
    });
    GIVE(vkCreateBuffer, [](auto, auto* info, auto, auto* made) { return make(made, info->size); });
    GIVE(vkDestroyBuffer, [](auto, auto each, auto) { std::free(each); });
    GIVE(vkGetBufferMemoryRequirements2, [](auto, auto* info, auto* needs) {
        needs->memoryRequirements = {object(info->buffer).bytes, kAlignment, 1};
    });
    GIVE(vkBindBufferMemory, [](auto, auto buffer, auto memory, auto offset) {
        object(buffer).address = reinterpret_cast<uint64_t>(memory) + offset;
        return outcome();
    });
    GIVE(vkGetBufferDeviceAddress, [](auto, auto* info) { return object(info->buffer).address; });

    // Its data changes with every use, so that the file is always written.
    GIVE(vkCreatePipelineCache, [](auto, auto* info, auto, auto* made) {
        return make(made, info->initialDataSize == 1 ? 2 : 1);
    });
    GIVE(vkDestroyPipelineCache, [](auto, auto each, auto) { std::free(each); });
    GIVE(vkGetPipelineCacheData, [](auto, auto cache, size_t* bytes, auto) {
        *bytes = object(cache).bytes;
        return outcome();
    });
    GIVE(vkCreateComputePipelines,
         [](auto, auto, auto, auto, auto, auto* made) { return make(made); });
    GIVE(vkDestroyPipeline, [](auto, auto each, auto) { std::free(each); });
    GIVE(vkAllocateCommandBuffers, [](auto, auto, auto* made) { return make(made); });
    GIVE(vkFreeCommandBuffers, [](auto, auto, auto, auto* each) { std::free(*each); });
    GIVE(vkGetSemaphoreCounterValue, [](auto, auto, uint64_t* reached) {
        *reached = UINT64_MAX;
        return outcome();
    });
    GIVE_OBJECT(CommandPool);
    GIVE_OBJECT(PipelineLayout);
    GIVE_OBJECT(QueryPool);
    GIVE_OBJECT(Semaphore);
    GIVE_OBJECT(ShaderModule);
    GIVE_FALLIBLE(vkBeginCommandBuffer);
    GIVE_FALLIBLE(vkEndCommandBuffer);
    GIVE_FALLIBLE(vkGetQueryPoolResults);
    GIVE_FALLIBLE(vkQueueSubmit);
    GIVE_FALLIBLE(vkWaitSemaphores);
    GIVE_NOTHING(vkCmdBindPipeline);
    GIVE_NOTHING(vkCmdCopyBuffer);
    GIVE_NOTHING(vkCmdDispatchBase);
    GIVE_NOTHING(vkCmdFillBuffer);
    GIVE_NOTHING(vkCmdPipelineBarrier);
    GIVE_NOTHING(vkCmdPushConstants);
    GIVE_NOTHING(vkCmdResetQueryPool);
    GIVE_NOTHING(vkCmdWriteTimestamp);
    GIVE_NOTHING(vkGetDeviceQueue);
    GIVE_NOTHING(vkUnmapMemory);
    return nullptr;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) PFN_vkVoidFunction vkGetInstanceProcAddr(
    VkInstance /*instance*/, const char* name) {
    return find_function(name);
}
