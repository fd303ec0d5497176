#include "models/unread_settings.h"

#include <algorithm>
#include <cmath>

#include "formats/name_list.h"
#include "models/parts.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

// In these lists a GGUF key lacks its architecture's prefix, and a key of `rope_parameters` or of
// one of its sections is written "rope_parameters.KEY".

constexpr std::string_view kHarmlessInGguf =
    // The tensors' names and shapes would show a difference in these.
    "vocab_size context_length feed_forward_length leading_dense_block_count dense_layers "
    "decoder_sparse_step expert_shared_count expert_shared_feed_forward_length "
    "full_attention_interval attention.recurrent_layers attention.head_dim attention.key_length* "
    "attention.value_length* attention.q_lora_rank attention.kv_lora_rank attention.gating_type "
    "ssm.conv_kernel ssm.inner_size ssm.state_size ssm.time_step_rank ssm.group_count block_count "
    "attention.head_count* nextn_predict_layers target_hidden_size "
    // These belong to a kind of layer, or to a RoPE rule, that reads them wherever it is in use.
    "attention.sliding_window_pattern attention.layer_norm_epsilon kda.head_dim "
    "kda.gate_lower_bound rope.freq_base rope.freq_base_swa rope.dimension_count "
    "rope.dimension_count_swa rope.swa.partial_rotary_factor rope.scale_linear "
    "rope.scaling.factor rope.scaling.original_context_length rope.scaling.yarn_beta_* "
    "rope.scaling.yarn_truncate rope.scaling.yarn_attn_factor rope.scaling.type "
    "rope.partial_rotary_factor "
    // These serve images, whose three RoPE positions are equal for text, or heads other than ours.
    "vision.* audio.* mm.* *_token_id *mrope* rope.dimension_sections rope.section_order "
    "pooling_type embedding_length_out classifier.* decision.* has_confidence_head "
    // These describe the file.
    "tensor_data_layout rope.scaling.finetuned";

constexpr std::string_view kHarmlessInConfig =
    // The tensors' names and shapes would show a difference in these.
    "max_position_embeddings intermediate_size shared_expert_intermediate_size num_local_experts "
    "num_hidden_layers num_attention_heads* num_key_value_heads head_dim layer_types "
    "full_attention_interval mlp_only_layers mlp_layer_types linear_num_* linear_key_head_dim "
    "linear_value_head_dim linear_conv_kernel_dim mamba_* time_step_* *vocab_size* "
    "ffn_dim_multiplier multiple_of "
    "decoder_sparse_step attn_output_gate gating gating_types qkv_bias mlp_bias "
    "tie_word_embeddings quantization_config* compression_config mtp_* num_nextn_predict_layers "
    "markov_rank target_hidden_size num_target_layers target_num_hidden_layers *_layer_ids "
    // These are read under another name, or by the kind of layer or RoPE rule that uses them.
    "rope_theta rope_scaling rope_parameters partial_rotary_factor max_window_layers "
    "original_max_position_embeddings swa_rope_parameters swa_window_size "
    "rope_local_base_freq sliding_window_pattern "
    "sliding_window_non_causal rope_parameters.full_attention rope_parameters.sliding_attention "
    "rope_parameters.type rope_parameters.rope_type rope_parameters.rope_theta "
    "rope_parameters.partial_rotary_factor rope_parameters.factor "
    "rope_parameters.original_max_position_embeddings rope_parameters.beta_* "
    "rope_parameters.truncate rope_parameters.mscale* rope_parameters.attention_factor "
    "*_freq_factor rope_parameters.max_position_embeddings "
    // Transformers does not apply these either.
    "rope_parameters.attn_factor rope_parameters.finetuned layer_norm_eps* "
    // These serve images and sound, or heads other than ours.
    "*vision* *image* *video* *audio* mm_* *mrope* *confidence* *label2id id2label num_labels "
    "*projector* spatial_merge_size problem_type language_model_only "
    // These steer training.
    "*drop* *loss* *initializer* init_* *checkpoint* *train* *_anchors *decay_gamma *_coef "
    "*jitter* *lora* freeze_* *learning_rate* neftune* seed "
    // These steer generation, or say how another program should run the model.
    "*_token_id* *_token_index *dtype* *cache* *flash* *_implementation *_plan *parallel_size "
    "tp_size ep_size *max_length *seq_len* *sequence_length n_positions n_ctx *liger* fuse* "
    "use_fused* *_new_tokens *suppress_tokens *speculative_tokens output_attentions "
    "output_hidden_states output_router_logits output_past return_dict* torchscript use_bfloat16 "
    "bf16 fp16 chunk_size_feed_forward is_decoder do_sample temperature top_k top_p typical_p "
    "min_p *_penalty min_length num_beam* num_return_sequences *ngram_size early_stopping "
    "bad_words_ids remove_invalid_values "
    // These describe the files.
    "_* *version* unsloth* is_llama_config is_qwen2_config *name_or_path *.js_config";

