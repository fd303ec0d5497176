// The scaled tables are those of Transformers 5.27 for a head of 16 values and a base of 10,000.
#include "models/twins.h"

using namespace sparkinfer;
using namespace sparkinfer::testing;

namespace {

const std::vector<float> kPlain = {1,    0.3162278,   0.1,   0.03162278,
                                   0.01, 0.003162278, 0.001, 0.0003162278};

void check_rope(const ModelDescription& model, const std::vector<float>& expected, float scale,
                float divisor = 1) {
    const auto& attention = std::get<Attention>(model.layers[1][0].body);
    const std::vector<float> frequencies = values_of(model, attention.frequencies);
    REQUIRE(frequencies.size() == expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
        CHECK(frequencies[i] * divisor / expected[i] == doctest::Approx(1).epsilon(1e-6));
    }
    CHECK(attention.rope_scale == doctest::Approx(scale));
}

struct DefaultBase : Twins {
    DefaultBase() : Twins("llama") {
        config.erase("rope_theta");
        gguf.keys.erase("llama.rope.freq_base");
    }
};

}  // namespace

TEST_CASE_FIXTURE(DefaultBase, "RoPE without scaling, and with linear scaling") {
    check_rope(from_gguf(), kPlain, 1);
    check_rope(from_folder(), kPlain, 1);
    set("rope.scaling.factor", f32_value(4));
    config["rope_scaling"] = R"({"type": "linear", "factor": 4})";
    check_rope(from_gguf(), kPlain, 1, 4);
    check_rope(from_folder(), kPlain, 1, 4);
    set("rope.scaling.type", string_value("none"));
    set("rope.scaling.attn_factor", f32_value(2));
    check_rope(from_gguf(), kPlain, 2);
}

TEST_CASE_FIXTURE(DefaultBase, "RoPE as Llama 3 scales it") {
    const std::vector<float> expected = {1,       0.3162278,    0.1,      0.01849668,
                                         0.00125, 0.0003952847, 0.000125, 3.952847e-05};
    config["rope_scaling"] = R"({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
        "high_freq_factor": 4, "original_max_position_embeddings": 512})";
    check_rope(from_folder(), expected, 1);
    std::vector<float> divisors = {1, 1, 1, kPlain[3] / expected[3], 8, 8, 8, 8};
    gguf.tensors["rope_freqs.weight"] = {{8}, SI_TYPE_F32, raw(divisors)};
    check_rope(from_gguf(), expected, 1);
    divisors[2] = 0;
    gguf.tensors["rope_freqs.weight"].data = raw(divisors);
    check_error([&] { (void)from_gguf(); }, SI_BAD_MODEL, {"rope_freqs", "not finite"});
}

TEST_CASE_FIXTURE(DefaultBase, "RoPE as YaRN scales it") {
    const std::vector<float> expected = {1,      0.2569351,    0.0625,  0.01383497,
                                         0.0025, 0.0007905695, 0.00025, 7.905695e-05};
    set("rope.scaling.type", string_value("yarn"));
    set("rope.scaling.factor", f32_value(4));
    set("rope.scaling.original_context_length", u32_value(512));
    check_rope(from_gguf(), expected, 1.1386294);
    const std::string yarn =
        R"({"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 512)";
    config["max_position_embeddings"] = "2048";
    config["rope_parameters"] = R"({"rope_type": "yarn", "original_max_position_embeddings": 512})";
    check_rope(from_folder(), expected, 1.138629F);
    config["rope_parameters"] = yarn + "}";
    check_rope(from_folder(), expected, 1.1386294);
    config["rope_parameters"] =
        yarn + R"(, "beta_fast": 8, "beta_slow": 2, "truncate": false, "attention_factor": 1.5})";
    const std::vector<float> uncut = {1,      0.3162278,    0.1,     0.01224132,
                                      0.0025, 0.0007905695, 0.00025, 7.905695e-05};
    check_rope(from_folder(), uncut, 1.5);
    set("rope.scaling.yarn_beta_fast", f32_value(8));
    set("rope.scaling.yarn_beta_slow", f32_value(2));
    set("rope.scaling.yarn_truncate", u32_value(0));
    check_rope(from_gguf(), uncut, 1.1386294);
    set("rope.scaling.attn_factor", f32_value(2));
    check_rope(from_gguf(), uncut, 2 * 1.1386294F);
    for (const float scale : {1.5F, 1.0F}) {
        set("rope.scaling.yarn_attn_factor", f32_value(scale));
        check_rope(from_gguf(), uncut, scale);
    }
    // This is what conversion makes of the `attn_factor` that Transformers ignores.
    set("rope.scaling.attn_factor", f32_value(1));
    set("rope.scaling.yarn_attn_factor", f32_value(0.87824886F));
    check_rope(from_gguf(), uncut, 1.1386294);
    config["rope_parameters"] = R"({"rope_type": "yarn", "factor": 4})";
    config["original_max_position_embeddings"] = "512";
    check_rope(from_folder(), expected, 1.1386294);
}
