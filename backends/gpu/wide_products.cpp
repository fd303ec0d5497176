#include "gpu/wide_products.h"

#include <algorithm>
#include <cmath>

#include "common/plan_walk.h"
#include "platform/error.h"

namespace sparkinfer::gpu {
namespace {

// What the warpgroup kernel takes on an H100, in microseconds: for an item, and for each 256 of its
// columns. Adding parts costs a launch, and their way through L2.
struct ItemCost {
    uint32_t vectors;
    double fixed, per_tile;
};
constexpr ItemCost kItemCosts[] = {{128, 4, 3.3}, {64, 3, 2.4}, {32, 2.5, 1.9}};
constexpr double kAddingCost = 2.5, kCostPerPartByte = 0.5e-6;

// Why the warpgroup kernel declines a product, or a gate with its up; null if it takes it.
const char* warpgroup_matmul_declines(const Limits& limits, const WideMatmulArgs& first,
                                      const WideMatmulArgs& second) {
    const Product &main = first.product, &up = second.product;
    if (!limits.has_hopper_kernels) return "portable matrix instructions";
    if (main.matrix.type == SI_TYPE_F32) return "F32 weights keep their precision";
    if (first.half_factor != 1 || (up.matrix.tiles != nullptr && second.half_factor != 1)) {
        return "its weights are beyond F16's range";
    }
    if (main.bias != nullptr || up.bias != nullptr) return "the warpgroup kernel takes no bias";
    if (main.matrix.rows % 4 != 0) return "the warpgroup kernel stores four outputs at a time";
    if (up.matrix.tiles != nullptr &&
        (up.matrix.type != main.matrix.type || up.input.data != main.input.data)) {
        return "gate and up differ in type or input";
    }
    return nullptr;
}

const char* panel_reason(PanelType type) {
    if (type == PanelType::kF16) return "enough rows repay widening the weights once";
    if (is_fp4(type)) return "prefill_fp4 is on";
    return type == PanelType::kInt8 ? "prefill_int8 is on" : "prefill_fp8 is on";
}

}  // namespace

WideMatmulArgs WideProducts::dense(const si_product& product, const Vectors& output) const {
    si_activation activation{};
    if (op_.kind == SI_OP_MATMUL) activation = op_.matmul.activation;
    if (op_.kind == SI_OP_EXPERT_UP) activation = op_.expert_up.activation;
    return {{}, operands_.product(product),           {}, {}, output, {}, rows_, 1, activation,
            0,  operands_.half_factor(product.weight)};
}

WideMatmulArgs WideProducts::grouped(int32_t routes, const si_product& product,
                                     const Vectors& output) const {
    WideMatmulArgs args = dense(product, output);
    args.map = map_.map;
    args.pairs_per_input =
        operands_.value(routes).width / operands_.plan().values[product.input].slots;
    return args;
}

uint32_t WideProducts::vector_runs(const WideMatmulArgs& args, uint32_t size) const {
    if (args.map.tile_count == nullptr) return divide_up(rows_, size);
    const uint32_t most_tiles =
        std::min(map_.pair_count, map_.pair_count / kExpertTilePairs + map_.experts);
    return most_tiles * (kExpertTilePairs / size);
}

uint64_t WideProducts::weight_bytes(const WideMatmulArgs& args) const {
    return args.product.matrix.slab_bytes() *
           (args.map.tile_count != nullptr ? std::min(map_.experts, map_.pair_count) : 1);
}

// Shorter runs widen each tile more often, and parts need a launch that adds them. Either pays only
// while processors would otherwise idle.
void WideProducts::choose_cut(bool may_have_parts) {
    uint32_t row_blocks = 0, tiles = 0;
    uint64_t output_bytes = 0;
    for_each<Use::kProduct>(op_, [&](const si_product& product) {
        const Matrix matrix = operands_.matrix(product.weight);
        if (matrix.type == SI_TYPE_F32) return;
        row_blocks += divide_up(matrix.strips, kWarpgroupStrips);
        tiles = std::max(tiles, divide_up(matrix.columns, kTileColumns));
        output_bytes += sizeof(float) * rows_ * matrix.rows;
    });
    double least = INFINITY;
    for (uint32_t parts = 1; parts <= (may_have_parts ? kMostProductParts : 1); ++parts) {
        if (parts > 1 && parts * output_bytes > operands_.memory.workspace.parts.bytes) break;
        for (const ItemCost& cost : kItemCosts) {
            const uint32_t items = row_blocks * divide_up(rows_, cost.vectors) * parts,
                           waves = divide_up(items, operands_.limits.processors);
            if (waves > 1 && (parts > 1 || cost.vectors < kWarpgroupVectors)) continue;
            const double time =
                waves * (cost.fixed + cost.per_tile * divide_up(tiles, parts)) +
                (parts > 1
                     ? kAddingCost + static_cast<double>(parts * output_bytes) * kCostPerPartByte
                     : 0);
            if (time >= least) continue;
            least = time;
            run_size_ = cost.vectors;
            parts_ = parts;
        }
    }
}

void WideProducts::add_parts() {
    if (unadded_.empty()) return;
    AddPartsArgs args{};
    std::ranges::copy(unadded_, args.products);
    uint32_t width = 0;
    for (const ProductParts& product : unadded_) width = std::max(width, product.output.width);
    schedule_.add<Kernel::add_parts>(
        op_, "few rows leave processors idle, so the columns were cut into parts",
        {{divide_up(width, 4 * kElementThreads), rows_, static_cast<uint32_t>(unadded_.size())},
         kElementThreads},
        args);
}

void WideProducts::add_warpgroup_product(WideMatmulArgs args, const Matrix& up) {
    const Limits& limits = operands_.limits;
    const uint32_t sides = up.tiles != nullptr ? 2 : 1,
                   row_blocks = divide_up(args.product.matrix.strips * sides, kWarpgroupStrips);
    const uint32_t fixed_bytes = sizeof(WarpgroupShared) +
                                 warpgroup_codebook_bytes(args.product.matrix.type) +
                                 2 * kWarpgroupStrips * args.product.matrix.tile_bytes;
    const uint32_t stages = std::min(
        kMostWarpgroupStages, (limits.block_shared_bytes - fixed_bytes) / kWarpgroupStageBytes);
    // A shared expert runs beside the routed ones, so it has the shortest items that fit.
    uint32_t size = run_size_ != 0 ? run_size_ : kWarpgroupVectors;
    while (run_size_ == 0 && args.map.tile_count == nullptr && size > kWarpgroupVectors / 4 &&
           row_blocks * vector_runs(args, size / 2) <= limits.processors) {
        size /= 2;
    }
    const uint32_t strip_tiles = args.product.matrix.strip_tiles,
                   part_tiles = divide_up(strip_tiles, parts_),
                   parts = divide_up(strip_tiles, part_tiles);
    if (parts > 1) {
        Vectors scratch = operands_.float_workspace(&Workspace::parts, args.output.width);
        scratch.data +=
            std::exchange(part_bytes_, part_bytes_ + uint64_t{parts} * rows_ * scratch.stride);
        unadded_.push_back({scratch, std::exchange(args.residual, {}),
                            std::exchange(args.output, scratch), parts});
    }
    const Geometry geometry{
        {std::min(limits.processors, row_blocks * vector_runs(args, size)), parts},
        3 * kWarpgroupThreads,
        fixed_bytes + stages * kWarpgroupStageBytes};
    args.follows = take_turn();
    const WarpgroupMatmulArgs all{args, up, row_blocks, stages, size, part_tiles};
    switch (args.product.matrix.type) {
#define SI_CASE(unused, format)                                                                  \
    case SI_TYPE_##format:                                                                       \
        schedule_.add<Kernel::warpgroup_matmul_##format>(op_, "Hopper's warpgroup instructions", \
                                                         geometry, all);                         \
        break;
        SI_WARPGROUP_FORMATS(SI_CASE, )
#undef SI_CASE
        default: fail(SI_INTERNAL, "the op '", op_.name, "' has no warpgroup kernel");
    }
    schedule_.steps.back().bytes = sides * weight_bytes(args);
}

