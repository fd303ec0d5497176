// Launches for more than 16 rows of one sequence.
#include <algorithm>
#include <span>
#include <utility>

#include "gpu/schedule.h"
#include "platform/error.h"

namespace sparkinfer::gpu {
namespace {

// What the tile_map kernel does, for when moe_device_tilemap is off.
void build_tile_map_on_host(Driver& driver, const TileMapArgs& args) {
    std::vector<Route> routes(args.pair_count);
    driver.download(routes.data(), args.routes, routes.size() * sizeof(Route));
    std::vector<std::vector<uint32_t>> by_expert(args.experts);
    for (uint32_t pair = 0; pair < args.pair_count; ++pair) {
        by_expert.at(routes[pair].expert).push_back(pair);
    }
    std::vector<uint32_t> pairs;
    std::vector<ExpertTile> tiles;
    for (uint32_t expert = 0; expert < args.experts; ++expert) {
        const auto first = static_cast<uint32_t>(pairs.size()),
                   count = static_cast<uint32_t>(by_expert[expert].size());
        for (uint32_t done = 0; done < count; done += args.tile_pairs) {
            tiles.push_back({expert, first + done, std::min(args.tile_pairs, count - done)});
        }
        pairs.insert(pairs.end(), by_expert[expert].begin(), by_expert[expert].end());
    }
    const auto tile_count = static_cast<uint32_t>(tiles.size());
    driver.upload(args.map.tile_count, &tile_count, sizeof tile_count);
    driver.upload(args.map.tiles, tiles.data(), tiles.size() * sizeof(ExpertTile));
    driver.upload(args.map.pairs, pairs.data(), pairs.size() * sizeof(uint32_t));
}

// Why the warpgroup kernel declines a product, or a gate with its up; null if it takes it.
const char* warpgroup_matmul_declines(const Limits& limits, const Product& main,
                                      const Product& up) {
    if (!limits.has_hopper_kernels) return "portable matrix instructions";
    if (main.matrix.type == SI_TYPE_F32) return "F32 weights keep their precision";
    if (main.bias != nullptr || up.bias != nullptr) return "the warpgroup kernel takes no bias";
    if (main.matrix.rows % 4 != 0) return "the warpgroup kernel stores four outputs at a time";
    if (up.matrix.tiles != nullptr &&
        (up.matrix.type != main.matrix.type || up.input.data != main.input.data)) {
        return "gate and up differ in type or input";
    }
    return nullptr;
}

class WideScheduler {
public:
    WideScheduler(const Operands& operands, uint32_t rows, Schedule& schedule)
        : operands_(operands), rows_(rows), schedule_(schedule) {}

    void add(const si_op& op) {
        switch (op.kind) {
            case SI_OP_MATMUL: return add_matmul(op);
            case SI_OP_ROUTE: return add_route(op);
            case SI_OP_EXPERT_UP: return add_expert_up(op);
            case SI_OP_EXPERT_DOWN: return add_expert_down(op);
            case SI_OP_ATTENTION: return add_attention(op);
            case SI_OP_DELTA_RULE: return schedule_delta_chunks(operands_, op, rows_, schedule_);
            default: return schedule_by_row(operands_, op, rows_, schedule_);
        }
    }

private:
    [[nodiscard]] WideMatmulArgs dense(const si_product& product, const Vectors& output) const {
        return {{}, operands_.product(product), {}, {}, output, {}, rows_, 1};
    }

    [[nodiscard]] WideMatmulArgs grouped(const si_op& op, int32_t routes, const si_product& product,
                                         const Vectors& output) const {
        if (operands_.value(routes).at<Route>(0) != map_.routes) {
            fail(SI_UNSUPPORTED, "no GPU kernel takes the op '", op.name,
                 "': it reads an earlier routing");
        }
        WideMatmulArgs args = dense(product, output);
        args.map = map_.map;
        args.pairs_per_input =
            operands_.value(routes).width / operands_.plan().values[product.input].slots;
        return args;
    }

