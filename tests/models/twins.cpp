#include "models/twins.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "blocks/blocks.h"

namespace sparkinfer::testing {
namespace {

using Values = std::vector<float>;
using Extents = std::vector<uint64_t>;  // slowest first
using Conversion = std::function<Values(Values)>;

// In each period of `values`, views what follows `skip` as [outer, inner, run] and swaps the first
// two axes.
Conversion swap_axes(size_t skip, size_t outer, size_t inner, size_t run) {
    return [=](const Values& values) {
        Values result = values;
        for (size_t base = skip; base < values.size(); base += skip + outer * inner * run) {
            for (size_t i = 0; i < outer; ++i) {
                for (size_t j = 0; j < inner; ++j) {
                    std::copy_n(&values[base + (i * inner + j) * run], run,
                                &result[base + (j * outer + i) * run]);
                }
            }
        }
        return result;
    };
}

class Maker {
public:
    explicit Maker(Twins& twins)
        : twins_(twins),
          width_(twins.options.width),
          hybrid_(twins.architecture.starts_with("qwen35")) {}

    void make() {
        const std::string root = twins_.options.multimodal ? "model.language_model." : "model.";
        tensor("lm_head.weight", "output.weight", {Twins::kVocabulary, width_});
        folder_prefix_ = root;
        tensor("embed_tokens.weight", "token_embd.weight", {Twins::kVocabulary, width_});
        norm("norm", "output_norm", width_);
        for (uint64_t layer = 0; layer < Twins::kLayers; ++layer) {
            folder_prefix_ = concat(root, "layers.", layer, ".");
            gguf_prefix_ = concat("blk.", layer, ".");
            norm("input_layernorm", "attn_norm", width_);
            norm("post_attention_layernorm", hybrid_ ? "post_attention_norm" : "ffn_norm", width_);
            hybrid_&& layer == 0 ? delta_rule() : attention();
            twins_.architecture.ends_with("moe") ? experts()
                                                 : dense("mlp.", "", twins_.options.hidden);
        }
    }

private:
    Values draw(uint64_t count) {
        Values values(count);
        for (float& value : values) value = bf16_to_f32(f32_to_bf16(normal_(random_)));
        return values;
    }

    void to_folder(const std::string& name, const Extents& shape, const Values& values) {
        std::string data;
        for (const float value : values) data += raw(f32_to_bf16(value));
        twins_.safetensors.tensors[folder_prefix_ + name] = {shape, "BF16", data};
    }

    void to_gguf(const std::string& name, Extents shape, const Values& values) {
        std::erase(shape, 1);
        std::ranges::reverse(shape);
        twins_.gguf.tensors[gguf_prefix_ + name] = {shape, SI_TYPE_F32, raw(values)};
    }

    void tensor(const std::string& name, const std::string& gguf_name, const Extents& shape,
                const Conversion& convert = {}) {
        uint64_t count = 1;
        for (const uint64_t extent : shape) count *= extent;
        const Values values = draw(count);
        to_folder(name, shape, values);
        to_gguf(gguf_name, shape, convert ? convert(values) : values);
    }

    void norm(const std::string& name, const std::string& gguf_name, uint64_t size) {
        tensor(name + ".weight", gguf_name + ".weight", {size}, [this](Values values) {
            for (float& value : values) value += hybrid_ ? 1 : 0;
            return values;
        });
    }

    void linear(const std::string& name, const std::string& gguf_name, uint64_t rows,
                uint64_t columns, bool pairs_rows = false) {
        const auto convert = [&](uint64_t run) {
            return pairs_rows ? swap_axes(0, 2, Twins::kHeadSize / 2, run) : Conversion();
        };
        tensor(name + ".weight", gguf_name + ".weight", {rows, columns}, convert(columns));
        if (twins_.options.biases) tensor(name + ".bias", gguf_name + ".bias", {rows}, convert(1));
    }

