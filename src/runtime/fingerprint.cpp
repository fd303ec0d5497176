#include "runtime/fingerprint.h"

#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <set>
#include <string_view>

#include "blocks/blocks.h"
#include "common/plan_walk.h"
#include "plan/lower.h"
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

// The settings as the fingerprint of version 1 has them.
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
        const auto depth = static_cast<double>(&layer - model.layers.data());
        note("block", layer.front().sets_stream_aside ? depth : 0);
        if (const auto* attention = find_body<Attention>(layer)) {
            text += concat(" a ", attention->heads, ' ', static_cast<int>(attention->rope_pairing),
                           ' ', std::bit_cast<uint32_t>(attention->rope_scale));
            note("window", attention->window);
        } else if (const auto* rule = find_body<ChannelDelta>(layer)) {
            note("floor", rule->decay_floor);
        }
        if (const auto* routed = find_body<RoutedFeedForward>(layer)) {
            text += concat(" r ", routed->experts_used, ' ', routed->normalise ? 1 : 0);
            note("scale", routed->scale, 1);
            note_activation(routed->experts);
        } else if (const auto* dense = find_body<DenseFeedForward>(layer)) {
            note_activation(*dense);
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

// This lists what the ops declare under the norm that they follow, without order or repeats. A new
// feature that is off, or another order of a block's ops, therefore leaves saved states valid.
uint64_t hash_settings(const ModelDescription& model) {
    const Plan plan = lower(model, SI_RUN_ROWS, false);
    std::set<std::string> lines = {model.architecture};
    std::string_view norm;
    for (const si_op& op : plan.ops) {
        if (op.kind == SI_OP_NORM) norm = model.weights[op.norm.weight].name;
        const auto add_setting = [&](std::string_view name, double value) {
            lines.insert(concat(norm, ' ', name, ' ', std::bit_cast<uint64_t>(value)));
        };
        for_each<Use::kSetting>(op, add_setting);
        if (op.kind == SI_OP_ROUTE) add_setting("experts_used", plan.values[op.route.output].width);
        for_each<Use::kWeight>(op, [&](int32_t weight) {
            lines.insert(concat(norm, ' ', model.weights[weight].name));
        });
    }
    std::string text;
    for (const std::string& line : lines) text += line + '\n';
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
