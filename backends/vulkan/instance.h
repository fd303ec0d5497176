// Vulkan's loader, opened at run time, and an instance of it.
#pragma once

#include <vulkan/vulkan_core.h>

#include <memory>
#include <string_view>
#include <vector>

#include "platform/dynamic_library.h"

#define SI_INSTANCE_CALLS(X)                \
    X(vkCreateDevice)                       \
    X(vkEnumerateDeviceExtensionProperties) \
    X(vkEnumeratePhysicalDevices)           \
    X(vkGetDeviceProcAddr)                  \
    X(vkGetPhysicalDeviceFeatures2)         \
    X(vkGetPhysicalDeviceMemoryProperties2) \
    X(vkGetPhysicalDeviceProperties)        \
    X(vkGetPhysicalDeviceProperties2)       \
    X(vkGetPhysicalDeviceQueueFamilyProperties)

#define SI_DECLARE_CALL(name) PFN_##name name = nullptr;

namespace sparkinfer::vulkan {

// Fails with SI_OUT_OF_MEMORY or SI_DEVICE, saying that Vulkan cannot do `action`.
void check(VkResult result, const char* action);

// Owns a handle. The deleter is given only once the handle is valid.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

class Instance {
public:
    // Fails with the reason if there is no loader or no driver.
    Instance();

    [[nodiscard]] VkInstance handle() const { return handle_.get(); }
    // Fails if there are none.
    [[nodiscard]] std::vector<VkPhysicalDevice> physical_devices() const;
    [[nodiscard]] bool has_extension(VkPhysicalDevice device, std::string_view name) const;

    SI_DECLARE_CALL(vkGetInstanceProcAddr)
    SI_INSTANCE_CALLS(SI_DECLARE_CALL)
    SI_DECLARE_CALL(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)  // may be null

private:
    DynamicLibrary loader_;
    Owned<VkInstance> handle_;
};

}  // namespace sparkinfer::vulkan
