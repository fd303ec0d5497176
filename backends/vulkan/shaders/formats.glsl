// The weight types. tiles.h describes a tile, and tiles.cpp the order of each type's fields in it.
//
// A `format` is a specialisation constant, so a kernel keeps only its own type's code.
#include "vectors.glsl"

// As si_type.
const uint kF32 = 0, kF16 = 1, kQ4_0 = 2, kQ4_1 = 3, kQ5_0 = 6, kQ5_1 = 7, kQ8_0 = 8, kQ2_K = 10,
           kQ3_K = 11, kQ4_K = 12, kQ5_K = 13, kQ6_K = 14, kIq2Xxs = 16, kIq2Xs = 17, kIq3Xxs = 18,
           kIq1S = 19, kIq4Nl = 20, kIq3S = 21, kIq2S = 22, kIq4Xs = 23, kIq1M = 29, kBf16 = 30,
           kMxfp4 = 39, kNvfp4 = 40, kFp8 = 256, kMq4V2 = 257;

#define TYPE_OF(format) ((format) & 0xfffu)
#define TILE_BLOCKS(format) ((format) >> 12 & 15u)
#define TILE_WORDS(format) ((format) >> 16)

ARRAY(Slabs, Slab, 16);
READ_ONLY_ARRAY(TileWords, uint, 4);
READ_ONLY_ARRAY(TileQuads, uvec4, 16);

Slab find_slab(Matrix matrix, uint index, uint row) {
    if (matrix.has_table != 0) return Slabs(matrix.slabs).at[index + (row >> matrix.band_bits)];
    return Slab(matrix.tiles + index * matrix.slab_bytes, 1, 0);
}

// One row's part of a tile.
struct Tile {
    Address at;
    uint row, words;
    bool is_held;  // in held_words, and not read from memory
};

uvec4 held_words[kMostHeldWords / 4];  // of one tile at a time

Tile find_tile(uint format, Matrix matrix, Address slab, uint row, uint tile) {
    const uint index = row / kOctet * matrix.strip_tiles + tile;
    return Tile(slab + uint64_t(index) * (TILE_WORDS(format) * 4 * kOctet), row % kOctet, TILE_WORDS(format), false);
}

uvec4 quad(Tile tile, uint index) {
    if (tile.is_held) return held_words[index];
    return TileQuads(tile.at).at[index * kOctet + tile.row];
}

uint word(Tile tile, uint index) {
    if (tile.is_held) return held_words[index / 4][index % 4];
    const uint place = index < tile.words / 4 * 4 ? (index / 4 * kOctet + tile.row) * 4 + index % 4
                                                  : index * kOctet + tile.row;
    return TileWords(tile.at).at[place];
}

// Requests all of its words. They stay in registers if its blocks are decoded in an unrolled loop.
void hold(inout Tile tile) {
    const uint quads = tile.words / 4;
    [[unroll]] for (uint i = 0; i < quads; ++i) held_words[i] = quad(tile, i);
    [[unroll]] for (uint i = 4 * quads; i < tile.words; ++i) held_words[quads][i % 4] = word(tile, i);
    tile.is_held = true;
}

// An index that is not a constant would send the quad to memory.
uint word_of(uvec4 words, uint index) {
    return index < 2 ? (index == 0 ? words.x : words.y) : (index == 2 ? words.z : words.w);
}

// Number `index` of `bits` bits, counted from word `first`.
uint number(Tile tile, uint first, uint bits, uint index) {
    return bitfieldExtract(word(tile, first + index * bits / 32), int(index * bits % 32), int(bits));
}

float half_at(Tile tile, uint first, uint index) {
    return unpackHalf2x16(number(tile, first, 16, index)).x;
}

// 32 weights, each scale * (code - zero) + offset. Its two halves have a component each.
struct Block {
    uvec4 low, high;  // signed bytes
    vec2 scale, offset;
    int zero;
};

bool has_two_scales(uint format) {
    const uint type = TYPE_OF(format);
    return type == kQ2_K || type == kQ3_K || type == kQ6_K || type == kIq2Xs || type == kIq2S ||
           type == kIq1M || type == kNvfp4;
}

bool has_offset(uint format) {
    const uint type = TYPE_OF(format);
    return type == kQ4_1 || type == kQ5_1 || type == kQ2_K || type == kQ4_K || type == kQ5_K ||
           type == kMq4V2;
}

// Whether F16 has the range of its blocks' scales.
bool has_half_scales(uint format) {
    const uint type = TYPE_OF(format);
    return (type >= kQ4_0 && type <= kQ6_K) || type == kMq4V2;
}

