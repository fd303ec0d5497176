// Launches for up to 16 rows. Nothing chosen here by the row count changes a row's arithmetic.
#include <algorithm>
#include <span>
#include <utility>

#include "common/plan_walk.h"
#include "gpu/narrow_layout.h"
#include "gpu/schedule.h"
#include "platform/error.h"

namespace sparkinfer::gpu {
namespace {

constexpr uint64_t kMostEarlyPrefetchBytes = 5 << 20;

class NarrowScheduler {
public:
    NarrowScheduler(const Operands& operands, uint32_t rows, Schedule& schedule)
        : operands_(operands), rows_(rows), schedule_(schedule) {}

    void add(std::span<const si_op> ops) {
        for (size_t i = 0; i < ops.size(); ++i) {
            const si_op& op = ops[i];
            if (op.kind == SI_OP_NORM && rows_ == 1 && i + 1 < ops.size() &&
                takes_norm(ops[i + 1], op.norm)) {
                Norm norm = operands_.norm(op);
                if (!is_read_after(i + 1, ops, op.norm.output)) norm.output = {};
                if (!is_read_after(i + 1, ops, op.norm.packed)) norm.packed = {};
                add_matmul(ops[++i], norm);
                continue;
            }
            switch (op.kind) {
                case SI_OP_MATMUL: add_matmul(op, {}); break;
                case SI_OP_ROUTE: add_route(op); break;
                case SI_OP_EXPERT_UP: add_expert_up(op); break;
                case SI_OP_EXPERT_DOWN: add_expert_down(op); break;
                case SI_OP_PREPARED_EXPERTS: add_prepared_experts(op); break;
                case SI_OP_ATTENTION: add_attention(op); break;
                case SI_OP_DELTA_RULE:
                case SI_OP_CHANNEL_DELTA: add_delta_rule(op); break;
                default: schedule_by_row(operands_, op, rows_, schedule_);
            }
        }
    }

private:
    // Whether a product can redo a single row's norm in its own launch.
    [[nodiscard]] bool takes_norm(const si_op& op, const si_norm& norm) const {
        if (op.kind != SI_OP_MATMUL || operands_.value(norm.input).width > kMostFusedNormWidth ||
            rotated_gate_up_takes(operands_, op)) {
            return false;
        }
        return std::all_of(
            op.matmul.projections, op.matmul.projections + op.matmul.count,
            [&](const si_projection& projection) {
                const int32_t input = projection.main.input;
                return (input == norm.output || input == norm.packed) &&
                       (projection.up.weight == SI_NONE || projection.up.input == input) &&
                       projection.residual == SI_NONE;
            });
    }

    [[nodiscard]] NarrowProduct product(const si_product& from) const {
        return {operands_.product(from), 0, 0, {}, {}, 0};
    }

    [[nodiscard]] bool is_read_after(size_t index, std::span<const si_op> ops,
                                     int32_t value) const {
        if (value == SI_NONE) return false;
        const si_plan& plan = operands_.plan();
        bool read = plan.values[value].exposed != 0;
        for (const si_op& op : std::span(&ops[index] + 1, plan.ops + plan.op_count)) {
            for_each_input(op, [&](int32_t input) { read = read || input == value; });
        }
        return read;
    }

    // Calls add_range for as few runs of rows as fit in shared memory; it returns false if one does
    // not.
    template <class AddRange>
    void in_ranges(const si_op& op, const AddRange& add_range) const {
        for (uint32_t parts = 1; parts <= rows_; ++parts) {
            const uint32_t size = divide_up(rows_, parts);
            if (!add_range(RowRange{0, size})) continue;
            for (uint32_t first = size; first < rows_; first += size) {
                add_range(RowRange{first, std::min(size, rows_ - first)});
            }
            return;
        }
        fail(SI_UNSUPPORTED, "no GPU kernel takes the op '", op.name,
             "': one row of its input exceeds this device's shared memory");
    }

