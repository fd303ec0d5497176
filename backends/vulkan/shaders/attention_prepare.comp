// Normalises q and k, applies RoPE, and appends k and v to the cache: see si_attention.
// A workgroup works out its row's rotations, and a thread takes four columns. The grid is (heads, row).
#version 460
#include "common.glsl"
#include "cache.glsl"
#include "heads.glsl"
#include "rotation.glsl"

layout(constant_id = 2) const uint kSize = 128;
ARGUMENTS(AttentionPrepareArgs);

shared vec2 rotations[kSize / 2];
shared float scales[kOctets + 1];

// `other` has the partners of columns that pair across the two halves.
vec4 with_rope(vec4 own, vec4 other, uint column) {
    const uint pairs = args.rope_size / 2;
    const bool is_neox = args.is_neox != 0, is_second = column >= pairs;
    vec4 result;
    [[unroll]] for (uint i = 0; i < 4; ++i) {
        const vec2 rotation = rotations[is_neox ? column + i - (is_second ? pairs : 0) : (column + i) / 2];
        result[i] = own[i] * rotation.x + (is_neox ? other[i] : own[i ^ 1]) * ((is_neox ? is_second : i % 2 == 1) ? rotation.y : -rotation.y);
    }
    return result;
}

void main() {
    const uint thread = thread_index(), row = gl_WorkGroupID.y, column = own_column(kSize), pairs = args.rope_size / 2;
    // It counts the keys, then the values, then the queries.
    const uint cached = 2 * args.kv_heads, head = min(own_head(kSize), cached + args.heads - 1);
    const bool has_head = head == own_head(kSize), is_key = head < args.kv_heads, is_query = head >= cached;
    const Address source = is_query ? vector_at(args.query, row, head - cached)
                           : is_key ? vector_at(args.key, row, head)
                                    : vector_at(args.value, row, head - args.kv_heads);
    const Address norm = is_query ? args.query_norm : is_key ? args.key_norm : kNull;
    const bool has_rope = (is_query || is_key) && column < args.rope_size;
    const uint partner = !has_rope || args.is_neox == 0 ? column : column < pairs ? column + pairs : column - pairs;
    vec4 values = load_floats(source, column), other = load_floats(source, partner);
    const Address factors = norm != kNull ? norm : source;
    const vec4 own_norm = load_floats(factors, column), other_norm = load_floats(factors, partner);
    const float frequency = thread < pairs ? Floats(args.frequencies).at[thread] : 0;
    const Run run = run_of(args.cache.pass, row);
    const uint position = position_of(run, row);
    const Address entry = entry_at(args.cache, run, position);
    if (thread < pairs) rotations[thread] = rotation_of(position, frequency) * args.rope_scale;

    const float inverse = inverse_rms(head_squares(values, kSize), kSize, args.epsilon);
    if (norm != kNull) {
        values = (values * inverse) * own_norm;
        other = (other * inverse) * other_norm;
    }
    if (has_rope) values = with_rope(values, other, column);
    const Address target = is_query ? args.cache.queries + uint64_t(query_index(args.cache, row, head - cached)) * kSize * 2
                                    : entry + head * args.cache.vector_bytes;
    const bool is_q8 = args.is_q8 != 0 && !is_query;
    if (has_head && !is_q8) WordPairs(target).at[column / 4] = to_halves(values);
    if (args.is_q8 == 0) return;

    // Two blocks' scales share a word.
    float scale;
    const uint codes = pack_codes(quantise_block(values, scale)), octet = thread / kOctet;
    if (scale > kMostCacheScale) scale = uintBitsToFloat(0x7fc00000u);
    if (thread % kOctet == 0) scales[octet] = scale;
    barrier();
    if (!has_head || !is_q8) return;
    Words(target).at[column / 4] = codes;
    if (column % (2 * kBlock) != 0) return;
    Words(target + kSize).at[column / (2 * kBlock)] = to_half(scale) | (column + kBlock < kSize ? to_half(scales[octet + 1]) << 16 : 0);
}