// Tools leave notes of all kinds in config.json. Text or an object under an unknown key counts as a
// note, unless the key has one of these words.
constexpr std::string_view kWordsOfComputation =
    "*_act *act_fn* *activation* *norm* *rope* *rotary* *rotat* *hadamard* *position* *alibi* "
    "*window* *causal* *attention* *attn* *scal* *scor* *gate* *gating* *rout* *softcap* *sink* "
    "act_* *_act_* *nonlin* *glu* *mlp* *ffn* *feed_forward* *feedforward* *moe* *expert* *mixer* "
    "*residual* *layer_type* *block_type*";

// A model without routed experts has no use for these.
constexpr std::string_view kOfRouting = "*expert* *moe* *topk* *top_k_prob *router*";

// Which values of a key leave the model as it is. For any other key, that is 0, false or nothing.
enum class Neutral : uint8_t {
    kOne,
    kZeroOrOne,  // for GGUF's factors, where 0 means unset
    kText,
    kWholeContext,
    kListedLayers,
    kAttentionScale,
    kHeadSize,
    kHeadNorms,
    kScoring,
};

struct Rule {
    std::string_view keys;
    Neutral neutral;
    std::string_view texts = {};
};

// The first rule that lists a key applies.
constexpr Rule kRules[] = {
    {"attention.sliding_window sliding_window attention_chunk_size", Neutral::kWholeContext},
    {"use_sliding_window", Neutral::kListedLayers},
    {"attention.scale attention_multiplier attention_scale softmax_scale",
     Neutral::kAttentionScale},
    {"query_pre_attn_scalar", Neutral::kHeadSize},
    {"attention.qk_norm qk_norm use_qk_norm", Neutral::kHeadNorms},
    {"scoring_func score_func* *router_score_func*", Neutral::kScoring},
    {"embedding_scale residual_scale logit_scale attention.output_scale attention.value_scale "
     "rope.scaling.attn_factor rope.scaling.alpha rope.swa.scaling.factor expert_weights_scale "
     "expert_gating_func expert_group_count expert_group_used_count n_group topk_group num_loops",
     Neutral::kZeroOrOne},
    {"attention.causal causal is_causal attention.rope_pattern no_rope_layers use_rope "
     "ssm.v_head_reordered expert_weights_norm norm_topk_prob moe_router_use_sigmoid "
     "rope.scaling.yarn_ext_factor rope_parameters.extrapolation_factor scale_attn_weights "
     "embedding_multiplier residual_multiplier output_multiplier "
     "*routed_scaling_factor logits_scaling scale_emb input_embedding_scale "
     "interpolate_factor full_attn_mod attention_value_scale use_aux_hidden_state",
     Neutral::kOne},
    {"hidden_act hidden_activation output_gate_type", Neutral::kText, "silu swish"},
    {"normalization_function", Neutral::kText, "rmsnorm"},
    {"mlp_type ffn_type", Neutral::kText, "swiglu silu"},
    {"rope.swa.scaling.type", Neutral::kText, "none default linear"},
    {"position_embedding_type", Neutral::kText, "rope rotary"},
    {"qk_norm_type norm_type", Neutral::kText, "rmsnorm rms_norm"},
    {"markov_head_type", Neutral::kText, "vanilla"},
    {"attention_mode", Neutral::kText, "gqa"},
};

template <class Body>
const Body* first_body(const ModelDescription& model) {
    for (const Layer& layer : model.layers) {
        if (const Body* body = find_body<Body>(layer)) return body;
    }
    return nullptr;
}

