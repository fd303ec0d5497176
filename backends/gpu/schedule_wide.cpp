// Launches for more than 16 rows of one sequence.
#include <algorithm>

#include "common/plan_walk.h"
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

// Null if the warpgroup kernel takes it.
const char* warpgroup_attention_declines(const Limits& limits, const Attention& attention) {
    if (!limits.has_hopper_kernels) return "portable matrix instructions";
    if (attention.cache.type != SI_KV_F16) return "the warpgroup kernel takes an F16 cache";
    const bool takes = attention.head_size == 128 || attention.head_size == 256;
    return takes ? nullptr : "the warpgroup kernel takes heads of 128 and 256";
}

class WideScheduler {
public:
    WideScheduler(const Operands& operands, uint32_t rows, Schedule& schedule)
        : operands_(operands), rows_(rows), schedule_(schedule) {}

    void add(const si_op& op) {
        add_kernels(op);
        // The norm's blocks have whole rows, and find their scales themselves.
        if (op.kind == SI_OP_NORM) return;
        for_each_output(op, [&](int32_t value) {
            if (operands_.plan().values[value].kind == SI_VALUE_F16) add_scaling(op, value);
        });
    }

private:
    void add_kernels(const si_op& op) {
        switch (op.kind) {
            case SI_OP_NORM: return add_norm(op);
            case SI_OP_MATMUL: return products_of(op).add_matmul();
            case SI_OP_ROUTE: return add_route(op);
            case SI_OP_EXPERT_UP: return add_expert_up(op);
            case SI_OP_EXPERT_DOWN: return add_expert_down(op);
            case SI_OP_ATTENTION: return add_attention(op);
            case SI_OP_DELTA_RULE: return schedule_delta_chunks(operands_, op, rows_, schedule_);
            case SI_OP_CHANNEL_DELTA: return add_channel_delta(op);
            default: return schedule_by_row(operands_, op, rows_, schedule_);
        }
    }

    void add_scaling(const si_op& op, int32_t value) {
        const Vectors vectors = operands_.value(value);
        const uint32_t count = rows_ * operands_.plan().values[value].slots,
                       per_block = vectors.width > kMostWarpHalves ? 1 : kElementThreads / kLanes;
        schedule_.add<Kernel::scale_halves>(
            op, "brings each vector into F16's range",
            {{divide_up(count, per_block)}, kElementThreads, kLanes * 4}, {{}, vectors, count});
    }

    [[nodiscard]] WideProducts products_of(const si_op& op) const {
        return {operands_, op, rows_, map_, schedule_};
    }

    void add_norm(const si_op& op) {
        schedule_.add<Kernel::wide_norm>(op, "a small block per row",
                                         {{rows_}, kElementThreads, kNarrowWarps * 4},
                                         {{}, operands_.norm(op)});
    }

    // There is one map, which is that of the latest routing.
    void find_tile_map(const si_op* op) {
        while (op->kind != SI_OP_ROUTE && op != operands_.plan().ops) --op;
        if (op->kind != SI_OP_ROUTE) return;
        const Routing routing = operands_.routing(op->route);
        const TileMap map{operands_.workspace<uint32_t>(&Workspace::tile_count),
                          operands_.workspace<ExpertTile>(&Workspace::tiles),
                          operands_.workspace<uint32_t>(&Workspace::pairs)};
        map_ = {{},
                routing.routes.at<Route>(0),
                map,
                rows_ * routing.routes.width,
                routing.logits.width};
    }

    void add_route(const si_op& op) {
        schedule_by_row(operands_, op, rows_, schedule_);
        find_tile_map(&op);
        if ((operands_.desc.paths & SI_PATH_MOE_DEVICE_TILEMAP) != 0) {
            schedule_.add<Kernel::tile_map>(
                op, "moe_device_tilemap is on",
                {{}, operands_.limits.block_threads, kMaxExperts * 4 + kLanes * 8}, map_);
        } else {
            schedule_.steps.push_back(
                {op.name, "moe_device_tilemap is off", std::nullopt,
                 [args = map_](Driver& driver) { build_tile_map_on_host(driver, args); }});
        }
    }

