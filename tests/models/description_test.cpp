#include <algorithm>
#include <set>

#include "blocks/blocks.h"
#include "models/twins.h"

using namespace sparkinfer;
using namespace sparkinfer::testing;

namespace {

// Everything that decides a model's logits, in an order of its own.
class Flattened {
public:
    explicit Flattened(const ModelDescription& model) : model_(model) {
        numbers(model.width, model.vocabulary_size, model.trained_context, model.epsilon);
        weights(model.embedding, model.output_norm, model.head);
        for (const Layer& layer : model.layers) {
            for (const Block& block : layer) {
                weights(block.norm, block.norm_after);
                std::visit([this](const auto& body) { add(body); }, block.body);
            }
        }
        CHECK(used_.size() == model.weights.entries().size());
    }

    void check_equal(const Flattened& other) const {
        REQUIRE(parts_.size() == other.parts_.size());
        for (size_t i = 0; i < parts_.size(); ++i) {
            CHECK_MESSAGE((parts_[i].second == other.parts_[i].second), parts_[i].first);
        }
    }

private:
    void numbers(auto... values) { parts_.push_back({"numbers", {static_cast<float>(values)...}}); }

    void weight(int32_t index) {
        if (index == SI_NONE) return numbers(SI_NONE);
        used_.insert(index);
        const si_weight& entry = model_.weights[index];
        numbers(entry.role, entry.columns, entry.rows, entry.slabs);
        parts_.emplace_back(entry.name, values_of(model_, index));
    }
    void weight(const Linear& linear) { weights(linear.weight, linear.bias); }
    void weights(const auto&... each) { (weight(each), ...); }

    // Puts the rows of adjacent pairs in NeoX order.
    void rotated(int32_t index, const Attention& attention) {
        weight(index);
        if (index == SI_NONE || attention.rope_pairing == SI_ROPE_NEOX) return;
        const si_weight& entry = model_.weights[index];
        const size_t run = entry.role == SI_WEIGHT_MATRIX ? entry.columns : 1;
        const std::vector<float> adjacent = parts_.back().second;
        for (size_t row = 0; row < adjacent.size() / run; ++row) {
            const size_t place = row % attention.head_size;
            const size_t to = row - place + place / 2 + place % 2 * attention.head_size / 2;
            std::copy_n(&adjacent[row * run], run, &parts_.back().second[to * run]);
        }
    }

    void add(const Attention& part) {
        numbers(part.heads, part.kv_heads, part.head_size, part.gated, part.rope_size,
                part.rope_scale);
        for (const int32_t index :
             {part.query.weight, part.query.bias, part.key.weight, part.key.bias}) {
            rotated(index, part);
        }
        weights(part.value, part.output, part.query_norm, part.key_norm, part.frequencies);
    }

    void add(const DeltaRule& part) {
        numbers(part.key_heads, part.value_heads, part.head_size);
        weights(part.mixed, part.gate, part.alpha, part.beta, part.output, part.conv,
                part.decay_rate, part.decay_bias, part.norm);
    }

    static void add(const auto& /*part*/) { FAIL("no twins have this kind of block"); }

    void add(const DenseFeedForward& part) { weights(part.gate, part.up, part.down); }

    void add(const RoutedFeedForward& part) {
        numbers(part.expert_count, part.experts_used, part.normalise);
        weights(part.router, part.shared_gate);
        add(part.experts);
        if (part.shared) add(*part.shared);
    }

    const ModelDescription& model_;
    std::set<int32_t> used_;
    std::vector<std::pair<std::string, std::vector<float>>> parts_;
};

void check_alike(const ModelDescription& a, const ModelDescription& b) {
    CHECK(a.architecture == b.architecture);
    Flattened(a).check_equal(Flattened(b));
}

// Joins the tensors named prefix + part + suffix, slab by slab.
void fuse(GgufWriter& gguf, const std::string& prefix, const std::vector<std::string>& parts,
          const std::string& suffix, const std::string& fused_part, GgufWriter::Tensor fused,
          size_t slabs) {
    for (size_t slab = 0; slab < slabs; ++slab) {
        for (const std::string& part : parts) {
            const std::string& data = gguf.tensors.at(prefix + part + suffix).data;
            fused.data += data.substr(slab * data.size() / slabs, data.size() / slabs);
        }
    }
    for (const std::string& part : parts) gguf.tensors.erase(prefix + part + suffix);
    gguf.tensors[prefix + fused_part + suffix] = fused;
}

}  // namespace