void WideProducts::add(WideMatmulArgs args) {
    const char* reason = warpgroup_matmul_declines(operands_.limits, args, {});
    if (reason == nullptr) return add_warpgroup_product(args, {});
    const Matrix& matrix = args.product.matrix;
    args.follows = take_turn();
    if (matrix.type == SI_TYPE_F32) {
        const char* const why = "F32 weights keep their precision";
        const uint32_t runs = vector_runs(args, kPreciseVectors), threads = kPreciseWarps * kLanes;
        if (matrix.strips * runs <= operands_.limits.processors ||
            precise_shared_bytes(kPreciseStrips) > operands_.limits.block_shared_bytes) {
            schedule_.add<Kernel::short_matmul_f32>(
                op_, why, {{matrix.strips, runs}, threads, precise_shared_bytes(1)}, args);
        } else {
            schedule_.add<Kernel::wide_matmul_f32>(
                op_, why,
                {{divide_up(matrix.strips, kPreciseStrips), runs},
                 threads,
                 precise_shared_bytes(kPreciseStrips)},
                args);
        }
    } else {
        const Grid grid{divide_up(matrix.strips, kWideStrips), vector_runs(args, kWideVectors)};
        schedule_.add<Kernel::wide_matmul>(
            op_, reason,
            {grid, kWideWarps * kLanes, operands_.limits.copy_stages * kWideStageBytes}, args);
    }
    schedule_.steps.back().bytes = weight_bytes(args);
}