    // Overlapping kernels take whatever room is free, and would pile up on a few processors. So
    // each has a block per processor, which stays until its wait. Every other kernel takes just
    // over half of the shared memory and cannot double up, and that leaves the rest one place on
    // each.
    [[nodiscard]] Geometry spread(Geometry geometry) const {
        if (rows_ > 1 || !operands_.limits.spreads_blocks) return geometry;
        const uint32_t share = operands_.limits.half_shared_bytes +
                               (schedule_.steps.size() % 2 != 0 ? kSpreadMargin : -kSpreadMargin);
        geometry.grid.x = std::max(geometry.grid.x, operands_.limits.processors);
        geometry.shared_bytes = std::max(geometry.shared_bytes, share);
        return geometry;
    }

    [[nodiscard]] bool common_kernels_take(const si_op& op) const {
        si_activation activation{};
        if (op.kind == SI_OP_MATMUL) activation = op.matmul.activation;
        if (op.kind == SI_OP_EXPERT_UP) activation = op.expert_up.activation;
        bool takes = activation.gate_limit == 0 && activation.up_limit == 0 &&
                     (op.kind == SI_OP_MATMUL || routing_.scoring == SI_SCORING_SOFTMAX);
        for_each_product(op, [&](const si_product& product) {
            takes = takes && is_common(operands_.desc.weights[product.weight].type);
        });
        return takes;
    }

    template <Kernel kOneRow, Kernel kCommonRow, Kernel kSeveral, Kernel kCommonSeveral>
    Step& add_by_width(const si_op& op, const Geometry& geometry,
                       const typename KernelArgs<kOneRow>::Type& args) {
        if (common_kernels_take(op)) {
            return rows_ == 1 ? schedule_.add<kCommonRow>(op, "one row of the commonest types",
                                                          spread(geometry), args)
                              : schedule_.add<kCommonSeveral>(
                                    op, "2 to 16 rows of the commonest types", geometry, args);
        }
        return rows_ == 1 ? schedule_.add<kOneRow>(op, "one row, with its norm or routing",
                                                   spread(geometry), args)
                          : schedule_.add<kSeveral>(op, "2 to 16 rows", geometry, args);
    }

    // Has the experts' up kernel prefetch for the product that follows it. For each of that
    // product's first two projections whose blocks all run at once, it asks for the first tile that
    // does not fit in each warp's ring.
    static void look_ahead_to(std::span<const NarrowProjection> projections, uint32_t processors,
                              Launch& up) {
        NarrowExpertUpArgs args{};
        std::memcpy(&args, up.args.data(), sizeof args);
        for (size_t i = 0; i < std::min(projections.size(), std::size(args.ahead)); ++i) {
            const NarrowProduct& product = projections[i].share.sides[0];
            const Matrix& matrix = product.matrix;
            const uint32_t run = product.run_tiles.value, depth = projections[i].share.layout.depth,
                           runs = matrix.strips * matrix.strip_tiles / run;
            if (run <= depth || runs > kNarrowWarps * processors) continue;
            args.ahead[i] = {matrix.tiles + size_t{depth} * matrix.tile_bytes, runs,
                             run * matrix.tile_bytes, matrix.tile_bytes};
        }
        std::memcpy(up.args.data(), &args, sizeof args);
    }

    void add_matmul(const si_op& op, const Norm& norm) {
        if (rotated_gate_up_takes(operands_, op)) {
            return schedule_rotated_gate_up(operands_, op, rows_, schedule_);
        }
        NarrowMatmulArgs args{{}, norm, {}, {}, 0, op.matmul.activation, {}};
        const std::span projections(args.projections, op.matmul.count);
        uint64_t bytes = 0;
        for (uint32_t i = 0; i < projections.size(); ++i) {
            const si_projection& from = op.matmul.projections[i];
            projections[i] = {{{product(from.main), product(from.up)}, {}, 0, 0, 0},
                              operands_.value(from.residual),
                              operands_.value(from.output)};
            for (const NarrowProduct& side : projections[i].share.sides) {
                bytes += side.matrix.slab_bytes();
            }
        }
        args.prefetches_early = bytes <= kMostEarlyPrefetchBytes ? 1 : 0;
        deal_strips(args, op.matmul.count, operands_.limits.processors);
        const bool stores_norm = norm.output.data != nullptr || norm.packed.data != nullptr;
        const bool exact = (operands_.desc.paths & SI_PATH_EXACT_SHAPE_GATEUP) != 0 &&
                           exact_gate_up_takes(operands_.desc, op);
        in_ranges(op, [&](RowRange rows) {
            args.rows = rows;
            Geometry geometry{{args.first_blocks[SI_MAX_PROJECTIONS] + (stores_norm ? 1 : 0)},
                              kNarrowThreads};
            for (NarrowProjection& projection : projections) {
                if (!lay_out(projection.share, sizeof(NarrowShared), rows.count,
                             operands_.limits)) {
                    return false;
                }
                geometry.shared_bytes =
                    std::max(geometry.shared_bytes, shared_bytes(projection.share.layout));
            }
            Step& step =
                exact && rows_ == 1
                    ? schedule_.add<Kernel::row_exact_gate_up>(
                          op, "exact_shape_gateup: 20 tiles a strip, fixed at compile time",
                          spread(geometry), args)
                    : add_by_width<Kernel::row_matmul, Kernel::common_row_matmul,
                                   Kernel::narrow_matmul, Kernel::common_narrow_matmul>(
                          op, geometry, args);
            step.bytes = bytes;
            return true;
        });
        if (waiting_up_) {
            look_ahead_to(projections, operands_.limits.processors,
                          *schedule_.steps[*std::exchange(waiting_up_, std::nullopt)].launch);
        }
    }

