// Launches for attention: in splits for a narrow pass, and flash attention for a wide one.
#include <algorithm>

#include "gpu/narrow_layout.h"
#include "gpu/schedule.h"

namespace sparkinfer::gpu {
namespace {

void add_merge(const Site& site, const SplitAttentionArgs& args) {
    constexpr uint32_t kMostLatencyRows = 15;
    if ((args.wide != 0 || site.rows > kMostLatencyRows) &&
        args.attention.head_size <= kMaxHeadSize) {
        site.add<Kernel::merge_heads>(
            "merges the splits of many rows in order",
            {{divide_up(args.attention.heads, kSplitWarps), site.rows}, kSplitWarps * kLanes},
            args);
        return;
    }
    const uint32_t width = args.attention.heads * args.attention.head_size;
    site.add<Kernel::merge_attention>(
        "merges the splits in order",
        site.spread({{divide_up(width, kMergeWarps * kLanes), site.rows}, kMergeWarps * kLanes}),
        args);
}

void add_splits(const Site& site) {
    const Operands& operands = site.operands;
    const Attention attention = operands.attention(site.op);
    const Limits& limits = operands.limits;
    const uint32_t head_blocks =
        attention.kv_heads * divide_up(attention.heads / attention.kv_heads, kSplitHeads);
    const uint32_t half_bytes = half_sheet_bytes(SI_KV_F16, attention.head_size),
                   sheet_bytes = attention.cache.type == SI_KV_F16
                                     ? 2 * half_bytes
                                     : half_bytes + 2 * attention.cache.half_bytes;
    SplitAttentionArgs args{};
    args.attention = attention;
    args.partials = operands.workspace<float>(&Workspace::split_partials);
    args.statistics = operands.workspace<float>(&Workspace::split_statistics);
    const auto place = [&](uint32_t count) {
        args.rotations = round_up(sizeof(SplitShared), 16);
        args.fresh = round_up(args.rotations + count * attention.rope_size * sizeof(float), 16);
        args.sheets =
            round_up(args.fresh + count * 2 * attention.head_size * sizeof(uint16_t), 128);
        return args.sheets;
    };
    // The split must not depend on the rows of this pass.
    const uint32_t room = std::min(limits.half_shared_bytes - kSpreadMargin - place(1),
                                   limits.block_shared_bytes - place(SI_RUN_ROWS));
    args.sheet_warps = std::clamp(room / sheet_bytes, 1U, kSplitWarps);
    args.splits = std::clamp(limits.processors / head_blocks, 1U, kMaxSplits);
    args.warp_bytes = sheet_bytes;
    args.launched_splits =
        std::min(args.splits, divide_up(operands.reach, args.sheet_warps * kSheetKeys));
    const uint32_t shared =
        place(std::min<uint32_t>(site.rows, SI_RUN_ROWS)) + args.sheet_warps * sheet_bytes;
    const Geometry geometry{
        {args.launched_splits * head_blocks, site.rows}, kSplitWarps * kLanes, shared};
    if (attention.sees_block != 0) {
        const char* const why = "each row sees its whole block";
        attention.cache.type == SI_KV_Q8
            ? site.add<Kernel::block_attention_q8>(why, site.spread(geometry), args)
            : site.add<Kernel::block_attention>(why, site.spread(geometry), args);
    } else if (attention.cache.type == SI_KV_Q8) {
        site.add<Kernel::split_attention_q8>("widens the 8-bit cache as it reads",
                                             site.spread(geometry), args);
    } else if (attention.window != kNoWindow) {
        site.add<Kernel::split_window_attention>("splits the window from its first sheet",
                                                 site.spread(geometry), args);
    } else {
        site.add<Kernel::split_attention>("splits the cache at fixed positions",
                                          site.spread(geometry), args);
    }
    site.schedule.steps.back().count_cache(attention);
    add_merge(site, args);
}

// Null if the warpgroup kernel takes it.
const char* warpgroup_attention_declines(const Limits& limits, const Attention& attention) {
    if (!limits.has_hopper_kernels) return "portable matrix instructions";
    const bool takes = attention.head_size == 128 || attention.head_size == 256;
    return takes ? nullptr : "the warpgroup kernel takes heads of 128 and 256";
}

// Few rows deep in a context would leave most processors idle, so their keys are split too.
uint32_t wide_splits(const Site& site, const Attention& attention, uint32_t blocks) {
    const Operands& operands = site.operands;
    const auto fitting = static_cast<uint32_t>(operands.memory.workspace.parts.bytes /
                                               split_bytes(site.op.attention, site.rows));
    return std::max(1U, std::min({operands.limits.processors / blocks, fitting, kMaxSplits,
                                  std::min(operands.reach, attention.window) / kLeastSplitKeys}));
}

template <Kernel kF16, Kernel kQ8>
void add_warpgroup_attention(const Site& site, const Geometry& geometry,
                             const WideAttentionArgs& args) {
    const char* const why = "Hopper's warpgroup instructions";
    args.attention.cache.type == SI_KV_F16 ? site.add<kF16>(why, geometry, args)
                                           : site.add<kQ8>(why, geometry, args);
}

void add_flash(const Site& site) {
    const Operands& operands = site.operands;
    WideAttentionArgs args{{},
                           operands.attention(site.op),
                           operands.workspace(&Workspace::wide_queries),
                           query_head_bytes(site.op.attention, site.rows)};
    const Attention& attention = args.attention;
    site.add<Kernel::append_cache>(
        "normalises the heads and applies RoPE",
        {{site.rows + SI_PAGE_TOKENS - 1}, kAppendWarps * kLanes, kMaxHeadSize * 4}, args);
    const uint32_t queries = site.rows * (attention.heads / attention.kv_heads);
    const uint32_t half_bytes = half_sheet_bytes(SI_KV_F16, attention.head_size);
    const char* reason = warpgroup_attention_declines(operands.limits, attention);
    const uint32_t query_blocks =
                       divide_up(queries, reason != nullptr ? kFlashQueries : kMostBlockQueries),
                   splits = wide_splits(site, attention, query_blocks * attention.kv_heads);
    args.partials = operands.workspace<float>(&Workspace::parts);
    args.statistics =
        args.partials + (splits > 1 ? size_t{splits} * site.rows * attention.output.width : 0);
    if (reason != nullptr) {
        const uint32_t stages = operands.limits.copy_stages;
        site.add<Kernel::flash_attention>(
            reason,
            {{query_blocks, attention.kv_heads, splits},
             kFlashWarps * kLanes,
             flash_barrier_bytes(stages) +
                 (kFlashWarps + 2 * stages * kFlashKeys / kSheetKeys) * half_bytes},
            args);
    } else {
        const Geometry geometry{{attention.kv_heads, query_blocks, splits},
                                3 * kWarpgroupThreads,
                                uint32_t{sizeof(WarpgroupAttentionShared)} +
                                    kMostBlockQueries / kSheetKeys * half_bytes};
        attention.head_size == 128
            ? add_warpgroup_attention<Kernel::warpgroup_attention_128,
                                      Kernel::warpgroup_attention_q8_128>(site, geometry, args)
            : add_warpgroup_attention<Kernel::warpgroup_attention_256,
                                      Kernel::warpgroup_attention_q8_256>(site, geometry, args);
    }
    site.schedule.steps.back().count_cache(attention);
    if (splits == 1) return;
    add_merge(site, {.attention = attention,
                     .partials = args.partials,
                     .statistics = args.statistics,
                     .splits = splits,
                     .sheet_warps = 1,
                     .wide = 1});
}

void add_large_heads(const Site& site) {
    const Operands& operands = site.operands;
    const bool wide = site.is_wide();
    const Attention attention = operands.attention(site.op);
    const uint32_t queries = (wide ? site.rows : 1) * (attention.heads / attention.kv_heads),
                   tiles = std::min(divide_up(queries, 16), kMostLargeTiles),
                   blocks = divide_up(queries, 16 * tiles);
    // A block has few warps, so a processor takes two.
    const uint32_t splits =
        wide ? 1
             : std::clamp(2 * operands.limits.processors / (blocks * attention.kv_heads), 1U,
                          kMaxSplits);
    const LargeAttentionArgs args{
        {.attention = attention,
         .partials = operands.workspace<float>(&Workspace::split_partials),
         .statistics = operands.workspace<float>(&Workspace::split_statistics),
         .splits = splits,
         .sheet_warps = 1,
         .wide = wide ? 1U : 0U},
        operands.workspace<uint16_t>(&Workspace::absorbed)};
    const uint32_t groups =
        wide ? 1 : divide_up(attention.heads + 2 * attention.kv_heads, kAppendWarps);
    site.add<Kernel::append_large_heads>(
        "normalises the heads and applies RoPE",
        {{site.rows, groups}, kAppendWarps * kLanes, kLargeHeadSize * 4}, args);
    const uint32_t shared = operands.limits.copy_stages > 1 ? sizeof(LargeAttentionShared<2>)
                                                            : sizeof(LargeAttentionShared<1>);
    const Geometry geometry{{blocks * splits, attention.kv_heads, wide ? 1 : site.rows},
                            tiles * kLargeTileWarps * kLanes,
                            shared};
    const char* const why = "four warps share each head of 512";
    (tiles == 1 ? site.add<Kernel::large_attention>(why, geometry, args)
                : site.add<Kernel::paired_large_attention>(why, geometry, args))
        .count_cache(attention);
    if (!wide) add_merge(site, args);
}

}  // namespace

void schedule_attention(const Site& site) {
    if (site.op.attention.head_size == kLargeHeadSize) return add_large_heads(site);
    if (site.op.attention.query != SI_NONE)
        return site.is_wide() ? add_flash(site) : add_splits(site);
    site.add<Kernel::append_context>(
        "it has no query, and only appends", {{site.rows}, kAppendWarps * kLanes, kMaxHeadSize * 4},
        {{}, site.operands.attention(site.op), site.is_wide() ? 1U : 0U});
}

}  // namespace sparkinfer::gpu
