#include "vulkan/pipelines.h"

#include <algorithm>

#include "platform/error.h"
#include "platform/parallel.h"
#include "vulkan/pipeline_cache.h"
#include "vulkan/shader_code.h"

namespace sparkinfer::vulkan {

Pipelines::Pipelines(Device& device) : device_(device) {
    const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, kArgumentBytes};
    const VkPipelineLayoutCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                          .pushConstantRangeCount = 1,
                                          .pPushConstantRanges = &range};
    layout_ = device.create(device.vkCreatePipelineLayout, device.vkDestroyPipelineLayout, info,
                            "make a pipeline layout");
}

void Pipelines::compile(std::vector<Kernel> kernels, const char* folder, uint32_t threads) {
    std::ranges::sort(kernels);
    kernels.erase(std::unique(kernels.begin(), kernels.end()), kernels.end());
    {
        const std::lock_guard lock(mutex_);
        std::erase_if(kernels, [&](const Kernel& kernel) { return compiled_.contains(kernel); });
    }
    if (kernels.empty()) return;
    const PipelineCache cache(device_, folder);
    parallel_for(threads, kernels.size(), [&](size_t index) {
        Owned<VkPipeline> pipeline = compile_one(kernels[index], cache.handle());
        const std::lock_guard lock(mutex_);
        compiled_.emplace(kernels[index], std::move(pipeline));
    });
    cache.save();
}

VkPipeline Pipelines::find(const Kernel& kernel) {
    const std::lock_guard lock(mutex_);
    const auto found = compiled_.find(kernel);
    if (found == compiled_.end()) fail(SI_INTERNAL, kernel.shader, " was not compiled at load");
    return found->second.get();
}

Owned<VkPipeline> Pipelines::compile_one(const Kernel& kernel, VkPipelineCache cache) {
    const std::string action = concat("compile the kernel ", kernel.shader);
    const std::vector<uint32_t> code = shader_code(kernel.shader, device_.adapter().is_lavapipe);
    const VkShaderModuleCreateInfo source{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                          .codeSize = code.size() * sizeof(uint32_t),
                                          .pCode = code.data()};
    const Owned<VkShaderModule> shader = device_.create(
        device_.vkCreateShaderModule, device_.vkDestroyShaderModule, source, action.c_str());

    const Adapter& adapter = device_.adapter();
    std::vector<uint32_t> constants = {adapter.lanes, kernel.threads};
    constants.insert(constants.end(), kernel.constants.begin(), kernel.constants.end());
    std::vector<VkSpecializationMapEntry> entries;
    for (uint32_t i = 0; i < constants.size(); ++i) entries.push_back({i, 4 * i, 4});
    const VkSpecializationInfo specialisation{static_cast<uint32_t>(entries.size()), entries.data(),
                                              4 * constants.size(), constants.data()};
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo lanes{
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = adapter.lanes};
    const VkComputePipelineCreateInfo info{
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .pNext = adapter.pins_lanes ? &lanes : nullptr,
                  .flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = shader.get(),
                  .pName = "main",
                  .pSpecializationInfo = &specialisation},
        .layout = layout()};
    VkPipeline made = nullptr;
    device_.check(
        device_.vkCreateComputePipelines(device_.handle(), cache, 1, &info, nullptr, &made),
        action.c_str());
    return {made, [&device = device_](VkPipeline pipeline) {
                device.vkDestroyPipeline(device.handle(), pipeline, nullptr);
            }};
}

}  // namespace sparkinfer::vulkan
