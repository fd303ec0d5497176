#include "gpu/panel_plan.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

namespace sparkinfer::gpu {
namespace {

// Rewriting a weight costs about what 16-bit panels save over this many rows, and rewriting an
// input value what they save over this many outputs.
constexpr double kRowsToRepayWeight = 1100, kOutputsToRepayInput = 1300;
// Sums of more int8 products could overflow.
constexpr uint32_t kMostPanelColumns = 96 << 10;

bool panels_take(const si_model_desc& desc, const si_product& product) {
    if (product.weight == SI_NONE) return true;
    const si_weight& weight = desc.weights[product.weight];
    return weight.type != SI_TYPE_F32 && product.bias == SI_NONE && weight.rows % 4 == 0 &&
           weight.columns <= kMostPanelColumns;
}

std::optional<PanelType> fp4_type(const si_model_desc& desc, const si_projection& projection) {
    const si_type type = desc.weights[projection.main.weight].type;
    if (projection.up.weight != SI_NONE && desc.weights[projection.up.weight].type != type)
        return {};
    if (type == SI_TYPE_MXFP4) return PanelType::kMxfp4;
    return type == SI_TYPE_NVFP4 ? std::optional(PanelType::kNvfp4) : std::nullopt;
}

// It does not depend on how inputs are shared, so activation_memo changes no bit.
std::optional<PanelType> panel_type(const si_model_desc& desc, const si_matmul& matmul,
                                    uint32_t index, uint32_t rows, const Limits& limits) {
    const si_projection& projection = matmul.projections[index];
    if (!panels_take(desc, projection.main) || !panels_take(desc, projection.up)) return {};
    const uint64_t paths = rows >= kLeastEightBitRows ? desc.paths & matmul.paths[index] : 0;
    if ((paths & SI_PATH_PREFILL_FP4) != 0 && limits.fp4_products != Fp4Products::kNone) {
        if (const std::optional<PanelType> type = fp4_type(desc, projection)) return type;
    }
    if ((paths & SI_PATH_PREFILL_INT8) != 0) return PanelType::kInt8;
    if ((paths & SI_PATH_PREFILL_FP8) != 0 && limits.has_fp8) return PanelType::kFp8;
    const uint32_t outputs =
        desc.weights[projection.main.weight].rows * (projection.up.weight != SI_NONE ? 2 : 1);
    const bool pays = kRowsToRepayWeight / rows + kOutputsToRepayInput / outputs < 1;
    return limits.has_hopper_kernels && pays ? std::optional(PanelType::kF16) : std::nullopt;
}

class PanelPlanner {
public:
    PanelPlanner(const si_model_desc& desc, uint32_t rows) : desc_(desc), rows_(rows) {}

    // Leaves the start of the scratch to a gate that goes through it.
    void reserve_gate(const si_projection& projection) {
        const uint64_t floats =
            uint64_t{round_up(rows_, kPanelRows)} * desc_.weights[projection.main.weight].rows;
        plan.bytes = std::max(plan.bytes, floats * sizeof(float));
    }

    void add(uint32_t index, PanelType type, const si_product& product, int32_t up_weight) {
        const si_weight& weight = desc_.weights[product.weight];
        const uint32_t row_blocks =
            divide_up(weight.rows, up_weight != SI_NONE ? kPanelRows : 2 * kPanelRows);
        const auto [vectors, packs] = vectors_.try_emplace({product.input, type});
        if (packs) {
            vectors->second =
                take(type, weight.columns, round_up(rows_, kPanelClusterBlocks * kPanelRows));
        }
        plan.products[index].push_back({product.weight, up_weight, product.input,
                                        take(type, weight.columns, row_blocks * 2 * kPanelRows),
                                        vectors->second, row_blocks, packs});
    }

    PanelPlan plan;

private:
    PanelPlace take(PanelType type, uint32_t columns, uint32_t rows) {
        const uint32_t steps =
            is_fp4(type) ? divide_up(columns, kTileColumns)
                         : divide_up(columns * (type == PanelType::kF16 ? 2 : 1), kPanelRowBytes);
        const uint64_t step_bytes = is_fp4(type) ? kFp4StepBytes : kPanelStepBytes;
        const uint64_t data = plan.bytes, scales = data + step_bytes * steps * (rows / kPanelRows);
        plan.bytes = scales + rows * sizeof(float);
        return {type, steps, data, scales};
    }

    const si_model_desc& desc_;
    uint32_t rows_;
    std::map<std::pair<int32_t, PanelType>, PanelPlace> vectors_;
};

}  // namespace

PanelPlan plan_panels(const si_model_desc& desc, const si_matmul& matmul, uint32_t rows,
                      const Limits& limits) {
    PanelPlanner planner(desc, rows);
    const std::span projections(matmul.projections, matmul.count);
    for (const si_projection& projection : projections) {
        if (projection.up.weight != SI_NONE &&
            (matmul.count > 1 || projection.up.input != projection.main.input)) {
            planner.reserve_gate(projection);
        }
    }
    for (uint32_t i = 0; i < matmul.count; ++i) {
        const std::optional<PanelType> type = panel_type(desc, matmul, i, rows, limits);
        if (!type) continue;
        const si_product &main = projections[i].main, &up = projections[i].up;
        const bool apart = up.weight != SI_NONE && up.input != main.input;
        planner.add(i, *type, main, apart ? SI_NONE : up.weight);
        if (apart) planner.add(i, *type, up, SI_NONE);
    }
    return std::move(planner.plan);
}

uint64_t most_panel_bytes(const si_model_desc& desc, const si_matmul& matmul, uint32_t rows) {
    Limits hopper{}, blackwell{};
    hopper.has_hopper_kernels = hopper.has_fp8 = blackwell.has_fp8 = true;
    blackwell.fp4_products = Fp4Products::kInWarps;
    return std::max(plan_panels(desc, matmul, rows, hopper).bytes,
                    plan_panels(desc, matmul, rows, blackwell).bytes);
}

}  // namespace sparkinfer::gpu
