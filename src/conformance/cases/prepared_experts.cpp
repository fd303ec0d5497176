// The op of moe_prepared_a8w4: against the CPU's, and at Kimi K3's shape against exact products.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "blocks/blocks.h"
#include "common/mxfp8.h"
#include "conformance/cases/experts.h"
#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

using Vector = std::vector<double>;

struct Shape {
    uint32_t width = 256, hidden = 128, count = 6, used = 3;
    float scale = 1;
    Fill input = fill_between(-8, 8), logits = fill_activations, bias = fill_between(-0.2F, 0.2F);
};

si_prepared_experts add_prepared(Sketch& plan, const Shape& shape) {
    const si_prepared_experts op{
        .route = {plan.input("router", shape.count, shape.logits), SI_NONE, 1, SI_SCORING_SIGMOID,
                  plan.vector("bias", shape.count, shape.bias), shape.scale, SI_NONE},
        .slots = shape.used,
        .input = plan.input("x", shape.width, shape.input),
        .output = plan.output("y", shape.width),
        .gate = plan.matrix("gate", SI_TYPE_MXFP4, shape.width, shape.hidden, shape.count),
        .up = plan.matrix("up", SI_TYPE_MXFP4, shape.width, shape.hidden, shape.count),
        .down = plan.matrix("down", SI_TYPE_MXFP4, shape.hidden, shape.width, shape.count),
        .activation = kSitu};
    plan.add(SI_OP_PREPARED_EXPERTS).prepared_experts = op;
    return op;
}

// No wide plan has the op, so both plans are narrow.
Network network_of(const Suite& suite, const Shape& shape) {
    return {suite.traits, [&](Sketch& plan) { add_prepared(plan, shape); }, SI_RUN_ROWS};
}

// Blocks of zeros, of very different sizes, and with a largest value on the edge of an exponent.
void fill_scale_edges(Random& random, std::span<float> row) {
    constexpr float kLargest[] = {0, 1e-12F, 1e-3F, 7, 7.001F, 14};
    for (size_t first = 0; first < row.size(); first += mxfp8::kBlock) {
        const float largest = kLargest[random.below(std::size(kLargest))];
        fill_between(-largest, largest)(random, row.subspan(first, mxfp8::kBlock));
        row[first + random.below(mxfp8::kBlock)] = largest;
    }
}

Vector through_mxfp8(Vector values, uint32_t (*exponent_of)(float)) {
    for (size_t first = 0; first < values.size(); first += mxfp8::kBlock) {
        const std::span block = std::span(values).subspan(first, mxfp8::kBlock);
        const auto [least, most] = std::ranges::minmax(block);
        const uint32_t exponent = exponent_of(static_cast<float>(std::max(-least, most)));
        for (double& value : block) value = mxfp8::rounded(static_cast<float>(value), exponent);
    }
    return values;
}

std::vector<Vector> exact_products(const Weight& weight, size_t slab,
                                   const std::vector<Vector>& inputs) {
    const si_weight& shape = weight.shape;
    const size_t bytes = row_bytes(shape.type, shape.columns);
    std::vector<Vector> results(inputs.size());
    std::vector<float> values(shape.columns);
    for (size_t row = 0; row < shape.rows; ++row) {
        dequantise_row(shape.type, &weight.data[(slab * shape.rows + row) * bytes], values.data(),
                       values.size());
        for (size_t i = 0; i < inputs.size(); ++i) {
            const double* input = inputs[i].data();
            results[i].push_back(
                std::transform_reduce(input, input + values.size(), values.data(), 0.0));
        }
    }
    return results;
}

// The layer in double precision, for all rows at once so that each expert is unpacked once.
class ExactLayer {
public:
    ExactLayer(const Network& network, const si_prepared_experts& op)
        : weights_(network.weights), op_(op) {}

    [[nodiscard]] std::vector<Vector> run(const std::vector<Vector>& inputs,
                                          const std::vector<Vector>& logits, const Vector& bias,
                                          bool rounds) const {
        std::vector<Vector> shares(logits.size());
        std::ranges::transform(logits, shares.begin(),
                               [&](const Vector& row) { return shares_of(row, bias); });
        std::vector<Vector> sums(inputs.size(), Vector(inputs[0].size()));
        for (size_t expert = 0; expert < bias.size(); ++expert) {
            std::vector<size_t> rows;
            std::vector<Vector> routed;
            for (size_t row = 0; row < inputs.size(); ++row) {
                if (shares[row][expert] == 0) continue;
                rows.push_back(row);
                routed.push_back(rounds ? through_mxfp8(inputs[row], mxfp8::input_exponent)
                                        : inputs[row]);
            }
            const std::vector<Vector> results = run_expert(expert, routed, rounds);
            for (size_t i = 0; i < rows.size(); ++i) {
                for (size_t j = 0; j < results[i].size(); ++j)
                    sums[rows[i]][j] += shares[rows[i]][expert] * results[i][j];
            }
        }
        return sums;
    }

private:
    static double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
    static double limit(double x, double bound) { return bound * std::tanh(x / bound); }

