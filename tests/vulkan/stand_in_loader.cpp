// Passes every call to the loader that SPARKINFER_TEST_VULKAN_LOADER names, and makes its device
// seem to have the quirks in SPARKINFER_TEST_VULKAN_QUIRKS, which is read anew at each call.
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

// Tests reach these by name, in the library that their own process has loaded.
#pragma GCC visibility push(default)
int64_t calls_until_failure = 0, submissions_made = 0, bytes_allocated = 0;
#pragma GCC visibility pop

namespace {

constexpr VkDeviceSize kSmallBufferBytes = 1 << 20;
constexpr std::string_view kSubset = "VK_KHR_portability_subset";

bool has(std::string_view quirk) {
    const char* quirks = std::getenv("SPARKINFER_TEST_VULKAN_QUIRKS");
    return quirks != nullptr && std::string_view(quirks).find(quirk) != std::string_view::npos;
}

// The loader's exported functions serve every instance and device.
void* real_function(const char* name) {
    static void* const loader = dlopen(std::getenv("SPARKINFER_TEST_VULKAN_LOADER"), RTLD_NOW);
    return dlsym(loader, name);
}
#define REAL(name) reinterpret_cast<PFN_##name>(real_function(#name))

template <class Wanted>
Wanted* find_in_chain(void* first, VkStructureType type) {
    auto* link = static_cast<VkBaseOutStructure*>(first);
    while (link != nullptr && link->sType != type) link = link->pNext;
    return reinterpret_cast<Wanted*>(link);
}

void disguise(VkPhysicalDeviceProperties* properties) {
    // Most GPUs have at least this, and lavapipe enforces no limit.
    if (!has("small_shared")) properties->limits.maxComputeSharedMemorySize = 48 << 10;
    if (has("intel")) {
        properties->vendorID = 0x8086;
        std::snprintf(properties->deviceName, sizeof properties->deviceName, "Intel(R) %s",
                      has("arc") ? "Arc(TM) Graphics" : "UHD Graphics 770");
    }
    if (has("discrete")) properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    if (has("integrated")) properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    if (has("old_driver")) properties->apiVersion = VK_API_VERSION_1_2;
}

void get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
    REAL(vkGetPhysicalDeviceProperties)(device, properties);
    disguise(properties);
}

void get_more_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties2* properties) {
    REAL(vkGetPhysicalDeviceProperties2)(device, properties);
    disguise(&properties->properties);
    auto* cores = find_in_chain<VkPhysicalDeviceShaderCoreProperties2AMD>(
        properties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD);
    if (cores != nullptr) cores->activeComputeUnitCount = has("two_units") ? 2 : 40;
    auto* v12 = find_in_chain<VkPhysicalDeviceVulkan12Properties>(
        properties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
    if (v12 != nullptr && has("amds_driver")) v12->driverID = VK_DRIVER_ID_AMD_PROPRIETARY;
    auto* v13 = find_in_chain<VkPhysicalDeviceVulkan13Properties>(
        properties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES);
    if (v13 != nullptr && has("small_buffers")) v13->maxBufferSize = kSmallBufferBytes;
    if (v13 != nullptr) v13->integerDotProduct4x8BitPackedMixedSignednessAccelerated = has("rdna3");
}

// Adds a heap, which no memory type uses, of more than any host has.
void get_memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2* all) {
    REAL(vkGetPhysicalDeviceMemoryProperties2)(device, all);
    if (!has("carve_out")) return;
    constexpr VkDeviceSize kBytes = VkDeviceSize{64} << 40;
    const uint32_t heap = all->memoryProperties.memoryHeapCount++;
    all->memoryProperties.memoryHeaps[heap] = {kBytes, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT};
    auto* budget = find_in_chain<VkPhysicalDeviceMemoryBudgetPropertiesEXT>(
        all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT);
    if (budget != nullptr) budget->heapBudget[heap] = kBytes;
}

