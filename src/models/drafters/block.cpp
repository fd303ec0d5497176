// DFlash, DSpark and Laguna's drafter: a few dense layers that fill a block of masks in one pass.
#include <algorithm>
#include <array>
#include <cstring>

#include "formats/diagnose.h"
#include "models/architectures/architectures.h"
#include "models/drafters/drafters.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr std::string_view kLagunaClass = "DFlashLagunaForCausalLM";
constexpr std::string_view kSupported[] = {
    "dflash",           "DFlashDraftModel", "DFlashSpeculator", "DSparkDraftModel",
    "DSparkSpeculator", "Qwen3DSparkModel", kLagunaClass};
constexpr Name kDecoder = {"decoder_arch", ""};
constexpr Name kInputTaps = {"target_layers", "aux_hidden_state_layer_ids"};
constexpr Name kOutputTaps = {"", "target_layer_ids"};
constexpr Name kMask = {"mask_token_id", "mask_token_id"};
constexpr Name kBlockSize = {"block_size", "block_size"};
constexpr Name kHead = {"output", "lm_head"};
constexpr Name kChainTable = {"markov_w1", "markov_head.markov_w1"};
constexpr Name kChainLink = {"markov_w2", "markov_head.markov_w2"};

bool has_part(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

bool has_laguna_layers(const Checkpoint& checkpoint) {
    return checkpoint.architecture == kLagunaClass ||
           checkpoint.settings.text(kDecoder, "") == "laguna";
}

std::vector<uint32_t> tapped_layers(const DrafterScope& scope) {
    if (scope.target.has_joined_layers) {
        fail(SI_UNSUPPORTED, "a drafter cannot tap the layers of this ", scope.target.architecture,
             " model; ngram or a smaller model can draft for it");
    }
    const ModelSettings& settings = scope.settings;
    const bool names_outputs =
        settings.has(kOutputTaps) ||
        (settings.container() != Container::kGguf && !settings.has(kInputTaps));
    const Name name = names_outputs ? kOutputTaps : kInputTaps;
    std::vector<uint32_t> layers = settings.counts(name);
    if (layers.size() > SI_MAX_PARTS) {
        fail(SI_UNSUPPORTED, "setting ", settings.spell(name), " has ", layers.size(),
             " taps, but at most ", SI_MAX_PARTS, " are supported");
    }
    for (uint32_t& layer : layers) {
        if (layer + (names_outputs ? 1 : 0) > scope.target.layers.size()) {
            fail(SI_BAD_MODEL, "the drafter taps layer ", layer, " (", settings.spell(name),
                 "), but the target has ", scope.target.layers.size(), " layers");
        }
        if (names_outputs) ++layer;
    }
    if (scope.target.output_scores != SI_NONE) {
        fail(SI_UNSUPPORTED, "a ", scope.target.architecture,
             " model has no single residual stream for a drafter to tap");
    }
    return layers;
}

std::vector<int32_t> describe_tap_norms(const LayerScope& root, uint32_t taps) {
    std::vector<int32_t> norms;
    const std::vector<float> stacked =
        root.from_gguf() ? root.weights.read_values("enc.aux_norm.weight", {root.width, taps, 1, 1})
                         : std::vector<float>();
    for (size_t i = 0; i < taps; ++i) {
        const std::string name = concat("aux_hidden_norms.", i);
        if (root.from_gguf()) {
            const float* first = &stacked[i * root.width];
            norms.push_back(root.weights.computed_vector(name, {first, first + root.width}));
        } else {
            norms.push_back(root.norm({"", name}, root.width));
        }
    }
    return norms;
}

uint32_t window_of(const LayerScope& layer) {
    const ModelSettings& settings = layer.settings;
    if (settings.flag({"", "use_swa"}, false)) {
        constexpr Name kOwnWindow = {"", "swa_window_size"};
        const uint32_t usual = settings.count(kWindow, 0, 0);
        return settings.count(kOwnWindow, usual != 0 ? std::optional(usual) : std::nullopt);
    }
    if (!layer.from_gguf()) {
        const uint32_t listed = listed_window(layer);
        return listed != 0 ? settings.layer_count({"", "sliding_windows"}, layer.index, listed) : 0;
    }
    const uint32_t window = settings.count(kWindow, 0, 0);
    const bool slides =
        settings.layer_count({"attention.sliding_window_pattern", ""}, layer.index, 1, 0) != 0;
    return slides ? window : 0;
}

// Publishers have three keys for this. The later ones here override the earlier.
bool is_causal(const ModelSettings& settings, bool slides, bool is_laguna) {
    const bool usual =
        slides ? !settings.flag({"", "sliding_window_non_causal"}, !is_laguna) : is_laguna;
    return settings.flag({"", "is_causal"}, settings.flag({"attention.causal", "causal"}, usual));
}

Layer describe_layer(const LayerScope& layer, bool is_laguna) {
    const ModelSettings& settings = layer.settings;
    const uint32_t window = window_of(layer);
    // Unless sliding layers have RoPE settings of their own, they take those of full ones.
    const bool own_rope = settings.has({"rope.freq_base_swa", "rope_parameters.sliding_attention"});
    Attention attention = describe_attention(layer, {.head_norms = true,
                                                     .window = window,
                                                     .slides_with_own_rope = own_rope,
                                                     .default_head_size = 128});
    attention.sees_block = !is_causal(settings, window != 0, is_laguna);
    if (is_laguna) attention.gate = describe_laguna_gate(layer, attention);
    return {{layer.norm(kMixerNorm, layer.width), attention},
            {layer.norm(kFeedForwardNorm, layer.width), describe_dense(layer)}};
}

// Turns `d2t`, which gives a token for each row of the head, into a row for each token.
std::vector<float> places_of_tokens(const StoredTensor& map, bool holds_offsets,
                                    uint32_t vocabulary) {
    if (map.type_name != "I64" || map.shape != Shape{map.shape[0], 1, 1, 1} || map.shape[0] == 0) {
        fail(SI_BAD_MODEL, "tensor 'd2t' must be a list of I64 values");
    }
    std::vector<float> places(vocabulary, -1);
    FileWindow window(1 << 16);
    for (uint64_t row = 0; row < map.shape[0]; ++row) {
        uint64_t token = 0;
        std::memcpy(&token, window.at(map.data + row * sizeof token, sizeof token), sizeof token);
        if (holds_offsets) token += row;
        if (token >= vocabulary || places[token] >= 0) {
            fail(SI_BAD_MODEL, "tensor 'd2t' gives row ", row, " the token ",
                 static_cast<int64_t>(token), ", which ",
                 token >= vocabulary ? "the target's vocabulary lacks" : "an earlier row has");
        }
        places[token] = static_cast<float>(row);
    }
    return places;
}

void describe_head(DrafterScope& scope, const LayerScope& root) {
    const uint32_t vocabulary = scope.target.vocabulary_size;
    const LayerScope top = scope.part("");
    const auto map = scope.checkpoint.tensors->find("d2t");
    const bool is_reduced = map != scope.checkpoint.tensors->end();
    if (is_reduced) {
        scope.drafter.places = scope.weights.computed_vector(
            "d2t", places_of_tokens(map->second, !root.from_gguf(), vocabulary));
    }
    scope.drafter.model.head =
        is_reduced || top.has(kHead)
            ? top.unbiased(kHead, {root.width, is_reduced ? map->second.shape[0] : vocabulary})
                  .weight
            : scope.borrow(scope.target.head);
}

void describe_chain(DrafterScope& scope, const LayerScope& root) {
    DrafterDescription& drafter = scope.drafter;
    const uint32_t vocabulary = scope.target.vocabulary_size;
    const auto table = scope.checkpoint.tensors->find(root.tensor(kChainTable));
    if (table == scope.checkpoint.tensors->end() || table->second.shape[0] == 0) {
        fail(SI_BAD_MODEL, "tensor '", root.tensor(kChainTable), "' is missing or empty");
    }
    const uint64_t rank = table->second.shape[0];
    const uint64_t rows = scope.weights.rows_of(root.tensor(kChainLink)) == vocabulary
                              ? vocabulary
                              : drafter.model.weights[drafter.model.head].rows;
    drafter.chain_table = root.unbiased(kChainTable, {rank, vocabulary}, {.direct = true}).weight;
    drafter.chain_link = root.unbiased(kChainLink, {rank, rows}, {.direct = true}).weight;
}

// A round's width is fixed before it drafts, so it has no use for DSpark's confidence.
bool is_skipped(std::string_view name) {
    return name == "d2t" || name == "t2d" || name.starts_with("conf_proj.") ||
           has_part(name, "confidence_head.") || name.ends_with(".inv_freq");
}

void refuse_unused(const DrafterScope& scope) {
    for (const std::string_view name : scope.weights.unused()) {
        if (is_skipped(name)) continue;
        const bool of_dflash2 = has_part(name, "conv") || has_part(name, "selector");
        fail(SI_UNSUPPORTED, "tensor ", quote_name(name), " has no place in a drafter",
             of_dflash2 ? ": DFlash2's convolutions and selector are not supported" : "");
    }
}

}  // namespace

