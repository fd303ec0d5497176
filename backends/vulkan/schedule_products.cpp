// Products: which kernel takes one, and how it is cut.
#include <algorithm>
#include <bit>
#include <utility>

#include "blocks/blocks.h"
#include "vulkan/schedule.h"
#include "vulkan/tiles.h"
#include "vulkan/weights.h"

namespace sparkinfer::vulkan {
namespace {

// The rows that share a read of the weights in a narrow pass of several.
constexpr uint32_t kNarrowBatch = 4;
constexpr uint32_t kSmallMatrixRows = 256, kSmallPairRows = 4096;
// A product that does its own norm keeps the row in 32 KiB of shared memory, beside its sums.
constexpr uint32_t kMostFusedNormWidth = 5120;
// The values that all workgroups of an op may normalise, before a dispatch for the norm is cheaper.
constexpr uint64_t kMostFusedNormValues = 3 << 20;

// The other types' decoding is too long to stand once for each block of a tile.
bool can_take_whole_tiles(const si_weight& weight) {
    const si_type type = weight.type;
    const bool decodes_by_masks = type <= SI_TYPE_Q6_K || type == SI_TYPE_MXFP4 ||
                                  type == SI_TYPE_NVFP4 || type == SI_TYPE_MQ4V2;
    return decodes_by_masks && TileShape(weight).words <= kMostHeldWords;
}

}  // namespace

Schedule::Factor Schedule::factor(const si_product& product) const {
    if (product.weight == SI_NONE) return {};
    return {product.weight, product.bias, value(product.input), product.input};
}

uint32_t Schedule::format(const Factor& factor) const {
    return factor.weight != SI_NONE ? TileShape(desc_.weights[factor.weight]).format() : 0;
}

float Schedule::half_factor(const Factor& factor) const {
    return places_.weight_store != nullptr ? places_.weight_store->half_factor(factor.weight) : 1;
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

uint32_t Schedule::tile_rows(uint32_t rows) const {
    const uint32_t small = 4 * tuning_.matrices.m;
    if (small == 0) return kPlainTile;
    return rows <= small || !tuning_.has_large_tiles ? small : 2 * small;
}

void Schedule::add_product(const Multiplication& job) {
    is_wide_ ? add_wide_product(job) : add_narrow_product(job);
}

Schedule::Cut Schedule::narrow_cut(const Multiplication& job) const {
    const si_weight& weight = desc_.weights[job.first.weight];
    // A gated product is cut alike whatever it writes, so that packing it changes no bit.
    const bool needs_blocks = job.form == kGated || job.target.kind != kFloats;
    if (needs_blocks) require_blocks(weight.rows);
    const uint32_t tiles = TileShape(weight).strip_tiles * (job.form == kSummed ? job.slots : 1);
    const uint32_t sides = job.second.weight != SI_NONE ? 2 : 1;
    // With few rows, the larger workgroup brings more threads to read them.
    const bool is_small = sides == 2
                              ? weight.rows <= kSmallPairRows
                              : weight.rows <= kSmallMatrixRows && tiles > kManyThreads / kOctet;
    const uint32_t threads = is_small ? tuning_.most_threads : kManyThreads;
    const uint32_t slices =
        std::min(std::bit_ceil(tiles), threads / sides / (needs_blocks ? kBlock : kOctet));
    return {threads, slices, divide_up(weight.rows, threads / sides / slices)};
}

void Schedule::add_narrow_product(const Multiplication& job) {
    const auto [threads, slices, groups] = narrow_cut(job);
    const bool sums = job.form == kSummed;
    const uint32_t batch = job.is_routed || rows_ == 1 ? 1 : kNarrowBatch;
    const Grid grid{divide_up(rows_, batch), groups, sums ? 1 : job.slots};

    bool takes_whole_tiles = tuning_.integer_dots && batch == 1;
    uint64_t bytes = 0;
    for (const Factor* each : {&job.first, &job.second}) {
        if (each->weight == SI_NONE) continue;
        const si_weight& matrix = desc_.weights[each->weight];
        takes_whole_tiles =
            takes_whole_tiles && each->source.kind == kQ8 && can_take_whole_tiles(matrix);
        bytes += TileShape(matrix).slab_bytes() * (sums && each == &job.second ? 1 : job.slots);
    }
    const Kernel kernel{
        "narrow_product",
        threads,
        {job.form, batch, format(job.first), job.first.source.kind, format(job.second),
         job.second.source.kind, tuning_.integer_dots, takes_whole_tiles, job.target.kind,
         job.norm != nullptr ? divide_up(job.first.source.width, 4 * kNormThreads) : 0, job.experts,
         std::min(job.slots, job.experts), job.route_bias != SI_NONE, job.activation.gating,
         job.is_routed && (job.first.bias != SI_NONE || job.second.bias != SI_NONE)}};
    NarrowProductArgs args{bind(job.first),
                           bind(job.second),
                           job.target,
                           job.residual,
                           job.routes,
                           job.shared_gate,
                           vector(job.route_bias),
                           {job.activation.gate_limit, job.activation.up_limit},
                           rows_,
                           desc_.weights[job.first.weight].rows,
                           job.slots,
                           static_cast<uint32_t>(std::countr_zero(slices))};
    if (job.norm != nullptr) {
        args.first.source.at = args.second.source.at = value(job.norm->input).at;
        args.norm_weight = vector(job.norm->weight);
        args.epsilon = job.norm->epsilon;
    }
    const char* reason = job.first.source.kind != kQ8 ? "up to 16 rows, with F32 inputs"
                         : tuning_.integer_dots       ? "up to 16 rows, on integer dot products"
                                                      : "up to 16 rows, on plain arithmetic";
    Step& step = add({kernel, grid, args}, reason);
    step.bytes = bytes * (job.is_routed ? rows_ : 1);
    step.dispatch.work = bytes * grid.x * Dispatch::kByteWork;
}

// Routers are F32, and rounding them would change which experts win.
bool Schedule::is_on_matrices(const Factor& factor) const {
    return tuning_.matrices.m != 0 && desc_.weights[factor.weight].type != SI_TYPE_F32;
}

// With `gates`, the first matrix is the up matrix.
void Schedule::add_wide_product(const Multiplication& job, const Vectors& gates) {
    const si_weight& weight = desc_.weights[job.first.weight];
    require(job.target.kind != kQ8, "its output is Q8 in a wide plan");
    const MatrixShape& shape = tuning_.matrices;
    const bool on_matrices = is_on_matrices(job.first);
    const uint32_t sides = job.form == kGated ? 2 : 1, threads = 4 * tuning_.lanes;
    const TileMap map = job.is_routed ? tile_map(job.routes, job.slots, weight.slabs) : TileMap{};
    // A large device is not filled by so few whole tiles, as a router has in a short pass.
    constexpr uint64_t kFewTiles = 128;
    const bool has_few_outputs =
        !job.is_routed && uint64_t{weight.rows} * rows_ <= kFewTiles * kPlainTile * kPlainTile;
    const uint32_t rows = !on_matrices    ? (has_few_outputs ? kPlainTile / 2 : kPlainTile)
                          : job.is_routed ? map.tile_rows
                                          : tile_rows(rows_);
    const uint32_t outputs = on_matrices ? threads / sides : kPlainTile;
    const uint32_t kind = job.first.source.kind;
    const bool has_half_step = weight.columns % (2 * kBlock) != 0;
    const Kernel kernel =
        on_matrices
            ? Kernel{"matrix_product",
                     threads,
                     {shape.m, shape.n, shape.k, format(job.first), kind, rows, sides,
                      has_half_step, job.target.kind, job.activation.gating,
                      tuning_.has_large_tiles}}
            : Kernel{"wide_product",
                     2 * kPlainTile,
                     {format(job.first), kind, job.target.kind, rows, job.activation.gating}};
    WideProductArgs args{.product = bind(job.first),
                         .up = sides == 2 ? bind(job.second).matrix : Matrix{},
                         .target = job.target,
                         .gates = gates,
                         .residual = job.residual,
                         .limits = {job.activation.gate_limit, job.activation.up_limit},
                         .rows = rows_,
                         .outputs = weight.rows,
                         .slots = job.slots,
                         .half_factor = half_factor(job.first),
                         .up_half_factor = half_factor(sides == 2 ? job.second : job.first)};
    Grid grid{divide_up(weight.rows, outputs), divide_up(rows_, rows), job.slots};
    if (job.is_routed) {
        args.tiles = map.tiles;
        args.pairs = map.pairs;
        grid = {grid.x, map.tile_count, 1};
    }
    Step& step =
        add({kernel, grid, args}, on_matrices    ? "many rows, on cooperative matrices"
                                  : shape.m != 0 ? "many rows, of weights that must stay F32"
                                                 : "many rows, without cooperative matrices");
    step.bytes = sides * TileShape(weight).slab_bytes() * std::min(weight.slabs, rows_ * job.slots);
    step.dispatch.work = uint64_t{grid.y} * grid.z * rows * sides * weight.rows * weight.columns;
}

std::function<void()> Schedule::begin_wide_gated(Multiplication job, uint32_t region) {
    require_blocks(job.target.width);
    if (is_on_matrices(job.first) && format(job.first) == format(job.second) &&
        job.first.input == job.second.input) {
        add_wide_product(job);
        return {};
    }
    job.form = kSingle;
    Multiplication gate = job;
    gate.target = scratch_floats(region, job.target.width, job.slots);
    gate.residual = 0;
    add_wide_product(gate);
    job.first = job.second;
    return [this, job, gates = gate.target] { add_wide_product(job, gates); };
}

// The norm that opens a head also gathers its rows, which a product cannot.
bool Schedule::can_do_norm(std::span<const Multiplication> jobs, const si_norm& norm) const {
    const uint32_t width = value(norm.input).width;
    uint64_t groups = 0;
    for (const Multiplication& job : jobs) groups += narrow_cut(job).groups;
    return rows_ == 1 && op_ != plan_.ops + plan_.head_begin && width <= kMostFusedNormWidth &&
           groups * width <= kMostFusedNormValues;
}

// The projections run side by side, and so do any up products that must follow their gates.
// Later projections tend to be smaller, and go first so that they do not trail. Wide F32 products
// go before all others, since they take long however small they are.
void Schedule::add_matmul(const si_matmul& op) {
    std::vector<Multiplication> jobs;
    const auto is_slow = [&](const Multiplication& job) {
        return is_wide_ && desc_.weights[job.first.weight].type == SI_TYPE_F32;
    };
    for (const si_projection& projection : std::span(op.projections, op.count)) {
        jobs.insert(std::ranges::find_if_not(jobs, is_slow),
                    {.form = projection.up.weight != SI_NONE ? kGated : kSingle,
                     .first = factor(projection.main),
                     .second = factor(projection.up),
                     .target = value(projection.output),
                     .residual = value(projection.residual).at,
                     .activation = op.activation});
    }
    const si_fused_norm& fused = op.fused;
    const bool does_norm = fused.is_present != 0 && can_do_norm(jobs, fused.norm);
    if (fused.is_present != 0 && !does_norm) add_norm(fused.norm);
    std::vector<std::function<void()>> ups;
    for (uint32_t i = 0; i < op.count; ++i) {
        if (does_norm) jobs[i].norm = &fused.norm;
        if (!is_wide_ || jobs[i].form != kGated) {
            add_product(jobs[i]);
        } else if (auto rest = begin_wide_gated(jobs[i], i)) {
            ups.push_back(std::move(rest));
        }
        steps.back().dispatch.is_independent = i != 0;
    }
    // What later ops read of the norm is stored beside the products, which do not wait for it.
    if (does_norm && (fused.keeps_output != 0 || fused.keeps_packed != 0)) {
        add_norm(fused.norm);
        steps.back().dispatch.is_independent = true;
    }
    for (size_t i = 0; i < ups.size(); ++i) {
        ups[i]();
        steps.back().dispatch.is_independent = i != 0;
    }
}

}  // namespace sparkinfer::vulkan
