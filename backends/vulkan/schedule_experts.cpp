// Routing and the experts. A narrow pass reads an expert for each row and slot. A wide one sorts
// those pairs into tiles by expert.
#include <algorithm>
#include <utility>

#include "common/tile_map.h"
#include "vulkan/queue.h"
#include "vulkan/schedule.h"

namespace sparkinfer::vulkan {
namespace {

constexpr uint32_t kLeastTileRows = 32, kMostSlots = 16;
// A product that chooses its experts ranks them in 32 KiB of shared memory, beside its inputs.
constexpr uint32_t kMostFusedExperts = 512;
// The workgroups that may each repeat the choice, before a dispatch for it is cheaper.
constexpr uint32_t kMostFusedRouteGroups = 512;

// Each expert may leave one tile partly filled.
uint64_t most_tiles(uint64_t pairs, uint32_t tile_rows, uint32_t experts) {
    return pairs / tile_rows + std::min<uint64_t>(experts, pairs);
}

void build_tile_map(Queue& queue, const TileMapArgs& args) {
    std::vector<Route> routes(args.pair_count);
    queue.download(routes.data(), args.routes, routes.size() * sizeof(Route));
    auto [pairs, tiles] = HostTileMap<ExpertTile>(routes, args.experts, args.tile_rows);
    tiles.resize(args.tile_count);
    queue.upload(args.tiles, tiles.data(), tiles.size() * sizeof(ExpertTile));
    queue.upload(args.pairs, pairs.data(), pairs.size() * sizeof(uint32_t));
}

}  // namespace

uint64_t tile_map_bytes(uint64_t pairs) {
    return pairs * sizeof(uint32_t) +
           (most_tiles(pairs, kLeastTileRows, kMostExperts) + 1) * sizeof(ExpertTile);
}

Schedule::TileMap Schedule::tile_map(Address routes, uint32_t slots, uint32_t experts) const {
    const uint64_t room = uint64_t{plan_.max_rows} * slots;
    const Address pairs = routes + room * sizeof(Route);
    // F32 experts take the plain kernel, whose tile holds only the smaller one.
    const bool has_floats = std::ranges::any_of(
        std::span(desc_.weights, desc_.weight_count),
        [](const si_weight& weight) { return weight.slabs > 1 && weight.type == SI_TYPE_F32; });
    const uint32_t rows = tile_rows(has_floats ? 1 : rows_ * slots / experts);
    return {round_up(pairs + room * sizeof(uint32_t), sizeof(ExpertTile)), pairs, rows,
            static_cast<uint32_t>(most_tiles(uint64_t{rows_} * slots, rows, experts))};
}

void Schedule::add_route(const si_route& op, Address routes, uint32_t slots) {
    const Vectors logits = value(op.logits);
    require(logits.width <= kMostExperts, "it has more than 1,024 experts");
    require(slots <= std::min(kMostSlots, logits.width),
            "it picks more than 16 experts, or more than there are");
    const Kernel kernel{"route",
                        kManyThreads,
                        {logits.width, slots, op.scoring == SI_SCORING_SIGMOID, op.normalise != 0,
                         op.bias != SI_NONE, op.factors != SI_NONE}};
    add({kernel,
         {1, rows_},
         RouteArgs{logits.at, vector(op.bias), vector(op.factors), routes, op.scale}});
}

void Schedule::add_tile_map(const si_route& op) {
    const Vectors routes = value(op.output);
    const uint32_t experts = value(op.logits).width;
    const TileMap map = tile_map(routes.at, routes.width, experts);
    const TileMapArgs args{routes.at, map.tiles,     map.pairs,     rows_ * routes.width,
                           experts,   map.tile_rows, map.tile_count};
    if ((desc_.paths & SI_PATH_MOE_DEVICE_TILEMAP) != 0) {
        add({{"tile_map", tuning_.most_threads}, {}, args}, "moe_device_tilemap is on");
    } else {
        add({}, "moe_device_tilemap is off").on_host = [args](Queue& queue) {
            build_tile_map(queue, args);
        };
    }
}

bool Schedule::can_do_route(const Multiplication& job, const si_route& route) const {
    const uint32_t experts = value(route.logits).width;
    return rows_ == 1 && experts > 1 && experts <= kMostFusedExperts &&
           narrow_cut(job).groups * job.slots <= kMostFusedRouteGroups;
}

void Schedule::add_expert_up(const si_expert_up& op) {
    const Vectors routes = value(op.routes);
    Multiplication job{.form = kGated,
                       .first = factor(op.gate),
                       .second = factor(op.up),
                       .target = value(op.output),
                       .slots = routes.width,
                       .routes = routes.at,
                       .is_routed = true,
                       .activation = op.activation};
    const si_route& route = op.fused.route;
    if (op.fused.is_first != 0 && can_do_route(job, route)) {
        job.routes = value(route.logits).at;
        job.experts = value(route.logits).width;
        job.route_bias = route.bias;
        add_narrow_product(job);
        // Only the down product needs the stored routes, so this product does not wait for them.
        add_route(route, routes.at, routes.width);
        steps.back().dispatch.is_independent = true;
        return;
    }
    if (op.fused.is_first != 0) add_route(route, routes.at, routes.width);
    if (!is_wide_) return add_narrow_product(job);
    if (const auto rest = begin_wide_gated(job, 0)) rest();
}

void Schedule::add_expert_down(const si_expert_down& op) {
    const Vectors routes = value(op.routes), target = value(op.output);
    Multiplication job{.form = kSummed,
                       .first = factor(op.routed),
                       .second = factor(op.shared),
                       .target = target,
                       .slots = routes.width,
                       .routes = routes.at,
                       .residual = value(op.residual).at,
                       .shared_gate = value(op.shared_gate).at,
                       .is_routed = true};
    if (op.fused.is_first != 0) add_route(op.fused.route, routes.at, routes.width);
    if (!is_wide_) return add_narrow_product(job);

    require(target.width % 4 == 0, "its width is not a multiple of 4");
    CombineArgs sum{.routed = scratch_floats(0, target.width, job.slots),
                    .target = target,
                    .routes = routes.at,
                    .shared_gate = job.shared_gate,
                    .residual = std::exchange(job.residual, 0),
                    .slots = job.slots};
    job.target = sum.routed;
    add_wide_product(job);
    if (op.shared.weight != SI_NONE) {
        const Vectors shared = scratch_floats(1, target.width);
        add_wide_product({.first = job.second, .target = shared});
        steps.back().dispatch.is_independent = true;
        sum.shared_part = shared.at;
    }
    add({{"combine", kFewThreads}, by_columns(target.width), sum}, "it adds in slot order");
}

// The general kernels, on floats that were rounded to MXFP8.
void Schedule::add_prepared_experts(const si_prepared_experts& op) {
    require(!is_wide_, "it is in a wide plan");
    const Vectors source = value(op.input), input = scratch_floats(1, source.width);
    const Vectors hidden = scratch_floats(2, desc_.weights[op.gate].rows, op.slots);
    const auto round = [&](const Vectors& from, const Vectors& to, uint32_t slots, bool is_hidden) {
        add({{"round_mxfp8", kFewThreads},
             by_columns(from.width, slots),
             RoundMxfp8Args{from, to, is_hidden}},
            "moe_prepared_a8w4 is on");
    };
    Multiplication job{.form = kGated,
                       .first = {op.gate, SI_NONE, in_slots(input, 0)},
                       .second = {op.up, SI_NONE, in_slots(input, 0)},
                       .target = hidden,
                       .slots = op.slots,
                       .routes = scratch(0, sizeof(Route) * rows_ * op.slots),
                       .is_routed = true,
                       .activation = op.activation};
    add_route(op.route, job.routes, op.slots);
    round(source, input, 1, false);
    steps.back().dispatch.is_independent = true;
    add_narrow_product(job);
    round(hidden, hidden, op.slots, true);
    job.form = kSummed;
    job.first = {op.down, SI_NONE, hidden};
    job.second = {};
    job.target = value(op.output);
    add_narrow_product(job);
}

}  // namespace sparkinfer::vulkan
