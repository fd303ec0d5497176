// gpt-oss: attention with sinks that slides in every other layer, and clamped experts with biases.
#include <cmath>

#include "models/architectures/architectures.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr Name kLimit = {"", "swiglu_limit"};
constexpr Name kExpertsLength = {kExpertLength.gguf, kDenseLength.hugging_face};
// Most GGUF files do not say that YaRN's bounds are not rounded.
constexpr DefaultSetting kDefaults[] = {{{"rope.scaling.yarn_truncate", ""}, 0},
                                        {{"", "attention_bias"}, 1}};

void adapt_settings(ModelSettings& settings) {
    // Transformers reads these under other names, or not at all.
    settings.ignore("experts_per_token initial_context_length hidden_act");
    constexpr Name kSharpness = {"", "swiglu_alpha"};
    if (std::abs(settings.positive(kSharpness, 1.702) - 1.702) > 1e-6) {
        fail(SI_UNSUPPORTED, "setting ", settings.spell(kSharpness), " must be 1.702");
    }
}

DenseFeedForward experts_of_gguf(const LayerScope& layer, MatrixShape in, MatrixShape out) {
    const auto part = [&](std::string_view name, MatrixShape shape) {
        return Linear{layer.unbiased({name, ""}, shape).weight,
                      layer.weights.vector(layer.tensor({name, ""}, ".bias"),
                                           {shape.rows, shape.slabs, 1, 1})};
    };
    return {part("ffn_gate_exps", in), part("ffn_up_exps", in), part("ffn_down_exps", out)};
}

// The gate's rows and those of up alternate.
DenseFeedForward experts_of_folder(const LayerScope& layer, MatrixShape in, MatrixShape out) {
    const auto part = [&](std::string_view name, MatrixShape own, Slice rows) {
        const std::string tensor = concat(layer.prefix, "mlp.experts.", name);
        const MatrixShape whole = {own.columns, own.rows * rows.step, own.slabs};
        const int32_t weight = layer.weights.mxfp4_or_transposed_slice(tensor, whole, rows);
        rows.count *= own.slabs;
        return Linear{weight, layer.weights.vector_slice(tensor + "_bias",
                                                         {whole.rows, whole.slabs, 1, 1}, rows)};
    };
    return {part("gate_up_proj", in, {0, in.rows, "gate", 2}),
            part("gate_up_proj", in, {1, in.rows, "up", 2}),
            part("down_proj", out, {0, out.rows, "down"})};
}

RoutedFeedForward describe_experts(const LayerScope& layer) {
    constexpr Name kOwnRouter = {kRouter.gguf, "mlp.router"};
    RoutedFeedForward routed = describe_router(layer, kOwnRouter);
    const uint64_t count = routed.expert_count, hidden = layer.settings.count(kExpertsLength);
    routed.router.bias = layer.weights.vector(layer.tensor(kOwnRouter, ".bias"), {count, 1, 1, 1});
    routed.experts = (layer.from_gguf() ? experts_of_gguf : experts_of_folder)(
        layer, {layer.width, hidden, count}, {hidden, layer.width, count});
    const auto limit = static_cast<float>(layer.settings.positive(kLimit, 7));
    routed.experts.activation = {limit, limit, SI_GATING_CLAMPED};
    return routed;
}

Layer describe_layer(const LayerScope& layer) {
    const uint32_t window =
        layer.settings.has(kLayerTypes) ? listed_window(layer) : periodic_window(layer, 2, 1);
    Attention attention = describe_attention(layer, {.window = window, .default_head_size = 64});
    attention.sinks = layer.weights.vector(
        layer.tensor({"attn_sinks.weight", "self_attn.sinks"}, ""), {attention.heads, 1, 1, 1});
    return {{layer.norm(kMixerNorm, layer.width), attention},
            {layer.norm(kPostAttentionNorm, layer.width), describe_experts(layer)}};
}

}  // namespace

constexpr Architecture kGptOss = {.name = "gpt-oss",
                                  .hugging_face_names = {"GptOssForCausalLM", "gpt_oss"},
                                  .describe_layer = describe_layer,
                                  .defaults = kDefaults,
                                  .adapt_settings = adapt_settings};

}  // namespace sparkinfer
