// GLM-4.7-Flash, which GGUF counts as DeepSeek-V2: latent attention with RoPE, and routed experts
// after some dense layers.
#include "formats/diagnose.h"
#include "models/architectures/architectures.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr Name kSharedKeySize = {"rope.dimension_count", "qk_rope_head_dim"};
constexpr DefaultSetting kDefaults[] = {{{"", kRouteScale.hugging_face}, 1.8}};

void adapt_settings(ModelSettings& settings) {
    settings.rename("n_routed_experts", kExpertCount);
    settings.rename("routed_scaling_factor", kRouteScale);
    settings.ignore("first_k_dense_replace");
    if (settings.container() == Container::kHuggingFace) {
        settings.assume(
            {{"", "qk_head_dim"},
             1.0 * settings.count({"", "qk_nope_head_dim"}) + settings.count(kSharedKeySize)});
    }
    // DeepSeek's own models scale their RoPE, and their scores with it.
    if (const std::string_view type = settings.text(kRopeType, "none");
        type != "none" && type != "default") {
        fail(SI_UNSUPPORTED, "the RoPE scaling ", quote_name(type), " in ",
             settings.spell(kRopeType), " is not supported with latent attention");
    }
    if (constexpr Name kAdjacent = {"", "rope_interleave"}; !settings.flag(kAdjacent, true)) {
        fail(SI_UNSUPPORTED, "setting ", settings.spell(kAdjacent), " must be true");
    }
}

LatentAttention describe_rotated_attention(const LayerScope& layer) {
    const ModelSettings& settings = layer.settings;
    LatentAttention attention = describe_latent_attention(layer, settings.count(kHeads));
    const uint32_t size = settings.count(kSharedKeySize);
    std::optional<Rope>& rope = layer.ropes.full;
    if (!rope) rope = describe_rope(settings, layer.weights, size, 1, false, layer.asked_context);
    if (rope->size != size || rope->scale != 1) {
        fail(SI_UNSUPPORTED, "RoPE must rotate all of ", settings.spell(kSharedKeySize),
             ", without a scale");
    }
    attention.frequencies = rope->frequencies;
    attention.epsilon = 1e-6F;  // whatever the settings say, as in Transformers
    return attention;
}

Block describe_feed_forward(const LayerScope& layer) {
    const ModelSettings& settings = layer.settings;
    const int32_t norm = layer.norm(kFeedForwardNorm, layer.width);
    if (!layer.has(kRouter)) return {norm, describe_dense(layer)};
    RoutedFeedForward routed = describe_routed(layer);
    describe_scoring(layer, SI_SCORING_SIGMOID, routed);
    const uint64_t shared = settings.count({"expert_shared_count", "n_shared_experts"}, 1);
    routed.shared = describe_shared_expert(layer, shared * settings.count(kExpertLength));
    return {norm, routed};
}

Layer describe_layer(const LayerScope& layer) {
    return {{layer.norm(kMixerNorm, layer.width), describe_rotated_attention(layer)},
            describe_feed_forward(layer)};
}

}  // namespace

constexpr Architecture kDeepSeek2 = {
    .name = "deepseek2",
    .hugging_face_names = {"Glm4MoeLiteForCausalLM", "glm4_moe_lite"},
    .describe_layer = describe_layer,
    .defaults = kDefaults,
    .adapt_settings = adapt_settings};

}  // namespace sparkinfer