VkResult list_extensions(VkPhysicalDevice device, const char* layer, uint32_t* count,
                         VkExtensionProperties* extensions) {
    const char* added = has("molten")   ? kSubset.data()
                        : has("radeon") ? VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME
                                        : nullptr;
    const VkResult result =
        REAL(vkEnumerateDeviceExtensionProperties)(device, layer, count, extensions);
    if (added == nullptr) return result;
    if (extensions != nullptr) {
        char(&name)[VK_MAX_EXTENSION_NAME_SIZE] = extensions[*count].extensionName;
        std::snprintf(name, sizeof name, "%s", added);
    }
    ++*count;
    return result;
}

// MoltenVK opens only for a program that accepts a subset of Vulkan, in both of these calls.
VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* callbacks,
                         VkInstance* instance) {
    if (has("molten") && (info->flags & VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR) == 0)
        return VK_ERROR_INCOMPATIBLE_DRIVER;
    return REAL(vkCreateInstance)(info, callbacks, instance);
}

VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* info,
                       const VkAllocationCallbacks* callbacks, VkDevice* device) {
    std::vector names(info->ppEnabledExtensionNames,
                      info->ppEnabledExtensionNames + info->enabledExtensionCount);
    if (has("molten") && std::erase(names, kSubset) == 0) return VK_ERROR_INITIALIZATION_FAILED;
    VkDeviceCreateInfo changed = *info;
    changed.enabledExtensionCount = static_cast<uint32_t>(names.size());
    changed.ppEnabledExtensionNames = names.data();
    return REAL(vkCreateDevice)(physical, &changed, callbacks, device);
}

void get_features(VkPhysicalDevice device, VkPhysicalDeviceFeatures2* features) {
    REAL(vkGetPhysicalDeviceFeatures2)(device, features);
    if (has("no_int64")) features->features.shaderInt64 = VK_FALSE;
    auto* matrices = find_in_chain<VkPhysicalDeviceCooperativeMatrixFeaturesKHR>(
        features, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
    if (matrices != nullptr && has("no_matrices")) matrices->cooperativeMatrix = VK_FALSE;
    auto* second = find_in_chain<VkPhysicalDeviceCooperativeMatrix2FeaturesNV>(
        features, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV);
    if (second != nullptr && has("no_reductions")) second->cooperativeMatrixReductions = VK_FALSE;
}

bool fails_now() {
    return std::atomic_ref(calls_until_failure).fetch_sub(1) == 1;
}

VkResult allocate_memory(VkDevice device, const VkMemoryAllocateInfo* info,
                         const VkAllocationCallbacks* callbacks, VkDeviceMemory* memory) {
    if (has("full") || fails_now()) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    std::atomic_ref(bytes_allocated) += static_cast<int64_t>(info->allocationSize);
    return REAL(vkAllocateMemory)(device, info, callbacks, memory);
}

// A device stays lost until it is destroyed.
std::atomic<VkQueue> lost_queue = nullptr;

VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* submissions, VkFence fence) {
    if (has("lost")) lost_queue = queue;
    if (queue == lost_queue) return VK_ERROR_DEVICE_LOST;
    if (fails_now()) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    ++std::atomic_ref(submissions_made);
    std::vector passed(submissions, submissions + count);
    for (VkSubmitInfo& each : passed) {
        if (has("idle")) each.commandBufferCount = 0;
    }
    return REAL(vkQueueSubmit)(queue, count, passed.data(), fence);
}

void destroy_device(VkDevice device, const VkAllocationCallbacks* callbacks) {
    VkQueue queue = nullptr;
    REAL(vkGetDeviceQueue)(device, 0, 0, &queue);
    lost_queue.compare_exchange_strong(queue, nullptr);
    REAL(vkDestroyDevice)(device, callbacks);
}

