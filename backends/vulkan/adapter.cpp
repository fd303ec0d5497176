#include "vulkan/adapter.h"

#include <algorithm>
#include <span>

#include "common/guard.h"
#include "platform/cpu_features.h"
#include "vulkan/vendors.h"

namespace sparkinfer::vulkan {
namespace {

constexpr uint32_t kLeastThreads = 256;
constexpr uint32_t kLeastSharedBytes = 32 << 10, kLargeTileBytes = 38 << 10;
constexpr uint64_t kDriverBytes = 128 << 20;      // NVIDIA's takes 74 MiB on an H200
constexpr uint64_t kDriverHostBytes = 352 << 20;  // NVIDIA's, as it compiles pipelines

struct NeededFeature {
    VkBool32* flag;
    const char* name;
};

std::vector<NeededFeature> needed_features(Features& features) {
#define SI_FEATURE(group, name) \
    { &features.group.name, #name }
    return {SI_FEATURE(core.features, shaderInt64), SI_FEATURE(v12, bufferDeviceAddress),
            SI_FEATURE(v12, scalarBlockLayout),     SI_FEATURE(v12, timelineSemaphore),
            SI_FEATURE(v13, computeFullSubgroups),  SI_FEATURE(v13, maintenance4),
            SI_FEATURE(v13, subgroupSizeControl),   SI_FEATURE(v13, shaderIntegerDotProduct)};
}

std::vector<VkBool32*> matrix_features(Features& features) {
    return {&features.matrices.cooperativeMatrix, &features.v12.shaderFloat16,
            &features.v12.vulkanMemoryModel, &features.v12.vulkanMemoryModelDeviceScope};
}

std::vector<VkBool32*> reduction_features(Features& features) {
    return {&features.reductions.cooperativeMatrixReductions,
            &features.reductions.cooperativeMatrixConversions,
            &features.reductions.cooperativeMatrixPerElementOperations};
}

bool has_all(const std::vector<VkBool32*>& flags) {
    return std::ranges::all_of(flags, [](const VkBool32* flag) { return *flag == VK_TRUE; });
}

void require(bool condition, const auto&... reason) {
    if (!condition) fail(SI_UNSUPPORTED, reason...);
}

// A discrete device has its largest heap of its own. Any other may use them all.
void measure_memory(const Instance& instance, Adapter& adapter) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 memory{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                             adapter.has_budget ? &budget : nullptr};
    instance.vkGetPhysicalDeviceMemoryProperties2(adapter.handle, &memory);
    si_device& device = adapter.description;
    if (device.kind != SI_DEVICE_SOFTWARE) device.driver_bytes = kDriverBytes;
    device.driver_host_bytes = kDriverHostBytes;
    for (uint32_t i = 0; i < memory.memoryProperties.memoryHeapCount; ++i) {
        const VkMemoryHeap& heap = memory.memoryProperties.memoryHeaps[i];
        // Without a budget, the allocator allows four fifths.
        const uint64_t allowed = adapter.has_budget ? budget.heapBudget[i] : heap.size / 5 * 4;
        const uint64_t free_bytes = allowed - std::min(allowed, budget.heapUsage[i]);
        if (device.kind != SI_DEVICE_DISCRETE) {
            device.total_bytes += heap.size;
            device.free_bytes += free_bytes;
        } else if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0 &&
                   heap.size > device.total_bytes) {
            device.total_bytes = heap.size;
            device.free_bytes = free_bytes;
        }
    }
}

// A queue that draws nothing leaves the desktop's alone.
void choose_queue(const Instance& instance, Adapter& adapter) {
    uint32_t count = 0;
    instance.vkGetPhysicalDeviceQueueFamilyProperties(adapter.handle, &count, nullptr);
    std::vector<VkQueueFamilyProperties> families(count);
    instance.vkGetPhysicalDeviceQueueFamilyProperties(adapter.handle, &count, families.data());
    const auto merit = [](const VkQueueFamilyProperties& family) {
        if ((family.queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) return 0;
        return (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) != 0 ? 1 : 2;
    };
    const auto best = std::ranges::max_element(families, {}, merit);
    require(best != families.end() && merit(*best) != 0, "it has no compute queue");
    adapter.queue_family = static_cast<uint32_t>(best - families.begin());
    adapter.timestamp_bits = best->timestampValidBits;
}

void check_limits(const Instance& instance, Adapter& adapter) {
    VkPhysicalDeviceVulkan13Properties v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
    VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES,
                                           &v13};
    VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,
                                           &v12};
    VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &v11};
    instance.vkGetPhysicalDeviceProperties2(adapter.handle, &all);
    const VkPhysicalDeviceLimits& limits = all.properties.limits;
    require(limits.maxPushConstantsSize >= kArgumentBytes, "it takes fewer than ", kArgumentBytes,
            " bytes of push constants");
    require(limits.maxComputeSharedMemorySize >= kLeastSharedBytes,
            "it has less than 32 KiB of shared memory");
    require((v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0,
            "its subgroups cannot shuffle");

    adapter.pins_lanes = (v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
    // A range from 8 is Intel's, where a subgroup of 32 has too few registers for these kernels.
    const uint32_t preferred = v13.minSubgroupSize <= 16 ? 16 : 32;
    adapter.lanes = adapter.pins_lanes
                        ? std::clamp(preferred, v13.minSubgroupSize, v13.maxSubgroupSize)
                        : v11.subgroupSize;
    require(adapter.lanes >= 8 && adapter.lanes <= 64, "its subgroups do not have 8 to 64 lanes");
    const uint32_t threads = std::min(
        {limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0],
         adapter.pins_lanes ? v13.maxComputeWorkgroupSubgroups * adapter.lanes : UINT32_MAX});
    require(threads >= kLeastThreads, "its workgroups have fewer than ", kLeastThreads, " threads");
    adapter.most_threads = threads >= 2 * kLeastThreads ? 2 * kLeastThreads : kLeastThreads;
    adapter.largest_buffer = std::min(v11.maxMemoryAllocationSize, v13.maxBufferSize);
    adapter.is_lavapipe = v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
}

