// The cosine and sine of position * frequency. The angle is kept in 2^-64 of a circle, where whole
// circles drop out exactly, since not every device has doubles.
vec2 rotation_of(uint position, float frequency) {
    const uint bits = floatBitsToUint(frequency);
    const uint64_t mantissa = bits & 0x7fffffu | 0x800000u;
    const uint64_t circles = mantissa * 0x28be60dbul + (mantissa * 0x9391054aul >> 32);  // 2^32 / 2 pi
    const int shift = int(bits >> 23 & 255u) - 118;
    const uint64_t step = abs(shift) > 63 ? 0ul : shift >= 0 ? circles << shift : circles >> -shift;
    const uint angle = uint((frequency < 0 ? -step : step) * position >> 32);
    const uint quarter = (angle + 0x20000000u) >> 30;
    const float x = float(int(angle - (quarter << 30))) * 1.4629180792671596e-9, square = x * x;
    const float sine = x * fma(square, fma(square, fma(square, fma(square, 1.0 / 362880, -1.0 / 5040), 1.0 / 120), -1.0 / 6), 1);
    const float cosine = fma(square, fma(square, fma(square, fma(square, 1.0 / 40320, -1.0 / 720), 1.0 / 24), -0.5), 1);
    const vec2 rotation = quarter % 2 == 0 ? vec2(cosine, sine) : vec2(-sine, cosine);
    return quarter < 2 ? rotation : -rotation;
}
