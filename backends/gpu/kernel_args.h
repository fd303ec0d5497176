// Every kernel's name and arguments. Shared by host and kernels.
#pragma once

#include "gpu/args/amd.h"
#include "gpu/args/attention.h"
#include "gpu/args/delta.h"
#include "gpu/args/delta_chunk.h"
#include "gpu/args/latent.h"
#include "gpu/args/narrow.h"
#include "gpu/args/panel.h"
#include "gpu/args/pass.h"
#include "gpu/args/prepared.h"
#include "gpu/args/rowwise.h"
#include "gpu/args/sampling.h"
#include "gpu/args/wide.h"

namespace sparkinfer::gpu {

#define SI_GPU_KERNELS(X)                              \
    X(begin_pass, BeginPassArgs)                       \
    X(copy_rows, CopyRowsArgs)                         \
    X(stamp, StampArgs)                                \
    X(repack, RepackArgs)                              \
    X(embed, EmbedArgs)                                \
    X(rms_norm, NormArgs)                              \
    X(wide_norm, NormArgs)                             \
    X(quantise, QuantiseArgs)                          \
    X(mix, MixArgs)                                    \
    X(join, JoinArgs)                                  \
    X(route, RouteArgs)                                \
    X(row_matmul, NarrowMatmulArgs)                    \
    X(common_row_matmul, NarrowMatmulArgs)             \
    X(common_row_expert_up, NarrowExpertUpArgs)        \
    X(common_row_expert_down, NarrowExpertDownArgs)    \
    X(row_exact_gate_up, NarrowMatmulArgs)             \
    X(row_expert_up, NarrowExpertUpArgs)               \
    X(row_expert_down, NarrowExpertDownArgs)           \
    X(common_narrow_matmul, NarrowMatmulArgs)          \
    X(common_narrow_expert_up, NarrowExpertUpArgs)     \
    X(common_narrow_expert_down, NarrowExpertDownArgs) \
    X(narrow_matmul, NarrowMatmulArgs)                 \
    X(narrow_expert_up, NarrowExpertUpArgs)            \
    X(narrow_expert_down, NarrowExpertDownArgs)        \
    X(prepared_expert_up, PreparedArgs)                \
    X(prepared_expert_down, PreparedArgs)              \
    X(tile_map, TileMapArgs)                           \
    X(wide_matmul, WideMatmulArgs)                     \
    X(wide_matmul_f32, WideMatmulArgs)                 \
    X(short_matmul_f32, WideMatmulArgs)                \
    X(expand_weights, ExpandArgs)                      \
    X(pack_vectors, PackArgs)                          \
    X(expand_fp4, ExpandArgs)                          \
    X(pack_fp4, PackArgs)                              \
    X(panel_matmul_int8, PanelMatmulArgs)              \
    X(panel_matmul_fp8, PanelMatmulArgs)               \
    X(combine_experts, CombineArgs)                    \
    X(split_attention, SplitAttentionArgs)             \
    X(split_window_attention, SplitAttentionArgs)      \
    X(split_attention_q8, SplitAttentionArgs)          \
    X(block_attention, SplitAttentionArgs)             \
    X(block_attention_q8, SplitAttentionArgs)          \
    X(append_context, AppendArgs)                      \
    X(merge_attention, SplitAttentionArgs)             \
    X(append_cache, WideAttentionArgs)                 \
    X(flash_attention, WideAttentionArgs)              \
    X(append_latent, LatentArgs)                       \
    X(absorb_queries, LatentArgs)                      \
    X(latent_attention, LatentArgs)                    \
    X(merge_latents, LatentArgs)                       \
    X(expand_values, LatentArgs)                       \
    X(delta_steps, DeltaRuleArgs)                      \
    X(delta_step, DeltaRuleArgs)                       \
    X(channel_delta_step, DeltaRuleArgs)               \
    X(channel_delta_scan, DeltaRuleArgs)               \
    X(delta_conv, DeltaChunkArgs)                      \
    X(delta_solve, DeltaChunkArgs)                     \
    X(delta_scan, DeltaChunkArgs)                      \
    X(delta_norm, DeltaChunkArgs)                      \
    X(link_draft, ChainArgs)                           \
    X(spread_drafts, ChainArgs)                        \
    X(score_tokens, SampleArgs)                        \
    X(pick_token, SampleArgs)                          \
    X(weigh_tokens, LogprobArgs)                       \
    X(rank_tokens, LogprobArgs)

// Only the sm_90a build has these. Each format has its own kernel: with several in one, the
// compiler runs out of registers and waits for every matrix instruction.
// clang-format off
#define SI_WARPGROUP_FORMATS(X, Y)                                                              \
    X(Y, F16) X(Y, BF16) X(Y, FP8) X(Y, Q4_0) X(Y, Q4_1) X(Y, Q5_0) X(Y, Q5_1) X(Y, Q8_0)       \
    X(Y, Q4_K) X(Y, Q5_K) X(Y, Q6_K) X(Y, IQ1_S) X(Y, IQ4_NL) X(Y, IQ4_XS) X(Y, MXFP4)          \
    X(Y, NVFP4) X(Y, MQ4V2)
// clang-format on
#define SI_WARPGROUP_KERNEL(X, format) X(warpgroup_matmul_##format, WarpgroupMatmulArgs)
#define SI_HOPPER_KERNELS(X)                      \
    SI_WARPGROUP_FORMATS(SI_WARPGROUP_KERNEL, X)  \
    X(warpgroup_panels_f16, PanelMatmulArgs)      \
    X(warpgroup_panels_int8, PanelMatmulArgs)     \
    X(warpgroup_panels_fp8, PanelMatmulArgs)      \
    X(warpgroup_attention_128, WideAttentionArgs) \
    X(warpgroup_attention_256, WideAttentionArgs)

constexpr bool has_warpgroup_kernel(si_type type) {
#define SI_MATCH(unused, format) || type == SI_TYPE_##format
    return false SI_WARPGROUP_FORMATS(SI_MATCH, );
#undef SI_MATCH
}

}  // namespace sparkinfer::gpu