// Unless one launch takes both, the gate goes through scratch.
template <class Add>
void WideProducts::add_through_gate(WideMatmulArgs gate, WideMatmulArgs up, const Add& add_side) {
    up.gate = gate.output = operands_.float_workspace(&Workspace::gate, up.output.width);
    has_company_ = false;
    add_side(gate, 0);
    has_company_ = false;
    add_side(up, 1);
}

void WideProducts::add_gated(WideMatmulArgs gate, WideMatmulArgs up) {
    if (warpgroup_matmul_declines(operands_.limits, gate, up) == nullptr) {
        const Matrix up_matrix = std::exchange(up.product, gate.product).matrix;
        return add_warpgroup_product(up, up_matrix);
    }
    add_through_gate(gate, up, [&](const WideMatmulArgs& args, uint32_t) { add(args); });
}

void WideProducts::add_rewrites(const PanelProduct& product) {
    uint8_t* scratch = operands_.workspace(&Workspace::panels);
    const char* reason = panel_reason(product.weights.type);
    const bool fp4 = is_fp4(product.weights.type);
    if (product.packs && fp4) {
        schedule_.add<Kernel::pack_fp4>(
            op_, reason, {{rows_}, kPackWarps * kLanes, kPackHeaderBytes},
            {{}, operands_.value(product.input), product.vectors.in(scratch), take_turn()});
    } else if (product.packs) {
        const Vectors input = operands_.value(product.input);
        const uint32_t shared = kPackHeaderBytes + round_up(input.width, kPackColumns) * 2;
        if (shared > operands_.limits.block_shared_bytes) {
            fail(SI_UNSUPPORTED, "no GPU kernel takes the op '", op_.name, "' while ", reason,
                 ": a row of its input does not fit in shared memory");
        }
        schedule_.add<Kernel::pack_vectors>(op_, reason, {{rows_}, kPackWarps * kLanes, shared},
                                            {{}, input, product.vectors.in(scratch), take_turn()});
    }
    const bool gated = product.up_weight != SI_NONE;
    const Matrix main = operands_.matrix(product.weight),
                 up = gated ? operands_.matrix(product.up_weight) : Matrix{};
    const Geometry geometry{
        {main.strips, gated ? 2U : 1U}, kExpandWarps * kLanes, kExpandSharedBytes};
    const ExpandArgs args{
        {},
        {main, up},
        {operands_.half_factor(product.weight), operands_.half_factor(product.up_weight)},
        product.weights.in(scratch),
        take_turn()};
    Step& step = fp4 ? schedule_.add<Kernel::expand_fp4>(op_, reason, geometry, args)
                     : schedule_.add<Kernel::expand_weights>(op_, reason, geometry, args);
    step.bytes = main.slab_bytes() + up.slab_bytes();
}

