// Launches for the products of a narrow pass. Nothing chosen here by the row count changes a row's
// arithmetic. A few rows are bound by latency, and take kernels that overlap their neighbours.
// Those do their fused routing themselves, and a single row's also its norm. More rows take the
// batch kernels.
#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "gpu/batch_layout.h"
#include "gpu/narrow_layout.h"
#include "gpu/schedule.h"

namespace sparkinfer::gpu {
namespace {

constexpr uint64_t kMostEarlyPrefetchBytes = 5 << 20;

NarrowProduct narrow_product(const Operands& operands, const si_product& from) {
    return {{operands.product(from)}};
}

[[noreturn]] void fail_to_fit(const Site& site) {
    fail(SI_UNSUPPORTED, "no GPU kernel takes the op '", site.op.name,
         "': one row of its input exceeds this device's shared memory");
}

// An op `is_usual` if it has nothing that the common kernels leave out, its types aside.
template <Kernel kAny, Kernel kCommon>
Step& add_row_kernel(const Site& site, bool is_usual, const Geometry& geometry,
                     const typename KernelArgs<kAny>::Type& args) {
    for_each<Use::kProduct>(site.op, [&](const si_product& product) {
        is_usual = is_usual && is_common(site.operands.desc.weights[product.weight].type);
    });
    return is_usual ? site.add<kCommon>("a few rows of the commonest types", geometry, args)
                    : site.add<kAny>("a few rows", geometry, args);
}

// A batch cuts its runs where a single row's warps do, whose blocks have `strips` strips.
BatchSide batch_side(const NarrowProduct& product, uint32_t strips) {
    return {{static_cast<const Product&>(product)}, Divisor::of(strips), product.run_tiles};
}

BatchJob batch_job(const SharePlan& share, const Vectors& residual, const Vectors& output) {
    return {.sides = {batch_side(share.sides[0], share.block_strips),
                      batch_side(share.sides[1], share.block_strips)},
            .residual = residual,
            .output = output,
            .gated = share.gated,
            .outputs_per_input = Divisor::of(1)};
}

Step& add_batch(const Site& site, BatchArgs& args, uint32_t jobs) {
    args.rows = site.rows;
    const auto [geometry, vectors] = lay_out_batch(args, jobs, site.operands.limits);
    if (geometry.shared_bytes == 0) fail_to_fit(site);
    const char* const why = "the rows are the columns of matrix instructions";
    return vectors == 8    ? site.add<Kernel::batch_products_8>(why, geometry, args)
           : vectors == 16 ? site.add<Kernel::batch_products_16>(why, geometry, args)
                           : site.add<Kernel::batch_products_32>(why, geometry, args);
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

// Lays out each projection for so many rows. Returns the shared memory, or 0 if one does not fit.
uint32_t lay_out_rows(const Site& site, NarrowMatmulArgs& args, uint32_t rows) {
    uint32_t bytes = 0;
    for (NarrowProjection& projection : std::span(args.projections, site.op.matmul.count)) {
        if (!lay_out(projection.share, sizeof(NarrowShared), rows, site.operands.limits)) return 0;
        bytes = std::max(bytes, shared_bytes(projection.share.layout));
    }
    return bytes;
}

Step& add_few_rows(const Site& site, NarrowMatmulArgs& args, uint32_t shared) {
    args.rows = site.rows;
    const bool stores_norm = args.norm.output.data != nullptr || args.norm.packed.data != nullptr,
               is_usual = is_swiglu(args.activation);
    const Geometry geometry = site.spread(
        {{args.first_blocks[SI_MAX_PROJECTIONS] + (stores_norm ? 1 : 0)}, kNarrowThreads, shared});
    if (site.rows > 2) {
        return add_row_kernel<Kernel::four_rows_matmul, Kernel::common_four_rows_matmul>(
            site, is_usual, geometry, args);
    }
    if (site.rows == 2) {
        return add_row_kernel<Kernel::two_rows_matmul, Kernel::common_two_rows_matmul>(
            site, is_usual, geometry, args);
    }
    if (site.op.matmul.has_fixed_shape != 0) {
        return site.add<Kernel::row_exact_gate_up>(
            "exact_shape_gateup: 20 tiles a strip, fixed at compile time", geometry, args);
    }
    return add_row_kernel<Kernel::row_matmul, Kernel::common_row_matmul>(site, is_usual, geometry,
                                                                         args);
}

Step& add_dense_batch(const Site& site, NarrowMatmulArgs& args) {
    if (lay_out_rows(site, args, 1) == 0) fail_to_fit(site);
    BatchArgs batch{.activation = args.activation};
    for (uint32_t i = 0; i < site.op.matmul.count; ++i) {
        const auto& [share, residual, output] = args.projections[i];
        batch.jobs[i] = batch_job(share, residual, output);
    }
    return add_batch(site, batch, site.op.matmul.count);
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
    if (fused.is_present != 0 && site.rows <= kMostFewExpertRows)
        return site.operands.routing(fused.route);
    if (fused.is_first != 0) schedule_route(site, fused.route);
    return {.routes = site.operands.value(routes)};
}

uint32_t expert_count(const Site& site, const si_product& product) {
    return site.operands.desc.weights[product.weight].slabs;
}

// The weights of the experts that the rows would choose if their choices were independent.
uint64_t expert_bytes(const Site& site, const si_product& product, uint32_t slots) {
    return std::llround(distinct_experts(expert_count(site, product), slots, site.rows) *
                        static_cast<double>(site.operands.matrix(product.weight).slab_bytes()));
}

}  // namespace

void schedule_narrow_matmul(const Site& site) {
    const Operands& operands = site.operands;
    const si_matmul& op = site.op.matmul;
    const si_fused_norm& fused = op.fused;
    const bool is_rotated = rotated_kernels_take(operands, op);
    NarrowMatmulArgs args = bind_matmul(operands, op);
    const uint32_t most_rows = operands.limits.has(Family::few_rows_matmul) ? kMostFewRows : 1;
    const uint32_t shared = site.rows <= most_rows && !is_rotated
                                ? lay_out_rows(site, args, std::bit_ceil(site.rows))
                                : 0;
    const bool does_norm = fused.is_present != 0 && shared != 0 && site.rows == 1 &&
                           operands.value(fused.norm.input).width <= kMostFusedNormWidth;
    if (fused.is_present != 0 && !does_norm) schedule_norm(site, fused.norm);
    if (is_rotated) return add_rotated_gate_up(site);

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
    (shared != 0 ? add_few_rows(site, args, shared) : add_dense_batch(site, args)).bytes = bytes;
}

void schedule_narrow_expert_up(const Site& site) {
    const Operands& operands = site.operands;
    const si_expert_up& up = site.op.expert_up;
    NarrowExpertUpArgs args{
        .routing = prepare_routing(site, up.routes, up.fused),
        .share = {{narrow_product(operands, up.gate), narrow_product(operands, up.up)}},
        .output = operands.value(up.output),
        .activation = up.activation};
    // As many blocks as one row's experts need to fill the device once.
    const uint32_t strips = args.share.sides[0].matrix.strips, slots = args.routing.routes.width,
                   slot_blocks = std::max(1U, operands.limits.processors / slots);
    args.share.block_strips =
        std::min(round_up(divide_up(strips, slot_blocks), kGatedStrips), kMostBlockStrips);
    args.slot_blocks = Divisor::of(divide_up(strips, args.share.block_strips));
    if (!lay_out(args.share, sizeof(ExpertShared), 1, operands.limits)) fail_to_fit(site);
    if (args.routing.logits.data != nullptr) {
        if (site.rows == 1 && up.ops_to_next_matmul != 0) look_ahead(site, args);
        add_row_kernel<Kernel::row_expert_up, Kernel::common_row_expert_up>(
            site,
            is_swiglu(up.activation) && args.routing.scoring == SI_SCORING_SOFTMAX &&
                up.gate.bias == SI_NONE && up.up.bias == SI_NONE,
            site.spread({{args.slot_blocks.value * slots, site.rows},
                         kNarrowThreads,
                         shared_bytes(args.share.layout)}),
            args);
    } else {
        BatchArgs batch{.routes = args.routing.routes,
                        .waits_for_routes = 1,
                        .activation = up.activation,
                        .jobs = {batch_job(args.share, {}, args.output)}};
        batch.jobs[0].experts = expert_count(site, up.gate);
        batch.jobs[0].outputs_per_input = Divisor::of(slots);
        add_batch(site, batch, 1);
    }
    site.schedule.steps.back().bytes =
        expert_bytes(site, up.gate, slots) + expert_bytes(site, up.up, slots);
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
    for (NarrowProduct* product : {&args.routed, &args.shared})
        product->run_tiles =
            Divisor::of(divide_up(product->matrix.strip_tiles, 1 << args.piece_shift));
    const uint64_t bytes = expert_bytes(site, down.routed, slots) + shared.slab_bytes();
    // The kernels read the routes before their wait, which only an up kernel before them makes
    // safe.
    const bool follows_up = down.fused.is_present != 0 && down.fused.is_first == 0;
    if (args.routing.logits.data == nullptr) {
        const CombineArgs results = expert_results(site);
        BatchArgs batch{.routes = args.routing.routes, .waits_for_routes = follows_up ? 0U : 1U};
        batch.jobs[0] = batch_job({.sides = {args.routed}, .block_strips = 1}, {}, results.routed);
        batch.jobs[0].experts = expert_count(site, down.routed);
        batch.jobs[1] = batch_job({.sides = {args.shared}, .block_strips = 1}, {}, results.shared);
        add_batch(site, batch, 1 + shared_count).bytes = bytes;
        return schedule_combine(site);
    }

    // The tiles of all warps may not fit in 64 KiB. A third stays free for the inputs.
    const uint32_t tile_bytes = std::max(routed.tile_bytes, shared.tile_bytes),
                   runs = (slots + shared_count) << args.piece_shift,
                   most_warps =
                       limits.copy_stages > 1
                           ? kNarrowWarps
                           : std::min(kNarrowWarps, limits.block_shared_bytes * 2 / 3 / tile_bytes);
    SharedPlanner planner(sizeof(ExpertShared), runs);
    planner.stage(args.routed, slots);
    planner.stage(args.shared, 1);
    planner.serve(args.routed, args.shared);
    // Long inputs may leave room for the tiles of only a few warps.
    const uint32_t run_tiles = std::max(args.routed.run_tiles.value, args.shared.run_tiles.value);
    for (uint32_t warps = std::min(most_warps, runs); warps != 0 && args.layout.depth == 0; --warps)
        args.layout = planner.finish(warps, tile_bytes, run_tiles, limits);
    if (args.layout.depth == 0) fail_to_fit(site);
    Step& step = add_row_kernel<Kernel::row_expert_down, Kernel::common_row_expert_down>(
        site,
        args.routing.scoring == SI_SCORING_SOFTMAX && args.routing.factors == nullptr &&
            down.routed.bias == SI_NONE && args.layout.warps == std::min(most_warps, runs),
        site.spread({{routed.strips, site.rows}, kNarrowThreads, shared_bytes(args.layout)}), args);
    step.bytes = bytes;
    if (!follows_up) step.launch->overlaps = false;
}

}  // namespace sparkinfer::gpu
