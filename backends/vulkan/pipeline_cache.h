// The driver's compiled pipelines, kept in a file between runs.
#pragma once

#include <string>

#include "vulkan/logical_device.h"

namespace sparkinfer::vulkan {

// A file that is missing, damaged or stale counts as empty.
class PipelineCache {
public:
    // A null folder keeps nothing.
    PipelineCache(Device& device, const char* folder);

    [[nodiscard]] VkPipelineCache handle() const { return handle_.get(); }
    // Writes the file if the cache has grown. A failure to write is an error.
    void save() const;

private:
    Device& device_;
    std::string folder_, path_;
    uint64_t seed_ = 0;
    size_t loaded_bytes_ = 0;
    Owned<VkPipelineCache> handle_;
};

}  // namespace sparkinfer::vulkan