// Whether matrix_product and matrix_attend can be cut into matrices of this shape. With the
// largest, they take 27.5 KiB of shared memory where that is scarce, and otherwise 37.5 KiB.
bool kernels_fit(const Adapter& adapter, const VkCooperativeMatrixPropertiesKHR& shape) {
    const auto is_usual = [](uint32_t size) { return size == 8 || size == 16; };
    return shape.scope == VK_SCOPE_SUBGROUP_KHR && shape.saturatingAccumulation == VK_FALSE &&
           shape.AType == VK_COMPONENT_TYPE_FLOAT16_KHR && shape.BType == shape.AType &&
           shape.CType == VK_COMPONENT_TYPE_FLOAT32_KHR && shape.ResultType == shape.CType &&
           is_usual(shape.MSize) && is_usual(shape.NSize) && is_usual(shape.KSize) &&
           adapter.lanes >= std::max(shape.MSize, shape.NSize) && adapter.lanes <= 32;
}

void choose_matrices(const Instance& instance, Adapter& adapter) {
    const auto list = instance.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR;
    uint32_t count = 0;
    if (list == nullptr || list(adapter.handle, &count, nullptr) != VK_SUCCESS) return;
    std::vector<VkCooperativeMatrixPropertiesKHR> shapes(
        count, {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
    check(list(adapter.handle, &count, shapes.data()), "list its matrices");
    MatrixShape& best = adapter.matrices;
    for (const VkCooperativeMatrixPropertiesKHR& shape : std::span(shapes).first(count)) {
        if (kernels_fit(adapter, shape) &&
            shape.MSize * shape.NSize * shape.KSize > best.m * best.n * best.k) {
            best = {shape.MSize, shape.NSize, shape.KSize};
        }
    }
}

void inspect(const Instance& instance, Adapter& adapter) {
    const uint32_t version = adapter.properties.apiVersion;
    require(version >= VK_API_VERSION_1_3, "its driver has Vulkan ", VK_API_VERSION_MAJOR(version),
            '.', VK_API_VERSION_MINOR(version), ", and 1.3 is needed");
    adapter.has_budget =
        instance.has_extension(adapter.handle, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    adapter.is_subset = instance.has_extension(adapter.handle, kPortabilitySubset);
    measure_memory(instance, adapter);
    Features features(
        instance.has_extension(adapter.handle, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME),
        instance.has_extension(adapter.handle, VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME));
    instance.vkGetPhysicalDeviceFeatures2(adapter.handle, &features.core);
    for (const auto& [flag, name] : needed_features(features)) {
        require(*flag == VK_TRUE, "it lacks the feature ", name);
    }
    choose_queue(instance, adapter);
    check_limits(instance, adapter);
    if (has_all(matrix_features(features)) && !has_slow_matrices(instance, adapter.handle))
        choose_matrices(instance, adapter);
    // Sums become an operand of the same shape.
    const auto [m, n, k] = adapter.matrices;
    adapter.reduces_matrices = m != 0 && n == k && has_all(reduction_features(features));
}

}  // namespace

Features::Features(bool with_matrices, bool with_reductions) {
    core.pNext = &v12;
    v12.pNext = &v13;
    v13.pNext = with_matrices ? &matrices : nullptr;
    matrices.pNext = with_reductions ? &reductions : nullptr;
}

void Features::request() {
    for (const NeededFeature& feature : needed_features(*this)) *feature.flag = VK_TRUE;
    if (v13.pNext == nullptr) return;
    for (VkBool32* flag : matrix_features(*this)) *flag = VK_TRUE;
    if (matrices.pNext == nullptr) return;
    for (VkBool32* flag : reduction_features(*this)) *flag = VK_TRUE;
}

Adapter::Adapter(const Instance& instance, VkPhysicalDevice physical) : handle(physical) {
    instance.vkGetPhysicalDeviceProperties(handle, &properties);
    copy_text(description.name, properties.deviceName);
    try {
        description.kind = kind_of(instance, handle);
        // `auto` takes a GPU with any driver. A software device has to be named.
        description.needs_check = description.kind != SI_DEVICE_SOFTWARE;
        inspect(instance, *this);
    } catch (const Error& failure) {
        copy_text(description.unusable, failure.what());
    }
}

uint64_t Adapter::free_bytes(const Instance& instance) const {
    Adapter now = *this;
    now.description.total_bytes = now.description.free_bytes = 0;
    measure_memory(instance, now);
    if (description.kind == SI_DEVICE_DISCRETE) return now.description.free_bytes;
    return std::min(now.description.free_bytes, host_memory().available_bytes);
}

Tuning Adapter::tuning(si_kernels kernels) const {
    const bool is_best = kernels == SI_KERNELS_BEST;
    const MatrixShape used = is_best ? matrices : MatrixShape{};
    const int work_bits = description.kind != SI_DEVICE_DISCRETE ? 33 : used.m != 0 ? 38 : 36;
    return {.lanes = lanes,
            .most_threads = most_threads,
            .integer_dots = is_best,
            .matrices = used,
            .reduces_matrices = is_best && reduces_matrices,
            .has_large_tiles = properties.limits.maxComputeSharedMemorySize >= kLargeTileBytes,
            .submission_work = uint64_t{1} << work_bits};
}

}  // namespace sparkinfer::vulkan
