#include "conformance/cases/head.h"

#include <algorithm>

#include "blocks/blocks.h"
#include "conformance/token_judge.h"

namespace sparkinfer::conformance {
namespace {

constexpr uint32_t kWidth = 32;

}  // namespace

si_sampler sampler_of(std::string_view name) {
    return std::ranges::find(kSettings, name, &Setting::name)->sampler;
}

std::vector<si_sampler> every_sampler() {
    std::vector<si_sampler> samplers;
    for (const Setting& setting : kSettings) samplers.push_back(setting.sampler);
    return samplers;
}

void fill_bias(Random& random, std::span<float> bias) {
    for (size_t i = 0; i < bias.size(); ++i)
        bias[i] = i < kCommonTokens ? 4 : random.between(-1, 1);
}

void add_head(Sketch& plan, const Head& head) {
    const int32_t matrix = plan.matrix("head", head.type, kWidth, head.vocabulary);
    if (head.period != 0) {
        std::vector<std::byte>& data = plan.weight(matrix).data;
        const size_t period = head.period * row_bytes(head.type, kWidth);
        for (size_t i = period; i < data.size(); ++i) data[i] = data[i - period];
    }
    const int32_t hidden = head.tied ? plan.value(SI_VALUE_F32, kWidth) : plan.input("x", kWidth);
    if (head.tied) plan.add(SI_OP_EMBED).embed = {matrix, hidden};

    plan.begin_head();
    const bool packs = is_quantised(head.type);
    const int32_t normalised = plan.value(plan.input_kind(head.type), kWidth);
    const int32_t norm = plan.vector("norm", kWidth, fill_between(0.5F, 1.5F));
    plan.add(SI_OP_NORM).norm = {hidden, norm, packs ? SI_NONE : normalised,
                                 packs ? normalised : SI_NONE, 1e-6F};
    const int32_t bias = head.bias ? plan.vector("bias", head.vocabulary, head.bias) : SI_NONE;
    const int32_t logits = plan.value(SI_VALUE_F32, head.vocabulary);
    plan.add_matmul({{{matrix, bias, normalised}, kNoProduct, SI_NONE, logits}});
    plan.add(SI_OP_SAMPLE).sample = {logits};
}

void with_head(Suite& suite, const std::string& name, const Head& head,
               const std::function<std::string(const Network&)>& body) {
    suite.check("sample/" + name, [&] {
        Network network(suite.traits, [&](Sketch& plan) { add_head(plan, head); });
        network.token_range = kCommonTokens;
        return body(network);
    });
}

std::vector<exec::Output> outputs_of(uint32_t first, uint32_t step, uint32_t rows,
                                     const std::vector<si_sampler>& samplers) {
    std::vector<exec::Output> outputs;
    for (uint32_t row = first; row < rows; row += step) {
        outputs.push_back({row, samplers[outputs.size() % samplers.size()]});
        outputs.back().sampler.seed = Random("seed", row).bits();
    }
    return outputs;
}

Samples judged_pass(Runner& runner, uint32_t plan, const std::vector<Chunk>& chunks,
                    const std::vector<exec::Output>& outputs, const PassOptions& options) {
    std::vector<Place> places;
    for (const Chunk& chunk : chunks) {
        for (uint32_t i = 0; i < chunk.rows; ++i) {
            places.push_back({chunk.sequence, runner.length(chunk.sequence) + i});
        }
    }
    Samples samples = runner.pass(plan, chunks, outputs, options);
    const size_t vocabulary = samples.logits.size() / outputs.size();
    for (uint32_t i = 0; i < outputs.size(); ++i) {
        const Place place = places[outputs[i].row];
        std::vector<int32_t> history;
        for (uint32_t position = 0; position <= place.position; ++position) {
            history.push_back(runner.token_at({place.sequence, position}));
        }
        const auto logits = std::span(samples.logits).subspan(i * vocabulary, vocabulary);
        Steering steering{.bias = runner.bias(place.sequence)};
        if (options.masks.contains(i)) steering.mask = options.masks.at(i);
        expect_token(samples.tokens[i], logits, history, outputs[i].sampler, steering);
        if (options.top_count && samples.tokens[i] >= 0) {
            expect_logprobs(samples.logprobs[i], logits, samples.tokens[i], *options.top_count);
        }
    }
    return samples;
}

}  // namespace sparkinfer::conformance
