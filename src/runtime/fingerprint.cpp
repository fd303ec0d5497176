#include "runtime/fingerprint.h"

#include <xxhash.h>

#include <bit>
#include <string_view>

#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr size_t kMostReadWhole = size_t{1} << 20;
constexpr size_t kSamples = 32;
constexpr size_t kSampleBytes = 512;

uint64_t hash(std::string_view text) {
    return XXH3_64bits(text.data(), text.size());
}

}  // namespace

uint64_t fingerprint_settings(const ModelDescription& model) {
    std::string text = concat(model.architecture, ' ', std::bit_cast<uint32_t>(model.epsilon));
    // A setting at its usual value adds nothing, so that a new one leaves old fingerprints alone.
    const auto note = [&](const char* label, double value, double usual = 0) {
        if (value != usual) text += concat(' ', label, ' ', std::bit_cast<uint64_t>(value));
    };
    const auto note_activation = [&](const DenseFeedForward& part) {
        note("gate", part.activation.gate_limit);
        note("up", part.activation.up_limit);
    };
    for (const Layer& layer : model.layers) {
        note("block", layer.opens_block ? static_cast<double>(&layer - model.layers.data()) : 0);
        if (const auto* attention = std::get_if<Attention>(&layer.mixer)) {
            text += concat(" a ", attention->heads, ' ', static_cast<int>(attention->rope_pairing),
                           ' ', std::bit_cast<uint32_t>(attention->rope_scale));
            note("window", attention->window);
        } else if (const auto* rule = std::get_if<ChannelDelta>(&layer.mixer)) {
            note("floor", rule->decay_floor);
        }
        if (const auto* routed = std::get_if<RoutedFeedForward>(&layer.feed_forward)) {
            text += concat(" r ", routed->experts_used, ' ', routed->normalise ? 1 : 0);
            note("scale", routed->scale, 1);
            note_activation(routed->experts);
        } else {
            note_activation(std::get<DenseFeedForward>(layer.feed_forward));
        }
    }
    return hash(text);
}

uint64_t fingerprint_weight(const si_weight& weight, std::span<const uint8_t> bytes) {
    uint64_t value = hash(concat(weight.name, ' ', static_cast<int>(weight.type), ' ',
                                 weight.columns, ' ', weight.rows, ' ', weight.slabs));
    if (weight.factors != nullptr) {
        value = XXH3_64bits_withSeed(weight.factors, weight.slabs * sizeof(float), value);
    }
    if (bytes.size() <= kMostReadWhole) {
        return XXH3_64bits_withSeed(bytes.data(), bytes.size(), value);
    }
    for (size_t sample = 0; sample < kSamples; ++sample) {
        const size_t start = (bytes.size() - kSampleBytes) * sample / (kSamples - 1);
        value = XXH3_64bits_withSeed(&bytes[start], kSampleBytes, value);
    }
    return value;
}

}  // namespace sparkinfer
