#include <cmath>
#include <tuple>

#include "models/twins.h"

using namespace sparkinfer;
using namespace sparkinfer::testing;

namespace {

void check_gguf(const Twins& twins, si_status status, const std::vector<std::string>& words) {
    check_error([&] { (void)twins.from_gguf(); }, status, words);
}

void check_folder(const Twins& twins, si_status status, const std::vector<std::string>& words) {
    check_error([&] { (void)twins.from_folder(); }, status, words);
}

struct BadSetting {
    std::string key, value;
    si_status status;
    std::vector<std::string> words;
};

}  // namespace

TEST_CASE("every tensor is needed, and in its own shape") {
    for (const char* architecture : {"llama", "qwen3moe", "qwen35moe"}) {
        Twins twins(architecture, {.width = 8, .hidden = 8});
        twins.config["tie_word_embeddings"] = "false";
        const auto damage_each = [&](auto& tensors, const auto& check) {
            for (const auto& [name, tensor] : std::map(tensors)) {
                tensors.erase(name);
                if (name != "output.weight")
                    check(twins, SI_BAD_MODEL, {"'" + name + "' is missing"});
                auto& doubled = tensors[name] = tensor;
                doubled.shape[0] *= 2;
                doubled.data += tensor.data;
                check(twins, SI_BAD_MODEL, {"'" + name + "' has the shape"});
                tensors[name] = tensor;
            }
        };
        damage_each(twins.gguf.tensors, check_gguf);
        damage_each(twins.safetensors.tensors, check_folder);
    }
}

TEST_CASE("a misshapen tensor gives both shapes in its container's order") {
    Twins twins("llama");
    twins.gguf.tensors["blk.1.ffn_up.weight"].shape = {128, 48};
    check_gguf(twins, SI_BAD_MODEL, {"[128, 48]", "[64, 96]"});
    twins.safetensors.tensors["model.layers.1.mlp.up_proj.weight"].shape = {48, 128};
    check_folder(twins, SI_BAD_MODEL, {"[48, 128]", "[96, 64]"});
}

TEST_CASE("inconsistent GGUF settings are named") {
    const std::string huge = u32_value(INT32_MAX);
    const BadSetting cases[] = {
        {"attention.head_count",
         u32_value(0),
         SI_BAD_MODEL,
         {"'qwen35moe.attention.head_count' is 0"}},
        {"attention.head_count",
         array_value(5, 1, raw(6)),
         SI_BAD_MODEL,
         {"head_count' has 1 entries"}},
        {"attention.head_count_kv", u32_value(4), SI_BAD_MODEL, {"(6) is not a multiple", "(4)"}},
        {"attention.key_length", huge, SI_BAD_MODEL, {"attn_q.weight' has the shape"}},
        {"attention.value_length", u32_value(8), SI_UNSUPPORTED, {"value_length' (8)"}},
        {"attention.layer_norm_rms_epsilon", f32_value(NAN), SI_BAD_MODEL, {"epsilon' is nan"}},
        {"block_count", u32_value(UINT32_MAX), SI_BAD_MODEL, {"block_count' is 4294967295"}},
        {"block_count", huge, SI_BAD_MODEL, {"above the limit of 1024"}},
        {"block_count", u32_value(1024), SI_BAD_MODEL, {"'blk.2.attn_norm.weight' is missing"}},
        {"block_count", u32_value(1), SI_UNSUPPORTED, {"'blk.1.", "no place"}},
        {"embedding_length",
         string_value("64"),
         SI_BAD_MODEL,
         {"embedding_length' must be a number"}},
        {"expert_count", huge, SI_BAD_MODEL, {"ffn_gate_inp.weight' has the shape"}},
        {"expert_used_count",
         u32_value(4),
         SI_BAD_MODEL,
         {"expert_used_count' (4) exceeds", "(3)"}},
        {"full_attention_interval", u32_value(0), SI_BAD_MODEL, {"interval' is 0"}},
        {"nextn_predict_layers", u32_value(2), SI_BAD_MODEL, {"nextn_predict_layers' (2)"}},
        {"rope.dimension_count", u32_value(18), SI_BAD_MODEL, {"rope.dimension_count"}},
        {"rope.dimension_count", u32_value(3), SI_BAD_MODEL, {"rope.dimension_count"}},
        {"rope.freq_base", f32_value(-1), SI_BAD_MODEL, {"freq_base' is -1"}},
        {"rope.scaling.type", string_value("longrope"), SI_UNSUPPORTED, {"'longrope'"}},
        {"ssm.conv_kernel", u32_value(3), SI_UNSUPPORTED, {"conv_kernel' is 3"}},
        {"ssm.group_count", u32_value(4), SI_BAD_MODEL, {"not a multiple", "group_count' (4)"}},
        {"ssm.inner_size", u32_value(7), SI_BAD_MODEL, {"inner_size' is 7", "48"}},
    };
    for (const BadSetting& bad : cases) {
        Twins twins("qwen35moe");
        twins.set(bad.key, bad.value);
        check_gguf(twins, bad.status, bad.words);
    }
}