TEST_CASE("a folder and its GGUF twin describe the same model") {
    const std::pair<std::string, TwinOptions> cases[] = {
        {"llama", {}},
        {"llama", {.biases = true}},
        {"qwen3", {}},
        {"qwen3moe", {}},
        {"qwen3moe", {.fused_experts = true}},
        {"qwen35", {}},
        {"qwen35", {.multimodal = true}},
        {"qwen35moe", {}},
        {"qwen35moe", {.fused_experts = true, .multimodal = true}}};
    for (const auto& entry : cases) {
        INFO(entry.first);
        const Twins twins(entry.first, entry.second);
        check_alike(twins.from_folder(), twins.from_gguf());
        check_alike(twins.from_folder(SI_TYPE_Q8_0), twins.from_gguf(SI_TYPE_Q8_0));
    }
}

TEST_CASE("weights can be mapped, unless their offset is odd") {
    Twins twins("llama");
    const ModelDescription aligned = twins.from_folder();
    CHECK(aligned.weights[aligned.embedding].type == SI_TYPE_BF16);
    CHECK(aligned.weights.stored_whole(aligned.embedding));
    twins.safetensors.misalignment = 1;
    const ModelDescription odd = twins.from_folder();
    CHECK(!odd.weights.stored_whole(odd.embedding));
    check_alike(aligned, odd);
}

TEST_CASE("fused GGUF tensors equal their parts") {
    Twins llama("llama", {.biases = true});
    const ModelDescription separate = llama.from_gguf();
    const uint64_t rows = (Twins::kHeads + 2 * Twins::kKvHeads) * Twins::kHeadSize;
    fuse(llama.gguf, "blk.1.attn_", {"q", "k", "v"}, ".weight", "qkv",
         {{64, rows}, SI_TYPE_F32, ""}, 1);
    check_alike(llama.from_gguf(), separate);
    fuse(llama.gguf, "blk.1.attn_", {"q", "k", "v"}, ".bias", "qkv", {{rows}, SI_TYPE_F32, ""}, 1);
    const ModelDescription fused = llama.from_gguf();
    check_alike(fused, separate);
    CHECK(fused.weights.stored_whole(std::get<Attention>(fused.layers[1][0].body).value.weight));

    Twins routed("qwen35moe");
    fuse(routed.gguf, "blk.0.ffn_", {"gate", "up"}, "_exps.weight", "gate_up",
         {{64, 2 * Twins::kExpertHidden, Twins::kExperts}, SI_TYPE_F32, ""}, Twins::kExperts);
    check_alike(routed.from_gguf(), routed.from_folder());
}

TEST_CASE("a tied head is the embedding") {
    Twins twins("qwen3");
    const auto is_tied = [](const ModelDescription& model) {
        return model.head == model.embedding;
    };
    auto& tensors = twins.safetensors.tensors;
    CHECK(!is_tied(twins.from_gguf()));
    twins.gguf.tensors.erase("output.weight");
    CHECK(is_tied(twins.from_gguf()));
    twins.config["tie_word_embeddings"] = "true";
    CHECK(!is_tied(twins.from_folder()));
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"];
    CHECK(is_tied(twins.from_folder()));
    tensors.erase("lm_head.weight");
    check_alike(twins.from_folder(), twins.from_gguf());
    twins.config["tie_word_embeddings"] = "false";
    check_error([&] { (void)twins.from_folder(); }, SI_BAD_MODEL, {"'lm_head.weight' is missing"});
}

TEST_CASE("drafter blocks and vision towers are skipped, whatever their type") {
    Twins twins("qwen35", {.multimodal = true});
    const ModelDescription plain = twins.from_gguf();
    twins.set("block_count", u32_value(3));
    twins.set("nextn_predict_layers", u32_value(1));
    twins.gguf.tensors["blk.2.nextn.eh_proj.weight"] = {{256}, 35, std::string(66, '\0')};
    twins.safetensors.tensors["mtp.fc.weight"] = {{2}, "F8_E4M3", "ab"};
    twins.safetensors.tensors["model.visual.patch_embed.proj.weight"] = {
        {1, 1, 1, 1, 1}, "BF16", "ab"};
    check_alike(twins.from_gguf(), plain);
    check_alike(twins.from_folder(), plain);
}

