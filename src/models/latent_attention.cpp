#include "models/parts.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

// A file has the two projections apart, or as one matrix with each head's key rows and then its
// value rows. There the keys' part is the transpose of what the op reads, so both become F32.
void describe_up_projections(const LayerScope& layer, MatrixShape keys, MatrixShape values,
                             LatentAttention& attention) {
    constexpr Name kJoined = {"attn_kv_b", "self_attn.kv_b_proj"};
    if (layer.from_gguf() && !layer.has(kJoined)) {
        attention.key_up = layer.unbiased({"attn_k_b", ""}, keys, {.direct = true}).weight;
        attention.value_up = layer.unbiased({"attn_v_b", ""}, values, {.direct = true}).weight;
        return;
    }
    const std::string name = layer.tensor(kJoined);
    const uint64_t rank = values.columns;
    const uint64_t head_rows = keys.columns + values.rows;
    const std::vector<float> joined =
        layer.weights.read_values(name, {rank, keys.slabs * head_rows, 1, 1});
    std::vector<float> key_up;
    std::vector<float> value_up;
    for (uint64_t head = 0; head < keys.slabs; ++head) {
        const float* first = &joined[head * head_rows * rank];
        for (uint64_t column = 0; column < rank; ++column) {
            for (uint64_t row = 0; row < keys.columns; ++row) {
                key_up.push_back(first[row * rank + column]);
            }
        }
        value_up.insert(value_up.end(), first + keys.columns * rank, first + head_rows * rank);
    }
    attention.key_up = layer.weights.computed_matrix(name + " (key)", keys, std::move(key_up));
    attention.value_up =
        layer.weights.computed_matrix(name + " (value)", values, std::move(value_up));
}

}  // namespace

LatentAttention describe_latent_attention(const LayerScope& layer, uint32_t heads) {
    constexpr Name kQuerySize = {"attention.key_length_mla", "qk_head_dim"};
    constexpr Name kDirectSize = {"rope.dimension_count", "qk_rope_head_dim"};
    constexpr Name kQueryNorm = {"attn_q_a_norm", "self_attn.q_a_layernorm"};
    constexpr Name kQueryDown = {"attn_q_a", "self_attn.q_a_proj"};
    constexpr Name kGate = {"attn_gate", ""};
    const ModelSettings& settings = layer.settings;
    const uint64_t rank = settings.count({"attention.kv_lora_rank", "kv_lora_rank"});
    const uint64_t query_size = settings.count(kQuerySize);
    const uint64_t value_size = settings.count({"attention.value_length_mla", "v_head_dim"});
    // The part of a query that meets the cache as it is.
    const uint64_t direct = settings.count(kDirectSize);
    if (query_size <= direct) {
        fail(SI_BAD_MODEL, "setting ", settings.spell(kQuerySize), " (", query_size,
             ") must exceed ", settings.spell(kDirectSize), " (", direct, ")");
    }
    require_if_stated(settings, {"attention.key_length", ""}, rank + direct, SI_BAD_MODEL);

    LatentAttention attention;
    attention.heads = heads;
    if (layer.has(kQueryNorm) || layer.has(kQueryDown)) {
        const uint64_t query_rank = settings.count({"attention.q_lora_rank", "q_lora_rank"});
        attention.query_down = layer.unbiased(kQueryDown, {layer.width, query_rank});
        attention.query_norm = layer.norm(kQueryNorm, query_rank);
        attention.query =
            layer.unbiased({"attn_q_b", "self_attn.q_b_proj"}, {query_rank, heads * query_size});
    } else {
        attention.query =
            layer.unbiased({"attn_q", "self_attn.q_proj"}, {layer.width, heads * query_size});
    }
    attention.latent = layer.unbiased({"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
                                      {layer.width, rank + direct});
    attention.latent_norm = layer.norm({"attn_kv_a_norm", "self_attn.kv_a_layernorm"}, rank);
    describe_up_projections(layer, {query_size - direct, rank, heads}, {rank, value_size, heads},
                            attention);
    if (layer.has(kGate)) attention.gate = layer.unbiased(kGate, {layer.width, heads * value_size});
    attention.output =
        layer.unbiased({"attn_output", "self_attn.o_proj"}, {heads * value_size, layer.width});
    return attention;
}

}  // namespace sparkinfer
