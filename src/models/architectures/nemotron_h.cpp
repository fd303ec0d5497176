// Nemotron-H: each block is Mamba-2, attention without RoPE, or a dense or routed squared ReLU.
#include <algorithm>
#include <utility>

#include "formats/diagnose.h"
#include "models/architectures/architectures.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr Name kMambaInput = {"ssm_in", "mixer.in_proj"};
constexpr Name kGroups = {"ssm.group_count", "n_groups"};
constexpr Name kMambaHeads = {"ssm.time_step_rank", "mamba_num_heads"};
constexpr TensorSpelling kSpellings[] = {
    {"embed_tokens", "embeddings"}, {"self_attn.", "mixer."}, {"mlp.", "mixer."}};

void require_text(const ModelSettings& settings, std::string_view key, std::string_view wanted) {
    if (const std::string_view text = settings.text({"", key}, wanted); text != wanted) {
        fail(SI_UNSUPPORTED, "the activation ", quote_name(text), " in ", settings.spell({"", key}),
             " is not supported");
    }
}

void adapt_settings(ModelSettings& settings) {
    settings.rename("layer_norm_epsilon", kEpsilon);
    settings.rename("attention.layer_norm_epsilon", kEpsilon);
    settings.rename("n_routed_experts", kExpertCount);
    settings.rename("routed_scaling_factor", kRouteScale);
    settings.rename("moe_shared_expert_intermediate_size", kSharedLength);
    settings.rename("attention_head_dim", {"", "head_dim"});
    require_text(settings, "mlp_hidden_act", "relu2");
    require_text(settings, "mamba_hidden_act", "silu");
    if (constexpr Name kLimits = {"", "time_step_limit"}; settings.has(kLimits)) {
        const std::vector<double>& limits = settings.numbers(kLimits);
        if (limits.size() != 2 || limits[0] > 0 || limits[1] < 1e30) {
            fail(SI_UNSUPPORTED, "limits in ", settings.spell(kLimits), " are not supported");
        }
    }
    // Transformers saves the kinds of the layers, but not their count.
    if (const size_t count = settings.text_count({"", "layers_block_type"}); count != 0) {
        settings.assume({kBlockCount, static_cast<double>(count)});
    }
    // The tensors show some of these, and the others play no part in the logits.
    settings.ignore(
        "layers_block_type hybrid_override_pattern expand chunk_size num_query_groups "
        "use_mamba_kernels "
        "n_shared_experts moe_shared_expert_overlap norm_eps layer_norm_epsilon num_logits_to_keep "
        "rescale_prenorm_residual residual_in_fp32 attention_head_dim");
}

StateSpace describe_mamba(const LayerScope& layer) {
    const ModelSettings& settings = layer.settings;
    StateSpace mamba;
    mamba.heads = settings.count(kMambaHeads);
    mamba.groups = settings.count(kGroups);
    mamba.state_size = settings.count({"ssm.state_size", "ssm_state_size"});
    mamba.head_size = layer.from_gguf()
                          ? std::max(settings.count({"ssm.inner_size", ""}) / mamba.heads, 1U)
                          : settings.count({"", "mamba_head_dim"});
    require_multiple(settings, kMambaHeads, mamba.heads, kGroups, mamba.groups);
    constexpr uint32_t kMostSize = 4096;  // so that a head's state has a size that 32 bits hold
    if (std::max(mamba.head_size, mamba.state_size) > kMostSize) {
        fail(SI_UNSUPPORTED, "Mamba's heads and states may have at most ", kMostSize, " values");
    }
    const uint64_t heads = mamba.heads, inner = heads * mamba.head_size,
                   channels = inner + uint64_t{2} * mamba.groups * mamba.state_size;

    WeightBuilder& weights = layer.weights;
    const auto part = [&](Slice rows) {
        return Linear{weights.matrix_slice(layer.tensor(kMambaInput),
                                           {layer.width, inner + channels + heads}, rows)};
    };
    mamba.gate = part({0, inner, "gate"});
    mamba.mixed = part({inner, channels, "mixed"});
    mamba.time = part({inner + channels, heads, "time"});
    mamba.output = layer.unbiased({"ssm_out", "mixer.out_proj"}, {inner, layer.width});
    constexpr Name kConvolution = {"ssm_conv1d", "mixer.conv1d"};
    mamba.taps = describe_taps(layer, kConvolution, {"ssm.conv_kernel", "conv_kernel"}, channels);
    if (const std::string bias = layer.tensor(kConvolution, ".bias");
        settings.flag({"", "use_conv_bias"}, !layer.from_gguf() || weights.has(bias))) {
        mamba.conv_bias = weights.vector(bias, {channels, 1, 1, 1});
    }
    const Shape by_head = layer.from_gguf() ? Shape{1, heads, 1, 1} : Shape{heads, 1, 1, 1};
    mamba.decay_rate =
        weights.vector(layer.tensor({"ssm_a", "mixer.A_log"}, ""), by_head,
                       {layer.from_gguf() ? ValueChange::kNone : ValueChange::kNegatedExp});
    mamba.skip = weights.vector(layer.tensor({"ssm_d", "mixer.D"}, ""), by_head);
    mamba.time_bias =
        weights.vector(layer.tensor({"ssm_dt.bias", "mixer.dt_bias"}, ""), {heads, 1, 1, 1});
    mamba.norm = weights.vector(layer.tensor({"ssm_norm", "mixer.norm"}),
                                layer.from_gguf() ? Shape{inner / mamba.groups, mamba.groups, 1, 1}
                                                  : Shape{inner, 1, 1, 1});
    return mamba;
}

