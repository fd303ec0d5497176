#include "conformance/cases/mixers.h"

#include <cmath>

#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

constexpr uint32_t kDeltaHeadSize = 128;
constexpr float kEpsilon = 1e-6F;

int32_t result_value(Sketch& plan, const std::string& name, uint32_t width, Ending ending) {
    if (ending == Ending::kFloats) return plan.output(name, width);
    return plan.value(ending == Ending::kFolded ? plan.input_kind(SI_TYPE_Q8_0) : SI_VALUE_F32,
                      width);
}

void fill_frequencies(Random& /*random*/, std::span<float> frequencies) {
    for (size_t i = 0; i < frequencies.size(); ++i) {
        frequencies[i] =
            std::pow(1e4F, -static_cast<float>(i) / static_cast<float>(frequencies.size()));
    }
}

void fill_alike(Random& random, std::span<float> row) {
    for (float& mixed : row) mixed = 1 + 0.2F * random.bell();
}

// Now and then softplus leaves its curve.
void fill_gates(Random& random, std::span<float> row) {
    for (float& gate : row) gate = random.below(200) == 0 ? 21 : 2 * random.bell();
}

}  // namespace

void add_attention(Sketch& plan, const Attention& shape, Ending ending, uint32_t index) {
    const std::string name = concat("attention ", index);
    const uint32_t width = shape.heads * shape.head_size;
    const auto norm = [&](const char* part) {
        return shape.norms ? plan.vector(name + part, shape.head_size, fill_between(0.8F, 1.8F))
                           : SI_NONE;
    };
    // Scores spread over several units, so that a few positions matter even among hundreds.
    const si_attention attention{
        .query = shape.only_appends ? SI_NONE
                                    : plan.input(name + " query", shape.gated ? 2 * width : width,
                                                 fill_between(-3, 3)),
        .key = plan.input(name + " key", shape.kv_heads * shape.head_size),
        .value = plan.input(name + " value", shape.kv_heads * shape.head_size),
        .query_norm = norm(" query norm"),
        .key_norm = norm(" key norm"),
        .frequencies = plan.vector(name + " frequencies", shape.rope_size / 2, fill_frequencies),
        .output = shape.only_appends ? SI_NONE : result_value(plan, name, width, ending),
        .cache = index,
        .heads = shape.heads,
        .kv_heads = shape.kv_heads,
        .head_size = shape.head_size,
        .gated = shape.gated,
        .rope_pairing = shape.pairing,
        .rope_size = shape.rope_size,
        .rope_scale = shape.rope_scale,
        .epsilon = kEpsilon,
        .gate = shape.gate == Gate::kNone
                    ? SI_NONE
                    : plan.input(name + " gate", shape.gate == Gate::kPerHead ? shape.heads : width,
                                 fill_gates),
        .window = shape.window,
        .sees_block = shape.sees_block,
        .sinks = shape.has_sinks ? plan.vector(name + " sinks", shape.heads, fill_between(-2, 6))
                                 : SI_NONE};
    plan.add(SI_OP_ATTENTION).attention = attention;
    if (ending != Ending::kFloats) plan.show(name, attention.output, SI_TYPE_Q8_0);
}

void add_delta_rule(Sketch& plan, const DeltaRule& shape, Ending ending, uint32_t index) {
    const std::string name = concat("delta rule ", index);
    const uint32_t heads = shape.value_heads;
    const uint32_t width = heads * kDeltaHeadSize;
    const uint32_t channels = 2 * shape.key_heads * kDeltaHeadSize + width;
    // Decay is mostly slow, so that old rows still count; now and then softplus leaves its curve.
    const Fill fill_alpha = [](Random& random, std::span<float> row) {
        for (float& alpha : row) alpha = random.below(40) == 0 ? 100 : random.bell();
    };
    const si_delta_rule rule{
        .mixed =
            plan.input(name + " mixed", channels, shape.alike_rows ? fill_alike : fill_activations),
        .gate = plan.input(name + " gate", width),
        .alpha = plan.input(name + " alpha", heads, fill_alpha),
        .beta = plan.input(name + " beta", heads,
                           shape.alike_rows ? fill_between(2, 6) : Fill(fill_activations)),
        .conv = plan.vector(name + " taps", channels * SI_CONV_TAPS, fill_between(-1, 1)),
        .decay_rate = plan.vector(name + " rate", heads, fill_between(-0.1F, -0.01F)),
        .decay_bias = plan.vector(name + " bias", heads, fill_between(-1, 1)),
        .norm = plan.vector(name + " norm", kDeltaHeadSize, fill_between(0.5F, 1.5F)),
        .output = result_value(plan, name, width, ending),
        .state = index,
        .key_heads = shape.key_heads,
        .value_heads = heads,
        .head_size = kDeltaHeadSize,
        .epsilon = kEpsilon,
    };
    plan.add(SI_OP_DELTA_RULE).delta_rule = rule;
    if (ending != Ending::kFloats) plan.show(name, rule.output, SI_TYPE_Q8_0);
}