bool has_signed_codes(uint format) {
    const uint type = TYPE_OF(format);
    return type == kQ8_0 || (type > kQ6_K && type != kMq4V2);
}

const uint kEachByte = 0x01010101u, kNibbles = 15 * kEachByte;

Block nibbles(uvec4 packed, float scale, float offset, int zero) {
    return Block(packed & kNibbles, packed >> 4 & kNibbles, vec2(scale), vec2(offset), zero);
}

// The low 16 bits, one to a byte.
uvec4 spread_bits(uint bits) {
    return (uvec4(bits) >> uvec4(0, 4, 8, 12) & 15u) * 0x00204081u & kEachByte;
}

// `ones` has 0 or 1 in each byte.
uvec4 select_bytes(uvec4 unset, uvec4 set, uvec4 ones) {
    return unset ^ (unset ^ set) & ones * 255u;
}

uvec4 negate_bytes(uvec4 magnitudes, uvec4 ones) {
    return select_bytes(magnitudes, (0x80808080u - magnitudes) ^ 0x80808080u, ones);
}

// Twice the E2M1 values.
uvec4 fp4_levels(uvec4 codes) {
    const uvec4 large = codes >> 2 & kEachByte;
    const uvec4 magnitudes = (codes & 7 * kEachByte) + (codes & large * 3u) + ((large & codes & codes >> 1) << 1);
    return negate_bytes(magnitudes, codes >> 3 & kEachByte);
}

// The codebook holds the level of each nibble of a byte, in bytes 0 and 1.
uvec4 iq4_levels(Address codebook, uvec4 codes) {
    uvec4 levels;
    [[unroll]] for (uint i = 0; i < 4; ++i) {
        const uint pairs = codes[i] | codes[i] >> 4;
        levels[i] = Words(codebook).at[pairs & 255u] | Words(codebook).at[pairs >> 16 & 255u] << 16;
    }
    return levels;
}

float from_e4m3(uint code) {
    return unpackHalf2x16((code & 0x80u) << 8 | (code & 0x7fu) << 7).x * 256;
}

Block decode_small(uint type, Tile tile, uint block) {
    if (type == kQ8_0) {
        return Block(quad(tile, 2 * block), quad(tile, 2 * block + 1), vec2(half_at(tile, 32, block)), vec2(0), 0);
    }
    if (type == kQ4_0) return nibbles(quad(tile, block), half_at(tile, 16, block), 0, 8);
    const vec2 scales = type == kQ5_0 ? vec2(half_at(tile, 20, block), 0)
                                      : unpackHalf2x16(word_of(quad(tile, type == kQ4_1 ? 4 : 5), block));
    Block result = nibbles(quad(tile, block), scales.x, scales.y, type == kQ5_0 ? 16 : 0);
    if (type != kQ4_1) {
        const uint fifths = word_of(quad(tile, 4), block);
        result.low |= spread_bits(fifths) << 4;
        result.high |= spread_bits(fifths >> 16) << 4;
    }
    return result;
}

// Bits from `shift` on of each byte of two adjacent quads, moved up to bit `place`.
void add_bits(inout Block result, Tile tile, uint first_quad, uint shift, uint mask, uint place) {
    result.low |= (quad(tile, first_quad) >> shift & mask * kEachByte) << place;
    result.high |= (quad(tile, first_quad + 1) >> shift & mask * kEachByte) << place;
}

Block decode_grouped(uint type, Tile tile, uint block) {
    Block result = Block(uvec4(0), uvec4(0), vec2(0), vec2(0), 0);
    if (type == kQ4_K || type == kQ5_K) {
        const uvec4 header = quad(tile, 0);
        const uvec3 bytes = header.yzw >> block % 4 * 8 & 255u;
        const uvec2 factors = block < 4 ? bytes.xy & 63u : uvec2(bytes.z & 15u, bytes.z >> 4) | bytes.xy >> 6 << 4;
        const vec2 scales = unpackHalf2x16(header.x) * vec2(factors);
        add_bits(result, tile, (type == kQ4_K ? 1 : 3) + block / 2 * 2, block % 2 * 4, 15, 0);
        if (type == kQ5_K) add_bits(result, tile, 1, block, 1, 4);
        result.scale = scales.xx;
        result.offset = -scales.yy;
    } else if (type == kQ6_K) {
        const int groups = int(word_of(quad(tile, 12), block / 2) >> block % 2 * 16);
        add_bits(result, tile, block / 4 * 4 + block % 2 * 2, block / 2 % 2 * 4, 15, 0);
        add_bits(result, tile, 8 + block / 4 * 2, block % 4 * 2, 3, 4);
        result.scale = half_at(tile, 52, 0) * vec2(bitfieldExtract(groups, 0, 8), bitfieldExtract(groups, 8, 8));
        result.zero = 32;
    } else if (type == kQ2_K) {
        const uvec4 groups = uvec4(number(tile, 0, 16, block)) >> uvec4(0, 8, 4, 12) & 15u;
        const vec2 scales = unpackHalf2x16(word(tile, 20));
        add_bits(result, tile, 1 + block / 4 * 2, block % 4 * 2, 3, 0);
        result.scale = scales.x * vec2(groups.xy);
        result.offset = -scales.y * vec2(groups.zw);
    } else {
        const uvec2 low = uvec2(number(tile, 24, 16, block % 4) >> block / 4 * 4) >> uvec2(0, 8) & 15u;
        const uvec2 high = uvec2(number(tile, 26, 16, block % 2) >> block / 2 * 2) >> uvec2(0, 8) & 3u;
        add_bits(result, tile, 2 + block / 4 * 2, block % 4 * 2, 3, 0);
        add_bits(result, tile, 0, block, 1, 2);
        result.scale = half_at(tile, 27, 0) * (vec2(low | high << 4) - 32);
        result.zero = 4;
    }
    return result;
}