    void attention() {
        const bool llama = twins_.architecture == "llama";
        const uint64_t inner = Twins::kHeads * Twins::kHeadSize;
        linear("self_attn.q_proj", "attn_q", hybrid_ ? 2 * inner : inner, width_, llama);
        linear("self_attn.k_proj", "attn_k", Twins::kKvHeads * Twins::kHeadSize, width_, llama);
        linear("self_attn.v_proj", "attn_v", Twins::kKvHeads * Twins::kHeadSize, width_);
        linear("self_attn.o_proj", "attn_output", width_, inner);
        if (llama) return;
        norm("self_attn.q_norm", "attn_q_norm", Twins::kHeadSize);
        norm("self_attn.k_norm", "attn_k_norm", Twins::kHeadSize);
    }

    void delta_rule() {
        const uint64_t size = Twins::kStateSize;
        const uint64_t heads = Twins::kValueHeads;
        const uint64_t keys = 2 * Twins::kKeyHeads * size;
        const uint64_t channels = keys + heads * size;
        const auto deal = [&](size_t skip, size_t run) {
            return swap_axes(skip, Twins::kKeyHeads, heads / Twins::kKeyHeads, run);
        };
        const std::string in = "linear_attn.in_proj_";
        tensor(in + "qkv.weight", "attn_qkv.weight", {channels, width_},
               deal(keys * width_, size * width_));
        tensor(in + "z.weight", "attn_gate.weight", {heads * size, width_}, deal(0, size * width_));
        tensor(in + "a.weight", "ssm_alpha.weight", {heads, width_}, deal(0, width_));
        tensor(in + "b.weight", "ssm_beta.weight", {heads, width_}, deal(0, width_));
        tensor("linear_attn.out_proj.weight", "ssm_out.weight", {width_, heads * size},
               deal(0, size));
        tensor("linear_attn.conv1d.weight", "ssm_conv1d.weight", {channels, 1, 4},
               deal(4 * keys, 4 * size));
        tensor("linear_attn.dt_bias", "ssm_dt.bias", {heads}, deal(0, 1));
        tensor("linear_attn.norm.weight", "ssm_norm.weight", {size});
        tensor("linear_attn.A_log", "ssm_a", {heads}, [&](Values values) {
            for (float& value : values) value = -std::exp(value);
            return deal(0, 1)(values);
        });
    }

    void dense(const std::string& prefix, const std::string& gguf_suffix, uint64_t hidden) {
        linear(prefix + "gate_proj", "ffn_gate" + gguf_suffix, hidden, width_);
        linear(prefix + "up_proj", "ffn_up" + gguf_suffix, hidden, width_);
        linear(prefix + "down_proj", "ffn_down" + gguf_suffix, width_, hidden);
    }

    void experts() {
        const uint64_t count = Twins::kExperts;
        const uint64_t hidden = Twins::kExpertHidden;
        std::map<std::string, Values> stacks;
        for (const std::string part : {"gate", "up", "down"}) {
            const Extents shape =
                part == "down" ? Extents{width_, hidden} : Extents{hidden, width_};
            for (uint64_t expert = 0; expert < count; ++expert) {
                const Values values = draw(hidden * width_);
                stacks[part].insert(stacks[part].end(), values.begin(), values.end());
                if (twins_.options.fused_experts) continue;
                to_folder(concat("mlp.experts.", expert, ".", part, "_proj.weight"), shape, values);
            }
            to_gguf("ffn_" + part + "_exps.weight", {count, shape[0], shape[1]}, stacks[part]);
        }
        if (twins_.options.fused_experts) {
            Values both = stacks["gate"];
            both.insert(both.end(), stacks["up"].begin(), stacks["up"].end());
            to_folder("mlp.experts.gate_up_proj", {count, 2 * hidden, width_},
                      swap_axes(0, 2, count, hidden * width_)(both));
            to_folder("mlp.experts.down_proj", {count, width_, hidden}, stacks["down"]);
        }
        tensor("mlp.gate.weight", "ffn_gate_inp.weight", {count, width_});
        if (!hybrid_) return;
        dense("mlp.shared_expert.", "_shexp", twins_.options.hidden);
        tensor("mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight", {1, width_});
    }

