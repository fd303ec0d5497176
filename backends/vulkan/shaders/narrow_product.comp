// Products of a few rows: y = W x + bias, act(W x, U x), or the experts' weighted sum; plus a
// residual.
//
// An octet takes a strip, a matrix row to each lane, and every `slices`-th tile of it. A workgroup
// has all slices of its strips, and adds them in order. The slices depend on the matrix alone, so a
// row has the same bits at every width. The grid is (kRows rows, strips, slot).
#version 460
#extension GL_EXT_integer_dot_product : require
#include "common.glsl"
#include "formats.glsl"

layout(constant_id = 2) const uint kForm = kSingle;
layout(constant_id = 3) const uint kRows = 1;
layout(constant_id = 4) const uint kFirstFormat = 0;
layout(constant_id = 5) const uint kFirstKind = kQ8;
layout(constant_id = 6) const uint kSecondFormat = 0;  // or 0 for none
layout(constant_id = 7) const uint kSecondKind = kQ8;
layout(constant_id = 8) const bool kIntegerDots = true;
layout(constant_id = 9) const bool kUnrolled = false;  // a tile's loads are then all issued at once

ARGUMENTS(NarrowProductArgs);

shared float first_sums[kRows][kThreads], second_sums[kRows][kThreads];
shared float results[kRows][kThreads];

int dot_codes(uvec4 left, uvec4 right) {
    int sum = 0;
    [[unroll]] for (uint i = 0; i < 4; ++i) {
        if (kIntegerDots) {
            sum += dotPacked4x8EXT(int(left[i]), int(right[i]));
        } else {
            sum += int(add_products(from_codes(left[i]), from_codes(right[i]), 0));
        }
    }
    return sum;
}

float add_q8_block(uint format, Block weights, Vectors source, Address vector, uint block, float sum) {
    const uvec2 header = WordPairs(vector + source.width).at[block];
    const ivec2 sums = ivec2(bitfieldExtract(int(header.y), 0, 16), int(header.y) >> 16);
    const ivec2 dots = ivec2(dot_codes(weights.low, WordQuads(vector).at[2 * block]),
                             dot_codes(weights.high, WordQuads(vector).at[2 * block + 1])) - weights.zero * sums;
    float product;
    if (has_two_scales(format)) {
        product = fma(weights.scale.x, float(dots.x), weights.scale.y * float(dots.y));
        if (has_offset(format)) {
            product = fma(weights.offset.x, float(sums.x), fma(weights.offset.y, float(sums.y), product));
        }
    } else {
        product = weights.scale.x * float(dots.x + dots.y);
        if (has_offset(format)) product = fma(weights.offset.x, float(sums.x + sums.y), product);
    }
    return fma(uintBitsToFloat(header.x), product, sum);
}

uint row_of(uint index) {
    return min(gl_WorkGroupID.x * kRows + index, args.rows - 1);
}

void add_block(uint format, uint kind, Product product, Tile tile, uint tile_index, uint in_tile,
               uint slot, inout float sums[kRows]) {
    const Block weights = decode(format, tile, in_tile, product.matrix.codebook);
    // A tile's padding is zeros, and may meet any input.
    const uint block = min(tile_index * TILE_BLOCKS(format) + in_tile, product.matrix.blocks - 1);
    if (kind == kQ8) {
        [[unroll]] for (uint i = 0; i < kRows; ++i) {
            const Address vector = vector_at(product.source, row_of(i), slot);
            sums[i] = add_q8_block(format, weights, product.source, vector, block, sums[i]);
        }
        return;
    }
    [[unroll]] for (uint index = 0; index < kBlock / 4; ++index) {
        const vec4 four = four_weights(format, tile, weights, index);
        [[unroll]] for (uint i = 0; i < kRows; ++i) {
            const Address vector = vector_at(product.source, row_of(i), slot);
            sums[i] = add_products(four, load_floats(vector, block * kBlock + 4 * index), sums[i]);
        }
    }
}

