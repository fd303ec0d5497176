#include "vulkan/shader_code.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <span>

#include "gpu/images.h"
#include "platform/error.h"

namespace sparkinfer::vulkan {
namespace {

constexpr uint32_t kHeaderWords = 5;

// Marks all floating-point arithmetic as exact, which GLSL can say only of single variables. A
// driver may then neither fuse nor reorder it, so equal expressions give equal bits in all kernels.
void forbid_contraction(std::vector<uint32_t>& code) {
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
}

// Lavapipe would take many seconds to compile the unrolled kernels, so their loops stay rolled. It
// takes a subgroup's barrier for the workgroup's, but its lanes run in step and so need none.
void adapt_to_lavapipe(std::vector<uint32_t>& code) {
    constexpr uint32_t kConstant = 43, kControlBarrier = 224, kMemoryBarrier = 225,
                       kLoopMerge = 246;
    constexpr uint32_t kSubgroupScope = 3, kUnroll = 1, kDontUnroll = 2;
    std::vector<uint32_t> kept(code.begin(), code.begin() + kHeaderWords);
    std::set<uint32_t> subgroup_scopes;
    for (size_t at = kHeaderWords; at < code.size(); at += code[at] >> 16) {
        const std::span instruction(&code[at], code[at] >> 16);
        const uint32_t op = code[at] & 0xffff;
        if (op == kLoopMerge && instruction[3] == kUnroll) instruction[3] = kDontUnroll;
        if (op == kConstant && instruction[3] == kSubgroupScope) {
            subgroup_scopes.insert(instruction[2]);
        }
        if (op == kControlBarrier && subgroup_scopes.contains(instruction[1])) {
            kept.insert(kept.end(), {3 << 16 | kMemoryBarrier, instruction[2], instruction[3]});
        } else {
            kept.insert(kept.end(), instruction.begin(), instruction.end());
        }
    }
    code = std::move(kept);
}

}  // namespace

std::vector<uint32_t> shader_code(std::string_view shader, bool is_for_lavapipe) {
    const std::vector<char> bytes = gpu::unpack_code(shader);
    std::vector<uint32_t> code(bytes.size() / sizeof(uint32_t));
    std::memcpy(code.data(), bytes.data(), code.size() * sizeof(uint32_t));
    forbid_contraction(code);
    if (is_for_lavapipe) adapt_to_lavapipe(code);
    return code;
}

}  // namespace sparkinfer::vulkan
