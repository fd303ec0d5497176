// The file is the driver's data and then its XXH3-64, seeded by the shaders and the driver's
// version. Drivers trust their data, so nothing reaches one unless that matches.
#include "vulkan/pipeline_cache.h"

#include <xxhash.h>

#include <cstring>
#include <filesystem>

#include "gpu/images.h"
#include "platform/file.h"

namespace sparkinfer::vulkan {
namespace {

constexpr size_t kSumBytes = sizeof(uint64_t);

uint64_t seed_of(const VkPhysicalDeviceProperties& properties) {
    uint64_t seed =
        XXH3_64bits_withSeed(properties.pipelineCacheUUID, VK_UUID_SIZE, properties.driverVersion);
    for (const gpu::PackedCode& image : gpu::embedded_code()) {
        seed = XXH3_64bits_withSeed(image.packed.data(), image.packed.size(), seed);
    }
    return seed;
}

std::string read_checked(const std::string& path, uint64_t seed) {
    std::string data = is_file(path) ? read_file(path) : "";
    if (data.size() < kSumBytes) return {};
    uint64_t sum = 0;
    std::memcpy(&sum, &data[data.size() - kSumBytes], kSumBytes);
    data.resize(data.size() - kSumBytes);
    return sum == XXH3_64bits_withSeed(data.data(), data.size(), seed) ? data : "";
}

}  // namespace

PipelineCache::PipelineCache(Device& device, const char* folder) : device_(device) {
    if (folder == nullptr) return;
    const VkPhysicalDeviceProperties& properties = device.adapter().properties;
    folder_ = folder;
    path_ = join_path(folder,
                      concat("vulkan-", properties.vendorID, '-', properties.deviceID, ".cache"));
    seed_ = seed_of(properties);
    const std::string data = read_checked(path_, seed_);
    loaded_bytes_ = data.size();
    const VkPipelineCacheCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                         .initialDataSize = data.size(),
                                         .pInitialData = data.data()};
    handle_ = device.create(device.vkCreatePipelineCache, device.vkDestroyPipelineCache, info,
                            "make a pipeline cache");
}

void PipelineCache::save() const {
    if (!handle_) return;
    const auto fetch = [&](size_t& size, void* data) {
        device_.check(device_.vkGetPipelineCacheData(device_.handle(), handle(), &size, data),
                      "read its pipeline cache");
    };
    size_t size = 0;
    fetch(size, nullptr);
    if (size == loaded_bytes_) return;
    std::vector<std::byte> data(size);
    fetch(size, data.data());
    const uint64_t sum = XXH3_64bits_withSeed(data.data(), size, seed_);

    std::error_code left_to_the_write;
    std::filesystem::create_directories(folder_, left_to_the_write);
    ReplacingFile file(path_);
    file.write_at(0, std::span(data).first(size));
    file.write_at(size, std::as_bytes(std::span(&sum, 1)));
    file.commit();
}

}  // namespace sparkinfer::vulkan
