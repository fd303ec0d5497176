// Reductions and maps over floats. A short last vector is padded and takes the same arithmetic.
#include "cpu/simd/simd_kernels.h"

namespace sparkinfer::cpu::SI_SIMD {
namespace {

template <class Visit>
void read(const float* values, size_t count, float padding, const Visit& visit) {
    size_t i = 0;
    for (; i + kLanes <= count; i += kLanes) visit(load(values + i));
    if (i < count) visit(load_part(values + i, count - i, padding));
}

// values = map(values, operands)
template <class Map>
void transform(float* values, const float* operands, size_t count, float padding, const Map& map) {
    size_t i = 0;
    for (; i + kLanes <= count; i += kLanes)
        store(values + i, map(load(values + i), load(operands + i)));
    if (i == count) return;
    const Floats last =
        map(load_part(values + i, count - i, padding), load_part(operands + i, count - i));
    std::memcpy(values + i, &last, (count - i) * sizeof(float));
}

// Near zero the form with e^x cancels, so the series takes over.
Floats tanh(Floats x) {
    constexpr float kSeries[] = {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1};
    const Floats square = x * x;
    Floats sum = splat(62.0F / 2835);
    SI_UNROLL
    for (const float term : kSeries) sum = fma(sum, square, splat(term));
    return square < 0.09F ? x * sum : 1 - 2 / (exp(2 * x) + 1);
}

SI_ALWAYS_INLINE Floats limit(Floats value, float bound) {
    return bound == 0 ? value : bound * tanh(value * (1 / bound));
}

// A NaN stays one.
SI_ALWAYS_INLINE Floats at_most(Floats value, float bound) {
    return value > bound ? splat(bound) : value;
}

}  // namespace

float sum_of_squares(const float* values, uint32_t count) {
    Floats sum{};
    read(values, count, 0, [&](Floats value) { sum = fma(value, value, sum); });
    return sum_lanes(sum);
}

float largest(const float* values, uint32_t count) {
    Floats best = splat(values[0]);
    Floats zero_if_finite{};
    read(values, count, values[0], [&](Floats value) {
        best = value > best ? value : best;
        zero_if_finite += value * 0;
    });
    float result = best[0];
    for (size_t lane = 1; lane < kLanes; ++lane) result = best[lane] > result ? best[lane] : result;
    return result + sum_lanes(zero_if_finite);
}

float exponentiate(float* values, uint32_t count, float shift) {
    Floats sum{};
    transform(values, values, count, -__builtin_inff(), [&](Floats value, Floats) {
        const Floats result = exp(value - shift);
        sum += result;
        return result;
    });
    return sum_lanes(sum);
}

void activate(float* values, const float* gates, uint32_t count, si_activation act) {
    const auto apply = [&](const auto& map) { transform(values, gates, count, 0, map); };
    switch (act.gating) {
        case SI_GATING_SILU:
            return apply([act](Floats up, Floats gate) {
                return (limit(gate, act.gate_limit) * sigmoid(gate)) * limit(up, act.up_limit);
            });
        case SI_GATING_GELU:
            return apply([](Floats up, Floats gate) {
                return gate * sigmoid(1.5957691F * (gate + 0.044715F * gate * gate * gate)) * up;
            });
        case SI_GATING_RELU:
            return apply([](Floats up, Floats gate) { return (gate < 0 ? Floats{} : gate) * up; });
        case SI_GATING_CLAMPED:
            return apply([act](Floats up, Floats gate) {
                gate = at_most(gate, act.gate_limit);
                return gate * sigmoid(1.702F * gate) *
                       (1 - at_most(-at_most(up, act.up_limit), act.up_limit));
            });
    }
}

void gate_by_sigmoid(float* values, const float* gates, uint32_t count) {
    transform(values, gates, count, 0,
              [](Floats value, Floats gate) { return value * sigmoid(gate); });
}

}  // namespace sparkinfer::cpu::SI_SIMD
