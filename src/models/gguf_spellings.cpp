#include "models/gguf_spellings.h"

#include <algorithm>
#include <array>
#include <utility>

#include "blocks/blocks.h"
#include "formats/diagnose.h"
#include "formats/name_list.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr std::string_view kQwen35 = "qwen35 qwen35moe";

struct Renaming {
    std::string_view architectures, other, usual;
};

// All of these are Ollama's. If a file has the usual key too, that one counts.
constexpr Renaming kKeys[] = {
    {"laguna", "rope.swa.freq_base", "rope.freq_base_swa"},
    {"laguna", "rope.swa.dimension_count", "rope.dimension_count_swa"},
    {"laguna", "rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"},
    {"laguna", "rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"},
    {"laguna", "attention.layer_types", "attention.sliding_window_pattern"},
    {"qwen3moe qwen35moe", "norm_top_k_prob", "expert_weights_norm"},
};

// In Ollama's Laguna this key is YaRN's whole scale. In other files it multiplies that scale.
constexpr Renaming kWholeScale = {"laguna", "rope.scaling.attn_factor",
                                  "rope.scaling.yarn_attn_factor"};

// Writers give these as 0 or as empty text when the source does not state them.
constexpr std::string_view kUnsetWhenEmpty =
    "rope.scaling.type rope.scaling.original_context_length rope.scaling.yarn_beta_* "
    "rope.scaling.yarn_attn_factor expert_gating_func expert_feed_forward_length "
    "expert_shared_feed_forward_length";

// The endings of tensors' names.
constexpr Renaming kTensors[] = {
    // These two would be taken for the factors of NVFP4 matrices.
    {"gemma4", ".ffn_gate_inp.scale", ".ffn_router_norm"},
    {"gemma4", ".ffn_down_exps.scale", ".ffn_expert_factors"},
    // The others are Ollama's.
    {"laguna", ".attn_g.weight", ".attn_gate.weight"},
    {kQwen35, ".ssm_dt", ".ssm_dt.bias"},
    {kQwen35, "mtp.fc.weight", "mtp.nextn.eh_proj.weight"},
    {kQwen35, "mtp.pre_fc_norm_embedding.weight", "mtp.nextn.enorm.weight"},
    {kQwen35, "mtp.pre_fc_norm_hidden.weight", "mtp.nextn.hnorm.weight"},
    {kQwen35, "mtp.embed_tokens.weight", "mtp.nextn.embed_tokens.weight"},
    {kQwen35, "mtp.norm.weight", "mtp.nextn.shared_head_norm.weight"},
    {kQwen35, "mtp.shared_head.norm.weight", "mtp.nextn.shared_head_norm.weight"},
    {kQwen35, "mtp.shared_head.head.weight", "mtp.nextn.shared_head_head.weight"},
};

// A matrix that holds the rows of several, in order. They have equal numbers of rows, unless the
// last has as many as the matrix `last_feeds` of the same layer has columns.
struct Merge {
    std::string_view architectures, whole;
    std::array<std::string_view, 3> parts;
    std::string_view last_feeds = {};
};

constexpr Merge kMerges[] = {
    {kQwen35, ".attn_qkv_gate.weight", {".attn_qkv", ".attn_gate"}, ".ssm_out.weight"},
    {kQwen35, ".ssm_beta_alpha.weight", {".ssm_beta", ".ssm_alpha"}},
    {"kimi-k3", ".attn_qkv.weight", {".attn_q", ".attn_k", ".attn_v"}},
};

// A size that files may leave out, and the ending of the matrices that have so many columns.
struct ImpliedSize {
    std::string_view architectures, key, matrix;
};

constexpr ImpliedSize kImpliedSizes[] = {
    {"qwen3moe qwen35moe", "expert_feed_forward_length", ".ffn_down_exps.weight"},
    {"qwen35moe laguna", "expert_shared_feed_forward_length", ".ffn_down_shexp.weight"},
};

const StoredTensor* find_ending(const TensorMap& tensors, std::string_view ending) {
    const auto found = std::ranges::find_if(
        tensors, [&](const auto& entry) { return entry.first.ends_with(ending); });
    return found != tensors.end() ? &found->second : nullptr;
}

// A copy of a file's tensors, which is made only when the first one changes.
class TensorEditor {
public:
    explicit TensorEditor(std::shared_ptr<const TensorMap> stored) : stored_(std::move(stored)) {}

    void remove(const std::string& name) { tensors().erase(name); }

    void add(const std::string& name, const StoredTensor& tensor, const std::string& source) {
        if (!tensors().emplace(name, tensor).second) {
            fail(SI_BAD_MODEL, "tensor ", quote_name(source), " repeats ", quote_name(name));
        }
    }

    [[nodiscard]] std::shared_ptr<const TensorMap> result() const {
        return copy_ ? std::shared_ptr<const TensorMap>(copy_, &copy_->tensors) : stored_;
    }

private:
    struct Copy {
        std::shared_ptr<const TensorMap> owner;
        TensorMap tensors;
    };

    TensorMap& tensors() {
        if (!copy_) copy_ = std::make_shared<Copy>(Copy{stored_, *stored_});
        return copy_->tensors;
    }