// One slice of one output. With `adds_slots` it runs through the tiles of every slot's expert.
void multiply(uint format, uint kind, Product product, bool is_routed, bool adds_slots, uint output_index,
              uint slice, out float sums[kRows]) {
    [[unroll]] for (uint i = 0; i < kRows; ++i) sums[i] = 0;
    const uint tiles = product.matrix.strip_tiles;
    [[dont_unroll]] for (uint step = slice; step < (adds_slots ? args.slots * tiles : tiles); step += args.slices) {
        const uint slot = adds_slots ? step / tiles : gl_WorkGroupID.z;
        const uint tile_index = adds_slots ? step % tiles : step;
        const Route route = is_routed ? Routes(args.routes).at[row_of(0) * args.slots + slot] : Route(slot, 1);
        const Slab slab = find_slab(product.matrix, route.expert);
        const Tile tile = find_tile(format, product.matrix, slab.tiles, output_index, tile_index);
        float parts[kRows];
        [[unroll]] for (uint i = 0; i < kRows; ++i) parts[i] = 0;
        if (kUnrolled) {
            [[unroll]] for (uint block = 0; block < TILE_BLOCKS(format); ++block) {
                add_block(format, kind, product, tile, tile_index, block, slot, parts);
            }
        } else {
            [[dont_unroll]] for (uint block = 0; block < TILE_BLOCKS(format); ++block) {
                add_block(format, kind, product, tile, tile_index, block, slot, parts);
            }
        }
        const float factor = adds_slots ? route.weight * slab.factor : slab.factor;
        [[unroll]] for (uint i = 0; i < kRows; ++i) sums[i] = fma(factor, parts[i], sums[i]);
    }
}

float with_bias(float sum, Address bias, uint output_index) {
    return bias != kNull ? sum + Floats(bias).at[output_index] : sum;
}

float finish(uint index, uint in_group, uint output_index) {
    const uint row = row_of(index), first = in_group / kOctet * args.slices * kOctet + in_group % kOctet;
    float result = 0, second = 0;
    for (uint slice = 0; slice < args.slices; ++slice) {
        result += first_sums[index][first + slice * kOctet];
        if (kSecondFormat != 0) second += second_sums[index][first + slice * kOctet];
    }
    result = with_bias(result, args.first.matrix.bias, output_index);
    if (kForm == kGated) {
        result = activate(result, with_bias(second, args.second.matrix.bias, output_index), args.limits);
    } else if (kSecondFormat != 0) {
        result += args.shared_gate != kNull ? sigmoid(Floats(args.shared_gate).at[row]) * second : second;
    }
    return args.residual != kNull ? result + Floats(args.residual).at[row * args.outputs + output_index] : result;
}

void main() {
    const uint thread = thread_index(), slice = thread / kOctet % args.slices;
    const uint group_outputs = kThreads / args.slices, first_output = gl_WorkGroupID.y * group_outputs;
    const uint own = min(first_output + thread / kOctet / args.slices * kOctet + thread % kOctet, args.outputs - 1);
    const bool is_routed = args.routes != kNull;
    float sums[kRows];
    multiply(kFirstFormat, kFirstKind, args.first, is_routed, kForm == kSummed, own, slice, sums);
    [[unroll]] for (uint i = 0; i < kRows; ++i) first_sums[i][thread] = sums[i];
    if (kSecondFormat != 0) {
        multiply(kSecondFormat, kSecondKind, args.second, is_routed && kForm == kGated, false, own, slice, sums);
        [[unroll]] for (uint i = 0; i < kRows; ++i) second_sums[i][thread] = sums[i];
    }
    barrier();

    const uint rows = min(kRows, args.rows - gl_WorkGroupID.x * kRows);
    const uint outputs = min(group_outputs, args.outputs - first_output);
    for (uint job = thread; job < rows * outputs; job += kThreads) {
        const uint index = job / outputs, in_group = job % outputs;
        const float result = finish(index, in_group, first_output + in_group);
        if (args.target.kind == kFloats) {
            Floats(vector_at(args.target, row_of(index), gl_WorkGroupID.z)).at[first_output + in_group] = result;
        } else {
            results[index][in_group] = result;
        }
    }
    if (args.target.kind == kFloats) return;
    barrier();
    for (uint job = 4 * thread; job < rows * outputs; job += 4 * kThreads) {
        const uint index = job / outputs, at = job % outputs;
        store(args.target, vector_at(args.target, row_of(index), gl_WorkGroupID.z), first_output + at,
              vec4(results[index][at], results[index][at + 1], results[index][at + 2], results[index][at + 3]));
    }
}
