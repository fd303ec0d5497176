// Launches for the products of a wide pass, and for the tile map that sorts its rows by expert.
#include "common/tile_map.h"
#include "gpu/wide_products.h"

namespace sparkinfer::gpu {
namespace {

void build_tile_map_on_host(Driver& driver, const TileMapArgs& args) {
    std::vector<Route> routes(args.pair_count);
    driver.download(routes.data(), args.routes, routes.size() * sizeof(Route));
    const auto [pairs, tiles] = HostTileMap<ExpertTile>(routes, args.experts, kExpertTilePairs);
    const auto tile_count = static_cast<uint32_t>(tiles.size());
    driver.upload(args.map.tile_count, &tile_count, sizeof tile_count);
    driver.upload(args.map.tiles, tiles.data(), tiles.size() * sizeof(ExpertTile));
    driver.upload(args.map.pairs, pairs.data(), pairs.size() * sizeof(uint32_t));
}

// There is one map, which is that of the latest routing.
TileMapArgs tile_map(const Site& site, int32_t routes, uint32_t experts) {
    const Operands& operands = site.operands;
    const TileMap map{operands.workspace<uint32_t>(&Workspace::tile_count),
                      operands.workspace<ExpertTile>(&Workspace::tiles),
                      operands.workspace<uint32_t>(&Workspace::pairs)};
    const Vectors pairs = operands.value(routes);
    return {{}, pairs.at<Route>(0), map, site.rows * pairs.width, experts};
}

WideProducts routed_products(const Site& site, int32_t routes, const si_product& experts) {
    return {site, tile_map(site, routes, site.operands.desc.weights[experts.weight].slabs)};
}

}  // namespace

void schedule_wide_matmul(const Site& site) {
    WideProducts(site, {}).add_matmul();
}

void schedule_tile_map(const Site& site) {
    const si_route& route = site.op.route;
    const TileMapArgs args = tile_map(site, route.output, site.operands.value(route.logits).width);
    if ((site.operands.desc.paths & SI_PATH_MOE_DEVICE_TILEMAP) == 0) {
        return site.schedule.add_on_host(
            site.op, "moe_device_tilemap is off",
            [args](Driver& driver) { build_tile_map_on_host(driver, args); });
    }
    site.add<Kernel::tile_map>(
        "moe_device_tilemap is on",
        {{}, site.operands.limits.block_threads, kMaxExperts * 4 + kLanes * 8}, args);
}

void schedule_wide_expert_up(const Site& site) {
    const Operands& operands = site.operands;
    const si_expert_up& up = site.op.expert_up;
    WideProducts products = routed_products(site, up.routes, up.gate);
    products.add_gated(products.grouped(up.routes, up.gate, {}),
                       products.grouped(up.routes, up.up, operands.value(up.output)));
}

void schedule_wide_expert_down(const Site& site) {
    const si_expert_down& down = site.op.expert_down;
    const CombineArgs results = expert_results(site);
    WideProducts products = routed_products(site, down.routes, down.routed);
    products.add(products.grouped(down.routes, down.routed, results.routed));
    if (down.shared.weight != SI_NONE) products.add(products.dense(down.shared, results.shared));
    schedule_combine(site);
}

}  // namespace sparkinfer::gpu
