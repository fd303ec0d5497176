// An architecture as data. Weights are indices into the model's table, or SI_NONE; plan.h gives the
// meaning of each field. Every shape has been checked, and every weight in the table is used.
//
//     x = embedding_scale * embedding[token]
//     for each block of each layer:
//         x = stream_scale * x + scale * rms(body(rms(x, norm)), norm_after)
//     logits = soft_cap(head * rms(x, output_norm), logit_cap)
//
// A block may set x aside once it has read it, and start again from zero. From then on each norm
// reads a mix (si_mix) of x and all that was set aside, by its own scores.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "formats/gguf.h"
#include "models/weights.h"
#include "plan.h"

namespace sparkinfer {

// Its input and output widths are the weight's columns and rows.
struct Linear {
    int32_t weight = SI_NONE, bias = SI_NONE;
};

// Without a `value`, the key's product serves as the value too. Without a `key` either, it reads
// the cache of the latest block of its layer that has a key and the same window.
struct Attention {
    Linear query, key, value, output;
    int32_t query_norm = SI_NONE, key_norm = SI_NONE;
    int32_t frequencies = SI_NONE;  // rope_size / 2 values, shared between layers
    uint32_t heads = 0, kv_heads = 0, head_size = 0;
    bool gated = false;
    si_rope_pairing rope_pairing = SI_ROPE_NEOX;
    uint32_t rope_size = 0;
    float rope_scale = 1;
    Linear gate;  // through softplus; its weight is SI_NONE if there is none
    uint32_t window = 0;
    bool sees_block = false;
    bool normalises_value = false;  // by head, without a weight
    int32_t sinks = SI_NONE;
    // With a period, queries grow with their position as in si_position.
    uint32_t growth_period = 0;
    float growth = 0;
};

// With a `query_norm`, `query` reads rms(query_down x). The gate is optional.
struct LatentAttention {
    Linear query_down, query, latent, gate, output;
    int32_t query_norm = SI_NONE, latent_norm = SI_NONE, key_up = SI_NONE, value_up = SI_NONE;
    int32_t frequencies = SI_NONE;  // of RoPE on the shared key and the queries' parts that meet it
    uint32_t heads = 0;
    std::optional<float> epsilon;  // of its two norms, if that is not the model's
};

struct DeltaRule {
    Linear mixed, gate, alpha, beta, output;
    int32_t conv = SI_NONE, decay_rate = SI_NONE, decay_bias = SI_NONE, norm = SI_NONE;
    uint32_t key_heads = 0, value_heads = 0, head_size = 0;
};

// alpha = alpha_up (alpha_down x)
struct ChannelDelta {
    Linear query, key, value, gate, alpha_down, alpha_up, beta, output;
    int32_t conv = SI_NONE, decay_rate = SI_NONE, decay_bias = SI_NONE, norm = SI_NONE;
    uint32_t heads = 0, head_size = 0;
    float decay_floor = 0;
};

// output(after x * convolution(input x * before x))
struct ShortConvolution {
    Linear before, input, after, output;
    int32_t taps = SI_NONE;
};

// Mamba-2: output(rms(state_space(silu(convolution(mixed x)), time x) * silu(gate x), norm)), where
// the norm is taken over each group by itself.
struct StateSpace {
    Linear gate, mixed, time, output;
    int32_t taps = SI_NONE, conv_bias = SI_NONE, norm = SI_NONE;
    int32_t decay_rate = SI_NONE, time_bias = SI_NONE, skip = SI_NONE;
    uint32_t heads = 0, groups = 0, head_size = 0, state_size = 0;
};

// output(gelu(gate x) * part `index` of the model's LayerInputs)
struct LayerInput {
    Linear gate, output;
    uint32_t index = 0;
};

// down(act(gate x, up x)). A squared ReLU has one matrix as both gate and up.
struct DenseFeedForward {
    Linear gate, up, down;
    si_activation activation = {};
};

// The routed experts read `down x`, and their sum s becomes `up rms(s)`, or `up s` without a norm.
struct LatentSpace {
    Linear down, up;
    int32_t norm = SI_NONE;
};

// The router and the shared expert read x itself. The shared expert has no biases.
struct RoutedFeedForward {
    Linear router;
    int32_t router_norm = SI_NONE;  // if the router has its own, in place of the block's
    DenseFeedForward experts;       // one slab per expert
    uint32_t expert_count = 0, experts_used = 0;
    bool normalise = true;
    si_scoring scoring = SI_SCORING_SOFTMAX;
    int32_t choice_bias = SI_NONE, factors = SI_NONE;
    float scale = 1;
    std::optional<LatentSpace> latent;  // never with a `shared_gate`
    std::optional<DenseFeedForward> shared;
    Linear shared_gate;  // a matrix of one row; its weight is SI_NONE if there is no gate
};

// It runs beside a block's body, whose result becomes
//     rms(that result, main_norm) + rms(body(rms(x, norm)), norm_after).
struct SideBranch {
    int32_t norm = SI_NONE;
    DenseFeedForward body;
    int32_t norm_after = SI_NONE, main_norm = SI_NONE;
};

struct Block {
    int32_t norm = SI_NONE;  // optional
    std::variant<Attention, DeltaRule, LatentAttention, ChannelDelta, ShortConvolution, StateSpace,
                 LayerInput, DenseFeedForward, RoutedFeedForward>
        body;
    int32_t norm_after = SI_NONE;  // optional
    float scale = 1;
    int32_t scores = SI_NONE;
    bool sets_stream_aside = false;
    float stream_scale = 1;
    std::optional<SideBranch> side = {};

