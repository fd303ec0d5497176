// Every kernel's family, name and arguments. Shared by host and kernels.
#pragma once

#include "gpu/args/amd.h"
#include "gpu/args/attention.h"
#include "gpu/args/batch.h"
#include "gpu/args/delta.h"
#include "gpu/args/delta_chunk.h"
#include "gpu/args/latent.h"
#include "gpu/args/narrow.h"
#include "gpu/args/panel.h"
#include "gpu/args/pass.h"
#include "gpu/args/prepared.h"
#include "gpu/args/rowwise.h"
#include "gpu/args/sampling.h"
#include "gpu/args/state_space.h"
#include "gpu/args/wide.h"

namespace sparkinfer::gpu {

// A family is the kernels of one translation unit, families/NAME in backends/gpu or in a vendor's
// folder. Every device has those of backends/gpu. Limits::has says which of the others it has.
#define SI_FAMILIES(X)      \
    X(tokens)               \
    X(rowwise)              \
    X(row_matmul)           \
    X(row_experts)          \
    X(batch_products)       \
    X(prepared_experts)     \
    X(wide_matmul)          \
    X(panels)               \
    X(attention)            \
    X(latent_attention)     \
    X(delta_rule)           \
    X(state_space)          \
    X(few_rows_matmul)      \
    X(large_batch_products) \
    X(warpgroup_matmul)     \
    X(warpgroup_panels)     \
    X(warpgroup_attention)  \
    X(tensor_panels_fp4)    \
    X(warp_panels_fp4)      \
    X(check_matrices)       \
    X(scaled_experts)       \
    X(rotated_gate_up)

// Each format has its own warpgroup kernel: with several in one, the compiler runs out of
// registers and waits for every matrix instruction.
// clang-format off
#define SI_WARPGROUP_FORMATS(X, Y)                                                              \
    X(Y, F16) X(Y, BF16) X(Y, FP8) X(Y, Q4_0) X(Y, Q4_1) X(Y, Q5_0) X(Y, Q5_1) X(Y, Q8_0)       \
    X(Y, Q4_K) X(Y, Q5_K) X(Y, Q6_K) X(Y, IQ1_S) X(Y, IQ4_NL) X(Y, IQ4_XS) X(Y, MXFP4)          \
    X(Y, NVFP4) X(Y, MQ4V2) X(Y, Q2_K) X(Y, Q3_K) X(Y, IQ1_M) X(Y, IQ2_XXS) X(Y, IQ2_XS)        \
    X(Y, IQ2_S) X(Y, IQ3_XXS) X(Y, IQ3_S)
// clang-format on
#define SI_WARPGROUP_KERNEL(X, format) \
    X(warpgroup_matmul, warpgroup_matmul_##format, WarpgroupMatmulArgs)

#define SI_KERNELS(X)                                                     \
    X(tokens, begin_pass, BeginPassArgs)                                  \
    X(tokens, copy_words, CopyArgs)                                       \
    X(tokens, stamp, StampArgs)                                           \
    X(tokens, embed, EmbedArgs)                                           \
    X(tokens, link_draft, ChainArgs)                                      \
    X(tokens, spread_drafts, ChainArgs)                                   \
    X(tokens, weigh_tokens, LogprobArgs)                                  \
    X(tokens, rank_tokens, LogprobArgs)                                   \
    X(tokens, score_tokens, SampleArgs)                                   \
    X(tokens, pick_token, SampleArgs)                                     \
    X(rowwise, add_parts, AddPartsArgs)                                   \
    X(rowwise, combine_experts, CombineArgs)                              \
    X(rowwise, apply_position, PositionArgs)                              \
    X(rowwise, group_norm, GroupNormArgs)                                 \
    X(rowwise, join, JoinArgs)                                            \
    X(rowwise, mix, MixArgs)                                              \
    X(rowwise, quantise, QuantiseArgs)                                    \
    X(rowwise, repack, RepackArgs)                                        \
    X(rowwise, rms_norm, NormArgs)                                        \
    X(rowwise, route, RouteArgs)                                          \
    X(rowwise, row_op, RowOpArgs)                                         \
    X(rowwise, scale_halves, ScaleHalvesArgs)                             \
    X(rowwise, tile_map, TileMapArgs)                                     \
    X(rowwise, wide_norm, NormArgs)                                       \
    X(row_matmul, row_matmul, NarrowMatmulArgs)                           \
    X(row_matmul, common_row_matmul, NarrowMatmulArgs)                    \
    X(row_matmul, row_exact_gate_up, NarrowMatmulArgs)                    \
    X(few_rows_matmul, two_rows_matmul, NarrowMatmulArgs)                 \
    X(few_rows_matmul, common_two_rows_matmul, NarrowMatmulArgs)          \
    X(few_rows_matmul, four_rows_matmul, NarrowMatmulArgs)                \
    X(few_rows_matmul, common_four_rows_matmul, NarrowMatmulArgs)         \
    X(row_experts, row_expert_up, NarrowExpertUpArgs)                     \
    X(row_experts, row_expert_down, NarrowExpertDownArgs)                 \
    X(row_experts, common_row_expert_up, NarrowExpertUpArgs)              \
    X(row_experts, common_row_expert_down, NarrowExpertDownArgs)          \
    X(batch_products, batch_products_8, BatchArgs)                        \
    X(large_batch_products, batch_products_16, BatchArgs)                 \
    X(large_batch_products, batch_products_32, BatchArgs)                 \
    X(prepared_experts, prepared_expert_up, PreparedArgs)                 \
    X(prepared_experts, prepared_expert_down, PreparedArgs)               \
    X(wide_matmul, wide_matmul_f32, WideMatmulArgs)                       \
    X(wide_matmul, short_matmul_f32, WideMatmulArgs)                      \
    X(wide_matmul, wide_matmul, WideMatmulArgs)                           \
    X(panels, expand_weights, ExpandArgs)                                 \
    X(panels, pack_vectors, PackArgs)                                     \
    X(panels, expand_fp4, ExpandArgs)                                     \
    X(panels, pack_fp4, PackArgs)                                         \
    X(panels, panel_matmul_int8, PanelMatmulArgs)                         \
    X(panels, panel_matmul_fp8, PanelMatmulArgs)                          \
    X(attention, append_context, AppendArgs)                              \
    X(attention, append_cache, WideAttentionArgs)                         \
    X(attention, flash_attention, WideAttentionArgs)                      \
    X(attention, split_attention, SplitAttentionArgs)                     \
    X(attention, split_window_attention, SplitAttentionArgs)              \
    X(attention, split_attention_q8, SplitAttentionArgs)                  \
    X(attention, block_attention, SplitAttentionArgs)                     \
    X(attention, block_attention_q8, SplitAttentionArgs)                  \
    X(attention, append_large_heads, LargeAttentionArgs)                  \
    X(attention, large_attention, LargeAttentionArgs)                     \
    X(attention, paired_large_attention, LargeAttentionArgs)              \
    X(attention, merge_attention, SplitAttentionArgs)                     \
    X(attention, merge_heads, SplitAttentionArgs)                         \
    X(latent_attention, absorb_queries, LatentArgs)                       \
    X(latent_attention, expand_values, LatentArgs)                        \
    X(latent_attention, append_latent, LatentArgs)                        \
    X(latent_attention, latent_attention, LatentArgs)                     \
    X(latent_attention, merge_latents, LatentArgs)                        \
    X(delta_rule, delta_step, DeltaRuleArgs)                              \
    X(delta_rule, channel_delta_step, DeltaRuleArgs)                      \
    X(delta_rule, delta_steps, DeltaRuleArgs)                             \
    X(delta_rule, channel_delta_scan, DeltaRuleArgs)                      \
    X(delta_rule, delta_conv, DeltaChunkArgs)                             \
    X(delta_rule, delta_norm, DeltaChunkArgs)                             \
    X(delta_rule, delta_scan, DeltaChunkArgs)                             \
    X(delta_rule, delta_solve, DeltaChunkArgs)                            \
    X(state_space, convolve, ConvolutionArgs)                             \
    X(state_space, state_space, StateSpaceArgs)                           \
    SI_WARPGROUP_FORMATS(SI_WARPGROUP_KERNEL, X)                          \
    X(warpgroup_panels, warpgroup_panels_f16, PanelMatmulArgs)            \
    X(warpgroup_panels, warpgroup_panels_int8, PanelMatmulArgs)           \
    X(warpgroup_panels, warpgroup_panels_fp8, PanelMatmulArgs)            \
    X(warpgroup_attention, warpgroup_attention_128, WideAttentionArgs)    \
    X(warpgroup_attention, warpgroup_attention_256, WideAttentionArgs)    \
    X(warpgroup_attention, warpgroup_attention_q8_128, WideAttentionArgs) \
    X(warpgroup_attention, warpgroup_attention_q8_256, WideAttentionArgs) \
    X(tensor_panels_fp4, tensor_panels_mxfp4, PanelMatmulArgs)            \
    X(tensor_panels_fp4, tensor_panels_nvfp4, PanelMatmulArgs)            \
    X(warp_panels_fp4, warp_panels_mxfp4, PanelMatmulArgs)                \
    X(warp_panels_fp4, warp_panels_nvfp4, PanelMatmulArgs)                \
    X(check_matrices, check_matrices, MatrixCheckArgs)                    \
    X(scaled_experts, scaled_expert_up, ScaledExpertArgs)                 \
    X(scaled_experts, scaled_expert_down, ScaledExpertArgs)               \
    X(rotated_gate_up, rotated_gate_up, RotatedGateUpArgs)                \
    X(rotated_gate_up, rotated_exact_gate_up, RotatedGateUpArgs)

enum class Family : uint8_t {
#define SI_ENUMERATOR(family) family,
    SI_FAMILIES(SI_ENUMERATOR)
#undef SI_ENUMERATOR
};

enum class Kernel : uint8_t {
#define SI_ENUMERATOR(family, name, Args) name,
    SI_KERNELS(SI_ENUMERATOR)
#undef SI_ENUMERATOR
};

constexpr Family family_of(Kernel kernel) {
#define SI_ITS_FAMILY(family, name, Args) Family::family,
    constexpr Family kFamilies[] = {SI_KERNELS(SI_ITS_FAMILY)};
#undef SI_ITS_FAMILY
    return kFamilies[static_cast<uint8_t>(kernel)];
}

// SI_KERNEL opens with this check, since a driver looks for a kernel only in its family's unit.
#define SI_CHECK_FAMILY(name)                                   \
    static_assert(family_of(Kernel::name) == Family::SI_FAMILY, \
                  #name " is listed under another family")

}  // namespace sparkinfer::gpu