// Miscompiles: a dot product squares its first operand, a matrix product forgets to multiply, and a
// copy takes every column to be past the end.
VkResult create_shader(VkDevice device, const VkShaderModuleCreateInfo* info,
                       const VkAllocationCallbacks* callbacks, VkShaderModule* shader) {
    constexpr uint32_t kHeaderWords = 5, kFAdd = 129, kSignedDot = 4450, kMatrixMulAdd = 4459,
                       kAtLeast = 174;
    const std::string_view text(reinterpret_cast<const char*>(info->pCode), info->codeSize);
    const bool spoils_copy =
        has("wrong_copies") && text.find("RowOpArgs") != std::string_view::npos;
    const std::vector source(info->pCode, info->pCode + info->codeSize / sizeof(uint32_t));
    std::vector code(source.begin(), source.begin() + kHeaderWords);
    for (auto at = source.begin() + kHeaderWords; at != source.end(); at += *at >> 16) {
        std::vector words(at, at + (*at >> 16));
        const uint32_t op = *at & 0xffff;
        if (op == kSignedDot && has("wrong_dots")) words[4] = words[3];
        if (op == kAtLeast && spoils_copy) words[4] = words[3];
        if (op == kMatrixMulAdd && has("wrong_matrices")) {
            words = {5 << 16 | kFAdd, at[1], at[2], at[5], at[5]};
        }
        code.insert(code.end(), words.begin(), words.end());
    }
    VkShaderModuleCreateInfo changed = *info;
    changed.codeSize = code.size() * sizeof(uint32_t);
    changed.pCode = code.data();
    return REAL(vkCreateShaderModule)(device, &changed, callbacks, shader);
}

// Shows that the validation layers are watching.
void destroy_shader(VkDevice device, VkShaderModule shader,
                    const VkAllocationCallbacks* callbacks) {
    if (!has("leaks_shaders")) REAL(vkDestroyShaderModule)(device, shader, callbacks);
}

PFN_vkVoidFunction find_device_function(VkDevice device, const char* name);

PFN_vkVoidFunction replacement(std::string_view name, PFN_vkVoidFunction real) {
#define REPLACE(function, by) \
    if (name == #function) return reinterpret_cast<PFN_vkVoidFunction>(PFN_##function{by})
    REPLACE(vkGetDeviceProcAddr, find_device_function);
    REPLACE(vkGetPhysicalDeviceProperties, get_properties);
    REPLACE(vkGetPhysicalDeviceProperties2, get_more_properties);
    REPLACE(vkGetPhysicalDeviceFeatures2, get_features);
    REPLACE(vkGetPhysicalDeviceMemoryProperties2, get_memory);
    REPLACE(vkEnumerateDeviceExtensionProperties, list_extensions);
    REPLACE(vkCreateInstance, create_instance);
    REPLACE(vkCreateDevice, create_device);
    REPLACE(vkAllocateMemory, allocate_memory);
    REPLACE(vkQueueSubmit, submit);
    REPLACE(vkDestroyDevice, destroy_device);
    REPLACE(vkCreateShaderModule, create_shader);
    REPLACE(vkDestroyShaderModule, destroy_shader);
#define MAKE_FALLIBLE(function)                                                          \
    REPLACE(function, [](auto... arguments) {                                            \
        return fails_now() ? VK_ERROR_OUT_OF_HOST_MEMORY : REAL(function)(arguments...); \
    })
    MAKE_FALLIBLE(vkCreateBuffer);
    MAKE_FALLIBLE(vkMapMemory);
    MAKE_FALLIBLE(vkCreateCommandPool);
    MAKE_FALLIBLE(vkCreateSemaphore);
    MAKE_FALLIBLE(vkAllocateCommandBuffers);
    MAKE_FALLIBLE(vkBeginCommandBuffer);
    MAKE_FALLIBLE(vkEndCommandBuffer);
    MAKE_FALLIBLE(vkWaitSemaphores);
    return real;
}

PFN_vkVoidFunction find_device_function(VkDevice device, const char* name) {
    return replacement(name, REAL(vkGetDeviceProcAddr)(device, name));
}

}  // namespace

extern "C" __attribute__((visibility("default"))) PFN_vkVoidFunction vkGetInstanceProcAddr(
    VkInstance instance, const char* name) {
    return replacement(name, REAL(vkGetInstanceProcAddr)(instance, name));
}
