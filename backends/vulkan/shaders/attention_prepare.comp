// Normalises and turns q and k, and appends k and v to the cache: see si_attention.
// A workgroup works out its row's turns, and then an octet takes a head. The grid is (heads, row).
#version 460
#include "common.glsl"
#include "cache.glsl"

ARGUMENTS(AttentionPrepareArgs);

shared vec2 turns[kMostHeadSize / 2];

// The cosine and sine of position * frequency. The angle is kept in 2^-64 of a circle, where whole
// circles drop out exactly, since not every device has doubles.
vec2 turn_of(uint position, float frequency) {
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
    const vec2 turn = quarter % 2 == 0 ? vec2(cosine, sine) : vec2(-sine, cosine);
    return quarter < 2 ? turn : -turn;
}

vec4 normalised(Address source, Address norm, float inverse, uint column) {
    const vec4 values = load_floats(source, column);
    return norm != kNull ? (values * inverse) * load_floats(norm, column) : values;
}

vec4 turned(Address source, Address norm, float inverse, uint column) {
    const vec4 own = normalised(source, norm, inverse, column);
    if (column >= args.rope_size) return own;
    const uint pairs = args.rope_size / 2;
    const bool is_neox = args.is_neox != 0, is_second = column >= pairs;
    const vec4 other = is_neox ? normalised(source, norm, inverse, is_second ? column - pairs : column + pairs) : own.yxwz;
    vec4 result;
    [[unroll]] for (uint i = 0; i < 4; ++i) {
        const vec2 turn = turns[is_neox ? (column + i) % pairs : (column + i) / 2];
        result[i] = own[i] * turn.x + other[i] * ((is_neox ? is_second : i % 2 == 1) ? turn.y : -turn.y);
    }
    return result;
}

void main() {
    const uint thread = thread_index(), row = gl_WorkGroupID.y;
    const Run run = run_of(args.cache.pass, row);
    const uint position = position_of(run, row);
    for (uint pair = thread; pair < args.rope_size / 2; pair += kThreads) {
        turns[pair] = turn_of(position, Floats(args.frequencies).at[pair]) * args.rope_scale;
    }
    barrier();

    // It counts the keys, then the values, then the queries.
    const uint head = (gl_WorkGroupID.x * kThreads + thread) / kOctet, cached = 2 * args.kv_heads;
    if (head >= cached + args.heads) return;
    const bool is_key = head < args.kv_heads, is_query = head >= cached;
    const Address source = is_query ? vector_at(args.query, row, head - cached)
                           : is_key ? vector_at(args.key, row, head)
                                    : vector_at(args.value, row, head - args.kv_heads);
    const Address norm = is_query ? args.query_norm : is_key ? args.key_norm : kNull;
    const Address target = is_query ? args.cache.queries + uint64_t(query_index(args.cache, row, head - cached)) * args.size * 2
                                    : entry_at(args.cache, find_cache(args.cache, run), position) + head * args.cache.vector_bytes;
    const uint first = 4 * (thread % kOctet);
    float squares = 0;
    for (uint column = first; column < args.size; column += kBlock) {
        const vec4 values = load_floats(source, column);
        squares = add_products(values, values, squares);
    }
    const float inverse = inverse_rms(octet_sum(squares), args.size, args.epsilon);
    uint scales = 0;
    for (uint block = 0; block < args.size / kBlock; ++block) {
        const uint column = block * kBlock + first;
        const vec4 values = is_query || is_key ? turned(source, norm, inverse, column) : load_floats(source, column);
        if (is_query || args.is_q8 == 0) {
            WordPairs(target).at[column / 4] = to_halves(values);
            continue;
        }
        float scale;
        Words(target).at[column / 4] = pack_codes(quantise_block(values, scale));
        scales = block % 2 == 0 ? to_half(scale) : scales | to_half(scale) << 16;
        if (first == 0) Words(target + args.size).at[block / 2] = scales;
    }
}
