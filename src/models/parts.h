// The parts that architectures put their layers together from.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "models/model.h"
#include "models/rope.h"
#include "models/weight_builder.h"
#include "status.h"

namespace sparkinfer {

inline constexpr Name kBlockCount = {"block_count", "num_hidden_layers"};
inline constexpr Name kDraftBlocks = {"nextn_predict_layers", ""};
inline constexpr Name kVocabularySize = {"vocab_size", "vocab_size"};
inline constexpr Name kWidth = {"embedding_length", "hidden_size"};
inline constexpr Name kEpsilon = {"attention.layer_norm_rms_epsilon", "rms_norm_eps"};
inline constexpr Name kWindow = {"attention.sliding_window", "sliding_window"};
inline constexpr Name kMixerNorm = {"attn_norm", "input_layernorm"};
inline constexpr Name kFeedForwardNorm = {"ffn_norm", "post_attention_layernorm"};
inline constexpr Name kPostAttentionNorm = {"post_attention_norm", "post_attention_layernorm"};
inline constexpr Name kOutputNorm = {"output_norm", "norm"};
inline constexpr Name kDenseLength = {"feed_forward_length", "intermediate_size"};
inline constexpr Name kActivation = {"", "hidden_act"};
inline constexpr std::string_view kGelu = "gelu_pytorch_tanh";
inline constexpr Name kExpertCount = {"expert_count", "num_experts"};
inline constexpr Name kExpertsUsed = {"expert_used_count", "num_experts_per_tok"};
inline constexpr Name kRouteScale = {"expert_weights_scale", "moe_routed_scaling_factor"};
inline constexpr Name kRouter = {"ffn_gate_inp", "mlp.gate"};
inline constexpr Name kExpertLength = {"expert_feed_forward_length", "moe_intermediate_size"};
inline constexpr Name kSharedLength = {"expert_shared_feed_forward_length",
                                       "shared_expert_intermediate_size"};
inline constexpr Name kNormalise = {"expert_weights_norm", "norm_topk_prob"};
inline constexpr Name kLeadingDense = {"leading_dense_block_count", ""};
inline constexpr Name kHeads = {"attention.head_count", "num_attention_heads"};
inline constexpr Name kKvHeads = {"attention.head_count_kv", "num_key_value_heads"};
inline constexpr Name kLayerTypes = {"", "layer_types"};

// The model's tables, each made by the first layer that needs it.
struct Ropes {
    std::optional<Rope> full, sliding, none;
};

// A piece of the usual names of a folder's tensors, and what an architecture has in its place.
struct TensorSpelling {
    std::string_view usual, own;
};

// One layer being described. Tensor names are relative to it, and lack ".weight".
struct LayerScope {
    const ModelSettings& settings;
    WeightBuilder& weights;
    Ropes& ropes;
    uint32_t index;
    std::string prefix;
    uint32_t width;
    ValueChange norm_change;
    bool drafts = false;                             // an MTP layer is in no list of layer types
    uint32_t asked_context = 0;                      // by the application, or 0 for the model's own
    std::span<const TensorSpelling> spellings = {};  // applied in order

    [[nodiscard]] bool from_gguf() const { return settings.container() == Container::kGguf; }
    [[nodiscard]] std::string respelled(std::string name) const;
    [[nodiscard]] std::string tensor(Name name, std::string_view suffix = ".weight") const;
    [[nodiscard]] bool has(Name name) const { return weights.has(tensor(name)); }