    void add_route(const si_op& op) {
        routing_ = operands_.routing(op.route);
        routes_settled_ = false;
        if (rows_ == 1) return;
        schedule_by_row(operands_, op, rows_, schedule_);
        routing_.logits = {};
    }

    void require_latest_routes(const si_op& op, int32_t routes) const {
        if (operands_.value(routes).data != routing_.routes.data) {
            fail(SI_UNSUPPORTED, "no GPU kernel takes the op '", op.name,
                 "': it reads an earlier routing");
        }
    }

    // An upper bound for several rows, which may share experts.
    [[nodiscard]] uint64_t expert_bytes(const si_product& product, uint32_t rows) const {
        return std::min(operands_.desc.weights[product.weight].slabs,
                        rows * routing_.routes.width) *
               operands_.matrix(product.weight).slab_bytes();
    }

    void add_expert_up(const si_op& op) {
        const si_expert_up& up = op.expert_up;
        require_latest_routes(op, up.routes);
        NarrowExpertUpArgs args{{},
                                routing_,
                                {},
                                {{product(up.gate), product(up.up)}, {}, 0, 0, 0},
                                operands_.value(up.output),
                                {},
                                up.activation,
                                {}};
        // As many blocks as one row's experts need to fill the device once.
        const uint32_t strips = args.share.sides[0].matrix.strips,
                       pair_blocks =
                           std::max(1U, operands_.limits.processors / routing_.routes.width);
        args.share.block_strips =
            std::min(round_up(divide_up(strips, pair_blocks), kGatedStrips), kMostBlockStrips);
        args.pair_blocks = Divisor::of(divide_up(strips, args.share.block_strips));
        in_ranges(op, [&](RowRange rows) {
            args.rows = rows;
            if (!lay_out(args.share, sizeof(ExpertShared), rows.count, operands_.limits)) {
                return false;
            }
            const Geometry geometry{{args.pair_blocks.value * rows.count * routing_.routes.width},
                                    kNarrowThreads,
                                    shared_bytes(args.share.layout)};
            add_by_width<Kernel::row_expert_up, Kernel::common_row_expert_up,
                         Kernel::narrow_expert_up, Kernel::common_narrow_expert_up>(op, geometry,
                                                                                    args)
                .bytes = expert_bytes(up.gate, rows.count) + expert_bytes(up.up, rows.count);
            return true;
        });
        routes_settled_ = true;
        if (rows_ == 1) waiting_up_ = schedule_.steps.size() - 1;
    }