// Whether the setting is a number, or a list of numbers, that all pass the test.
template <class Test>
bool all_numbers(const Setting& value, const Test& test) {
    if (const auto* number = std::get_if<double>(&value)) return test(*number);
    const auto* list = std::get_if<std::vector<double>>(&value);
    return list != nullptr && std::ranges::all_of(*list, test);
}

bool equals(const Setting& value, double wanted) {
    // Files round such values to F32, or to a few decimals more.
    return all_numbers(value, [&](double x) { return std::abs(x - wanted) <= 1e-6 * wanted; });
}

bool is_off(const Setting& value) {
    const auto* texts = std::get_if<std::vector<std::string>>(&value);
    return equals(value, 0) || (texts != nullptr && texts->empty());
}

bool is_one_of(const Setting& value, std::string_view texts) {
    const auto* text = std::get_if<std::string>(&value);
    return text != nullptr && is_listed(*text, texts);
}

std::string without_rope_section(std::string_view key) {
    for (const std::string_view section :
         {"rope_parameters.full_attention.", "rope_parameters.sliding_attention."}) {
        if (key.starts_with(section)) return concat("rope_parameters.", key.substr(section.size()));
    }
    return std::string(key);
}

class Judge {
public:
    Judge(const ModelSettings& settings, const ModelDescription& model)
        : settings_(settings),
          context_(model.trained_context),
          attention_(first_body<Attention>(model)),
          routed_(first_body<RoutedFeedForward>(model)) {}

    [[nodiscard]] bool changes_nothing(std::string_view key, const Setting& value) const {
        if (routed_ == nullptr && is_listed(key, kOfRouting)) return true;
        for (const Rule& rule : kRules) {
            if (is_listed(key, rule.keys)) return is_neutral(rule, value);
        }
        if (is_off(value)) return true;
        if (settings_.container() == Container::kGguf) return is_listed(key, kHarmlessInGguf);
        const bool is_numeric = all_numbers(value, [](double) { return true; });
        return is_listed(key, kHarmlessInConfig) ||
               (!is_numeric && !is_listed(key, kWordsOfComputation));
    }

private:
    [[nodiscard]] double head_size() const {
        return attention_ != nullptr ? attention_->head_size
                                     : settings_.count({"attention.key_length_mla", ""}, 1);
    }

    [[nodiscard]] bool is_neutral(const Rule& rule, const Setting& value) const {
        switch (rule.neutral) {
            case Neutral::kOne: return equals(value, 1);
            case Neutral::kZeroOrOne: return is_off(value) || equals(value, 1);
            case Neutral::kText: return is_one_of(value, rule.texts);
            case Neutral::kWholeContext:
                // A folder can also switch its window off, or list no layer that has it.
                return all_numbers(value, [&](double x) { return x <= 0 || x >= context_; }) ||
                       settings_.is_zero({"", "use_sliding_window"}) || settings_.has(kLayerTypes);
            case Neutral::kListedLayers: return is_off(value) || settings_.has(kLayerTypes);
            case Neutral::kAttentionScale:
                return is_off(value) || equals(value, 1 / std::sqrt(head_size()));
            case Neutral::kHeadSize: return equals(value, head_size());
            case Neutral::kHeadNorms:
                return equals(value,
                              attention_ != nullptr && attention_->query_norm != SI_NONE ? 1 : 0);
            case Neutral::kScoring:
                return routed_ == nullptr ||
                       is_one_of(value,
                                 routed_->scoring == SI_SCORING_SIGMOID ? "sigmoid" : "softmax");
        }
        return false;
    }

    const ModelSettings& settings_;
    uint32_t context_;
    const Attention* attention_;
    const RoutedFeedForward* routed_;
};

}  // namespace

void refuse_unread_settings(const ModelSettings& settings, const ModelDescription& model) {
    const Judge judge(settings, model);
    for (const auto& [key, value] : settings.unread()) {
        if (judge.changes_nothing(without_rope_section(key), value)) continue;
        fail(SI_UNSUPPORTED, "setting ", settings.spell({key, key}), " is not supported in a ",
             model.architecture, " model with this value, and ignoring it could change the answers",
             settings.container() == Container::kGguf
                 ? ""
                 : "; if you know that it plays no part, remove it from the model's config");
    }
}

}  // namespace sparkinfer