    // Each expert's weight, which is 0 unless it is chosen.
    [[nodiscard]] Vector shares_of(const Vector& logits, const Vector& bias) const {
        const auto rank = [&](size_t expert) { return sigmoid(logits[expert]) + bias[expert]; };
        Vector shares(logits.size());
        for (size_t expert = 0; expert < shares.size(); ++expert) {
            uint32_t better = 0;
            for (size_t other = 0; other < shares.size(); ++other)
                better += rank(other) > rank(expert) ? 1 : 0;
            if (better < op_.slots) shares[expert] = sigmoid(logits[expert]);
        }
        const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
        for (double& share : shares) share /= total;
        return shares;
    }

    [[nodiscard]] std::vector<Vector> run_expert(size_t expert, const std::vector<Vector>& inputs,
                                                 bool rounds) const {
        const std::vector<Vector> gates = exact_products(weights_[op_.gate], expert, inputs);
        std::vector<Vector> hidden = exact_products(weights_[op_.up], expert, inputs);
        for (size_t i = 0; i < hidden.size(); ++i) {
            for (size_t j = 0; j < hidden[i].size(); ++j) {
                hidden[i][j] = limit(gates[i][j], kSitu.gate_limit) * sigmoid(gates[i][j]) *
                               limit(hidden[i][j], kSitu.up_limit);
            }
            if (rounds) hidden[i] = through_mxfp8(hidden[i], mxfp8::activation_exponent);
        }
        return exact_products(weights_[op_.down], expert, hidden);
    }

    const std::deque<Weight>& weights_;
    si_prepared_experts op_;
};

// How well the worst row agrees.
struct Agreement {
    double cosine = 1, relative_l2 = 0;

    [[nodiscard]] std::string text() const {
        return concat("cosine ", number_text(cosine, 9), ", relative L2 ",
                      number_text(relative_l2, 2));
    }
};

Agreement agreement(const Trace& trace, const std::vector<Vector>& expected) {
    Agreement worst;
    for (uint32_t row = 0; row < expected.size(); ++row) {
        const std::vector<float>& actual = trace.at("y").at({0, row});
        double product = 0;
        double squares = 0;
        double expected_squares = 0;
        double error_squares = 0;
        for (size_t i = 0; i < actual.size(); ++i) {
            const double value = actual[i];
            if (!std::isfinite(value))
                fail(SI_NUMERIC, "row ", row, ", column ", i, " is not finite");
            product += value * expected[row][i];
            squares += value * value;
            expected_squares += expected[row][i] * expected[row][i];
            error_squares += (value - expected[row][i]) * (value - expected[row][i]);
        }
        worst = {std::min(worst.cosine, product / std::sqrt(squares * expected_squares)),
                 std::max(worst.relative_l2, std::sqrt(error_squares / expected_squares))};
    }
    return worst;
}

std::string expect_accuracy(const Suite& suite, Shape shape) {
    constexpr Agreement kRequired = {0.99998, 0.0056};
    std::vector<Vector> inputs;
    std::vector<Vector> logits;
    std::vector<Vector> bias;
    shape.input = recording(inputs);
    shape.logits = recording(logits);
    shape.bias = recording(bias, shape.bias);
    const Network network = network_of(suite, shape);
    const Trace trace = suite.play(network, [](Runner& runner) {
        runner.narrow({1, 1, 1, 1, 16});
    });

    const ExactLayer exact(network, network.plans[kNarrowPlan].built().ops[0].prepared_experts);
    const Agreement rounded = agreement(trace, exact.run(inputs, logits, bias[0], true));
    if (rounded.cosine < kRequired.cosine || rounded.relative_l2 > kRequired.relative_l2) {
        fail(SI_NUMERIC, rounded.text(), "; required: ", kRequired.text());
    }
    return concat("the worst of ", inputs.size(), " rows has ", rounded.text(),
                  "; against unrounded activations ",
                  agreement(trace, exact.run(inputs, logits, bias[0], false)).text());
}

}  // namespace

void check_prepared_experts(Suite& suite) {
    const auto compare = [&](const std::string& name, const Shape& shape,
                             const std::vector<uint32_t>& widths) {
        suite.check("prepared_experts/" + name, [&] {
            return suite.expect_reference(
                network_of(suite, shape), [&](Runner& runner) { runner.narrow(widths); },
                requantised(kF32Sums));
        });
    };
    compare("small", {.scale = 2.5F}, {1, 3, 16});
    compare("odd_multiples", {.width = 768, .hidden = 384, .count = 3, .used = 2}, {1, 2});
    compare("896", {.count = 896, .used = 16}, {1, 2});
    compare("ties", {.count = 40, .used = 5, .logits = fill_ties, .bias = fill_tied_bias}, {1, 4});
    compare("scale_edges", {.input = fill_scale_edges}, {1, 6});
    suite.check("prepared_experts/widths",
                [&] { return suite.expect_equal_widths(network_of(suite, {.used = 2})); });
    suite.check("prepared_experts/exact", [&] { return expect_accuracy(suite, {}); });
    if (suite.is_emulated()) return;
    suite.check("full_size/prepared_experts", [&] {
        return expect_accuracy(suite, {.width = 3584, .hidden = 384, .count = 24, .used = 16});
    });
}

}  // namespace sparkinfer::conformance