    [[nodiscard]] int32_t norm(Name name, uint64_t size) const;
    [[nodiscard]] Linear unbiased(Name name, MatrixShape shape,
                                  const MatrixOptions& options = {}) const;
    // Takes a bias if there is one.
    [[nodiscard]] Linear linear(Name name, MatrixShape shape, bool needs_bias) const;
};

struct AttentionStyle {
    si_rope_pairing rope_pairing = SI_ROPE_NEOX;
    bool head_norms = false;
    bool gated = false;
    // Given, and 0 for a full layer, by an architecture that has sliding ones. Others refuse them.
    std::optional<uint32_t> window = {};
    bool slides_with_own_rope = false;  // sliding layers have RoPE settings of their own
    bool has_rope = true;
    // What Transformers assumes when config.json is silent.
    std::optional<uint32_t> default_head_size = {};
    double default_rope_share = 1;
    // In place of the usual settings.
    std::optional<uint32_t> head_size = {}, kv_heads = {};
    bool has_key = true, has_value = true;  // see Attention
};

// Where a folder keeps a layer's router and its fused experts.
struct ExpertNames {
    Name length = kExpertLength;
    std::string_view router = kRouter.hugging_face;
    std::string_view gate_up = "mlp.experts.gate_up_proj", down = "mlp.experts.down_proj";
};

// Converting Llama and its kin to GGUF reorders the rows of q and k, to put each pair side by side.
si_rope_pairing llama_pairing(const LayerScope& layer);
// A layer's window, or 0 if it is a full layer, by a folder's `layer_types`.
uint32_t listed_window(const LayerScope& layer);
// The same by `sliding_window_pattern`. That has a flag for each layer, or is a period: a layer is
// then full if its index plus `offset` is a multiple of the period.
uint32_t periodic_window(const LayerScope& layer, uint32_t usual_period, uint32_t offset);
// The same by `layer_types` if they are stated, and otherwise by `slides`. A window that is missing
// or that holds the whole context is none.
uint32_t stated_window(const LayerScope& layer, bool slides);

Attention describe_attention(const LayerScope& layer, const AttentionStyle& style);
// Multiplies the attention scores by `factor`.
void scale_scores(Attention& attention, double factor);
LatentAttention describe_latent_attention(const LayerScope& layer, uint32_t heads);
DeltaRule describe_delta_rule(const LayerScope& layer);
ChannelDelta describe_channel_delta(const LayerScope& layer, uint32_t heads);
// For a convolution of at most SI_CONV_TAPS taps. Shorter ones get zeros for their oldest taps.
int32_t describe_taps(const LayerScope& layer, Name name, Name count, uint64_t channels);
// `activation` is the setting that chooses between SiLU and GELU, if the architecture has one.
DenseFeedForward describe_dense(const LayerScope& layer, Name activation = {},
                                std::string_view usual = "silu");
// The same for architectures whose settings do not say plainly how many hidden values it has.
DenseFeedForward describe_dense_as_stored(const LayerScope& layer, Name activation = {},
                                          std::string_view usual = "silu");
// From one matrix that has the gate's rows and then those of up. Its activation is SiLU.
DenseFeedForward describe_fused_dense(const LayerScope& layer, Name gate_up, Name down,
                                      Name length);
// Without its experts.
RoutedFeedForward describe_router(const LayerScope& layer, Name router = kRouter);
// The experts are as wide as the model, unless they are given a latent width.
RoutedFeedForward describe_routed(const LayerScope& layer, uint32_t latent_width = 0,
                                  const ExpertNames& names = {});
// For routers whose settings choose the scoring, the scale and whether to normalise.
void describe_scoring(const LayerScope& layer, std::optional<si_scoring> fallback,
                      RoutedFeedForward& routed, bool needs_bias = true);
DenseFeedForward describe_shared_expert(const LayerScope& layer, uint64_t hidden);
void add_gated_shared_expert(const LayerScope& layer, RoutedFeedForward& routed);

// Whether the layer's entry in a folder's list is `wanted` rather than `other`.
bool is_listed_as(const LayerScope& layer, Name list, std::string_view wanted,
                  std::string_view other);
// Fails unless `count`, the value of one setting, is a multiple of another's.
void require_multiple(const ModelSettings& settings, Name name, uint32_t count, Name divisor_name,
                      uint32_t divisor);
// Fails with `status` if the setting is there and has another value.
void require_if_stated(const ModelSettings& settings, Name name, uint64_t wanted, si_status status);

}  // namespace sparkinfer
