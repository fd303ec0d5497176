#include "runtime/placement/rank_model.h"

#include <numeric>

#include "blocks/blocks.h"
#include "models/weight_recipe.h"
#include "platform/error.h"
#include "runtime/settings.h"

namespace sparkinfer {
namespace {

using split::Axis;
using split::Run;
using Runs = std::vector<Run>;

constexpr uint32_t kActivationBlock = 32;

Runs scaled(Runs runs, uint32_t size) {
    for (Run& run : runs) run = {run.first * size, run.count * size};
    return runs;
}

class Divider {
public:
    Divider(const ModelDescription& whole, uint32_t rank, uint32_t ranks)
        : whole_(whole), rank_(rank), ranks_(ranks) {}

    RankModel divide() && {
        const ModelOutline& outline = whole_;
        ModelDescription& model = result_.model = {outline, WeightTable()};
        for (uint32_t i = 0; const si_weight& weight : whole_.weights.entries()) {
            const int32_t index = add({i++, weight});
            model.weights.set_divisors(index, whole_.weights.divisors(index));
        }
        for (Layer& layer : model.layers) {
            for (Block& block : layer) {
                std::visit([&](auto& body) { cut(body); }, block.body);
                if (block.side) cut(block.side->body);
            }
        }
        if (model.vocabulary_size % ranks_ == 0) {
            cut(model.head, Axis::kRows, own(model.vocabulary_size, "tokens"));
        }
        return std::move(result_);
    }

private:
    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... what) const {
        fail(SI_INVALID_ARGUMENT, ranks_, " ranks do not divide ", what...);
    }

    [[nodiscard]] Runs own(uint32_t count, const char* what) const {
        if (count % ranks_ != 0) refuse("the model's ", count, ' ', what);
        return {{rank_ * (count / ranks_), count / ranks_}};
    }

    int32_t add(const split::Share& share) {
        WeightRecipe recipe;
        if (const float* factors = share.whole.factors) {
            const Run slabs =
                share.axis == Axis::kSlabs ? share.runs[0] : Run{0, share.whole.slabs};
            recipe.factors.assign(factors + slabs.first, factors + slabs.first + slabs.count);
        }
        result_.shares.push_back(share);
        return result_.model.weights.add(share.whole.name, split::shape_of(share),
                                         std::move(recipe));
    }

    // Points `index` to a new weight.
    void cut(int32_t& index, Axis axis, const Runs& runs) {
        if (index == SI_NONE) return;
        int32_t divisors = whole_.weights.divisors(index);
        if (axis == Axis::kColumns) cut(divisors, axis, runs);
        index = add({static_cast<uint32_t>(index), whole_.weights[index], axis, runs});
        result_.model.weights.set_divisors(index, divisors);
    }

    // `runs` count heads, of which the product has `heads`.
    void cut_outputs(Linear& linear, const Runs& runs, uint32_t heads) {
        if (linear.weight == SI_NONE) return;
        const si_weight& weight = whole_.weights[linear.weight];
        const Runs rows = scaled(runs, weight.rows / heads);
        Runs biases;
        for (uint32_t slab = 0; slab < weight.slabs; ++slab) {
            for (const Run& run : rows)
                biases.push_back({slab * weight.rows + run.first, run.count});
        }
        cut(linear.weight, Axis::kRows, rows);
        cut(linear.bias, Axis::kColumns, biases);
    }

    void cut_inputs(Linear& linear, const Runs& runs, uint32_t heads) {
        const si_weight& weight = whole_.weights[linear.weight];
        const Runs columns = scaled(runs, weight.columns / heads);
        const uint32_t block = std::lcm(block_values(weight.type), kActivationBlock);
        if (columns[0].count % block != 0) {
            refuse("the ", weight.columns, " columns of ", weight.name, " into blocks of ", block);
        }
        cut(linear.weight, Axis::kColumns, columns);
        if (rank_ != 0) linear.bias = SI_NONE;
    }

    // Ranks that outnumber the cache heads repeat them.
    void cut(Attention& layer) {
        const Runs heads = own(layer.heads, "attention heads");
        const Runs cached = ranks_ % layer.kv_heads == 0
                                ? Runs{{rank_ / (ranks_ / layer.kv_heads), 1}}
                                : own(layer.kv_heads, "key and value heads");
        for (Linear* linear : {&layer.query, &layer.gate}) cut_outputs(*linear, heads, layer.heads);
        for (Linear* linear : {&layer.key, &layer.value})
            cut_outputs(*linear, cached, layer.kv_heads);
        cut_inputs(layer.output, heads, layer.heads);
        cut(layer.sinks, Axis::kColumns, heads);
        layer.heads = heads[0].count;
        layer.kv_heads = cached[0].count;
    }

