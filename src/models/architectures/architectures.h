// The supported architectures. Each has a file of its own, which says what one layer is made of.
#pragma once

#include <array>
#include <string_view>

#include "models/parts.h"

namespace sparkinfer {

struct Architecture {
    std::string_view name;                               // general.architecture
    std::array<std::string_view, 4> hugging_face_names;  // its classes and model types
    Layer (*describe_layer)(const LayerScope&);
    ValueChange hugging_face_norms = ValueChange::kNone;
    // For a mixed residual stream. Its scope is the whole model.
    int32_t (*describe_output_scores)(const LayerScope&) = nullptr;

    [[nodiscard]] ValueChange norm_change(Container container) const {
        return container == Container::kGguf ? ValueChange::kNone : hugging_face_norms;
    }
};

extern const Architecture kLlama, kQwen3, kQwen3Moe, kQwen35, kQwen35Moe, kLaguna, kKimiK3;

inline constexpr const Architecture* kArchitectures[] = {
    &kLlama, &kQwen3, &kQwen3Moe, &kQwen35, &kQwen35Moe, &kLaguna, &kKimiK3};

// What the Qwen3.5 family shares.
inline constexpr Name kQwen35FeedForwardNorm = {"post_attention_norm", "post_attention_layernorm"};
Block describe_qwen35_mixer(const LayerScope& layer);

// What Laguna's layers share with drafters'. The first is for a folder, and 0 for a full layer.
uint32_t listed_window(const LayerScope& layer);
Linear describe_laguna_gate(const LayerScope& layer, const Attention& attention);

}  // namespace sparkinfer
