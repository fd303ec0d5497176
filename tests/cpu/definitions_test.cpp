// The kernel sets share their steps, so the suite cannot see a mistake in one. Here attention and
// the sampler, whose steps are far from their definitions, are held to the definitions themselves.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>

#include "blocks/half.h"
#include "cpu/fixtures.h"

using namespace sparkinfer;
using namespace sparkinfer::conformance;

namespace {

constexpr uint32_t kHeadSize = 32;
constexpr uint32_t kHeads = 2;
constexpr float kFrequencies[] = {1, 0.3F, 0.01F, 0.0007F};
using Vector = std::vector<double>;

Vector turned(const double* head, size_t position) {
    Vector result(head, head + kHeadSize);
    constexpr size_t kPairs = std::size(kFrequencies);
    for (size_t i = 0; i < kPairs; ++i) {
        const auto pair = std::complex(head[i], head[i + kPairs]) *
                          std::polar(1.0, static_cast<double>(position) * kFrequencies[i]);
        result[i] = pair.real();
        result[i + kPairs] = pair.imag();
    }
    return result;
}

Vector cached(Vector values, si_kv_type type) {
    const auto half = [](double value) {
        return f16_to_f32(f32_to_f16(static_cast<float>(value)));
    };
    const double step =
        std::abs(std::ranges::max(values, {}, [](double value) { return std::abs(value); })) / 127;
    for (double& value : values)
        value = type == SI_KV_F16 ? half(value) : std::rint(value / step) * half(step);
    return values;
}

Trace attend(const std::vector<Vector>& queries, std::vector<Vector> keys,
             std::vector<Vector> values, si_kv_type type) {
    Trace trace;
    for (uint32_t position = 0; position < queries.size(); ++position) {
        keys[position] = cached(turned(keys[position].data(), position), type);
        values[position] = cached(values[position], type);
        for (size_t head = 0; head < kHeads; ++head) {
            const Vector query = turned(&queries[position][head * kHeadSize], position);
            Vector sum(kHeadSize);
            double total = 0;
            for (size_t past = 0; past <= position; ++past) {
                const double weight = std::exp(
                    std::inner_product(query.begin(), query.end(), keys[past].begin(), 0.0) /
                    std::sqrt(kHeadSize));
                for (size_t i = 0; i < kHeadSize; ++i) sum[i] += weight * values[past][i];
                total += weight;
            }
            for (const double value : sum)
                trace["y"][{0, position}].push_back(static_cast<float>(value / total));
        }
    }
    return trace;
}

}  // namespace

TEST_CASE("attention equals one softmax over every position") {
    std::vector<Vector> queries;
    std::vector<Vector> keys;
    std::vector<Vector> values;
    Network network(cpu_backend().traits, [&](Sketch& plan) {
        si_attention op{};
        op.gate = op.sinks = SI_NONE;
        op.query = plan.input("query", kHeads * kHeadSize, recording(queries));
        op.key = plan.input("key", kHeadSize, recording(keys));
        op.value = plan.input("value", kHeadSize, recording(values));
        op.query_norm = op.key_norm = SI_NONE;
        op.frequencies = plan.vector(
            "frequencies", std::size(kFrequencies),
            [](Random&, std::span<float> row) { std::ranges::copy(kFrequencies, row.begin()); });
        op.output = plan.output("y", kHeads * kHeadSize);
        op.heads = kHeads;
        op.kv_heads = 1;
        op.head_size = kHeadSize;
        op.rope_pairing = SI_ROPE_NEOX;
        op.rope_size = 2 * std::size(kFrequencies);
        op.rope_scale = 1;
        plan.add(SI_OP_ATTENTION).attention = op;
    });
    network.capacity = 2400;
    for (const si_kv_type type : {SI_KV_F16, SI_KV_Q8}) {
        network.kv_type = type;
        for (const si_kernels set : all_sets()) {
            queries = keys = values = {};
            Runner runner(cpu_target(set), network);
            for (int round = 0; round < 8; ++round) {
                runner.wide(223);
                runner.narrow({16, 1, 16, 16, 9, 16});
            }
            // A key that rounds the other way moves every later row, so no row is held to F32 sums.
            CHECK_NOTHROW(
                expect_close(runner.trace(), attend(queries, keys, values, type), {2e-4, 2e-3}));
        }
    }
}

TEST_CASE("tokens are drawn with the probabilities that the filters leave") {
    constexpr uint32_t kDraws = 20000;
    // Probabilities at temperature 1, in no order.
    const Vector natural = {0.05, 0.3, 0.01, 0.2, 0.14, 0.02, 0.18, 0.1};
    struct Setting {
        float temperature, top_p, min_p;
        uint32_t top_k;
        double least_kept;
    };
    Network network(cpu_backend().traits, [&](Sketch& plan) {
        add_fixed_head(plan, plan.input("x", 32), natural.size(),
                       [&](Random&, std::span<float> row) {
                           for (size_t i = 0; i < row.size(); ++i)
                               row[i] = static_cast<float>(std::log(natural[i]));
                       });
    });
    network.capacity = kDraws;
    for (const Setting setting : {Setting{1, 1, 0, 0, 0.01},
                                  {0.5F, 1, 0, 0, 0.01},
                                  {2, 1, 0, 5, 0.1},
                                  {1, 0.7F, 0, 0, 0.14},
                                  {1, 0.7F, 0, 3, 0.2},
                                  {1, 1, 0.15F, 0, 0.05}}) {
        Runner runner(cpu_target(), network);
        std::vector<exec::Output> outputs;
        for (uint32_t row = 0; row < 100; ++row) {
            outputs.push_back({row,
                               {42, setting.temperature, setting.top_p, setting.min_p, 1, 0, 0,
                                setting.top_k, 0, 0}});
        }
        Vector counts(natural.size());
        while (runner.length(0) < kDraws) {
            for (const int32_t token : runner.pass(kWidePlan, {{100}}, outputs).tokens)
                ++counts.at(token);
        }
        Vector shares;
        for (const double p : natural)
            shares.push_back(p >= setting.least_kept ? std::pow(p, 1 / setting.temperature) : 0);
        const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
        double chi_squared = 0;
        for (size_t token = 0; token < natural.size(); ++token) {
            const double expected = kDraws * shares[token] / total;
            CHECK((counts[token] == 0) == (expected == 0));
            if (expected > 0) chi_squared += std::pow(counts[token] - expected, 2) / expected;
        }
        // The 99.9th percentile at seven degrees of freedom, the most that any setting has.
        CHECK(chi_squared < 24.3);
    }
}
