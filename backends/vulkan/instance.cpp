#include "vulkan/instance.h"

#include <algorithm>

#include "platform/error.h"

namespace sparkinfer::vulkan {
namespace {

DynamicLibrary open_loader() {
    try {
        return DynamicLibrary("libvulkan.so.1");
    } catch (const Error& failure) {
        fail(SI_DEVICE, "Vulkan's loader is not installed: ", failure.what());
    }
}

bool lists_extension(const auto& list, std::string_view name, auto... device) {
    uint32_t count = 0;
    check(list(device..., nullptr, &count, nullptr), "list extensions");
    std::vector<VkExtensionProperties> extensions(count);
    check(list(device..., nullptr, &count, extensions.data()), "list extensions");
    return std::ranges::any_of(extensions, [&](auto& each) { return each.extensionName == name; });
}

}  // namespace

void check(VkResult result, const char* action) {
    if (result >= VK_SUCCESS) return;
    const std::string start = concat("Vulkan cannot ", action, ": ");
    switch (result) {
        case VK_ERROR_OUT_OF_HOST_MEMORY: fail(SI_OUT_OF_MEMORY, start, "out of host memory");
        case VK_ERROR_OUT_OF_DEVICE_MEMORY: fail(SI_OUT_OF_MEMORY, start, "out of device memory");
        case VK_ERROR_TOO_MANY_OBJECTS: fail(SI_OUT_OF_MEMORY, start, "too many allocations");
        case VK_ERROR_DEVICE_LOST:
            fail(SI_DEVICE, start, "the device was lost; free the model and load it again");
        case VK_ERROR_INCOMPATIBLE_DRIVER: fail(SI_DEVICE, start, "no driver is installed");
        case VK_ERROR_INITIALIZATION_FAILED: fail(SI_DEVICE, start, "the driver did not start");
        default: fail(SI_DEVICE, start, "error ", static_cast<int>(result));
    }
}

Instance::Instance() : loader_(open_loader()) {
    vkGetInstanceProcAddr =
        reinterpret_cast<PFN_vkGetInstanceProcAddr>(loader_.symbol("vkGetInstanceProcAddr"));
    if (vkGetInstanceProcAddr == nullptr) fail(SI_DEVICE, "libvulkan.so.1 is not Vulkan's loader");
#define SI_FIND(name) reinterpret_cast<PFN_##name>(vkGetInstanceProcAddr(handle(), #name))
    uint32_t version = VK_API_VERSION_1_0;
    if (const auto find_version = SI_FIND(vkEnumerateInstanceVersion)) find_version(&version);
    if (version < VK_API_VERSION_1_3) fail(SI_DEVICE, "Vulkan's loader is older than 1.3");

    const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                        .pEngineName = "sparkinfer",
                                        .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                              .pApplicationInfo = &application};
    // The loader hides drivers such as MoltenVK from a program that does not ask for them.
    const char* const portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
    if (lists_extension(SI_FIND(vkEnumerateInstanceExtensionProperties), portability)) {
        info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
        info.enabledExtensionCount = 1;
        info.ppEnabledExtensionNames = &portability;
    }
    VkInstance created = nullptr;
    check(SI_FIND(vkCreateInstance)(&info, nullptr, &created), "start");
    const auto destroy = reinterpret_cast<PFN_vkDestroyInstance>(
        vkGetInstanceProcAddr(created, "vkDestroyInstance"));
    handle_ = {created, [destroy](VkInstance instance) { destroy(instance, nullptr); }};
#define SI_LOAD(name) \
    if (((name) = SI_FIND(name)) == nullptr) fail(SI_DEVICE, "Vulkan's loader lacks " #name);
    SI_INSTANCE_CALLS(SI_LOAD)
    vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR =
        SI_FIND(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR);
}

bool Instance::has_extension(VkPhysicalDevice device, std::string_view name) const {
    return lists_extension(vkEnumerateDeviceExtensionProperties, name, device);
}

std::vector<VkPhysicalDevice> Instance::physical_devices() const {
    uint32_t count = 0;
    // A driver with no hardware to serve reports that it did not start.
    const VkResult result = vkEnumeratePhysicalDevices(handle(), &count, nullptr);
    if (result != VK_ERROR_INITIALIZATION_FAILED) check(result, "list its devices");
    if (count == 0) fail(SI_DEVICE, "no Vulkan driver found a device");
    std::vector<VkPhysicalDevice> devices(count);
    check(vkEnumeratePhysicalDevices(handle(), &count, devices.data()), "list its devices");
    devices.resize(count);
    return devices;
}

}  // namespace sparkinfer::vulkan