TEST_CASE("a config that asks for something else is refused by name") {
    const BadSetting cases[] = {
        {"hidden_size", "null", SI_BAD_MODEL, {"'hidden_size' is missing"}},
        {"hidden_size", "64.5", SI_BAD_MODEL, {"'hidden_size' is 64.5"}},
        {"attention_bias", "true", SI_BAD_MODEL, {"q_proj.bias' is missing"}},
        {"hidden_act", R"("gelu")", SI_UNSUPPORTED, {"'gelu'"}},
        {"use_sliding_window", "true", SI_UNSUPPORTED, {"sliding"}},
        {"layer_types",
         R"(["full_attention", "sliding_attention"])",
         SI_UNSUPPORTED,
         {"'sliding_attention'"}},
        {"quantization_config", R"({"quant_method": "awq"})", SI_UNSUPPORTED, {"'awq'"}},
        {"quantization_config",
         R"({"transform_config": {"a": 1}})",
         SI_UNSUPPORTED,
         {"'transform_config'"}},
        {"rope_scaling", R"({"rope_type": "dynamic"})", SI_UNSUPPORTED, {"'dynamic'"}},
        {"rope_scaling", "[]", SI_BAD_MODEL, {"'rope_scaling' must be an object"}},
    };
    for (const BadSetting& bad : cases) {
        Twins twins("qwen3");
        twins.config[bad.key] = bad.value;
        check_folder(twins, bad.status, bad.words);
    }
}

TEST_CASE("an unsupported architecture or type is named") {
    Twins twins("llama");
    twins.gguf.tensors["output.weight"] = {{256}, 35, std::string(66, '\0')};
    check_gguf(twins, SI_UNSUPPORTED, {"'output.weight'", "'TQ2_0'"});
    const std::tuple<uint32_t, const char*, size_t> newer[] = {
        {31, "'Q4_0_4_4'", 144}, {41, "'Q1_0'", 36}, {42, "'Q2_0'", 72}, {43, "'F8_E4M3'", 256}};
    for (const auto& [number, name, bytes] : newer) {
        twins.gguf.tensors["output.weight"] = {{256}, number, std::string(bytes, '\0')};
        check_gguf(twins, SI_UNSUPPORTED, {"'output.weight'", name});
    }
    twins.safetensors.tensors["lm_head.weight"].type = "F8_E5M2";
    check_folder(twins, SI_UNSUPPORTED, {"'lm_head.weight'", "'F8_E5M2'"});
    twins.set("expert_count", u32_value(8));
    check_gguf(twins, SI_UNSUPPORTED, {"Mixtral"});
    twins.gguf.keys["general.architecture"] = string_value("mamba");
    check_gguf(twins, SI_UNSUPPORTED, {"'mamba'", "qwen35moe"});
    twins.class_name = "GPT2LMHeadModel";
    check_folder(twins, SI_UNSUPPORTED, {"'GPT2LMHeadModel'"});
}

TEST_CASE("a tensor that the architecture would ignore is an error") {
    Twins twins("llama");
    twins.gguf.tensors["blk.0.attn_sinks.weight"] = {{1}, SI_TYPE_F32, raw(2.0F)};
    check_gguf(twins, SI_UNSUPPORTED, {"'blk.0.attn_sinks.weight'"});
    twins.safetensors.tensors["lm_head.bias"] = {{1}, "F32", raw(2.0F)};
    check_folder(twins, SI_UNSUPPORTED, {"'lm_head.bias'"});
}

TEST_CASE("a vocabulary opens, but has no layers to describe") {
    Twins twins("llama");
    twins.gguf.tensors.clear();
    const ModelSource source(twins.folder.write("vocabulary.gguf", twins.gguf.bytes()));
    CHECK(source.architecture() == "llama");
    CHECK(source.metadata()->length("tokenizer.ggml.tokens") == Twins::kVocabulary);
    check_error([&] { (void)source.describe(); }, SI_BAD_MODEL, {"no tensors"});
    check_error([] { ModelSource{testing::Scratch().path()}; }, SI_BAD_MODEL, {"no config.json"});
}

TEST_CASE("a value that cannot be quantised names its tensor") {
    Twins twins("llama");
    twins.gguf.tensors["output.weight"].data.replace(400, 4, raw(NAN));
    const ModelDescription model = twins.from_gguf(SI_TYPE_Q8_0);
    check_error([&] { (void)model.weights.read(model.head); }, SI_BAD_MODEL,
                {"'output.weight'", "not finite"});
}