    std::shared_ptr<const TensorMap> stored_;
    std::shared_ptr<Copy> copy_;
};

// The parts are views of the merged matrix, and each takes its scale if it has one.
void split(const Merge& merge, const TensorMap& stored, const std::string& name,
           TensorEditor& editor) {
    const StoredTensor& whole = stored.at(name);
    const std::string layer = name.substr(0, name.size() - merge.whole.size());
    const size_t count = merge.parts.back().empty() ? 2 : 3;
    uint64_t last_rows = whole.shape[1] / count;
    if (!merge.last_feeds.empty()) {
        const auto reader = stored.find(concat(layer, merge.last_feeds));
        if (reader == stored.end()) {
            fail(SI_BAD_MODEL, "tensor ", quote_name(concat(layer, merge.last_feeds)),
                 " is missing");
        }
        last_rows = reader->second.shape[0];
    }
    const uint64_t other_rows =
        merge.last_feeds.empty() ? last_rows : (whole.shape[1] - last_rows) / (count - 1);
    if (last_rows >= whole.shape[1] ||
        whole.shape != Shape{whole.shape[0], other_rows * (count - 1) + last_rows, 1, 1}) {
        fail(SI_BAD_MODEL, "tensor ", quote_name(name), " does not have the shape of the ", count,
             " matrices that it joins");
    }
    const auto scale = stored.find(concat(name.substr(0, name.rfind('.')), ".scale"));
    for (size_t index = 0; index < count; ++index) {
        StoredTensor part = whole;
        part.shape[1] = index + 1 == count ? last_rows : other_rows;
        if (part.type) part.data += index * other_rows * row_bytes(*part.type, part.shape[0]);
        editor.add(concat(layer, merge.parts[index], ".weight"), part, name);
        if (scale != stored.end()) {
            editor.add(concat(layer, merge.parts[index], ".scale"), scale->second, scale->first);
        }
    }
    editor.remove(name);
    if (scale != stored.end()) editor.remove(scale->first);
}

bool is_empty(const Setting& value) {
    const auto* text = std::get_if<std::string>(&value);
    const auto* number = std::get_if<double>(&value);
    return (text != nullptr && text->empty()) || (number != nullptr && *number == 0);
}

// Ollama's list has 0 for each delta-rule layer, and no entry for an MTP head.
void collapse_kv_heads(SettingMap& values) {
    const auto found = values.find("attention.head_count_kv");
    if (found == values.end()) return;
    const auto* list = std::get_if<std::vector<double>>(&found->second);
    if (list == nullptr || list->empty()) return;
    const double most = std::ranges::max(*list);
    if (std::ranges::all_of(*list, [&](double heads) { return heads == 0 || heads == most; })) {
        found->second = most;
    }
}

}  // namespace

std::shared_ptr<const TensorMap> respell_tensors(std::string_view architecture,
                                                 std::shared_ptr<const TensorMap> tensors) {
    const TensorMap& stored = *tensors;
    TensorEditor editor(std::move(tensors));
    for (const auto& [name, tensor] : stored) {
        for (const Renaming& row : kTensors) {
            if (!name.ends_with(row.other) || !is_listed(architecture, row.architectures)) continue;
            editor.add(concat(name.substr(0, name.size() - row.other.size()), row.usual), tensor,
                       name);
            editor.remove(name);
        }
        for (const Merge& merge : kMerges) {
            if (name.ends_with(merge.whole) && is_listed(architecture, merge.architectures)) {
                split(merge, stored, name, editor);
            }
        }
    }
    return editor.result();
}

Spellings respell_settings(std::string_view architecture, const TensorMap& stored,
                           SettingMap& values) {
    Spellings spellings;
    const auto rename = [&](const Renaming& row) {
        const auto found = values.find(row.other);
        if (found == values.end() || !is_listed(architecture, row.architectures)) return;
        if (values.emplace(row.usual, found->second).second)
            spellings.emplace(row.usual, row.other);
        values.erase(found);
    };
    const bool is_ollamas_laguna =
        std::ranges::any_of(values,
                            [](auto& entry) { return entry.first.starts_with("rope.swa."); }) ||
        find_ending(stored, ".attn_g.weight") != nullptr;
    // Laguna's weights are published both with YaRN's usual scale and with a placeholder of 1.
    std::erase_if(values, [&](const auto& entry) {
        return architecture == "laguna" && entry.first == kWholeScale.usual &&
               entry.second == Setting(1.0);
    });
    if (is_ollamas_laguna) rename(kWholeScale);
    for (const Renaming& row : kKeys) rename(row);
    std::erase_if(values, [](const auto& entry) {
        return is_listed(entry.first, kUnsetWhenEmpty) && is_empty(entry.second);
    });
    for (const ImpliedSize& size : kImpliedSizes) {
        if (!is_listed(architecture, size.architectures)) continue;
        if (const StoredTensor* matrix = find_ending(stored, size.matrix)) {
            values.emplace(size.key, static_cast<double>(matrix->shape[0]));
        }
    }
    if (is_listed(architecture, kQwen35)) collapse_kv_heads(values);
    return spellings;
}

}  // namespace sparkinfer