    void add_expert_down(const si_op& op) {
        const si_expert_down& down = op.expert_down;
        require_latest_routes(op, down.routes);
        NarrowExpertDownArgs args{{},
                                  routing_,
                                  {},
                                  product(down.routed),
                                  product(down.shared),
                                  operands_.value(down.shared_gate),
                                  operands_.value(down.residual),
                                  operands_.value(down.output),
                                  {},
                                  0};
        const Matrix &routed = args.routed.matrix, &shared = args.shared.matrix;
        const uint32_t shared_count = shared.tiles != nullptr ? 1 : 0;
        const bool can_halve =
            routed.strip_tiles > 1 && (shared_count == 0 || shared.strip_tiles > 1);
        args.piece_shift =
            can_halve && 2 * (routing_.routes.width + shared_count) <= kNarrowWarps ? 1 : 0;
        // The tiles of all warps may not fit in 64 KiB. A third stays free for the inputs.
        const Limits& limits = operands_.limits;
        const uint32_t tile_bytes = std::max(routed.tile_bytes, shared.tile_bytes),
                       most_warps = limits.copy_stages > 1
                                        ? kNarrowWarps
                                        : std::min(kNarrowWarps,
                                                   limits.block_shared_bytes * 2 / 3 / tile_bytes);
        in_ranges(op, [&](RowRange rows) {
            const uint32_t pairs = rows.count * routing_.routes.width;
            args.rows = rows;
            SharedPlanner planner(sizeof(ExpertShared), (pairs + rows.count) << args.piece_shift);
            planner.stage(args.routed, pairs);
            planner.stage(args.shared, rows.count);
            args.layout = planner.finish(
                std::min(most_warps, (pairs + shared_count) << args.piece_shift), tile_bytes,
                divide_up(std::max(routed.strip_tiles, shared.strip_tiles), 1 << args.piece_shift),
                operands_.limits);
            if (args.layout.depth == 0) return false;
            Step& step =
                add_by_width<Kernel::row_expert_down, Kernel::common_row_expert_down,
                             Kernel::narrow_expert_down, Kernel::common_narrow_expert_down>(
                    op, {{routed.strips}, kNarrowThreads, shared_bytes(args.layout)}, args);
            step.bytes = expert_bytes(down.routed, rows.count) + shared.slab_bytes();
            // It reads the routes before its wait, which only an up kernel before it makes safe.
            if (!routes_settled_) step.launch->overlaps = false;
            return true;
        });
    }

    void add_prepared_experts(const si_op& op) {
        const si_prepared_experts& from = op.prepared_experts;
        const Limits& limits = operands_.limits;
        if (limits.has_scaled_experts)
            return schedule_scaled_experts(operands_, op, rows_, schedule_);
        const Matrix gate = operands_.matrix(from.gate), down = operands_.matrix(from.down);
        const uint32_t level_bytes = kNarrowWarps * gate.tile_bytes,
                       opening = sizeof(PreparedShared);
        PreparedArgs args{
            {},
            operands_.routing(from.route),
            gate,
            operands_.matrix(from.up),
            down,
            operands_.value(from.input),
            operands_.value(from.output),
            operands_.workspace<PreparedTile>(&Workspace::gate),
            from.activation,
            0,
            0,
            0,
            std::min(kPreparedDepth, (limits.block_shared_bytes - opening) / level_bytes)};
        args.routing.routes.width = from.slots;
        // As few strips to a block as let all blocks run at once.
        const uint32_t up_strips = std::min(
                           kMostUpStrips,
                           round_up(
                               divide_up(gate.strips, std::max(limits.processors / from.slots, 1U)),
                               kGatedStrips)),
                       down_strips =
                           std::min(kMostDownStrips, divide_up(down.strips, limits.processors)),
                       shared = opening + args.depth * level_bytes;
        args.slot_blocks = divide_up(gate.strips, up_strips);
        const char* const reason = "moe_prepared_a8w4 is on";
        for (; args.row < rows_; ++args.row) {
            args.block_strips = up_strips;
            schedule_
                .add<Kernel::prepared_expert_up>(
                    op, reason, spread({{args.slot_blocks * from.slots}, kNarrowThreads, shared}),
                    args)
                .bytes = 2 * from.slots * gate.slab_bytes();
            args.block_strips = down_strips;
            schedule_
                .add<Kernel::prepared_expert_down>(
                    op, reason,
                    spread({{divide_up(down.strips, down_strips)}, kNarrowThreads, shared}), args)
                .bytes = uint64_t{from.slots} * down.rows *
                         file_row_bytes(operands_.desc.weights[from.down]);
        }
    }