    void add_expert_up(const si_op& op) {
        const si_expert_up& up = op.expert_up;
        find_tile_map(&op);
        WideProducts products = products_of(op);
        products.add_gated(products.grouped(up.routes, up.gate, {}),
                           products.grouped(up.routes, up.up, operands_.value(up.output)));
    }

    void add_expert_down(const si_op& op) {
        const si_expert_down& down = op.expert_down;
        find_tile_map(&op);
        const Vectors output = operands_.value(down.output);
        CombineArgs args{{},
                         operands_.value(down.routes),
                         operands_.float_workspace(&Workspace::routed, output.width),
                         {},
                         operands_.value(down.shared_gate),
                         operands_.value(down.residual),
                         output};
        WideProducts products = products_of(op);
        products.add(products.grouped(down.routes, down.routed, args.routed));
        if (down.shared.weight != SI_NONE) {
            args.shared = operands_.float_workspace(&Workspace::shared, output.width);
            products.add(products.dense(down.shared, args.shared));
        }
        schedule_.add<Kernel::combine_experts>(
            op, "adds the experts in slot order",
            {{divide_up(output.width, 4 * kElementThreads), rows_}, kElementThreads}, args);
    }

    void add_channel_delta(const si_op& op) {
        const uint32_t heads = op.channel_delta.heads;
        schedule_
            .add<Kernel::channel_delta_scan>(op, "steps each head's state through the rows",
                                             {{heads}, kDeltaThreads, sizeof(ChannelScanShared)},
                                             operands_.channel_delta(op))
            .bytes = heads * sizeof(DeltaState);
    }

    void add_attention(const si_op& op) {
        if (op.attention.query == SI_NONE) return schedule_append(operands_, op, rows_, schedule_);
        const WideAttentionArgs args{{},
                                     operands_.attention(op),
                                     operands_.workspace(&Workspace::wide_queries),
                                     query_head_bytes(op.attention, rows_)};
        const Attention& attention = args.attention;
        schedule_.add<Kernel::append_cache>(
            op, "normalises and turns the heads",
            {{rows_ + SI_PAGE_TOKENS - 1}, kAppendWarps * kLanes, kMaxHeadSize * 4}, args);
        const uint32_t queries = rows_ * (attention.heads / attention.kv_heads);
        const uint32_t half_bytes = half_sheet_bytes(SI_KV_F16, attention.head_size);
        if (const char* reason = warpgroup_attention_declines(operands_.limits, attention)) {
            const uint32_t stages = operands_.limits.copy_stages;
            schedule_.add<Kernel::flash_attention>(
                op, reason,
                {{divide_up(queries, kFlashQueries), attention.kv_heads},
                 kFlashWarps * kLanes,
                 flash_barrier_bytes(stages) +
                     (kFlashWarps + 2 * stages * kFlashKeys / kSheetKeys) * half_bytes},
                args);
        } else {
            const char* const why = "Hopper's warpgroup instructions";
            const Geometry geometry{{attention.kv_heads, divide_up(queries, kMostBlockQueries)},
                                    3 * kWarpgroupThreads,
                                    uint32_t{sizeof(WarpgroupAttentionShared)} +
                                        kMostBlockQueries / kSheetKeys * half_bytes};
            attention.head_size == 128
                ? schedule_.add<Kernel::warpgroup_attention_128>(op, why, geometry, args)
                : schedule_.add<Kernel::warpgroup_attention_256>(op, why, geometry, args);
        }
        schedule_.steps.back().count_cache(attention);
    }

    const Operands& operands_;
    uint32_t rows_;
    Schedule& schedule_;
    TileMapArgs map_{};
};

}  // namespace

void schedule_wide(const Operands& operands, const si_op& op, uint32_t rows, Schedule& schedule) {
    WideScheduler(operands, rows, schedule).add(op);
}

}  // namespace sparkinfer::gpu
