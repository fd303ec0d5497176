// The Vulkan Memory Allocator's own code. It must neither abort nor print.
#define VMA_IMPLEMENTATION
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_DYNAMIC_VULKAN_FUNCTIONS 1
#define VMA_STATS_STRING_ENABLED 0
#define VMA_ASSERT(condition) static_cast<void>(0)
#include <vk_mem_alloc.h>