    void cut(LatentAttention& layer) {
        const Runs heads = own(layer.heads, "attention heads");
        for (Linear* linear : {&layer.query, &layer.gate}) cut_outputs(*linear, heads, layer.heads);
        for (int32_t* weight : {&layer.key_up, &layer.value_up}) cut(*weight, Axis::kSlabs, heads);
        cut_inputs(layer.output, heads, layer.heads);
        layer.heads = heads[0].count;
    }

    // Value heads are dealt to the key heads in turn, so a rank has a run from each round.
    void cut(DeltaRule& layer) {
        const Run keys = own(layer.key_heads, "delta-rule key heads")[0];
        const auto rounds = [&](uint32_t heads) {
            Runs runs;
            for (uint32_t first = keys.first; first < heads; first += layer.key_heads) {
                runs.push_back({first, keys.count});
            }
            return runs;
        };
        const uint32_t mixed_heads = 2 * layer.key_heads + layer.value_heads;
        const Runs values = rounds(layer.value_heads), mixed = rounds(mixed_heads);
        cut_outputs(layer.mixed, mixed, mixed_heads);
        cut(layer.conv, Axis::kColumns, scaled(mixed, SI_CONV_TAPS * layer.head_size));
        for (Linear* linear : {&layer.gate, &layer.alpha, &layer.beta}) {
            cut_outputs(*linear, values, layer.value_heads);
        }
        for (int32_t* vector : {&layer.decay_rate, &layer.decay_bias})
            cut(*vector, Axis::kColumns, values);
        cut_inputs(layer.output, values, layer.value_heads);
        layer.key_heads /= ranks_;
        layer.value_heads /= ranks_;
    }

    void cut(ChannelDelta& layer) {
        const Runs heads = own(layer.heads, "delta-rule heads");
        for (Linear* linear :
             {&layer.query, &layer.key, &layer.value, &layer.gate, &layer.alpha_up, &layer.beta}) {
            cut_outputs(*linear, heads, layer.heads);
        }
        Runs mixed;
        for (uint32_t part = 0; part < 3; ++part) {
            mixed.push_back({part * layer.heads + heads[0].first, heads[0].count});
        }
        cut(layer.conv, Axis::kColumns, scaled(mixed, SI_CONV_TAPS * layer.head_size));
        cut(layer.decay_rate, Axis::kColumns, heads);
        cut(layer.decay_bias, Axis::kColumns, scaled(heads, layer.head_size));
        cut_inputs(layer.output, heads, layer.heads);
        layer.heads = heads[0].count;
    }

    void cut(ShortConvolution& layer) {
        const uint32_t width = whole_.weights[layer.input.weight].rows;
        const Runs channels = own(width, "channels of a convolution");
        for (Linear* linear : {&layer.before, &layer.input, &layer.after})
            cut_outputs(*linear, channels, width);
        cut(layer.taps, Axis::kColumns, scaled(channels, SI_CONV_TAPS));
        cut_inputs(layer.output, channels, width);
    }

    // A rank's channels of the convolution would not be one stretch of the saved state.
    void cut(StateSpace& /*layer*/) const {
        if (ranks_ > 1) refuse("a Mamba layer, so this model can only be split by layers");
    }

    static void cut(LayerInput& /*layer*/) {}

    void cut(DenseFeedForward& layer) {
        const uint32_t width = whole_.weights[layer.gate.weight].rows;
        const Runs hidden = own(width, "hidden values of a feed-forward part");
        const bool is_one_matrix = layer.gate.weight == layer.up.weight;
        cut_outputs(layer.gate, hidden, width);
        if (is_one_matrix) {
            layer.up = layer.gate;
        } else {
            cut_outputs(layer.up, hidden, width);
        }
        cut_inputs(layer.down, hidden, width);
    }

    void cut(RoutedFeedForward& layer) {
        cut(layer.experts);
        if (layer.shared) cut(*layer.shared);
    }

    const ModelDescription& whole_;
    uint32_t rank_, ranks_;
    RankModel result_;
};

bool divides(const ModelDescription& whole, uint32_t ranks) {
    try {
        static_cast<void>(Divider(whole, 0, ranks).divide());
        return true;
    } catch (const Error&) {
        return false;
    }
}

}  // namespace

RankModel share_of(const ModelDescription& whole, uint32_t rank, uint32_t ranks) {
    try {
        return Divider(whole, rank, ranks).divide();
    } catch (const Error& refusal) {
        std::string counts;
        for (uint32_t count = 1; count <= kMostDevices; ++count) {
            if (divides(whole, count)) counts += concat(counts.empty() ? "" : ", ", count);
        }
        fail(refusal.status(), refusal.what(),
             "; the counts of ranks that would are: ", counts.empty() ? "none" : counts);
    }
}

}  // namespace sparkinfer
