#include "gpu/path_declines.h"

#include <algorithm>

#include "common/plan_facts.h"
#include "gpu/panel_plan.h"

namespace sparkinfer::gpu {
namespace {

template <class Predicate>
bool any_op(const si_model_desc& desc, const Predicate& predicate) {
    return std::any_of(desc.plans, desc.plans + desc.plan_count, [&](const si_plan& plan) {
        return std::any_of(plan.ops, plan.ops + plan.op_count,
                           [&](const si_op& op) { return predicate(plan, op); });
    });
}

// `unused` is the reason if no product gets panels of these types.
const char* panels_decline(const si_model_desc& desc, const Limits& limits,
                           std::initializer_list<PanelType> types, const char* unused) {
    static_assert(kLeastEightBitRows == 256);
    if (longest_run(desc) < kLeastEightBitRows) {
        return "prompts are read fewer than 256 tokens at a time";
    }
    const bool takes = any_op(desc, [&](const si_plan& plan, const si_op& op) {
        return op.kind == SI_OP_MATMUL &&
               std::ranges::any_of(plan_panels(desc, op.matmul, plan.max_rows, limits).products,
                                   [&](const std::vector<PanelProduct>& products) {
                                       return !products.empty() &&
                                              std::ranges::count(types, products[0].weights.type) !=
                                                  0;
                                   });
    });
    return takes ? nullptr : unused;
}

const char* eight_bits_decline(const si_model_desc& desc, const Limits& limits, PanelType type) {
    if (type == PanelType::kFp8 && !limits.has_fp8) return "the portable kernels have no FP8";
    return panels_decline(desc, limits, {type},
                          "the model has no matrix that it covers, unbiased and narrower than F32");
}

const char* four_bits_decline(const si_model_desc& desc, const Limits& limits) {
    if (limits.fp4_products == Fp4Products::kNone)
        return "only the kernels for sm_100f and sm_120f have FP4 products";
    return panels_decline(desc, limits, {PanelType::kMxfp4, PanelType::kNvfp4},
                          "the model has no unbiased dense projection in MXFP4 or NVFP4");
}

}  // namespace

PathDeclines::PathDeclines(const si_model_desc& desc, const Limits& limits) {
    const auto ask = [&](uint64_t path, const auto& decline) {
        if ((desc.paths & path) != 0) reasons_[path] = decline();
    };
    ask(SI_PATH_MOE_DEVICE_TILEMAP, [&] {
        return has_wide_routes(desc) ? nullptr : "the model's prefill has no routed experts";
    });
    ask(SI_PATH_EXACT_SHAPE_GATEUP, []() -> const char* { return nullptr; });
    ask(SI_PATH_PREFILL_INT8, [&] { return eight_bits_decline(desc, limits, PanelType::kInt8); });
    ask(SI_PATH_PREFILL_FP8, [&] { return eight_bits_decline(desc, limits, PanelType::kFp8); });
    ask(SI_PATH_PREFILL_FP4, [&] { return four_bits_decline(desc, limits); });
}

const char* PathDeclines::reason(uint64_t path) const {
    const auto found = reasons_.find(path);
    return found != reasons_.end() ? found->second : "this backend has no kernels for it";
}

}  // namespace sparkinfer::gpu
