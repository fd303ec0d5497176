// What a physical device offers, and whether that is enough.
#pragma once

#include "device.h"
#include "vulkan/instance.h"
#include "vulkan/tuning.h"

namespace sparkinfer::vulkan {

// Vulkan's headers name it only among the provisional extensions.
constexpr const char* kPortabilitySubset = "VK_KHR_portability_subset";

// The feature structs, chained. Those of the two extensions for matrices are included on request.
struct Features {
    Features(bool with_matrices, bool with_reductions);
    Features(const Features&) = delete;
    Features& operator=(const Features&) = delete;

    // Sets the features that the kernels need.
    void request();

    VkPhysicalDeviceFeatures2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
    VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
    VkPhysicalDeviceVulkan13Features v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
    VkPhysicalDeviceCooperativeMatrix2FeaturesNV reductions{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV};
};

// If the device is unusable, only `description` is filled.
struct Adapter {
    Adapter(const Instance& instance, VkPhysicalDevice physical);

    [[nodiscard]] Tuning tuning(si_kernels kernels) const;
    // Asks the driver again.
    [[nodiscard]] uint64_t free_bytes(const Instance& instance) const;

    VkPhysicalDevice handle;
    si_device description{};
    VkPhysicalDeviceProperties properties{};
    uint32_t queue_family = 0, timestamp_bits = 0;
    uint32_t lanes = 0, most_threads = 0;
    bool pins_lanes = false;  // a pipeline can be given its subgroup size
    bool has_budget = false;  // VK_EXT_memory_budget
    bool is_subset = false;   // a layer over another API, such as MoltenVK
    bool is_lavapipe = false;
    MatrixShape matrices;
    bool reduces_matrices = false;
    uint64_t largest_buffer = 0;
};

}  // namespace sparkinfer::vulkan
