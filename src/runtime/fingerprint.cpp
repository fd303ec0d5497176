#include "runtime/fingerprint.h"

#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <string_view>

#include "blocks/blocks.h"
#include "platform/error.h"
#include "platform/parallel.h"

namespace sparkinfer {
namespace {

constexpr uint64_t kPieceBytes = 1 << 16;
constexpr size_t kMostReadWhole = size_t{1} << 20;
constexpr size_t kSamples = 32;
constexpr size_t kSampleBytes = 512;

uint64_t hash(std::string_view text) {
    return XXH3_64bits(text.data(), text.size());
}

// All that the fingerprint of version 1 has.
std::string first_settings(const ModelDescription& model) {
    std::string text = concat(model.architecture, ' ', std::bit_cast<uint32_t>(model.epsilon));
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
    return text;
}

// A new setting must add nothing at its usual value, or it would orphan the states that are saved.
std::string further_settings(const ModelDescription& model, const Layer& layer) {
    std::string text = concat(" l ", layer.mixer.index());
    const auto add = [&](auto... numbers) {
        ((text += concat(' ', static_cast<uint64_t>(numbers))), ...);
    };
    if (const auto* attention = std::get_if<Attention>(&layer.mixer)) {
        add(attention->kv_heads, attention->head_size, attention->gated, attention->rope_size,
            attention->sees_block);
        // Layers share these, so the weights alone do not say which layer has which.
        if (attention->frequencies != SI_NONE) {
            const std::vector<uint8_t> bytes = model.weights.read(attention->frequencies);
            add(XXH3_64bits(bytes.data(), bytes.size()));
        }
    } else if (const auto* rule = std::get_if<DeltaRule>(&layer.mixer)) {
        add(rule->key_heads, rule->value_heads, rule->head_size);
    } else if (const auto* latent = std::get_if<LatentAttention>(&layer.mixer)) {
        add(latent->heads);
    } else {
        const auto& channel = std::get<ChannelDelta>(layer.mixer);
        add(channel.heads, channel.head_size);
    }
    add(layer.opens_block);
    if (const auto* routed = std::get_if<RoutedFeedForward>(&layer.feed_forward)) {
        add(routed->scoring);
        if (routed->shared) {
            const si_activation& activation = routed->shared->activation;
            add(std::bit_cast<uint32_t>(activation.gate_limit),
                std::bit_cast<uint32_t>(activation.up_limit));
        }
    }
    return text;
}

uint64_t seed_of(const si_weight& weight) {
    const uint64_t seed = hash(concat(weight.name, ' ', static_cast<int>(weight.type), ' ',
                                      weight.columns, ' ', weight.rows, ' ', weight.slabs));
    if (weight.factors == nullptr) return seed;
    return XXH3_64bits_withSeed(weight.factors, weight.slabs * sizeof(float), seed);
}

}  // namespace

uint64_t hash_settings(const ModelDescription& model) {
    std::string text = first_settings(model);
    for (const Layer& layer : model.layers) text += further_settings(model, layer);
    return hash(text);
}

WeightHasher::WeightHasher(const WeightTable& table, int32_t index)
    : rows_(uint64_t{table[index].rows} * table[index].slabs),
      row_bytes_(sparkinfer::row_bytes(table[index].type, table[index].columns)),
      piece_rows_(kPieceBytes / std::clamp<uint64_t>(row_bytes_, 1, kPieceBytes)),
      seed_(seed_of(table[index])) {
    if (const int32_t divisors = table.divisors(index); divisors != SI_NONE) {
        const std::string_view name = table[divisors].name;
        seed_ = XXH3_64bits_withSeed(name.data(), name.size(), seed_);
    }
}

uint64_t WeightHasher::hash_rows(uint64_t begin, uint64_t end, const uint8_t* bytes) const {
    uint64_t sum = 0;
    for (uint64_t row = begin; row < end; row += piece_rows_) {
        sum += XXH3_64bits_withSeed(bytes + (row - begin) * row_bytes_,
                                    std::min(piece_rows_, end - row) * row_bytes_, seed_ + row);
    }
    return sum;
}

uint64_t sample_weight(const si_weight& weight, const uint8_t* bytes) {
    const uint64_t size = weight_bytes(weight);
    uint64_t value = seed_of(weight);
    if (size <= kMostReadWhole) return XXH3_64bits_withSeed(bytes, size, value);
    for (size_t sample = 0; sample < kSamples; ++sample) {
        const size_t start = (size - kSampleBytes) * sample / (kSamples - 1);
        value = XXH3_64bits_withSeed(bytes + start, kSampleBytes, value);
    }
    return value;
}

Fingerprint::Fingerprint(const ModelDescription& model, uint32_t threads)
    : threads_(threads), sampled_(hash(first_settings(model))), whole_(hash_settings(model)) {}

void Fingerprint::add(uint64_t sampled, uint64_t whole) {
    sampled_ += sampled;
    whole_ += whole;
}

void Fingerprint::add_later(const WeightHasher& hasher, const uint8_t* bytes) {
    unhashed_.emplace_back(hasher, bytes);
}

uint64_t Fingerprint::whole() const {
    const std::scoped_lock lock(mutex_);
    if (unhashed_.empty()) return whole_;
    constexpr uint64_t kPiecesPerTask = 32;
    std::atomic<uint64_t> sum = 0;
    LoopCrew crew(threads_);
    for (const auto& weight : unhashed_) {
        const WeightHasher& hasher = weight.first;
        const uint64_t task_rows = hasher.piece_rows() * kPiecesPerTask;
        crew.start((hasher.rows() + task_rows - 1) / task_rows, [&](size_t task) {
            const uint64_t begin = task * task_rows;
            sum += hasher.hash_rows(begin, std::min(hasher.rows(), begin + task_rows),
                                    weight.second + begin * hasher.row_bytes());
        });
        crew.finish();
    }
    unhashed_.clear();
    return whole_ += sum;
}

}  // namespace sparkinfer
