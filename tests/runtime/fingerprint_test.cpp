#include "runtime/fingerprint.h"

#include <doctest/doctest.h>

#include <set>

namespace sparkinfer {

TEST_CASE("each setting that changes a result changes the settings' hash") {
    ModelDescription model = ModelSource(TINY_MODELS "qwen35moe.gguf").describe();
    auto& attention = std::get<Attention>(model.layers[3][0].body);
    auto& rule = std::get<DeltaRule>(model.layers[0][0].body);
    auto& routed = std::get<RoutedFeedForward>(model.layers[0][1].body);
    std::set<uint64_t> seen = {hash_settings(model)};
    const auto is_new = [&] { return seen.insert(hash_settings(model)).second; };
    for (uint32_t* count : {&attention.heads, &attention.kv_heads, &attention.head_size,
                            &attention.rope_size, &attention.window, &rule.key_heads,
                            &rule.value_heads, &rule.head_size, &routed.experts_used}) {
        ++*count;
        CHECK(is_new());
    }
    for (bool* flag : {&attention.gated, &attention.sees_block, &routed.normalise}) {
        *flag = !*flag;
        CHECK(is_new());
    }
    for (float* value :
         {&model.epsilon, &model.embedding_scale, &model.logit_cap, &model.layers[1][0].scale,
          &attention.rope_scale, &routed.scale, &routed.experts.activation.gate_limit,
          &routed.shared.value().activation.up_limit}) {
        *value += 1;
        CHECK(is_new());
    }
    model.layers[2][1].scores = model.output_norm;
    CHECK(is_new());
    model.layers[1][0].sets_stream_aside = true;
    CHECK(is_new());
    routed.scoring = SI_SCORING_SIGMOID;
    CHECK(is_new());
    attention.frequencies = model.output_norm;
    CHECK(is_new());
}

TEST_CASE("a model's settings keep the hash that its saved chats hold") {
    const std::pair<std::string, uint64_t> saved[] = {
        {"llama", 0x9a009decc2703058},  {"qwen3moe", 0x7db329acb99f08ba},
        {"qwen35", 0xefed7ff98abe632c}, {"qwen35moe", 0x9054324c5fc8eadd},
        {"laguna", 0x55b3e044cf58f566}, {"kimi-k3", 0x0ebc400748d37295}};
    for (const auto& [name, hash] : saved)
        CHECK(hash_settings(ModelSource(TINY_MODELS + name + ".gguf").describe()) == hash);
}

}  // namespace sparkinfer
