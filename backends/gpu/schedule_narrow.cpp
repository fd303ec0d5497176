// Launches for the products of a narrow pass. Nothing chosen here by the row count changes a row's
// arithmetic. A single row's kernels do their fused norm or routing themselves, each block for
// itself; for several rows, those come first as launches of their own.
#include <algorithm>
#include <span>

#include "gpu/narrow_layout.h"
#include "gpu/schedule.h"

namespace sparkinfer::gpu {
namespace {

constexpr uint64_t kMostEarlyPrefetchBytes = 5 << 20;

NarrowProduct narrow_product(const Operands& operands, const si_product& from) {
    return {operands.product(from)};
}

// Calls add_range for as few runs of rows as a launch takes and as fit in shared memory; it returns
// false if one does not fit.
template <class AddRange>
void in_ranges(const Site& site, const AddRange& add_range) {
    for (uint32_t parts = divide_up(site.rows, kLaunchRows); parts <= site.rows; ++parts) {
        const uint32_t size = divide_up(site.rows, parts);
        if (!add_range(RowRange{0, size})) continue;
        for (uint32_t first = size; first < site.rows; first += size) {
            add_range(RowRange{first, std::min(size, site.rows - first)});
        }
        return;
    }
    fail(SI_UNSUPPORTED, "no GPU kernel takes the op '", site.op.name,
         "': one row of its input exceeds this device's shared memory");
}

// What decides between a product's four kernels, besides its types.
struct Variant {
    bool is_one_row;
    bool is_usual;  // it has no activation but SwiGLU, and does no routing but by softmax
};

bool is_swiglu(const si_activation& activation) {
    return activation.gate_limit == 0 && activation.up_limit == 0;
}

template <Kernel kOneRow, Kernel kCommonRow, Kernel kSeveral, Kernel kCommonSeveral>
Step& add_variant(const Site& site, Variant variant, const Geometry& geometry,
                  const typename KernelArgs<kOneRow>::Type& args) {
    bool takes_common = variant.is_usual;
    for_each<Use::kProduct>(site.op, [&](const si_product& product) {
        takes_common = takes_common && is_common(site.operands.desc.weights[product.weight].type);
    });
    if (variant.is_one_row) {
        return takes_common ? site.add<kCommonRow>("one row of the commonest types",
                                                   site.spread(geometry), args)
                            : site.add<kOneRow>("one row, with its norm or routing",
                                                site.spread(geometry), args);
    }
    return takes_common
               ? site.add<kCommonSeveral>("a few rows of the commonest types", geometry, args)
               : site.add<kSeveral>("a few rows", geometry, args);
}

// The pair of kernels that gfx1201 has for a gate and an up of MQ4V2.
bool rotated_kernels_take(const Operands& operands, const si_matmul& op) {
    const si_projection& projection = op.projections[0];
    const auto is_rotated = [&](const si_product& product) {
        return product.weight != SI_NONE &&
               operands.desc.weights[product.weight].type == SI_TYPE_MQ4V2;
    };
    return operands.limits.has_rotated_kernels && op.count == 1 && is_rotated(projection.main) &&
           is_rotated(projection.up) && projection.residual == SI_NONE;
}

void add_rotated_gate_up(const Site& site) {
    const Operands& operands = site.operands;
    const si_matmul& op = site.op.matmul;
    const si_projection& projection = op.projections[0];
    const RotatedGateUpArgs args{
        {},
        {operands.product(projection.main), operands.product(projection.up)},
        operands.value(projection.output),
        op.activation};
    const Matrix& gate = args.sides[0].matrix;
    const Geometry geometry{
        {site.rows, gate.rows / kBlock}, kRotatedWarps * kLanes, 2 * kBlock * sizeof(float)};
    Step& step =
        op.has_fixed_shape != 0
            ? site.add<Kernel::rotated_exact_gate_up>(
                  "exact_shape_gateup: 20 groups a row, fixed at compile time", geometry, args)
            : site.add<Kernel::rotated_gate_up>("MQ4V2 gate and up, straight from memory", geometry,
                                                args);
    step.bytes = 2 * gate.slab_bytes();
}

// With its strips dealt to blocks, but without a norm and not yet laid out.
NarrowMatmulArgs bind_matmul(const Operands& operands, const si_matmul& op) {
    NarrowMatmulArgs args{.activation = op.activation};
    for (uint32_t i = 0; i < op.count; ++i) {
        const si_projection& from = op.projections[i];
        args.projections[i] = {
            {{narrow_product(operands, from.main), narrow_product(operands, from.up)}},
            operands.value(from.residual),
            operands.value(from.output)};
    }
    deal_strips(args, op.count, operands.limits.processors);
    return args;
}

// The experts' up kernel prefetches for the next product. For each of that product's first two
// projections whose blocks all run at once, it asks for the first tile that does not fit in each
// warp's ring.
void look_ahead(const Site& site, NarrowExpertUpArgs& args) {
    const si_matmul& op = (&site.op + site.op.expert_up.ops_to_next_matmul)->matmul;
    const Limits& limits = site.operands.limits;
    NarrowMatmulArgs next = bind_matmul(site.operands, op);
    for (size_t i = 0; i < std::min<size_t>(op.count, std::size(args.ahead)); ++i) {
        SharePlan& share = next.projections[i].share;
        if (!lay_out(share, sizeof(NarrowShared), 1, limits)) continue;
        const Matrix& matrix = share.sides[0].matrix;
        const uint32_t run = share.sides[0].run_tiles.value, depth = share.layout.depth,
                       runs = matrix.strips * matrix.strip_tiles / run;
        if (run <= depth || runs > kNarrowWarps * limits.processors) continue;
        args.ahead[i] = {matrix.tiles + size_t{depth} * matrix.tile_bytes, runs,
                         run * matrix.tile_bytes, matrix.tile_bytes};
    }
}

// Without logits, an expert kernel reads routes that are stored. This launches what stores them.
Routing prepare_routing(const Site& site, int32_t routes, const si_fused_route& fused) {
    if (fused.is_present != 0 && site.rows == 1) return site.operands.routing(fused.route);
    if (fused.is_first != 0) schedule_route(site, fused.route);
    return {.routes = site.operands.value(routes)};
}

Variant expert_variant(const Routing& routing, const si_activation& activation) {
    return {routing.logits.data != nullptr,
            is_swiglu(activation) && routing.scoring == SI_SCORING_SOFTMAX};
}

// An upper bound for several rows, which may share experts.
uint64_t expert_bytes(const Operands& operands, const si_product& product, uint32_t pairs) {
    return std::min(operands.desc.weights[product.weight].slabs, pairs) *
           operands.matrix(product.weight).slab_bytes();
}

}  // namespace

void schedule_narrow_matmul(const Site& site) {
    const Operands& operands = site.operands;
    const si_matmul& op = site.op.matmul;
    const si_fused_norm& fused = op.fused;
    const bool is_rotated = rotated_kernels_take(operands, op);
    const bool does_norm = fused.is_present != 0 && site.rows == 1 && !is_rotated &&
                           operands.value(fused.norm.input).width <= kMostFusedNormWidth;
    if (fused.is_present != 0 && !does_norm) schedule_norm(site, fused.norm);
    if (is_rotated) return add_rotated_gate_up(site);

    NarrowMatmulArgs args = bind_matmul(operands, op);
    if (does_norm) {
        args.norm = operands.norm(site.op, fused.norm);
        if (fused.keeps_output == 0) args.norm.output = {};
        if (fused.keeps_packed == 0) args.norm.packed = {};
    }
    uint64_t bytes = 0;
    for_each<Use::kProduct>(site.op, [&](const si_product& product) {
        bytes += operands.matrix(product.weight).slab_bytes();
    });
    args.prefetches_early = bytes <= kMostEarlyPrefetchBytes ? 1 : 0;
    const bool stores_norm = args.norm.output.data != nullptr || args.norm.packed.data != nullptr;
    in_ranges(site, [&](RowRange rows) {
        args.rows = rows;
        Geometry geometry{{args.first_blocks[SI_MAX_PROJECTIONS] + (stores_norm ? 1 : 0)},
                          kNarrowThreads};
        for (NarrowProjection& projection : std::span(args.projections, op.count)) {
            if (!lay_out(projection.share, sizeof(NarrowShared), rows.count, operands.limits))
                return false;
            geometry.shared_bytes =
                std::max(geometry.shared_bytes, shared_bytes(projection.share.layout));
        }
        Step& step = op.has_fixed_shape != 0 && site.rows == 1
                         ? site.add<Kernel::row_exact_gate_up>(
                               "exact_shape_gateup: 20 tiles a strip, fixed at compile time",
                               site.spread(geometry), args)
                         : add_variant<Kernel::row_matmul, Kernel::common_row_matmul,
                                       Kernel::narrow_matmul, Kernel::common_narrow_matmul>(
                               site, {site.rows == 1, is_swiglu(op.activation)}, geometry, args);
        step.bytes = bytes;
        return true;
    });
}

void schedule_narrow_expert_up(const Site& site) {
    const Operands& operands = site.operands;
    const si_expert_up& up = site.op.expert_up;
    NarrowExpertUpArgs args{
        .routing = prepare_routing(site, up.routes, up.fused),
        .share = {{narrow_product(operands, up.gate), narrow_product(operands, up.up)}},
        .output = operands.value(up.output),
        .activation = up.activation};
    if (site.rows == 1 && up.ops_to_next_matmul != 0) look_ahead(site, args);
    // As many blocks as one row's experts need to fill the device once.
    const uint32_t strips = args.share.sides[0].matrix.strips, slots = args.routing.routes.width,
                   pair_blocks = std::max(1U, operands.limits.processors / slots);
    args.share.block_strips =
        std::min(round_up(divide_up(strips, pair_blocks), kGatedStrips), kMostBlockStrips);
    args.pair_blocks = Divisor::of(divide_up(strips, args.share.block_strips));
    in_ranges(site, [&](RowRange rows) {
        const uint32_t pairs = rows.count * slots;
        args.rows = rows;
        if (!lay_out(args.share, sizeof(ExpertShared), rows.count, operands.limits)) return false;
        add_variant<Kernel::row_expert_up, Kernel::common_row_expert_up, Kernel::narrow_expert_up,
                    Kernel::common_narrow_expert_up>(
            site, expert_variant(args.routing, up.activation),
            {{args.pair_blocks.value * pairs}, kNarrowThreads, shared_bytes(args.share.layout)},
            args)
            .bytes = expert_bytes(operands, up.gate, pairs) + expert_bytes(operands, up.up, pairs);
        return true;
    });
}

void schedule_narrow_expert_down(const Site& site) {
    const Operands& operands = site.operands;
    const Limits& limits = operands.limits;
    const si_expert_down& down = site.op.expert_down;
    NarrowExpertDownArgs args{.routing = prepare_routing(site, down.routes, down.fused),
                              .routed = narrow_product(operands, down.routed),
                              .shared = narrow_product(operands, down.shared),
                              .shared_gate = operands.value(down.shared_gate),
                              .residual = operands.value(down.residual),
                              .output = operands.value(down.output)};
    const Matrix &routed = args.routed.matrix, &shared = args.shared.matrix;
    const uint32_t slots = args.routing.routes.width,
                   shared_count = shared.tiles != nullptr ? 1 : 0;
    const bool can_halve = routed.strip_tiles > 1 && (shared_count == 0 || shared.strip_tiles > 1);
    args.piece_shift = can_halve && 2 * (slots + shared_count) <= kNarrowWarps ? 1 : 0;
    // The tiles of all warps may not fit in 64 KiB. A third stays free for the inputs.
    const uint32_t tile_bytes = std::max(routed.tile_bytes, shared.tile_bytes),
                   most_warps =
                       limits.copy_stages > 1
                           ? kNarrowWarps
                           : std::min(kNarrowWarps, limits.block_shared_bytes * 2 / 3 / tile_bytes);
    in_ranges(site, [&](RowRange rows) {
        const uint32_t pairs = rows.count * slots;
        args.rows = rows;
        SharedPlanner planner(sizeof(ExpertShared), (pairs + rows.count) << args.piece_shift);
        planner.stage(args.routed, pairs);
        planner.stage(args.shared, rows.count);
        args.layout = planner.finish(
            std::min(most_warps, (pairs + shared_count) << args.piece_shift), tile_bytes,
            divide_up(std::max(routed.strip_tiles, shared.strip_tiles), 1 << args.piece_shift),
            limits);
        if (args.layout.depth == 0) return false;
        Step& step = add_variant<Kernel::row_expert_down, Kernel::common_row_expert_down,
                                 Kernel::narrow_expert_down, Kernel::common_narrow_expert_down>(
            site, expert_variant(args.routing, {}),
            {{routed.strips}, kNarrowThreads, shared_bytes(args.layout)}, args);
        step.bytes = expert_bytes(operands, down.routed, pairs) + shared.slab_bytes();
        // It reads the routes before its wait, which only an up kernel before it makes safe.
        if (down.fused.is_present == 0 || down.fused.is_first != 0) step.launch->overlaps = false;
        return true;
    });
}

}  // namespace sparkinfer::gpu