Block decode_levels(uint type, Tile tile, uint block, Address codebook) {
    Block result = nibbles(quad(tile, block), 0, 0, 0);
    if (type == kIq4Nl || type == kIq4Xs) {
        result.low = iq4_levels(codebook, result.low);
        result.high = iq4_levels(codebook, result.high);
        if (type == kIq4Nl) {
            result.scale = vec2(half_at(tile, 16, block));
        } else {
            const uint group = number(tile, 33, 4, block) | number(tile, 32, 2, 8 + block) << 4;
            result.scale = vec2(half_at(tile, 32, 0) * (float(group) - 32));
        }
        return result;
    }
    const uvec4 low = fp4_levels(result.low), high = fp4_levels(result.high);
    if (type == kMxfp4) {
        const uint exponent = number(tile, 16, 8, block);
        const uint bits = exponent < 2 ? 0x200000u << exponent : (exponent - 1) << 23;
        return Block(low, high, vec2(uintBitsToFloat(bits)), vec2(0), 0);
    }
    [[unroll]] for (uint i = 0; i < 2; ++i) {
        const uint group = number(tile, 16, 8, 2 * block + i);
        result.scale[i] = group == 0x7f ? 0 : from_e4m3(group & 0x7fu) / 2;
    }
    return Block(uvec4(low.xy, high.xy), uvec4(low.zw, high.zw), result.scale, vec2(0), 0);
}

// A tail's four runs of seven signs, each completed to an even count of minuses.
uint complete_signs(uvec4 sevens) {
    const uvec4 eights = sevens | uvec4(bitCount(sevens) & 1) << 7;
    return eights.x | eights.y << 8 | eights.z << 16 | eights.w << 24;
}

uvec4 fields(uint packed, uint step, uint mask) {
    return uvec4(packed) >> uvec4(0, 1, 2, 3) * step & mask;
}

