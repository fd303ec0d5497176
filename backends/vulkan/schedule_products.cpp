// Products: which kernel takes one, and how it is cut.
#include <algorithm>
#include <bit>
#include <utility>

#include "formats/blocks.h"
#include "vulkan/schedule.h"
#include "vulkan/tiles.h"

namespace sparkinfer::vulkan {
namespace {

// The rows that share a read of the weights in a narrow pass of several.
constexpr uint32_t kNarrowBatch = 4;

// The other types' decoding is too long to stand once for each block of a tile.
bool decodes_by_masks(si_type type) {
    return type <= SI_TYPE_Q6_K || type == SI_TYPE_MXFP4 || type == SI_TYPE_NVFP4 ||
           type == SI_TYPE_MQ4V2;
}

}  // namespace

Schedule::Factor Schedule::factor(const si_product& product) const {
    if (product.weight == SI_NONE) return {};
    return {product.weight, product.bias, value(product.input)};
}

uint32_t Schedule::format(const Factor& factor) const {
    return factor.weight != SI_NONE ? TileShape(desc_.weights[factor.weight]).format() : 0;
}

Product Schedule::bind(const Factor& factor) const {
    if (factor.weight == SI_NONE) return {};
    const si_weight& weight = desc_.weights[factor.weight];
    require_blocks(weight.columns);
    const uint32_t kind = factor.source.kind;
    require(
        kind == kFloats || (is_wide_ ? kind == kHalves : kind == kQ8 && is_quantised(weight.type)),
        "an input is not of a kind that its matrix takes");
    Product product{places_.weights[factor.weight], factor.source};
    product.matrix.bias = vector(factor.bias);
    return product;
}

// Experts and short prompts have too few rows for the larger tile.
uint32_t Schedule::tile_rows(bool is_routed) const {
    const uint32_t small = 4 * tuning_.matrices.m;
    if (small == 0) return kPlainTile;
    return is_routed || rows_ <= small ? small : 2 * small;
}

void Schedule::add_product(const Multiplication& job) {
    is_wide_ ? add_wide_product(job) : add_narrow_product(job);
}

void Schedule::add_narrow_product(const Multiplication& job) {
    const si_weight& weight = desc_.weights[job.first.weight];
    const bool sums = job.form == kSummed;
    // A gated product is cut alike whatever it writes, so that packing it changes no bit.
    const bool needs_blocks = job.form == kGated || job.target.kind != kFloats;
    if (needs_blocks) require_blocks(weight.rows);
    const uint32_t tiles = TileShape(weight).strip_tiles * (sums ? job.slots : 1);
    const uint32_t slices =
        std::min(std::bit_ceil(tiles), kManyThreads / (needs_blocks ? kBlock : kOctet));
    const uint32_t batch = job.is_routed || rows_ == 1 ? 1 : kNarrowBatch;
    const Grid grid{divide_up(rows_, batch), divide_up(weight.rows, kManyThreads / slices),
                    sums ? 1 : job.slots};

    bool unrolls = tuning_.integer_dots && batch == 1;
    uint64_t bytes = 0;
    for (const Factor* each : {&job.first, &job.second}) {
        if (each->weight == SI_NONE) continue;
        const si_weight& matrix = desc_.weights[each->weight];
        unrolls = unrolls && each->source.kind == kQ8 && decodes_by_masks(matrix.type);
        bytes += TileShape(matrix).slab_bytes() * (sums && each == &job.second ? 1 : job.slots);
    }
    const Kernel kernel{
        "narrow_product",
        kManyThreads,
        {job.form, batch, format(job.first), job.first.source.kind, format(job.second),
         job.second.source.kind, tuning_.integer_dots, unrolls}};
    const NarrowProductArgs args{bind(job.first),
                                 bind(job.second),
                                 job.target,
                                 job.residual,
                                 job.routes,
                                 job.shared_gate,
                                 {job.activation.gate_limit, job.activation.up_limit},
                                 rows_,
                                 weight.rows,
                                 job.slots,
                                 slices};
    const char* reason = job.first.source.kind != kQ8 ? "up to 16 rows, with F32 inputs"
                         : tuning_.integer_dots       ? "up to 16 rows, on integer dot products"
                                                      : "up to 16 rows, on plain arithmetic";
    Step& step = add({kernel, grid, args}, reason);
    step.bytes = bytes * (job.is_routed ? rows_ : 1);
    step.dispatch.work = bytes * grid.x * Dispatch::kByteWork;
}

// It takes the first matrix alone, which is the up matrix if there are `gates`.
void Schedule::add_wide_product(const Multiplication& job, const Vectors& gates) {
    const si_weight& weight = desc_.weights[job.first.weight];
    require(job.target.kind != kQ8, "its output is Q8 in a wide plan");
    if (gates.width != 0) require_blocks(weight.rows);
    const MatrixShape& shape = tuning_.matrices;
    // Routers are F32, and rounding them would change which experts win.
    const bool on_matrices = shape.m != 0 && weight.type != SI_TYPE_F32;
    const uint32_t rows = on_matrices ? tile_rows(job.is_routed) : kPlainTile;
    const uint32_t outputs = on_matrices ? 4 * tuning_.lanes : kPlainTile;
    const uint32_t kind = job.first.source.kind;
    const Kernel kernel = on_matrices
                              ? Kernel{"matrix_product",
                                       8 * tuning_.lanes,
                                       {shape.m, shape.n, shape.k, format(job.first), kind, rows}}
                              : Kernel{"wide_product", 2 * kPlainTile, {format(job.first), kind}};
    WideProductArgs args{.product = bind(job.first),
                         .target = job.target,
                         .gates = gates,
                         .residual = job.residual,
                         .limits = {job.activation.gate_limit, job.activation.up_limit},
                         .rows = rows_,
                         .outputs = weight.rows,
                         .slots = job.slots};
    Grid grid{divide_up(weight.rows, outputs), divide_up(rows_, rows), job.slots};
    if (job.is_routed) {
        const TileMap map = tile_map(job.routes, job.slots, weight.slabs);
        args.tiles = map.tiles;
        args.pairs = map.pairs;
        grid = {grid.x, map.tile_count, 1};
    }
    Step& step =
        add({kernel, grid, args}, on_matrices    ? "many rows, on cooperative matrices"
                                  : shape.m != 0 ? "many rows, of weights that must stay F32"
                                                 : "many rows, without cooperative matrices");
    step.bytes = TileShape(weight).slab_bytes() * std::min(weight.slabs, rows_ * job.slots);
    step.dispatch.work = uint64_t{grid.y} * grid.z * rows * weight.rows * weight.columns;
}

// The projections run side by side. In a wide pass a gate goes with them, and its up product after.
void Schedule::add_matmul(const si_matmul& op) {
    std::vector<std::pair<Multiplication, Vectors>> ups;
    for (uint32_t i = 0; i < op.count; ++i) {
        const si_projection& projection = op.projections[i];
        const bool is_gated = projection.up.weight != SI_NONE;
        Multiplication job{.form = is_gated ? kGated : kSingle,
                           .first = factor(projection.main),
                           .second = factor(projection.up),
                           .target = value(projection.output),
                           .residual = value(projection.residual).at,
                           .activation = op.activation};
        if (is_wide_ && is_gated) {
            const Multiplication gate{.first = std::exchange(job.first, job.second),
                                      .target = scratch_floats(i, job.target.width)};
            ups.emplace_back(job, gate.target);
            job = gate;
        }
        add_product(job);
        steps.back().dispatch.is_independent = i != 0;
    }
    for (size_t i = 0; i < ups.size(); ++i) {
        add_wide_product(ups[i].first, ups[i].second);
        steps.back().dispatch.is_independent = i != 0;
    }
}

}  // namespace sparkinfer::vulkan