bool is_block_drafter(const Checkpoint& checkpoint) {
    return std::ranges::any_of(std::array{"dflash", "DFlash", "dspark", "DSpark"},
                               [&](auto mark) { return has_part(checkpoint.architecture, mark); });
}

void require_supported_block_drafter(const Checkpoint& checkpoint) {
    const ModelSettings& settings = checkpoint.settings;
    if (std::ranges::count(kSupported, checkpoint.architecture) == 0) {
        fail(SI_UNSUPPORTED, "the drafter ", quote_name(checkpoint.architecture),
             " is not supported; supported: DFlash and DSpark with Qwen3's or Laguna's layers");
    }
    if (settings.has_any_under("hyper_connection.")) {
        fail(SI_UNSUPPORTED, "a drafter with DeepSeek-V4's layers ('hyper_connection') is not ",
             "supported");
    }
    if (const auto layers = settings.text(kDecoder, "qwen3");
        layers != "qwen3" && layers != "laguna") {
        fail(SI_UNSUPPORTED, "a drafter with layers of ", quote_name(layers), " (",
             settings.spell(kDecoder), ") is not supported");
    }
}

void describe_block_drafter(DrafterScope& scope) {
    const ModelSettings& settings = scope.settings;
    const std::string& prefix = scope.checkpoint.tensor_prefix;
    const LayerScope root = scope.part(scope.weights.has(prefix + "fc.weight") ? prefix : "");
    const bool is_laguna = has_laguna_layers(scope.checkpoint);
    const bool is_dspark = root.has(kChainTable) || root.has(kChainLink);
    const uint32_t width = root.width;

    DrafterDescription& drafter = scope.drafter;
    drafter.kind = DrafterKind::kBlock;
    drafter.taps.layers = tapped_layers(scope);
    drafter.drafts_from_anchor =
        settings.flag({"sample_from_anchor", "sample_from_anchor"},
                      is_dspark && !settings.has({"", kInputTaps.hugging_face}));
    drafter.block_size =
        std::min<uint32_t>(settings.count(kBlockSize, 16, drafter.block_rows(1)), SI_RUN_ROWS);
    drafter.mask_token = static_cast<int32_t>(settings.count(kMask, {}, 0));
    if (static_cast<uint32_t>(drafter.mask_token) >= scope.target.vocabulary_size) {
        fail(SI_BAD_MODEL, "the drafter's mask token is ", drafter.mask_token,
             ", but the target's vocabulary has ", scope.target.vocabulary_size, " tokens");
    }
    const auto taps = static_cast<uint32_t>(drafter.taps.layers.size());
    if (is_laguna) drafter.tap_norms = describe_tap_norms(root, taps);
    drafter.fusion = root.unbiased({"fc", "fc"}, {uint64_t{taps} * width, width});
    drafter.fusion_norm = root.norm({"enc.output_norm", "hidden_norm"}, width);
    drafter.layers_norm_context = is_laguna;

    ModelDescription& model = drafter.model;
    model.architecture = is_dspark ? "dspark" : "dflash";
    model.embedding = scope.embedding(root, {"token_embd", "embed_tokens"});
    const uint32_t layers = settings.count(kBlockCount);
    for (uint32_t index = 0; index < layers; ++index) {
        const std::string layer = root.tensor({"blk.", "layers."}, concat(index, "."));
        model.layers.push_back(describe_layer(scope.part(layer, index), is_laguna));
    }
    model.output_norm = root.norm({"output_norm", "norm"}, width);
    describe_head(scope, root);
    if (is_dspark) describe_chain(scope, root);
    refuse_unused(scope);
}

}  // namespace sparkinfer
