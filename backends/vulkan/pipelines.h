// A device's compiled kernels.
#pragma once

#include "vulkan/dispatch.h"
#include "vulkan/logical_device.h"

namespace sparkinfer::vulkan {

class Pipelines {
public:
    explicit Pipelines(Device& device);

    // All kernels take their arguments as push constants, and reach memory by address.
    [[nodiscard]] VkPipelineLayout layout() const { return layout_.get(); }

    // Compiles the kernels that are missing, through the cache file in `folder` unless it is null.
    void compile(std::vector<Kernel> kernels, const char* folder, uint32_t threads);
    // The kernel must have been compiled.
    [[nodiscard]] VkPipeline find(const Kernel& kernel);

private:
    Owned<VkPipeline> compile_one(const Kernel& kernel, VkPipelineCache cache);

    Device& device_;
    Owned<VkPipelineLayout> layout_;
    std::mutex mutex_;
    std::map<Kernel, Owned<VkPipeline>> compiled_;
};

}  // namespace sparkinfer::vulkan