DenseFeedForward squared_relu(Linear up, Linear down) {
    return {up, up, down, {.gating = SI_GATING_RELU}};
}

DenseFeedForward describe_relu(const LayerScope& layer, Name up, Name down, uint64_t hidden) {
    const Linear first = layer.unbiased(up, {layer.width, hidden});
    return squared_relu(first, layer.unbiased(down, {hidden, layer.width}));
}

RoutedFeedForward describe_experts(const LayerScope& layer) {
    const ModelSettings& settings = layer.settings;
    RoutedFeedForward routed = describe_router(layer);
    describe_scoring(layer, SI_SCORING_SIGMOID, routed);
    const uint32_t latent = settings.count({"moe_latent_size", "moe_latent_size"}, 0, 0);
    const uint64_t width = latent != 0 ? latent : layer.width,
                   hidden = settings.count(kExpertLength);
    const auto part = [&](Name name, MatrixShape shape) {
        const std::string experts = layer.prefix + "mixer.experts.",
                          whole = layer.from_gguf() ? layer.tensor(name)
                                                    : concat(experts, name.hugging_face);
        if (layer.from_gguf() || layer.weights.has(whole))
            return Linear{layer.weights.matrix(whole, shape)};
        return Linear{layer.weights.stacked_matrix(
            experts, concat(".", name.hugging_face, ".weight"), shape)};
    };
    const Linear up = part({"ffn_up_exps", "up_proj"}, {width, hidden, routed.expert_count});
    routed.experts = squared_relu(
        up, part({"ffn_down_exps", "down_proj"}, {hidden, width, routed.expert_count}));
    routed.shared = describe_relu(layer, {"ffn_up_shexp", "mixer.shared_experts.up_proj"},
                                  {"ffn_down_shexp", "mixer.shared_experts.down_proj"},
                                  settings.count(kSharedLength));
    if (latent != 0) {
        routed.latent = {
            layer.unbiased({"ffn_latent_down", "mixer.fc1_latent_proj"}, {layer.width, latent}),
            layer.unbiased({"ffn_latent_up", "mixer.fc2_latent_proj"}, {latent, layer.width})};
    }
    return routed;
}

Layer describe_layer(const LayerScope& layer) {
    constexpr Name kUp = {"ffn_up", "mixer.up_proj"};
    const int32_t norm = layer.norm({"attn_norm", "norm"}, layer.width);
    if (layer.has(kMambaInput)) return {{norm, describe_mamba(layer)}};
    if (layer.has(kRouter)) return {{norm, describe_experts(layer)}};
    if (!layer.has(kUp)) return {{norm, describe_attention(layer, {.has_rope = false})}};
    return {{norm, describe_relu(layer, kUp, {"ffn_down", "mixer.down_proj"},
                                 std::max<uint64_t>(layer.weights.rows_of(layer.tensor(kUp)), 1))}};
}

// Each layer needs a feed-forward block, so the mixers join the next one, or else the last.
void describe_ends(const LayerScope& scope, ModelOutline& model) {
    model.output_norm = scope.norm({"output_norm", "norm_f"}, model.width);
    std::vector<Layer> joined;
    Layer open;
    for (const Layer& layer : model.layers) {
        open.push_back(layer[0]);
        if (layer[0].is_feed_forward()) joined.push_back(std::exchange(open, {}));
    }
    if (joined.empty())
        fail(SI_UNSUPPORTED, "a model without any feed-forward layer is not supported");
    joined.back().insert(joined.back().end(), open.begin(), open.end());
    model.layers = std::move(joined);
    model.has_joined_layers = true;
}

constexpr Architecture named(std::string_view name, std::string_view model_class,
                             std::string_view model_type) {
    return {name,           {model_class, model_type},
            describe_layer, ValueChange::kNone,
            describe_ends,  {},
            adapt_settings, kSpellings};
}

}  // namespace

constexpr Architecture kNemotronH = named("nemotron_h", "NemotronHForCausalLM", "nemotron_h");
// A folder has one name for both, and takes the first.
constexpr Architecture kNemotronHMoe =
    named("nemotron_h_moe", "NemotronHForCausalLM", "nemotron_h");

}  // namespace sparkinfer