    Twins& twins_;
    uint64_t width_;
    bool hybrid_;
    std::string folder_prefix_, gguf_prefix_;
    std::mt19937 random_;
    std::normal_distribution<float> normal_;
};

}  // namespace

Twins::Twins(const std::string& architecture_name, const TwinOptions& twin_options)
    : architecture(architecture_name), options(twin_options) {
    const std::map<std::string, std::string> classes = {{"llama", "Llama"},
                                                        {"qwen3", "Qwen3"},
                                                        {"qwen3moe", "Qwen3Moe"},
                                                        {"qwen35", "Qwen3_5"},
                                                        {"qwen35moe", "Qwen3_5Moe"}};
    class_name = classes.at(architecture) +
                 (options.multimodal ? "ForConditionalGeneration" : "ForCausalLM");
    const auto count = [this](const std::string& gguf_key, const std::string& key, uint64_t value) {
        set(gguf_key, u32_value(value));
        config[key] = std::to_string(value);
    };
    gguf.keys["general.architecture"] = string_value(architecture);
    gguf.keys["tokenizer.ggml.tokens"] =
        array_value(8, kVocabulary, std::string(8 * kVocabulary, '\0'));
    config["vocab_size"] = std::to_string(kVocabulary);
    count("block_count", "num_hidden_layers", kLayers);
    count("context_length", "max_position_embeddings", 2048);
    count("embedding_length", "hidden_size", options.width);
    count("feed_forward_length", "intermediate_size", options.hidden);
    count("attention.head_count", "num_attention_heads", kHeads);
    count("attention.head_count_kv", "num_key_value_heads", kKvHeads);
    count("attention.key_length", "head_dim", kHeadSize);
    set("attention.layer_norm_rms_epsilon", f32_value(1e-5F));
    config["rms_norm_eps"] = "1e-5";
    set("rope.freq_base", f32_value(5e4));
    config["rope_theta"] = "5e4";
    config["rope_scaling"] = "null";
    if (architecture.ends_with("moe")) {
        count("expert_count", "num_experts", kExperts);
        count("expert_used_count", "num_experts_per_tok", 2);
        count("expert_feed_forward_length", "moe_intermediate_size", kExpertHidden);
        count("expert_shared_feed_forward_length", "shared_expert_intermediate_size",
              options.hidden);
        config["norm_topk_prob"] = "true";
    }
    if (architecture.starts_with("qwen35")) {
        count("ssm.group_count", "linear_num_key_heads", kKeyHeads);
        count("ssm.time_step_rank", "linear_num_value_heads", kValueHeads);
        count("ssm.state_size", "linear_key_head_dim", kStateSize);
        count("ssm.conv_kernel", "linear_conv_kernel_dim", 4);
        set("full_attention_interval", u32_value(2));
        config["layer_types"] = R"(["linear_attention", "full_attention"])";
        set("rope.dimension_count", u32_value(kHeadSize / 4));
    }
    Maker(*this).make();
}

ModelDescription Twins::from_gguf(std::optional<si_type> quantise) const {
    return ModelSource(folder.write("twin.gguf", gguf.bytes())).describe(quantise);
}

ModelDescription Twins::from_folder(std::optional<si_type> quantise) const {
    std::string members;
    for (const auto& [key, value] : config)
        members += concat(members.empty() ? "\"" : ",\n\"", key, "\": ", value);
    if (options.multimodal) members = concat("\"text_config\": {", members, "}");
    folder.write("config.json",
                 concat(R"({"architectures": [")", class_name, "\"], ", members, "}"));
    folder.write("model.safetensors", safetensors.bytes());
    return ModelSource(folder.path()).describe(quantise);
}

std::vector<float> values_of(const ModelDescription& model, int32_t weight) {
    if (weight == SI_NONE) return {};
    const si_weight& entry = model.weights[weight];
    const std::vector<uint8_t> bytes = model.weights.read(weight);
    if (entry.role == SI_WEIGHT_VECTOR) CHECK((entry.type == SI_TYPE_F32 && entry.rows == 1));
    std::vector<float> values(uint64_t{entry.columns} * entry.rows * entry.slabs, NAN);
    dequantise_row(entry.type, bytes.data(), values.data(), values.size());
    return values;
}

}  // namespace sparkinfer::testing
