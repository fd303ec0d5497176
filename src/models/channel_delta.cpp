#include "models/parts.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

// The taps of q, k and v as one vector. A shorter kernel is one whose oldest taps are zero.
int32_t describe_taps(const LayerScope& layer, uint64_t channels) {
    constexpr Name kTaps = {"ssm.conv_kernel", ""};
    const uint32_t count = layer.settings.count(kTaps);
    if (count > SI_CONV_TAPS) {
        fail(SI_UNSUPPORTED, "setting ", layer.settings.spell(kTaps), " is ", count,
             ", but may be at most ", SI_CONV_TAPS);
    }
    std::vector<float> taps;
    for (const char* part : {"ssm_conv1d_q", "ssm_conv1d_k", "ssm_conv1d_v"}) {
        const std::vector<float> stored =
            layer.weights.read_values(layer.tensor({part, ""}), {count, 1, channels, 1});
        for (auto first = stored.begin(); first != stored.end(); first += count) {
            taps.resize(taps.size() + SI_CONV_TAPS - count);
            taps.insert(taps.end(), first, first + count);
        }
    }
    return layer.weights.computed_vector(layer.tensor({"ssm_conv1d_{q,k,v}", ""}), std::move(taps));
}

float decay_floor(const ModelSettings& settings) {
    constexpr Name kFloor = {"kda.gate_lower_bound", ""};
    if (!settings.has(kFloor)) return 0;
    const auto floor = static_cast<float>(settings.number(kFloor));
    if (floor >= 0) fail(SI_BAD_MODEL, "setting ", settings.spell(kFloor), " must be below zero");
    return floor;
}

}  // namespace

ChannelDelta describe_channel_delta(const LayerScope& layer, uint32_t heads) {
    ChannelDelta rule;
    rule.heads = heads;
    rule.head_size = layer.settings.count({"kda.head_dim", ""});
    rule.decay_floor = decay_floor(layer.settings);
    const uint64_t size = rule.head_size;
    const uint64_t inner = heads * size;
    rule.query = layer.unbiased({"attn_q", ""}, {layer.width, inner});
    rule.key = layer.unbiased({"attn_k", ""}, {layer.width, inner});
    rule.value = layer.unbiased({"attn_v", ""}, {layer.width, inner});
    rule.gate = layer.unbiased({"ssm_g", ""}, {layer.width, inner});
    rule.alpha_down = layer.unbiased({"ssm_f_a", ""}, {layer.width, size});
    rule.beta = layer.unbiased({"ssm_beta", ""}, {layer.width, heads}, {.precise = true});
    rule.alpha_up = layer.unbiased({"ssm_f_b", ""}, {size, inner});
    rule.output = layer.unbiased({"attn_output", ""}, {inner, layer.width});
    rule.conv = describe_taps(layer, inner);
    rule.decay_rate = layer.weights.vector(layer.tensor({"ssm_a", ""}, ""), {heads, 1, 1, 1});
    rule.decay_bias = layer.weights.vector(layer.tensor({"ssm_dt", ""}, ".bias"), {inner, 1, 1, 1});
    rule.norm = layer.norm({"ssm_norm", ""}, size);
    return rule;
}

}  // namespace sparkinfer
