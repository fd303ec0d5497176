// What a GPU's tile_map kernel does, for when moe_device_tilemap is off.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace sparkinfer {

// The (row, slot) pairs sorted by expert, and each expert's cut into {expert, first, count} tiles.
template <class Tile>
struct HostTileMap {
    template <class Route>
    HostTileMap(const std::vector<Route>& routes, uint32_t experts, uint32_t tile_pairs) {
        std::vector<std::vector<uint32_t>> by_expert(experts);
        for (uint32_t pair = 0; pair < routes.size(); ++pair) {
            by_expert.at(routes[pair].expert).push_back(pair);
        }
        for (uint32_t expert = 0; expert < experts; ++expert) {
            const auto first = static_cast<uint32_t>(pairs.size());
            pairs.insert(pairs.end(), by_expert[expert].begin(), by_expert[expert].end());
            const auto end = static_cast<uint32_t>(pairs.size());
            for (uint32_t at = first; at < end; at += tile_pairs) {
                tiles.push_back({expert, at, std::min(tile_pairs, end - at)});
            }
        }
    }

    std::vector<uint32_t> pairs;
    std::vector<Tile> tiles;
};

}  // namespace sparkinfer