// The codebook has each entry's levels as bytes. Those of IQ1 are times 8, and have two forms.
Block decode_grid(uint type, Tile tile, uint block, Address codebook) {
    uvec4 entries, more_entries = uvec4(0);
    uvec2 groups;
    uint signs = 0;
    float scale;
    if (type == kIq1S) {
        const uint rest = number(tile, 8, 16, block);
        entries = fields(word(tile, block), 8, 255) | fields(rest, 3, 7) << 8 | rest >> 15 << 11;
        groups = uvec2(rest >> 12 & 7u);
        scale = half_at(tile, 12, 0) / 8;
    } else if (type == kIq1M) {
        const uint first = word(tile, 12), second = word(tile, 13);
        entries = fields(word(tile, block), 8, 255) | fields(number(tile, 8, 16, block), 4, 15) << 8;
        groups = fields(number(tile, 12, 16, block / 2) >> block % 2 * 6, 3, 7).xy;
        scale = unpackHalf2x16(first >> 12 & 15u | first >> 28 << 4 | (second >> 12 & 15u) << 8 | second >> 28 << 12).x / 8;
    } else if (type == kIq2Xxs || type == kIq3Xxs) {
        const uint tail = word(tile, type == kIq2Xxs ? 2 * block + 1 : 16 + block);
        entries = fields(word(tile, 2 * block), 8, 255);
        if (type == kIq3Xxs) more_entries = fields(word(tile, 2 * block + 1), 8, 255);
        signs = complete_signs(fields(tail, 7, 127));
        groups = uvec2(tail >> 28);
        scale = type == kIq2Xxs ? half_at(tile, 16, 0) / 8 : half_at(tile, 24, 0) / 4;
    } else if (type == kIq2Xs) {
        entries = uvec2(word(tile, 2 * block), word(tile, 2 * block + 1)).xxyy >> uvec4(0, 16, 0, 16);
        signs = complete_signs(entries >> 9 & 127u);
        entries &= 511u;
        groups = fields(number(tile, 16, 8, block), 4, 15).xy;
        scale = half_at(tile, 18, 0) / 8;
    } else if (type == kIq2S) {
        entries = fields(word(tile, block), 8, 255) | fields(number(tile, 16, 8, block), 2, 3) << 8;
        signs = word(tile, 8 + block);
        groups = fields(number(tile, 18, 8, block), 4, 15).xy;
        scale = half_at(tile, 20, 0) / 8;
    } else {
        const uint high = number(tile, 16, 8, block);
        entries = fields(word(tile, 2 * block), 8, 255) | fields(high, 1, 1) << 8;
        more_entries = fields(word(tile, 2 * block + 1), 8, 255) | fields(high >> 4, 1, 1) << 8;
        signs = word(tile, 18 + block);
        groups = uvec2(number(tile, 26, 4, block));
        scale = half_at(tile, 27, 0);
    }
    Block result = Block(uvec4(0), uvec4(0), scale * vec2(2 * groups + 1), vec2(0), 0);
    if (type == kIq3Xxs || type == kIq3S) {
        [[unroll]] for (uint i = 0; i < 4; ++i) {
            result.low[i] = Words(codebook).at[entries[i]];
            result.high[i] = Words(codebook).at[more_entries[i]];
        }
    } else {
        result.low = uvec4(WordPairs(codebook).at[entries.x], WordPairs(codebook).at[entries.y]);
        result.high = uvec4(WordPairs(codebook).at[entries.z], WordPairs(codebook).at[entries.w]);
    }
    if (type != kIq1S && type != kIq1M) {
        result.low = negate_bytes(result.low, spread_bits(signs));
        result.high = negate_bytes(result.high, spread_bits(signs >> 16));
    }
    return result;
}

// An FP8 block keeps its codes as they are, and a type without blocks has nothing to decode.
Block decode(uint format, Tile tile, uint block, Address codebook) {
    const uint type = TYPE_OF(format);
    if (type == kF32 || type == kF16 || type == kBf16) return Block(uvec4(0), uvec4(0), vec2(0), vec2(0), 0);
    if (type <= kQ8_0) return decode_small(type, tile, block);
    if (type <= kQ6_K) return decode_grouped(type, tile, block);
    if (type == kIq4Nl || type == kIq4Xs || type == kMxfp4 || type == kNvfp4) {
        return decode_levels(type, tile, block, codebook);
    }
    if (type == kFp8) {
        const float scale = uintBitsToFloat(word(tile, 16));
        return Block(quad(tile, 2 * block), quad(tile, 2 * block + 1), vec2(scale), vec2(0), 0);
    }
    if (type == kMq4V2) {
        const vec2 scales = unpackHalf2x16(word(tile, 32 + block / 4));
        return nibbles(quad(tile, block), scales.x, scales.y, 0);
    }
    return decode_grid(type, tile, block, codebook);
}

// Weights 4 * index and on of a decoded block.
vec4 four_weights(uint format, Tile tile, Block block, uint index) {
    const uint type = TYPE_OF(format);
    if (type == kF32) return uintBitsToFloat(quad(tile, index));
    if (type == kF16 || type == kBf16) {
        const uvec4 eight = quad(tile, index / 2);
        const uvec2 four = index % 2 == 0 ? eight.xy : eight.zw;
        if (type == kF16) return from_halves(four);
        return uintBitsToFloat(uvec4(four.x << 16, four.x & 0xffff0000u, four.y << 16, four.y & 0xffff0000u));
    }
    const uint codes = index < 4 ? block.low[index % 4] : block.high[index % 4];
    if (type == kFp8) {
        return block.scale.x * vec4(from_e4m3(codes), from_e4m3(codes >> 8), from_e4m3(codes >> 16), from_e4m3(codes >> 24));
    }
    // Codes become the top of a mantissa, since converting integers is slow on most devices.
    const uint bytes = has_signed_codes(format) ? codes ^ 0x80808080u : codes;
    const vec4 raised = uintBitsToFloat(uvec4(bytes << 15, bytes << 7, bytes >> 1, bytes >> 9) & 0x7f8000u | 0x43800000u);
    const float scale = block.scale[index / 4];
    const vec4 levels = raised - float(256 + (has_signed_codes(format) ? 128 : block.zero));
    return has_offset(format) ? fma(vec4(scale), levels, vec4(block.offset[index / 4])) : scale * levels;
}
