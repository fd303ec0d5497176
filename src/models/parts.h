// The parts that architectures put their layers together from.
#pragma once

#include <optional>
#include <string>

#include "models/model.h"
#include "models/rope.h"
#include "models/weight_builder.h"

namespace sparkinfer {

inline constexpr Name kMixerNorm = {"attn_norm", "input_layernorm"};
inline constexpr Name kFeedForwardNorm = {"ffn_norm", "post_attention_layernorm"};
inline constexpr Name kExpertCount = {"expert_count", "num_experts"};
inline constexpr Name kLayerTypes = {"", "layer_types"};

// One layer being described. Tensor names are relative to it, and lack ".weight".
struct LayerScope {
    const Settings& settings;
    WeightBuilder& weights;
    std::optional<Rope>& rope;  // the model's, made by its first attention layer
    uint32_t index;
    std::string prefix;
    uint32_t width;
    ValueChange norm_change;

    [[nodiscard]] bool from_gguf() const { return settings.container() == Container::kGguf; }
    [[nodiscard]] std::string tensor(Name name, std::string_view suffix = ".weight") const;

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
    // What Transformers assumes when config.json is silent.
    std::optional<uint32_t> default_head_size = {};
    double default_rope_share = 1;
};

Attention describe_attention(const LayerScope& layer, const AttentionStyle& style);
DeltaRule describe_delta_rule(const LayerScope& layer);
DenseFeedForward describe_dense(const LayerScope& layer);
RoutedFeedForward describe_routed(const LayerScope& layer);
void add_gated_shared_expert(const LayerScope& layer, RoutedFeedForward& routed);

// Fails unless `count`, the value of one setting, is a multiple of another's.
void require_multiple(const Settings& settings, Name name, uint32_t count, Name divisor_name,
                      uint32_t divisor);

}  // namespace sparkinfer
