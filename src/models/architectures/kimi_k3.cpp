// Kimi K3: channel-delta and latent-attention layers, SiTU, experts in a narrower space, and a
// residual stream that is mixed from blocks of layers. It is read from GGUF alone.
#include "models/architectures/architectures.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr Name kBlockSize = {"attn_res.block_size", ""};
constexpr Name kOutputScores = {"output_res_score", ""};
constexpr Name kMixerScores = {"attn_res_score", ""};

// 0 for a plain residual stream. A model with scores must say.
uint32_t block_size(const LayerScope& scope, Name scores) {
    return scope.settings.count(kBlockSize, scope.has(scores) ? std::nullopt : std::optional(0U),
                                0);
}

void describe_mixes(const LayerScope& layer, Block& mixer, Block& feed_forward) {
    const uint32_t size = block_size(layer, kMixerScores);
    if (size == 0) return;
    if (layer.index / size + 2 > SI_MAX_CANDIDATES) {
        fail(SI_UNSUPPORTED, "setting ", layer.settings.spell(kBlockSize), " (", size,
             ") makes more than ", SI_MAX_CANDIDATES - 1, " blocks of layers");
    }
    mixer.sets_stream_aside = layer.index % size == 0;
    if (layer.index == 0) {
        // The first mix has one candidate, so its scores decide nothing.
        layer.weights.read_values(layer.tensor(kMixerScores), {layer.width, 1, 1, 1});
    } else {
        mixer.scores = layer.norm(kMixerScores, layer.width);
    }
    feed_forward.scores = layer.norm({"ffn_res_score", ""}, layer.width);
}

void describe_ends(const LayerScope& scope, ModelOutline& model) {
    if (block_size(scope, kOutputScores) != 0)
        model.output_scores = scope.norm(kOutputScores, scope.width);
}

RoutedFeedForward describe_experts(const LayerScope& layer, si_activation situ) {
    constexpr Name kLatentNorm = {"ffn_routed_norm", ""};
    const ModelSettings& settings = layer.settings;
    const uint32_t latent = settings.count({"expert_latent_length", ""}, 0, 0);
    RoutedFeedForward routed = describe_routed(layer, latent);
    describe_scoring(layer, {}, routed);
    routed.experts.activation = situ;
    if (latent != 0) {
        routed.latent = {layer.unbiased({"ffn_routed_down", ""}, {layer.width, latent}),
                         layer.unbiased({"ffn_routed_up", ""}, {latent, layer.width}),
                         layer.has(kLatentNorm) ? layer.norm(kLatentNorm, latent) : SI_NONE};
    }
    if (layer.has({"ffn_gate_shexp", ""}) || layer.has({"ffn_up_shexp", ""}) ||
        layer.has({"ffn_down_shexp", ""})) {
        const uint64_t count = settings.count({"expert_shared_count", ""});
        routed.shared =
            describe_shared_expert(layer, count * settings.layer_count(kExpertLength, layer.index));
        routed.shared->activation = situ;
    }
    return routed;
}

Layer describe_layer(const LayerScope& layer) {
    const ModelSettings& settings = layer.settings;
    Block mixer, feed_forward;
    describe_mixes(layer, mixer, feed_forward);
    mixer.norm = layer.norm(kMixerNorm, layer.width);
    const uint32_t heads = settings.layer_count(kHeads, 0);
    if (settings.layer_count(kKvHeads, layer.index, {}, 0) == 0) {
        mixer.body = describe_channel_delta(layer, heads);
    } else {
        mixer.body = describe_latent_attention(layer, heads);
    }

    feed_forward.norm = layer.norm(kFeedForwardNorm, layer.width);
    constexpr Name kUpLimit = {"activation.situ_linear_beta", ""};
    const si_activation situ = {
        static_cast<float>(settings.positive({"activation.situ_beta", ""})),
        settings.number(kUpLimit) > 0 ? static_cast<float>(settings.positive(kUpLimit)) : 0};
    if (layer.index < settings.count(kLeadingDense, 0, 0)) {
        DenseFeedForward dense = describe_dense(layer);
        dense.activation = situ;
        feed_forward.body = dense;
    } else {
        feed_forward.body = describe_experts(layer, situ);
    }
    return {mixer, feed_forward};
}

}  // namespace

constexpr Architecture kKimiK3 = {.name = "kimi-k3",
                                  .hugging_face_names = {},
                                  .describe_layer = describe_layer,
                                  .describe_ends = describe_ends};

}  // namespace sparkinfer
