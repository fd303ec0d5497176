// The supported architectures. Each has a file of its own, which says what one layer is made of.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "models/parts.h"

namespace sparkinfer {

struct Architecture {
    std::string_view name;                               // general.architecture
    std::array<std::string_view, 8> hugging_face_names;  // its classes and model types
    Layer (*describe_layer)(const LayerScope&);
    ValueChange hugging_face_norms = ValueChange::kNone;
    // Sets what comes before the first layer and after the last. Its scope is the whole model.
    // It need not set the output norm.
    void (*describe_ends)(const LayerScope&, ModelOutline&) = nullptr;
    std::span<const DefaultSetting> defaults = {};
    // Renames the settings that it spells in its own way, and ignores those that play no part in
    // it.
    void (*adapt_settings)(ModelSettings&) = nullptr;
    std::span<const TensorSpelling> folder_tensors = {};

    [[nodiscard]] ValueChange norm_change(Container container) const {
        return container == Container::kGguf ? ValueChange::kNone : hugging_face_norms;
    }
};

extern const Architecture kLlama, kQwen3, kQwen3Moe, kQwen35, kQwen35Moe, kLaguna, kKimiK3, kGemma3,
    kQwen2, kMistral3, kGranite, kGraniteMoe, kSmolLm3, kPhi3, kGemma4, kGptOss, kLfm2, kLfm2Moe,
    kNemotronH, kNemotronHMoe, kDeepSeek2;

inline constexpr const Architecture* kArchitectures[] = {
    &kLlama,  &kQwen3,  &kQwen3Moe, &kQwen35,  &kQwen35Moe,  &kLaguna,       &kKimiK3,
    &kGemma3, &kQwen2,  &kMistral3, &kGranite, &kGraniteMoe, &kSmolLm3,      &kPhi3,
    &kGemma4, &kGptOss, &kLfm2,     &kLfm2Moe, &kNemotronH,  &kNemotronHMoe, &kDeepSeek2};

// What the Qwen3.5 family shares.
Block describe_qwen35_mixer(const LayerScope& layer);

// What Gemma 3 and 4 share.
inline constexpr Name kGemmaActivation = {"hidden_activation", "hidden_activation"};
inline constexpr Name kGemmaNormBefore = {"ffn_norm", "pre_feedforward_layernorm"};
inline constexpr Name kGemmaNormAfter = {"post_ffw_norm", "post_feedforward_layernorm"};
uint32_t gemma_window(const LayerScope& layer);
void describe_gemma_ends(const LayerScope& scope, ModelOutline& model);

// What Laguna's layers share with drafters'.
Linear describe_laguna_gate(const LayerScope& layer, const Attention& attention);

}  // namespace sparkinfer
