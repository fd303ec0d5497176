#include "vulkan/pipelines.h"

#include <algorithm>

#include "gpu/images.h"
#include "platform/parallel.h"
#include "vulkan/pipeline_cache.h"

namespace sparkinfer::vulkan {
namespace {

constexpr uint32_t kHeaderWords = 5;

// Marks all floating-point arithmetic as exact, which GLSL can say only of single variables. A
// driver may then neither fuse nor reorder it, so equal expressions give equal bits in all kernels.
std::vector<uint32_t> forbid_contraction(std::vector<uint32_t> code) {
    constexpr uint32_t kNoContraction = 42, kFma = 50;
    constexpr uint32_t kExtInst = 12, kDecorate = 71, kFAdd = 129, kFSub = 131, kFMul = 133,
                       kFDiv = 136, kVectorTimesScalar = 142;
    std::vector<uint32_t> marks;
    size_t decorations = 0;
    for (size_t at = kHeaderWords; at < code.size(); at += code[at] >> 16) {
        const uint32_t op = code[at] & 0xffff;
        if (op == kDecorate && decorations == 0) decorations = at;
        if (op == kFAdd || op == kFSub || op == kFMul || op == kFDiv || op == kVectorTimesScalar ||
            (op == kExtInst && code[at + 4] == kFma)) {
            marks.insert(marks.end(), {3 << 16 | kDecorate, code[at + 2], kNoContraction});
        }
    }
    code.insert(code.begin() + static_cast<ptrdiff_t>(decorations), marks.begin(), marks.end());
    return code;
}

// Mesa's software driver would take many seconds to compile the unrolled kernels.
void keep_loops(std::vector<uint32_t>& code) {
    constexpr uint32_t kLoopMerge = 246, kUnroll = 1, kDontUnroll = 2;
    for (size_t at = kHeaderWords; at < code.size(); at += code[at] >> 16) {
        if ((code[at] & 0xffff) == kLoopMerge && code[at + 3] == kUnroll)
            code[at + 3] = kDontUnroll;
    }
}

std::vector<uint32_t> code_of(std::string_view shader) {
    const std::vector<gpu::Image> images = gpu::embedded_images();
    const auto image = std::ranges::find(images, shader, &gpu::Image::target);
    if (image == images.end()) fail(SI_INTERNAL, "there is no shader ", shader);
    const std::vector<char> bytes = image->unpack();
    std::vector<uint32_t> words(bytes.size() / sizeof(uint32_t));
    std::memcpy(words.data(), bytes.data(), words.size() * sizeof(uint32_t));
    return forbid_contraction(std::move(words));
}

}  // namespace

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
    std::vector<uint32_t> code = code_of(kernel.shader);
    if (device_.adapter().properties.vendorID == VK_VENDOR_ID_MESA) keep_loops(code);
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
