// A head that samples, and passes whose results are judged on the backend's own logits.
#pragma once

#include "conformance/suite.h"

namespace sparkinfer::conformance {

// Rows take their tokens from these first few, which fill_bias favours: penalties then matter.
constexpr uint32_t kCommonTokens = 12;

struct Setting {
    std::string_view name;
    si_sampler sampler;
};
// Logits are flat enough that the winner of an unfiltered draw mostly lies outside each filter.
// Fields: seed, temperature, top-p, min-p, the three penalties, top-k, penalty window, and the
// reply's start.
constexpr Setting kSettings[] = {
    {"greedy", {0, 0, 1, 0, 1, 0, 0, 0, 0, 0}},
    {"temperature", {0, 0.8F, 1, 0, 1, 0, 0, 0, 0, 0}},
    {"top_k_1", {0, 2, 1, 0, 1, 0, 0, 1, 0, 0}},
    {"top_k_40", {0, 3, 1, 0, 1, 0, 0, 40, 0, 0}},
    {"top_k_1500", {0, 3, 1, 0, 1, 0, 0, 1500, 0, 0}},
    {"top_p", {0, 1.5F, 0.4F, 0, 1, 0, 0, 0, 0, 0}},
    {"top_p_tiny", {0, 1, 1e-6F, 0, 1, 0, 0, 0, 0, 0}},
    {"min_p", {0, 1.5F, 1, 0.2F, 1, 0, 0, 0, 0, 0}},
    {"top_k_and_top_p", {0, 3, 0.5F, 0, 1, 0, 0, 20, 0, 0}},
    {"greedy_repetition", {0, 0, 1, 0, 1.6F, 0, 0, 0, 8, 0}},
    {"greedy_presence_frequency", {0, 0, 1, 0, 1, 0.4F, 0.5F, 0, 0, 5}},
    {"everything", {0, 0.7F, 0.9F, 0.02F, 1.2F, 0.3F, 0.2F, 30, 20, 9}},
};

si_sampler sampler_of(std::string_view name);
std::vector<si_sampler> every_sampler();

void fill_bias(Random& random, std::span<float> bias);

struct Head {
    uint32_t vocabulary = 500;
    si_type type = SI_TYPE_Q8_0;
    Fill bias = fill_bias;
    // Embed the tokens with the head's own matrix; or else take given inputs.
    bool tied = false;
    // If not 0, the matrix repeats after this many rows, so that logits tie.
    uint32_t period = 0;
};

void add_head(Sketch& plan, const Head& head);
// The case sample/NAME, on a network with this head.
void with_head(Suite& suite, const std::string& name, const Head& head,
               const std::function<std::string(const Network&)>& body);

// Rows first, first + step, ..., which take the samplers in turn and each a seed of its own.
std::vector<exec::Output> outputs_of(uint32_t first, uint32_t step, uint32_t rows,
                                     const std::vector<si_sampler>& samplers);

Samples judged_pass(Runner& runner, uint32_t plan, const std::vector<Chunk>& chunks,
                    const std::vector<exec::Output>& outputs, const PassOptions& options = {});

}  // namespace sparkinfer::conformance