    // Whether the body's last product can add the residual stream itself.
    [[nodiscard]] bool is_plain() const {
        return norm_after == SI_NONE && scale == 1 && stream_scale == 1 && !side;
    }
    [[nodiscard]] bool is_feed_forward() const {
        return std::holds_alternative<DenseFeedForward>(body) ||
               std::holds_alternative<RoutedFeedForward>(body);
    }
};

// Layers are what devices divide a model by. Each has a feed-forward block.
using Layer = std::vector<Block>;

// The block that the CPU may compute for the layer's device.
inline const Block& last_feed_forward(const Layer& layer) {
    return *std::find_if(layer.rbegin(), layer.rend(), std::mem_fn(&Block::is_feed_forward));
}

// Null if the layer has no such block.
template <class Body>
const Body* find_body(const Layer& layer) {
    for (const Block& block : layer) {
        if (const auto* body = std::get_if<Body>(&block.body)) return body;
    }
    return nullptr;
}

// What a drafter reads of each row: the state after the output norm, or the inputs of some layers
// side by side. The layer after the last stands for the last one's result.
struct Taps {
    bool output_state = false;
    std::vector<uint32_t> layers = {};
};

// What a token gives each layer, in parts of `size` values side by side. With x the scaled
// embedding, it is rms(projection x / sqrt(width), norm) + table_scale * table[token], part by
// part.
struct LayerInputs {
    int32_t table = SI_NONE, norm = SI_NONE;
    Linear projection;
    uint32_t size = 0;
    float table_scale = 1;
};

// All of a description but its weights, which cannot be copied.
struct ModelOutline {
    std::string architecture;  // as GGUF spells it, whatever the container
    std::string name;
    uint32_t trained_context = 0;
    uint32_t vocabulary_size = 0;  // rows of the embedding; a folder's tokenizer may have fewer
    uint32_t width = 0;            // of the residual stream
    float epsilon = 0;             // of every norm
    int32_t embedding = SI_NONE, output_scores = SI_NONE, output_norm = SI_NONE;
    int32_t head = SI_NONE;  // equals `embedding` if they are tied
    float embedding_scale = 1;
    float logit_cap = 0;  // or 0 for none
    std::optional<LayerInputs> layer_inputs;
    std::vector<Layer> layers;
    bool has_joined_layers = false;  // so that they are not numbered as in its files
    Taps taps;                       // none unless a drafter asks
};

struct ModelDescription : ModelOutline {
    WeightTable weights;
};

struct Checkpoint;
struct Hfq;
struct Safetensors;

// A GGUF file (the first, if it is split), an HFQ file or a Hugging Face folder. Opening parses
// headers and no more, so it also serves a model that is wanted for its vocabulary alone.
class ModelSource {
public:
    // Takes any name that locate_model does.
    explicit ModelSource(const std::string& path);

    [[nodiscard]] const std::string& path() const { return path_; }
    // Null unless it is GGUF. Lives as long as this source.
    [[nodiscard]] const GgufMetadata* metadata() const;
    [[nodiscard]] const Hfq* hfq() const { return hfq_.get(); }
    // As GGUF spells it if it is supported; otherwise as the source does, or empty.
    [[nodiscard]] std::string architecture() const;

    // `quantise` is Q8_0, Q4_K or MQ4V2, for the matrices that are stored as floats.
    // `context_length` is what the application asks for, or 0 for the model's own. The result does
    // not need the source to stay alive.
    [[nodiscard]] ModelDescription describe(std::optional<si_type> quantise = {},
                                            uint32_t context_length = 0) const;

    // A folder's has no tensors until they are opened too.
    [[nodiscard]] Checkpoint open_checkpoint() const;
    void open_tensors(Checkpoint& checkpoint) const;

private:
    std::string path_;
    std::shared_ptr<const Gguf> gguf_;
    std::shared_ptr<const Hfq> hfq_;
    mutable std::shared_ptr<const Safetensors> folder_;  // opened once, for a drafter too
};

}  // namespace sparkinfer