TEST_CASE("settings may be lists, or have newer names") {
    Twins twins("qwen35moe");
    const ModelDescription plain = twins.from_gguf();
    twins.set("full_attention_interval", u32_value(4));
    twins.set("attention.recurrent_layers", array_value(7, 2, raw(true) + raw(false)));
    twins.set("attention.head_count", array_value(5, 2, raw(0) + raw(6)));
    twins.set("attention.head_count_kv", array_value(5, 2, raw(0) + raw(2)));
    check_alike(twins.from_gguf(), plain);
    twins.config.erase("rope_theta");
    twins.config["rope_parameters"] =
        R"({"rope_type": "default", "rope_theta": 50000, "partial_rotary_factor": 0.25, "mrope_section": [1, 1, 0]})";
    twins.config["num_local_experts"] = twins.config.extract("num_experts").mapped();
    twins.config.erase("layer_types");
    twins.config["full_attention_interval"] = "2";
    check_alike(twins.from_folder(), plain);
}

TEST_CASE("norm_topk_prob is off unless the config turns it on") {
    Twins twins("qwen3moe");
    twins.config.erase("norm_topk_prob");
    CHECK(!std::get<RoutedFeedForward>(twins.from_folder().layers[0][1].body).normalise);
}

TEST_CASE("quantising while loading picks a type by width, and says when it differs") {
    Twins twins("qwen35moe", {.width = 256, .hidden = 40});
    const ModelDescription model = twins.from_folder(SI_TYPE_Q4_K);
    const auto& rule = std::get<DeltaRule>(model.layers[0][0].body);
    const auto& routed = std::get<RoutedFeedForward>(model.layers[0][1].body);
    const auto check = [](const ModelDescription& of, int32_t weight, si_type type,
                          const std::string& note) {
        CHECK(of.weights[weight].type == type);
        const auto found = std::ranges::find(of.weights.notes(), weight, &WeightNote::weight);
        CHECK((found == of.weights.notes().end() ? "" : found->reason) == note);
    };
    check(model, model.embedding, SI_TYPE_Q4_K, "");
    check(model, routed.experts.gate.weight, SI_TYPE_Q4_K, "");
    check(model, routed.experts.down.weight, SI_TYPE_Q8_0,
          "its width of 32 is not a multiple of 256, so it takes Q8_0");
    check(model, routed.shared->down.weight, SI_TYPE_BF16,
          "its width of 40 is not a multiple of 32, so it stays BF16");
    for (const Linear& precise : {routed.router, routed.shared_gate, rule.alpha, rule.beta}) {
        check(model, precise.weight, SI_TYPE_F32, "");
    }

    twins.gguf.tensors["output.weight"] = {
        {256, Twins::kVocabulary}, SI_TYPE_Q6_K, std::string(210 * Twins::kVocabulary, '\0')};
    const ModelDescription stored = twins.from_gguf(SI_TYPE_Q4_K);
    check(stored, stored.head, SI_TYPE_Q6_K, "it is already quantised, so it stays Q6_K");
    CHECK(stored.weights.stored_whole(stored.head));
}

TEST_CASE("a weight of many tasks equals its values quantised in one go") {
    const Twins twins("llama", {.width = 256, .hidden = 1500});
    const ModelDescription plain = twins.from_folder();
    const ModelDescription quantised = twins.from_folder(SI_TYPE_Q4_K);
    const int32_t up = std::get<DenseFeedForward>(plain.layers[1][1].body).up.weight;
    const std::vector<float> values = values_of(plain, up);
    std::vector<uint8_t> expected(row_bytes(SI_TYPE_Q4_K, values.size()));
    quantise_row(SI_TYPE_Q4_K, values.data(), expected.data(), values.size());
    CHECK(std::ranges::equal(quantised.weights.read(up), expected));
}

TEST_CASE("a dense Llama or Qwen3 folder may ask for GELU") {
    for (const char* architecture : {"llama", "qwen3"}) {
        Twins twins(architecture);
        const auto function = [&] {
            return find_body<DenseFeedForward>(twins.from_folder().layers[0])->activation.gating;
        };
        CHECK(function() == SI_GATING_SILU);
        twins.config["hidden_act"] = R"("gelu_pytorch_tanh")";
        CHECK(function() == SI_GATING_GELU);
    }
}
