// Reading and writing values, four columns at a time.
#include "maths.glsl"

Address vector_at(Vectors vectors, uint row, uint slot) {
    return vectors.at + uint64_t(row) * vectors.row_stride + slot * vectors.slot_stride;
}

// A kind that is a constant leaves out the others' code.
Vectors of_kind(Vectors vectors, uint kind) {
    vectors.kind = kind;
    return vectors;
}

vec4 load_floats(Address vector, uint column) {
    return FloatQuads(vector).at[column / 4];
}

vec4 from_halves(uvec2 words) {
    return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y));
}

vec4 from_codes(uint word) {
    const int codes = int(word);
    return vec4(bitfieldExtract(codes, 0, 8), bitfieldExtract(codes, 8, 8),
                bitfieldExtract(codes, 16, 8), codes >> 24);
}

// Rounds to nearest even, since some devices' own conversion rounds towards zero. What F16 cannot hold
// becomes a NaN of the same sign.
uint to_half(float value) {
    const uint bits = floatBitsToUint(value), magnitude = bits & 0x7fffffffu;
    const uint rounded = magnitude < 0x38800000u
                             ? uint(roundEven(uintBitsToFloat(magnitude) * 16777216.0))
                             : (magnitude - 0x38000000u + 0xfffu + (magnitude >> 13 & 1u)) >> 13;
    return bits >> 16 & 0x8000u | (rounded < 0x7c00u ? rounded : 0x7e00u);
}

uvec2 to_halves(vec4 values) {
    return uvec2(to_half(values.x) | to_half(values.y) << 16, to_half(values.z) | to_half(values.w) << 16);
}

Address spares_of(Vectors vectors, Address vector) {
    return vector + 2 * vectors.width;
}

Address scale_of(Vectors vectors, Address vector) {
    return vector + 4 * vectors.width;
}

// Spares are cut off rather than rounded, which takes fewer instructions. Restoring adds half a step.
uvec2 to_spares(vec4 values) {
    const uvec4 bits = floatBitsToUint(values);
    return bits.xz >> 14 & 0xffffu | bits.yw >> 14 << 16;
}

void store_halves(Vectors target, Address vector, uint column, vec4 values) {
    WordPairs(vector).at[column / 4] = to_halves(values);
    const uvec4 magnitudes = floatBitsToUint(values) & 0x7fffffffu;
    // From 2^-14 up to 65,504, the halves are enough.
    if (target.kind == kPlainHalves || all(lessThan(magnitudes - 0x38800000u, uvec4(0x477fe000u - 0x38800000u)))) return;
    WordPairs(spares_of(target, vector)).at[column / 4] = to_spares(values);
}

// The largest magnitude of an octet's block, or a NaN if it has one.
float block_magnitude(vec4 values) {
    const uvec4 bits = floatBitsToUint(values) & 0x7fffffffu;
    return uintBitsToFloat(octet_max(max(max(bits.x, bits.y), max(bits.z, bits.w))));
}

// The rule of SI_VALUE_Q8, on an octet's block.
ivec4 quantise_block(vec4 values, out float scale) {
    const float magnitude = block_magnitude(values);
    scale = magnitude / 127;
    const bool has_inverse = is_finite(magnitude) && magnitude > 3.7322e-37;
    return has_inverse ? ivec4(roundEven(values * divide_exactly(127, magnitude))) : ivec4(0);
}

uint pack_codes(ivec4 codes) {
    const uvec4 bytes = uvec4(codes) & 255u;
    return bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
}

// Gives a lane's four codes of a Q8 block. The octet's first lane also gets the block's header.
uint pack_block(vec4 values, out uvec2 header) {
    float scale;
    const ivec4 codes = quantise_block(values, scale);
    int sum = codes.x + codes.y + codes.z + codes.w;
    sum += subgroupShuffleXor(sum, 1);
    sum += subgroupShuffleXor(sum, 2);
    header = uvec2(floatBitsToUint(scale), uint(sum) & 0xffffu | uint(subgroupShuffleXor(sum, 4)) << 16);
    return pack_codes(codes);
}

// An octet stores a block together. Shuffles are slow in a part of a subgroup, so octets that have
// nothing to store may come along.
void store_if(bool is_wanted, Vectors target, Address vector, uint column, vec4 values) {
    if (target.kind == kFloats) {
        if (is_wanted) FloatQuads(vector).at[column / 4] = values;
    } else if (target.kind != kQ8) {
        if (is_wanted) store_halves(target, vector, column, values);
    } else {
        uvec2 header;
        const uint codes = pack_block(values, header);
        if (is_wanted) Words(vector).at[column / 4] = codes;
        if (is_wanted && column % kBlock == 0) WordPairs(vector + target.width).at[column / kBlock] = header;
    }
}

void store(Vectors target, Address vector, uint column, vec4 values) {
    store_if(true, target, vector, column, values);
}