    [[nodiscard]] uint32_t vector_runs(const WideMatmulArgs& args, uint32_t size) const {
        return args.map.tile_count != nullptr
                   ? most_expert_tiles(map_.pair_count, map_.experts, map_.tile_pairs) *
                         (map_.tile_pairs / size)
                   : divide_up(rows_, size);
    }

    [[nodiscard]] uint64_t weight_bytes(const WideMatmulArgs& args) const {
        return args.product.matrix.slab_bytes() *
               (args.map.tile_count != nullptr ? std::min(map_.experts, map_.pair_count) : 1);
    }

    void add_warpgroup_product(const si_op& op, const WideMatmulArgs& args, const Matrix& up) {
        const Limits& limits = operands_.limits;
        const uint32_t sides = up.tiles != nullptr ? 2 : 1,
                       row_blocks = divide_up(args.product.matrix.strips * sides, kWarpgroupStrips);
        const uint32_t fixed_bytes =
            sizeof(WarpgroupShared) + 2 * kWarpgroupStrips * args.product.matrix.tile_bytes;
        const uint32_t stages = std::min(
            kMostWarpgroupStages, (limits.block_shared_bytes - fixed_bytes) / kWarpgroupStageBytes);
        // Shorter runs widen each tile more often, which pays while processors would otherwise
        // idle.
        uint32_t run_size = kWarpgroupVectors;
        while (args.map.tile_count == nullptr && run_size > kWarpgroupVectors / 4 &&
               row_blocks * vector_runs(args, run_size / 2) <= limits.processors) {
            run_size /= 2;
        }
        const Geometry geometry{
            {std::min(limits.processors, row_blocks * vector_runs(args, run_size))},
            3 * kWarpgroupThreads,
            fixed_bytes + stages * kWarpgroupStageBytes};
        const WarpgroupMatmulArgs all{args, up, row_blocks, stages, run_size};
        switch (args.product.matrix.type) {
#define SI_CASE(unused, format)                                                                 \
    case SI_TYPE_##format:                                                                      \
        schedule_.add<Kernel::warpgroup_matmul_##format>(op, "Hopper's warpgroup instructions", \
                                                         geometry, all);                        \
        break;
            SI_WARPGROUP_FORMATS(SI_CASE, )
#undef SI_CASE
            default: fail(SI_INTERNAL, "the op '", op.name, "' has no warpgroup kernel");
        }
        schedule_.steps.back().bytes = sides * weight_bytes(args);
    }

    void add_product(const si_op& op, const WideMatmulArgs& args) {
        const char* reason = warpgroup_matmul_declines(operands_.limits, args.product, {});
        if (reason == nullptr) return add_warpgroup_product(op, args, {});
        const Matrix& matrix = args.product.matrix;
        Step& step =
            matrix.type == SI_TYPE_F32
                ? schedule_.add<Kernel::wide_matmul_f32>(op, "F32 weights keep their precision",
                                                         {{divide_up(matrix.strips, kPreciseStrips),
                                                           vector_runs(args, kPreciseVectors)},
                                                          kPreciseWarps * kLanes,
                                                          kPreciseSharedBytes},
                                                         args)
                : schedule_.add<Kernel::wide_matmul>(
                      op, reason,
                      {{divide_up(matrix.strips, kWideStrips), vector_runs(args, kWideVectors)},
                       kWideWarps * kLanes,
                       kWideSharedBytes},
                      args);
        step.bytes = weight_bytes(args);
    }

    // Unless one launch takes both, the gate goes through scratch.
    void add_gated(const si_op& op, WideMatmulArgs gate, WideMatmulArgs up) {
        if (warpgroup_matmul_declines(operands_.limits, gate.product, up.product) == nullptr) {
            const Matrix up_matrix = std::exchange(up.product, gate.product).matrix;
            return add_warpgroup_product(op, up, up_matrix);
        }
        up.gate = gate.output = operands_.float_workspace(&Workspace::gate, up.output.width);
        add_product(op, gate);
        add_product(op, up);
    }

