#include <algorithm>
#include <cmath>

#include "formats/diagnose.h"
#include "models/parts.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr Name kHeadsByLayer = {"", "num_attention_heads_per_layer"};
constexpr Name kHeadSize = {"attention.key_length", "head_dim"};
constexpr Name kValueSize = {"attention.value_length", ""};
constexpr Name kQuery = {"attn_q", "self_attn.q_proj"};
constexpr Name kKey = {"attn_k", "self_attn.k_proj"};
constexpr Name kValue = {"attn_v", "self_attn.v_proj"};
constexpr Name kKeyNorm = {"attn_k_norm", "self_attn.k_norm"};
constexpr Name kFused = {"attn_qkv", "self_attn.qkv_proj"};

void require_full_attention(const LayerScope& layer) {
    constexpr Name kSliding = {"", "use_sliding_window"};
    const ModelSettings& settings = layer.settings;
    const std::string_view type = settings.layer_text(kLayerTypes, layer.index, "full_attention");
    if (type != "full_attention" && type != "attention") {
        fail(SI_UNSUPPORTED, "the layer type ", quote_name(type), " in ",
             settings.spell(kLayerTypes), " is not supported");
    }
    if (!settings.has(kLayerTypes) && settings.flag(kSliding, false)) {
        fail(SI_UNSUPPORTED, "sliding-window attention (", settings.spell(kSliding),
             ") is not supported");
    }
}

uint32_t head_size(const LayerScope& layer, const AttentionStyle& style, uint32_t heads) {
    if (style.head_size) return *style.head_size;
    const ModelSettings& settings = layer.settings;
    std::optional<uint32_t> fallback = layer.from_gguf() ? std::nullopt : style.default_head_size;
    if (!fallback && heads <= layer.width) fallback = layer.width / heads;
    const uint32_t size = settings.count(kHeadSize, fallback);
    if (const uint32_t value_size = settings.count(kValueSize, size); value_size != size) {
        fail(SI_UNSUPPORTED, "setting ", settings.spell(kValueSize), " (", value_size,
             ") differs from ", settings.spell(kHeadSize), " (", size, ")");
    }
    return size;
}

Linear fused_part(const LayerScope& layer, const std::string& tensor, uint64_t all_rows, Slice rows,
                  Name part) {
    Linear result = {layer.weights.matrix_slice(tensor, {layer.width, all_rows}, rows), SI_NONE};
    if (const std::string bias = layer.tensor(kFused, ".bias"); layer.weights.has(bias)) {
        result.bias = layer.weights.vector_slice(bias, {all_rows, 1, 1, 1}, rows);
    } else if (const std::string own = layer.tensor(part, ".bias"); layer.weights.has(own)) {
        result.bias = layer.weights.vector(own, {rows.count, 1, 1, 1});
    }
    return result;
}

}  // namespace

si_rope_pairing llama_pairing(const LayerScope& layer) {
    return layer.from_gguf() ? SI_ROPE_ADJACENT : SI_ROPE_NEOX;
}

uint32_t listed_window(const LayerScope& layer) {
    const bool slides = is_listed_as(layer, kLayerTypes, "sliding_attention", "full_attention");
    return slides ? layer.settings.count(kWindow) : 0;
}

uint32_t periodic_window(const LayerScope& layer, uint32_t usual_period, uint32_t offset) {
    constexpr Name kPattern = {"attention.sliding_window_pattern", "sliding_window_pattern"};
    const ModelSettings& settings = layer.settings;
    const uint32_t window = settings.count(kWindow, 0, 0);
    const uint32_t entry = settings.layer_count(kPattern, layer.index, usual_period, 0);
    const bool slides =
        settings.is_list(kPattern) ? entry != 0 : entry == 0 || (layer.index + offset) % entry != 0;
    return slides ? window : 0;
}

uint32_t stated_window(const LayerScope& layer, bool slides) {
    const ModelSettings& settings = layer.settings;
    const uint32_t window = settings.count(kWindow, 0, 0);
    if (settings.has(kLayerTypes)) return listed_window(layer);
    const uint32_t context = std::max(settings.count(kContextLength), layer.asked_context);
    return slides && window < context ? window : 0;
}

