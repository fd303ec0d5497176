// What the properties of a GPU do not say, but its maker and name do.
#pragma once

#include "device.h"
#include "vulkan/instance.h"

namespace sparkinfer::vulkan {

si_device_kind kind_of(const Instance& instance, VkPhysicalDevice device);

// Whether the driver offers cooperative matrices that are slower than plain arithmetic.
bool has_slow_matrices(const Instance& instance, VkPhysicalDevice device);

}  // namespace sparkinfer::vulkan
