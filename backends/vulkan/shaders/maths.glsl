// Functions whose built-in forms are missing, or may round too much.

float add_products(vec4 left, vec4 right, float sum) {
    return fma(left.w, right.w, fma(left.z, right.z, fma(left.y, right.y, fma(left.x, right.x, sum))));
}

bool is_finite(float value) {
    return (floatBitsToUint(value) & 0x7f800000u) != 0x7f800000u;
}

// Rounds the quotient to nearest. A device's own quotient may be 2.5 units off, which its remainder then shows.
float divide_exactly(float dividend, float divisor) {
    const float quotient = dividend / divisor;
    const uvec3 bits = floatBitsToUint(vec3(dividend, divisor, quotient));
    const uvec3 exponents = bits >> 23 & 255u, mantissas = bits & 0x7fffffu | 0x800000u;
    if (any(greaterThanEqual(exponents - 1u, uvec3(254)))) return quotient;
    const uint shift = exponents.x + 150 - exponents.y - exponents.z;
    const int remainder = int((mantissas.x << shift) - mantissas.y * mantissas.z);
    return uintBitsToFloat(bits.z + uint(int(roundEven(float(remainder) / float(mantissas.y)))));
}

float log_one_plus(float x) {
    if (abs(x) > 0.25) return log(1 + x);
    const float s = x / (2 + x), square = s * s;
    return 2 * s * fma(square, fma(square, fma(square, fma(square, 1.0 / 9, 1.0 / 7), 0.2), 1.0 / 3), 1);
}

float sigmoid(float x) {
    const float value = 1 / (1 + exp(-x));
    return x < -80 ? 0 : value;
}

vec4 sigmoid(vec4 x) {
    return vec4(sigmoid(x.x), sigmoid(x.y), sigmoid(x.z), sigmoid(x.w));
}

float softplus(float x) {
    return x > 20 ? x : log_one_plus(exp(x));
}

float hyperbolic_tangent(float x) {
    if (abs(x) > 0.2) return 2 * sigmoid(2 * x) - 1;
    const float square = x * x;
    return x * fma(square, fma(square, fma(square, -17.0 / 315, 2.0 / 15), -1.0 / 3), 1);
}

float limit(float x, float bound) {
    return bound == 0 ? x : bound * hyperbolic_tangent(x * (1 / bound));
}

float gelu(float x) {
    return x * sigmoid(1.5957691 * (x + 0.044715 * x * x * x));
}

const uint kGeluGating = 1, kReluGating = 2, kClampedGating = 3;  // as in plan.h

// See si_activation. Its comparisons keep a NaN.
float activate(uint gating, float gate, float up, Limits limits) {
    if (gating == kGeluGating) return gelu(gate) * up;
    if (gating == kReluGating) return (gate < 0 ? 0 : gate) * up;
    if (gating == kClampedGating) {
        gate = gate > limits.gate ? limits.gate : gate;
        return gate * sigmoid(1.702 * gate) * ((abs(up) > limits.up ? sign(up) * limits.up : up) + 1);
    }
    return (limit(gate, limits.gate) * sigmoid(gate)) * limit(up, limits.up);
}

float inverse_rms(float squares, uint count, float epsilon) {
    return inversesqrt(squares / float(count) + epsilon);
}