// RoPE's scale multiplies both the query and the key.
void scale_scores(Attention& attention, double factor) {
    if (attention.rope_size != attention.head_size) {
        fail(SI_UNSUPPORTED, "RoPE on a part of each head is not supported with scaled scores");
    }
    attention.rope_scale *= static_cast<float>(std::sqrt(factor));
}

Attention describe_attention(const LayerScope& layer, const AttentionStyle& style) {
    if (!style.window && !layer.drafts) require_full_attention(layer);
    const ModelSettings& settings = layer.settings;
    Attention attention;
    attention.window = style.window.value_or(0);
    const bool has_sliding_rope = attention.window != 0 && style.slides_with_own_rope;
    std::optional<Rope>& rope = !style.has_rope    ? layer.ropes.none
                                : has_sliding_rope ? layer.ropes.sliding
                                                   : layer.ropes.full;
    const Name heads = settings.has(kHeadsByLayer) ? kHeadsByLayer : kHeads;
    attention.heads = settings.layer_count(heads, layer.index);
    attention.kv_heads = style.kv_heads
                             ? *style.kv_heads
                             : settings.layer_count(kKvHeads, layer.index, attention.heads);
    require_multiple(settings, heads, attention.heads, kKvHeads, attention.kv_heads);
    // Layers that share a RoPE table have one size.
    attention.head_size = rope ? rope->head_size : head_size(layer, style, attention.heads);
    attention.gated = style.gated;

    const uint64_t inner = uint64_t{attention.heads} * attention.head_size;
    const uint64_t query_rows = style.gated ? 2 * inner : inner;
    const uint64_t kv_rows = uint64_t{attention.kv_heads} * attention.head_size;
    const bool biased = settings.flag({"", "attention_bias"}, false);
    if (const std::string fused = layer.tensor(kFused);
        layer.weights.has(fused) && style.has_key && style.has_value) {
        const uint64_t rows = query_rows + 2 * kv_rows;
        attention.query = fused_part(layer, fused, rows, {0, query_rows, "query"}, kQuery);
        attention.key = fused_part(layer, fused, rows, {query_rows, kv_rows, "key"}, kKey);
        attention.value =
            fused_part(layer, fused, rows, {rows - kv_rows, kv_rows, "value"}, kValue);
    } else {
        attention.query = layer.linear(kQuery, {layer.width, query_rows}, biased);
        if (style.has_key) attention.key = layer.linear(kKey, {layer.width, kv_rows}, biased);
        if (style.has_key && style.has_value)
            attention.value = layer.linear(kValue, {layer.width, kv_rows}, biased);
    }
    attention.output =
        layer.linear({"attn_output", "self_attn.o_proj"}, {inner, layer.width}, biased);
    if (style.head_norms) {
        attention.query_norm = layer.norm({"attn_q_norm", "self_attn.q_norm"}, attention.head_size);
        if (style.has_key) attention.key_norm = layer.norm(kKeyNorm, attention.head_size);
    }
    // Published files keep the untrained tensors of layers that share a cache.
    for (const Name unused : {kKey, kValue, kKeyNorm}) {
        if (!style.has_key) layer.weights.skip(layer.tensor(unused, "."));
    }

    // The table is made last, once the tensors have vouched for the head size.
    if (!rope && !style.has_rope) {
        rope = describe_no_rope(layer.weights, attention.head_size);
    } else if (!rope) {
        rope = describe_rope(settings, layer.weights, attention.head_size,
                             layer.from_gguf() ? 1 : style.default_rope_share, has_sliding_rope,
                             layer.asked_context);
    }
    attention.frequencies = rope->frequencies;
    attention.rope_size = rope->size;
    attention.rope_scale = rope->scale;
    attention.rope_pairing = style.rope_pairing;
    return attention;
}

}  // namespace sparkinfer