void add_latent_attention(Sketch& plan, const LatentAttention& shape, Ending ending,
                          uint32_t index) {
    constexpr uint32_t kRank = 512;
    constexpr uint32_t kDirect = 64;
    const std::string name = concat("latent attention ", index);
    const uint32_t width = shape.heads * shape.value_size;
    // Scores spread over several units, as in add_attention.
    const si_latent_attention attention{
        .query = plan.input(name + " query", shape.heads * (shape.key_size + kDirect),
                            fill_between(-2, 2)),
        .latent = plan.input(name + " latent", kRank + kDirect, fill_between(-3, 3)),
        .gate = shape.gated ? plan.input(name + " gate", width) : SI_NONE,
        .latent_norm = plan.vector(name + " norm", kRank, fill_between(0.5F, 1.5F)),
        .key_up = plan.matrix(name + " key up", shape.key_up, shape.key_size, kRank, shape.heads),
        .value_up =
            plan.matrix(name + " value up", shape.value_up, kRank, shape.value_size, shape.heads),
        .output = result_value(plan, name, width, ending),
        .cache = index,
        .heads = shape.heads,
        .epsilon = kEpsilon};
    plan.add(SI_OP_LATENT_ATTENTION).latent_attention = attention;
    if (ending != Ending::kFloats) plan.show(name, attention.output, SI_TYPE_Q8_0);
}

void add_channel_delta(Sketch& plan, const ChannelDelta& shape, Ending ending, uint32_t index) {
    const std::string name = concat("channel delta ", index);
    const uint32_t width = shape.heads * kDeltaHeadSize;
    const auto convolved = [&](const char* part) {
        return plan.input(name + part, width, shape.alike_rows ? fill_alike : fill_activations);
    };
    // Decay is mostly slow, so that old rows still count.
    const Fill fill_alpha = [forgets = shape.forgets](Random& random, std::span<float> row) {
        for (size_t i = 0; i < row.size(); ++i) {
            row[i] = (forgets && i % 2 == 0) || random.below(100) == 0 ? 30 : random.bell();
        }
    };
    const si_channel_delta rule{
        .query = convolved(" query"),
        .key = convolved(" key"),
        .value = convolved(" value"),
        .gate = plan.input(name + " gate", width),
        .alpha = plan.input(name + " alpha", width, fill_alpha),
        .beta = plan.input(name + " beta", shape.heads,
                           shape.alike_rows ? fill_between(2, 6) : Fill(fill_activations)),
        .conv = plan.vector(name + " taps", 3 * width * SI_CONV_TAPS, fill_between(-1, 1)),
        .decay_rate = plan.vector(name + " rate", shape.heads, fill_between(-1.4F, -0.7F)),
        .decay_bias = plan.vector(name + " bias", width, fill_between(-7, -3)),
        .norm = plan.vector(name + " norm", kDeltaHeadSize, fill_between(0.5F, 1.5F)),
        .output = result_value(plan, name, width, ending),
        .state = index,
        .heads = shape.heads,
        .head_size = kDeltaHeadSize,
        .decay_floor = shape.decay_floor,
        .epsilon = kEpsilon};
    plan.add(SI_OP_CHANNEL_DELTA).channel_delta = rule;
    if (ending != Ending::kFloats) plan.show(name, rule.output, SI_TYPE_Q8_0);
}

void add_convolution(Sketch& plan, const Convolution& shape, Ending ending, uint32_t index) {
    const std::string name = concat("convolution ", index);
    const auto gate = [&](const char* side) {
        return shape.is_gated ? plan.input(name + side, shape.channels) : SI_NONE;
    };
    const si_convolution op{
        .input = plan.input(name + " input", shape.channels),
        .before = gate(" before"),
        .after = gate(" after"),
        .taps = plan.vector(name + " taps", shape.channels * SI_CONV_TAPS, fill_between(-1, 1)),
        .bias = shape.is_gated ? SI_NONE
                               : plan.vector(name + " bias", shape.channels, fill_between(-1, 1)),
        .output = result_value(plan, name, shape.channels, ending),
        .state = index,
        .activates = shape.is_gated ? 0U : 1U};
    plan.add(SI_OP_CONVOLUTION).convolution = op;
    if (ending != Ending::kFloats) plan.show(name, op.output, SI_TYPE_Q8_0);
}

void add_state_space(Sketch& plan, const StateSpace& shape, Ending /*ending*/, uint32_t index) {
    const std::string name = concat("state space ", index);
    const uint32_t width = shape.heads * shape.head_size;
    // Decay is mostly slow, so that old rows still count.
    const si_state_space op{
        .mixed = plan.input(name + " mixed", width + 2 * shape.groups * shape.state_size),
        .time = plan.input(name + " time", shape.heads, fill_gates),
        .decay_rate = plan.vector(name + " rate", shape.heads, fill_between(-0.1F, -0.01F)),
        .time_bias = plan.vector(name + " bias", shape.heads, fill_between(-1, 1)),
        .skip = plan.vector(name + " skip", shape.heads, fill_between(-4, 4)),
        .output = plan.output(name, width),
        .state = index,
        .heads = shape.heads,
        .groups = shape.groups,
        .head_size = shape.head_size,
        .state_size = shape.state_size};
    plan.add(SI_OP_STATE_SPACE).state_space = op;
}

}  // namespace sparkinfer::conformance
