// Arithmetic within one thread, which kernels share so that equal expressions give equal bits.
#pragma once

#include "gpu/kernels/wave.cuh"

namespace sparkinfer::gpu {

constexpr float kLog2E = 1.44269504F;

// Unsigned integers in the order of the floats, with both zeros alike.
SI_DEVICE_FN uint32_t ordered_key(float value) {
    const uint32_t bits = float_bits(value + 0.0F);
    return bits ^ (bits >> 31 != 0 ? 0xffffffffU : 0x80000000U);
}
SI_DEVICE_FN float key_value(uint32_t key) {
    return bits_float(key ^ (key >> 31 != 0 ? 0x80000000U : 0xffffffffU));
}

SI_DEVICE_FN float fast_exp(float value) {
    return fast_exp2(value * kLog2E);
}
SI_DEVICE_FN float sigmoid(float value) {
    return fast_reciprocal(1 + fast_exp(-value));
}
SI_DEVICE_FN float silu(float value) {
    return value * sigmoid(value);
}

SI_DEVICE_FN float4 operator*(float4 a, float4 b) {
    return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}
SI_DEVICE_FN float4 operator+(float4 a, float4 b) {
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}
SI_DEVICE_FN float4 operator*(float4 a, float b) {
    return a * float4{b, b, b, b};
}
SI_DEVICE_FN float dot(float4 a, float4 b) {
    return fmaf(a.x, b.x, a.y * b.y) + fmaf(a.z, b.z, a.w * b.w);
}

SI_DEVICE_FN float softplus(float value) {
    return value > 20 ? value : log1pf(expf(value));
}

// The cos and sin of position * frequency. The angle is reduced in double precision.
SI_DEVICE_FN float2 rotation_at(uint32_t position, float frequency) {
    constexpr double kTurnsPerRadian = 0.15915494309189535;
    const double turns = static_cast<double>(frequency) * position * kTurnsPerRadian;
    return cos_sin_of_turns(static_cast<float>(turns - rint(turns)));
}

// limit * tanh(value / limit), or the value if there is no limit.
SI_DEVICE_FN float soft_limit(float value, float limit) {
    if (limit == 0) return value;
    return limit * fmaf(-2, fast_reciprocal(1 + fast_exp(2 * value * fast_reciprocal(limit))), 1);
}

// GELU is the value times the sigmoid of this.
SI_DEVICE_FN float gelu_logit(float value) {
    return 1.5957691F * fmaf(0.044715F * value * value, value, value);
}

// Its comparisons keep a NaN. kOnlySwiglu leaves out the code of the others.
template <bool kOnlySwiglu = false>
SI_DEVICE_FN float activate(const si_activation& activation, float gate, float up) {
    if (kOnlySwiglu || is_swiglu(activation)) [[likely]]
        return silu(gate) * up;
    if (activation.gating == SI_GATING_RELU) return (gate < 0 ? 0 : gate) * up;
    float logit = gate;
    if (activation.gating == SI_GATING_GELU) {
        logit = gelu_logit(gate);
    } else if (activation.gating == SI_GATING_CLAMPED) {
        const float most = activation.up_limit;
        gate = gate > activation.gate_limit ? activation.gate_limit : gate;
        up = (up > most ? most : up < -most ? -most : up) + 1;
        logit = 1.702F * gate;
    } else {
        gate = soft_limit(gate, activation.gate_limit);
        up = soft_limit(up, activation.up_limit);
    }
    return gate * sigmoid(logit) * up;
}
SI_DEVICE_FN float4 activate(const si_activation& activation, float4 gate, float4 up) {
    if (is_swiglu(activation)) [[likely]]
        return float4{silu(gate.x), silu(gate.y), silu(gate.z), silu(gate.w)} * up;
    return {activate(activation, gate.x, up.x), activate(activation, gate.y, up.y),
            activate(activation, gate.z, up.z), activate(activation, gate.w, up.w)};
}

// A division's own steps, without its branch for extreme operands, which give NaN here.
SI_DEVICE_FN float divide(float value, float divisor) {
    float reciprocal = fast_reciprocal(divisor);
    reciprocal = fmaf(fmaf(-divisor, reciprocal, 1), reciprocal, reciprocal);
    const float quotient = value * reciprocal;
    return fmaf(fmaf(-divisor, quotient, value), reciprocal, quotient);
}

}  // namespace sparkinfer::gpu