    void add_matmul(const si_op& op) {
        for (const si_projection& projection : std::span(op.matmul.projections, op.matmul.count)) {
            const bool gated = projection.up.weight != SI_NONE;
            WideMatmulArgs last =
                dense(gated ? projection.up : projection.main, operands_.value(projection.output));
            last.residual = operands_.value(projection.residual);
            if (gated) {
                add_gated(op, dense(projection.main, {}), last);
            } else {
                add_product(op, last);
            }
        }
    }

    void add_route(const si_op& op) {
        schedule_by_row(operands_, op, rows_, schedule_);
        const Routing routing = operands_.routing(op.route);
        const TileMap map{operands_.workspace<uint32_t>(&Workspace::tile_count),
                          operands_.workspace<ExpertTile>(&Workspace::tiles),
                          operands_.workspace<uint32_t>(&Workspace::pairs)};
        map_ = {{},
                routing.routes.at<Route>(0),
                map,
                rows_ * routing.routes.width,
                routing.logits.width,
                kExpertTilePairs};
        if ((operands_.desc.paths & SI_PATH_MOE_DEVICE_TILEMAP) != 0) {
            schedule_.add<Kernel::tile_map>(op, "moe_device_tilemap is on",
                                            {{}, kTileMapThreads, kMaxExperts * 4 + kLanes * 8},
                                            map_);
        } else {
            schedule_.steps.push_back(
                {op.name, "moe_device_tilemap is off", std::nullopt,
                 [args = map_](Driver& driver) { build_tile_map_on_host(driver, args); }});
        }
    }

    void add_expert_up(const si_op& op) {
        const si_expert_up& up = op.expert_up;
        add_gated(op, grouped(op, up.routes, up.gate, {}),
                  grouped(op, up.routes, up.up, operands_.value(up.output)));
    }

    void add_expert_down(const si_op& op) {
        const si_expert_down& down = op.expert_down;
        const Vectors output = operands_.value(down.output);
        CombineArgs args{{},
                         operands_.value(down.routes),
                         operands_.float_workspace(&Workspace::routed, output.width),
                         {},
                         operands_.value(down.shared_gate),
                         operands_.value(down.residual),
                         output};
        add_product(op, grouped(op, down.routes, down.routed, args.routed));
        if (down.shared.weight != SI_NONE) {
            args.shared = operands_.float_workspace(&Workspace::shared, output.width);
            add_product(op, dense(down.shared, args.shared));
        }
        schedule_.add<Kernel::combine_experts>(
            op, "adds the experts in slot order",
            {{divide_up(output.width, 4 * kElementThreads), rows_}, kElementThreads}, args);
    }

    void add_attention(const si_op& op) {
        const WideAttentionArgs args{{},
                                     operands_.attention(op.attention),
                                     operands_.workspace(&Workspace::wide_queries),
                                     query_head_bytes(op.attention, rows_)};
        const Attention& attention = args.attention;
        schedule_.add<Kernel::append_cache>(
            op, "normalises and turns the heads",
            {{rows_ + kCacheKeyMultiple - 1}, kAppendWarps * kLanes, kMaxHeadSize * 4}, args);
        const uint32_t queries = rows_ * (attention.heads / attention.kv_heads);
        const uint32_t shared =
            kFlashBarrierBytes + (kFlashWarps + 4 * kFlashKeys / kPageKeys) *
                                     half_page_bytes(SI_KV_F16, attention.head_size);
        schedule_
            .add<Kernel::flash_attention>(op, "an online softmax on matrix instructions",
                                          {{divide_up(queries, kFlashQueries), attention.kv_heads},
                                           kFlashWarps * kLanes,
                                           shared},
                                          args)
            .bytes_per_position =
            uint64_t{attention.kv_heads} * 2 * attention.cache.half_bytes / kPageKeys;
    }

    const Operands& operands_;
    uint32_t rows_;
    Schedule& schedule_;
    TileMapArgs map_{};
};

}  // namespace

void schedule_wide(const Operands& operands, uint32_t begin, uint32_t end, uint32_t rows,
                   Schedule& schedule) {
    WideScheduler scheduler(operands, rows, schedule);
    for (uint32_t i = begin; i < end; ++i) scheduler.add(operands.plan().ops[i]);
}

}  // namespace sparkinfer::gpu
