#include "gpu/narrow_layout.h"

#include <algorithm>

namespace sparkinfer::gpu {
namespace {

// With less than this in flight a processor cannot draw its share of the bandwidth.
constexpr uint32_t kLeastRingBytes = 36 << 10;

bool is_gated(const SharePlan& plan) {
    return plan.sides[1].matrix.tiles != nullptr;
}

bool lay_out_for(SharePlan& plan, uint32_t warps, uint32_t opening_bytes, uint32_t rows,
                 const Limits& limits) {
    auto& [main, up] = plan.sides;
    const uint32_t sides = is_gated(plan) ? 2 : 1;
    plan.gated = sides - 1;
    plan.side_warps = warps / sides;
    up.first_partial = plan.block_strips + plan.side_warps;
    for (NarrowProduct& side : plan.sides) {
        side.strip_tiles = Divisor::of(side.matrix.strip_tiles);
        side.run_tiles =
            Divisor::of(divide_up(plan.block_strips * side.matrix.strip_tiles, plan.side_warps));
    }
    SharedPlanner planner(opening_bytes, sides * up.first_partial * rows);
    planner.stage(main, rows);
    up.staged = main.staged;
    up.staged_stride = main.staged_stride;
    if (is_gated(plan) && up.input.data != main.input.data) planner.stage(up, rows);
    planner.serve(main, up);
    plan.layout = planner.finish(warps, std::max(main.matrix.tile_bytes, up.matrix.tile_bytes),
                                 std::max(main.run_tiles.value, up.run_tiles.value), limits);
    return plan.layout.depth != 0;
}

}  // namespace

uint32_t place_codebooks(CodedProduct& first, CodedProduct& second, uint32_t offset) {
    for (CodedProduct* product : {&first, &second}) {
        const uint32_t bytes = codebook_bytes(product->matrix.type);
        const bool is_shared = product == &second && second.matrix.type == first.matrix.type;
        product->codebook = is_shared ? first.codebook : bytes != 0 ? offset : 0;
        if (!is_shared) offset += bytes;
    }
    return offset;
}

SharedPlanner::SharedPlanner(uint32_t opening_bytes, uint32_t partials)
    : partials_(opening_bytes), end_(opening_bytes + partials * kPartialBytes) {}

void SharedPlanner::stage(NarrowProduct& product, uint32_t vectors) {
    product.staged = end_;
    product.staged_stride = product.input.kind == SI_VALUE_Q8
                                ? product.input.stride
                                : round_up(product.input.width, kTileColumns) * 4;
    end_ += vectors * product.staged_stride;
}

NarrowLayout SharedPlanner::finish(uint32_t warps, uint32_t tile_bytes, uint32_t run_tiles,
                                   const Limits& limits) const {
    NarrowLayout layout{partials_, round_up(end_, 128), tile_bytes, 0, warps};
    // A ring is of no use where a warp waits for each copy anyway.
    const uint32_t level_bytes = warps * tile_bytes,
                   wanted = std::min(limits.copy_stages > 1 ? kMaxRingDepth : 1, run_tiles);
    for (const uint32_t budget :
         {limits.half_shared_bytes - kSpreadMargin, limits.block_shared_bytes}) {
        layout.depth = std::min(wanted, (budget - std::min(budget, layout.ring)) / level_bytes);
        if (layout.depth == wanted || layout.depth * level_bytes >= kLeastRingBytes) break;
    }
    return layout;
}

// Where every warp could hold only one tile of a long run, fewer warps with two each keep more in
// flight; and a long input may leave room for only a few. That changes the runs, so it is decided
// as for a single row.
bool lay_out(SharePlan& plan, uint32_t opening_bytes, uint32_t rows, const Limits& limits) {
    constexpr uint32_t kFewerWarps = 12;
    const auto depth_with = [&](uint32_t warps) {
        return lay_out_for(plan, warps, opening_bytes, 1, limits) ? plan.layout.depth : 0;
    };
    uint32_t warps = kNarrowWarps;
    if (depth_with(warps) == 1 && plan.sides[0].run_tiles.value > 2 &&
        depth_with(kFewerWarps) > 1) {
        warps = kFewerWarps;
    }
    while (warps > 2 && depth_with(warps) == 0) warps -= 2;
    return lay_out_for(plan, warps, opening_bytes, rows, limits);
}

void deal_strips(NarrowMatmulArgs& args, uint32_t count, uint32_t processors) {
    const auto deal = [&](uint64_t block_bytes) {
        uint32_t blocks = 0;
        for (uint32_t i = 0; i < count; ++i) {
            args.first_blocks[i] = blocks;
            SharePlan& plan = args.projections[i].share;
            const Matrix& matrix = plan.sides[0].matrix;
            const uint32_t unit = is_gated(plan) ? kGatedStrips : 1;
            const uint64_t unit_bytes =
                uint64_t{unit} * (matrix.strip_bytes() + plan.sides[1].matrix.strip_bytes());
            plan.block_strips =
                unit * std::clamp<uint64_t>(block_bytes / unit_bytes, 1,
                                            std::min(matrix.strips, kMostBlockStrips) / unit);
            blocks += divide_up(matrix.strips, plan.block_strips);
        }
        std::fill(args.first_blocks + count, std::end(args.first_blocks), blocks);
        return blocks;
    };
    uint64_t low = 0, high = uint64_t{1} << 32;
    const uint32_t most_blocks = round_up(deal(high), processors);
    while (low < high) {
        const uint64_t middle = (low + high) / 2;
        if (deal(middle) <= most_blocks) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    deal(high);
}

}  // namespace sparkinfer::gpu
