#include "vulkan/vendors.h"

#include <algorithm>
#include <span>

#include "platform/cpu_features.h"

namespace sparkinfer::vulkan {
namespace {

constexpr uint32_t kIntel = 0x8086;
// The graphics of a desktop Ryzen have 2, and a Steam Deck's have 8.
constexpr uint32_t kLeastComputeUnits = 8;

// The driver must have Vulkan 1.3.
struct Properties {
    Properties(const Instance& instance, VkPhysicalDevice device) {
        all.pNext = &v12;
        v12.pNext = &v13;
        if (instance.has_extension(device, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME))
            v13.pNext = &cores;
        instance.vkGetPhysicalDeviceProperties2(device, &all);
    }

    // From Xe2 on, which Lunar Lake and Arc's B-series have, no subgroup has only 8 lanes.
    [[nodiscard]] bool is_older_intel() const {
        return all.properties.vendorID == kIntel && v13.minSubgroupSize < 16;
    }

    VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
    VkPhysicalDeviceVulkan13Properties v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
    VkPhysicalDeviceShaderCoreProperties2AMD cores{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
};

bool is_small(const Properties& gpu) {
    const uint32_t units = gpu.cores.activeComputeUnitCount;
    if (units != 0) return units < kLeastComputeUnits;
    // Intel's drivers do not give the size, but its larger integrated GPUs have a brand.
    const std::string_view name = gpu.all.properties.deviceName;
    const auto is_named = [&](const char* brand) { return name.find(brand) != name.npos; };
    return gpu.is_older_intel() && !is_named("Arc") && !is_named("Iris");
}

// Firmware may set most of the memory aside for the GPU, and the host then never sees it. A lone
// heap proves nothing, since a driver may let it exceed the host's memory that backs it.
bool has_own_memory(const Instance& instance, VkPhysicalDevice device) {
    VkPhysicalDeviceMemoryProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    instance.vkGetPhysicalDeviceMemoryProperties2(device, &all);
    const std::span heaps(all.memoryProperties.memoryHeaps, all.memoryProperties.memoryHeapCount);
    return heaps.size() > 1 && std::ranges::any_of(heaps, [](const VkMemoryHeap& heap) {
               return (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0 &&
                      heap.size > host_memory().installed_bytes;
           });
}

}  // namespace

si_device_kind kind_of(const Instance& instance, VkPhysicalDevice device) {
    VkPhysicalDeviceProperties properties{};
    instance.vkGetPhysicalDeviceProperties(device, &properties);
    if (properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return SI_DEVICE_DISCRETE;
    // A virtual GPU may be anything, so it is used only when asked for.
    if (properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU) return SI_DEVICE_SOFTWARE;
    if (properties.apiVersion < VK_API_VERSION_1_3) return SI_DEVICE_INTEGRATED;
    if (is_small({instance, device})) return SI_DEVICE_SMALL;
    return has_own_memory(instance, device) ? SI_DEVICE_DISCRETE : SI_DEVICE_INTEGRATED;
}

// AMD's own drivers offer them on chips that have no matrix units. Those units came with RDNA 3,
// as did a dot product of signed with unsigned bytes.
bool has_slow_matrices(const Instance& instance, VkPhysicalDevice device) {
    const Properties gpu(instance, device);
    const bool is_amds_own = gpu.v12.driverID == VK_DRIVER_ID_AMD_PROPRIETARY ||
                             gpu.v12.driverID == VK_DRIVER_ID_AMD_OPEN_SOURCE;
    return gpu.is_older_intel() ||
           (is_amds_own &&
            gpu.v13.integerDotProduct4x8BitPackedMixedSignednessAccelerated == VK_FALSE);
}

}  // namespace sparkinfer::vulkan