void WideProducts::add_fp4_product(const PanelMatmulArgs& args) {
    const PanelType type = args.weights.type;
    const char* reason = panel_reason(type);
    const bool in_warps = operands_.limits.fp4_products == Fp4Products::kInWarps;
    const Geometry geometry{{divide_up(rows_, kPanelRows), args.row_blocks},
                            kPanelWarps * kLanes,
                            fp4_shared_bytes(in_warps ? kWarpFp4Rings : kTensorFp4Rings)};
    if (in_warps) {
        type == PanelType::kMxfp4
            ? schedule_.add<Kernel::warp_panels_mxfp4>(op_, reason, geometry, args)
            : schedule_.add<Kernel::warp_panels_nvfp4>(op_, reason, geometry, args);
    } else {
        type == PanelType::kMxfp4
            ? schedule_.add<Kernel::tensor_panels_mxfp4>(op_, reason, geometry, args)
            : schedule_.add<Kernel::tensor_panels_nvfp4>(op_, reason, geometry, args);
    }
}

void WideProducts::add_panel_product(WideMatmulArgs args, const PanelProduct& product) {
    uint8_t* scratch = operands_.workspace(&Workspace::panels);
    const PanelType type = product.weights.type;
    const char* reason = panel_reason(type);
    args.follows = take_turn();
    const bool gated = product.up_weight != SI_NONE;
    const PanelMatmulArgs all{args,
                              product.weights.in(scratch),
                              product.vectors.in(scratch),
                              gated ? 1U : 0U,
                              product.row_blocks,
                              {operands_.half_factor(product.weight),
                               operands_.half_factor(gated ? product.up_weight : product.weight)}};
    if (is_fp4(type)) return add_fp4_product(all);
    if (!operands_.limits.has_hopper_kernels) {
        const Geometry geometry{{divide_up(rows_, kPanelRows), product.row_blocks},
                                kPanelWarps * kLanes,
                                portable_panel_bytes(operands_.limits.copy_stages)};
        type == PanelType::kInt8
            ? schedule_.add<Kernel::panel_matmul_int8>(op_, reason, geometry, all)
            : schedule_.add<Kernel::panel_matmul_fp8>(op_, reason, geometry, all);
        return;
    }
    const uint32_t clusters =
        std::min(operands_.limits.processors / kPanelClusterBlocks,
                 product.row_blocks * divide_up(rows_, kPanelClusterBlocks * kPanelRows));
    const Geometry geometry{
        {clusters * kPanelClusterBlocks}, 3 * kWarpgroupThreads, kWarpgroupPanelBytes};
    if (type == PanelType::kF16) {
        schedule_.add<Kernel::warpgroup_panels_f16>(op_, reason, geometry, all);
    } else if (type == PanelType::kInt8) {
        schedule_.add<Kernel::warpgroup_panels_int8>(op_, reason, geometry, all);
    } else {
        schedule_.add<Kernel::warpgroup_panels_fp8>(op_, reason, geometry, all);
    }
}

void WideProducts::add_matmul() {
    const PanelPlan panels = plan_panels(operands_.desc, op_.matmul, rows_, operands_.limits);
    for (const std::vector<PanelProduct>& products : panels.products) {
        for (const PanelProduct& product : products) add_rewrites(product);
    }
    has_company_ = false;
    // Panels and gates have their scratch where the parts would go.
    bool may_have_parts = panels.bytes == 0;
    for (const si_projection& projection : std::span(op_.matmul.projections, op_.matmul.count)) {
        may_have_parts = may_have_parts && projection.up.weight == SI_NONE &&
                         operands_.value(projection.output).kind == SI_VALUE_F32;
    }
    choose_cut(may_have_parts);
    for (uint32_t i = 0; i < op_.matmul.count; ++i) {
        const si_projection& projection = op_.matmul.projections[i];
        const std::vector<PanelProduct>& products = panels.products[i];
        const bool gated = projection.up.weight != SI_NONE;
        WideMatmulArgs last =
            dense(gated ? projection.up : projection.main, operands_.value(projection.output));
        last.residual = operands_.value(projection.residual);
        if (products.empty()) {
            gated ? add_gated(dense(projection.main, {}), last) : add(last);
        } else if (products.size() == 1) {
            add_panel_product(last, products[0]);
        } else {
            add_through_gate(dense(projection.main, {}), last,
                             [&](const WideMatmulArgs& args, uint32_t side) {
                                 add_panel_product(args, products[side]);
                             });
        }
    }
    add_parts();
}

}  // namespace sparkinfer::gpu