    void add_attention(const si_op& op) {
        if (op.attention.query == SI_NONE) return schedule_append(operands_, op, rows_, schedule_);
        const Attention attention = operands_.attention(op);
        const Limits& limits = operands_.limits;
        const uint32_t head_blocks =
            attention.kv_heads * divide_up(attention.heads / attention.kv_heads, kSplitHeads);
        const uint32_t sheet_bytes = 2 * half_sheet_bytes(SI_KV_F16, attention.head_size);
        SplitAttentionArgs args{};
        args.attention = attention;
        args.partials = operands_.workspace<float>(&Workspace::split_partials);
        args.statistics = operands_.workspace<float>(&Workspace::split_statistics);
        const auto place = [&](uint32_t rows) {
            args.turns = round_up(sizeof(SplitShared), 16);
            args.fresh = round_up(args.turns + rows * attention.rope_size * sizeof(float), 16);
            args.sheets =
                round_up(args.fresh + rows * 2 * attention.head_size * sizeof(uint16_t), 128);
            return args.sheets;
        };
        // The split must not depend on the rows of this pass.
        const uint32_t room = std::min(limits.half_shared_bytes - kSpreadMargin - place(1),
                                       limits.block_shared_bytes - place(SI_NARROW_ROWS));
        args.sheet_warps = std::clamp(room / sheet_bytes, 1U, kSplitWarps);
        args.splits = std::clamp(limits.processors / head_blocks, 1U, kMaxSplits);
        const uint32_t shared = place(rows_) + args.sheet_warps * sheet_bytes;
        const Geometry geometry{{args.splits * head_blocks, rows_}, kSplitWarps * kLanes, shared};
        if (attention.sees_block != 0) {
            const char* const why = "each row sees its whole block";
            attention.cache.type == SI_KV_Q8
                ? schedule_.add<Kernel::block_attention_q8>(op, why, spread(geometry), args)
                : schedule_.add<Kernel::block_attention>(op, why, spread(geometry), args);
        } else if (attention.cache.type == SI_KV_Q8) {
            schedule_.add<Kernel::split_attention_q8>(op, "widens the 8-bit cache as it reads",
                                                      spread(geometry), args);
        } else if (attention.window != kNoWindow) {
            schedule_.add<Kernel::split_window_attention>(
                op, "splits the window from its first sheet", spread(geometry), args);
        } else {
            schedule_.add<Kernel::split_attention>(op, "splits the cache at fixed positions",
                                                   spread(geometry), args);
        }
        schedule_.steps.back().count_cache(attention);
        schedule_.add<Kernel::merge_attention>(
            op, "merges the splits in order",
            spread({{divide_up(attention.heads * attention.head_size, kMergeWarps * kLanes), rows_},
                    kMergeWarps * kLanes}),
            args);
    }

    template <Kernel kKernel>
    void add_delta_step(const si_op& op, const DeltaRuleArgs& args) {
        const uint32_t heads = args.value_heads;
        schedule_
            .add<kKernel>(op, "steps the state in registers",
                          spread({{heads, rows_}, kDeltaThreads, sizeof(DeltaShared)}), args)
            .bytes = heads * sizeof(DeltaState);
    }

    void add_delta_rule(const si_op& op) {
        if (op.kind == SI_OP_CHANNEL_DELTA) {
            return add_delta_step<Kernel::channel_delta_step>(op, operands_.channel_delta(op));
        }
        const DeltaRuleArgs args = operands_.delta_rule(op);
        rows_ == 1 ? add_delta_step<Kernel::delta_step>(op, args)
                   : add_delta_step<Kernel::delta_steps>(op, args);
    }

    const Operands& operands_;
    uint32_t rows_;
    Schedule& schedule_;
    Routing routing_{};
    bool routes_settled_ = false;
    std::optional<size_t> waiting_up_;  // the step that can look ahead to the next product
};

}  // namespace

void schedule_narrow(const Operands& operands, uint32_t begin, uint32_t end, uint32_t rows,
                     Schedule& schedule) {
    schedule_narrow_ops(operands, {operands.plan().ops + begin, end - begin}, rows, schedule);
}

void schedule_narrow_ops(const Operands& operands, std::span<const si_op> ops, uint32_t rows,
                         Schedule& schedule) {
    NarrowScheduler(operands, rows, schedule).add(ops);
}

}  // namespace sparkinfer::gpu
