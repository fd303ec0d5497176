// Products of a few rows: y = W x + bias, act(W x, U x), or the experts' weighted sum; plus a
// residual.
//
// An octet takes a strip, a matrix row to each lane, and every n-th tile of it: one of n slices. A
// workgroup has all slices of its strips, and adds them in a fixed order. A second matrix has the
// second half of the threads. The slices depend on the matrix alone, so a row has the same bits at
// every width. The grid is (kRows rows, strips, slot).
#version 460
#extension GL_EXT_integer_dot_product : require
#include "common.glsl"
#include "formats.glsl"
#include "norm.glsl"

layout(constant_id = 2) const uint kForm = kSingle;
layout(constant_id = 3) const uint kRows = 1;
layout(constant_id = 4) const uint kFirstFormat = 0;
layout(constant_id = 5) const uint kFirstKind = kQ8;
layout(constant_id = 6) const uint kSecondFormat = 0;  // or 0 for none
layout(constant_id = 7) const uint kSecondKind = kQ8;
layout(constant_id = 8) const bool kIntegerDots = true;
layout(constant_id = 9) const bool kWholeTiles = false;  // for one Q8 row: see multiply_whole_tile
layout(constant_id = 10) const uint kTargetKind = kFloats;
layout(constant_id = 11) const uint kNormQuads = 0;  // for each thread, if it does its one row's norm
// With several experts to choose from, it routes its one row itself.
layout(constant_id = 12) const uint kExperts = 1;
layout(constant_id = 13) const uint kSlots = 1;
layout(constant_id = 14) const bool kHasBias = false;
layout(constant_id = 15) const uint kGating = 0;
layout(constant_id = 16) const bool kHasExpertBiases = false;

#include "choose_experts.glsl"

ARGUMENTS(NarrowProductArgs);

const uint kSideThreads = kSecondFormat != 0 ? kThreads / 2 : kThreads;
const bool kNorms = kNormQuads != 0;
// Whether a thread requests its first tile before the norm. Glslang emits invalid code for a
// constant whose && or || has a compound right side, so the parts have names.
const bool kIsOneBlock = TILE_BLOCKS(kFirstFormat) == 1;
const bool kHasOneFormat = kSecondFormat == 0 || kSecondFormat == kFirstFormat;
const bool kHoldsEarly = (kWholeTiles || kIsOneBlock) && kHasOneFormat && kNorms;

shared float partial_sums[kRows][kThreads], results[kRows][kSideThreads];

// A block of a Q8 vector.
struct Inputs {
    uvec4 low, high;
    uvec2 header;
};

// These hold the normalised row, or else the inputs of each octet's tile. A line has eight Q8 blocks
// or one block of floats. Its spare place puts neighbours in different banks.
const uint kNormBlocks = kNormQuads * kNormThreads / kOctet;
const uint kQ8Lines = kNorms && kFirstKind == kQ8 ? kNormBlocks / kOctet : kWholeTiles ? kOctets : 1;
shared uvec4 shared_low[kQ8Lines][kOctet + 1], shared_high[kQ8Lines][kOctet + 1];
shared uvec2 shared_headers[kQ8Lines][kOctet + 1];
shared vec4 shared_floats[kNorms && kFirstKind == kFloats ? kNormBlocks : 1][kOctet + 1];

Inputs shared_inputs(uint line, uint place) {
    return Inputs(shared_low[line][place], shared_high[line][place], shared_headers[line][place]);
}

// The norm and its packing, with the bits of norm.comp. The thread's first tile arrives meanwhile.
void normalise(Matrix matrix, uint output_index, uint slice) {
    const uint width = args.first.source.width, lane = thread_index() % kOctet;
    vec4 values[kNorms ? kNormQuads : 1], weights[kNorms ? kNormQuads : 1];
    [[unroll]] for (uint i = 0; i < kNormQuads; ++i) {
        values[i] = load_quad(args.first.source.at, i, width);
        weights[i] = load_quad(args.norm_weight, i, width);
    }
    if (kHoldsEarly) {
        const Address slab = find_slab(matrix, 0, output_index).tiles;
        Tile tile = find_tile(kFirstFormat, matrix, slab, output_index, min(slice, matrix.strip_tiles - 1));
        hold(tile);
    }
    float squares = 0;
    [[unroll]] for (uint i = 0; i < kNormQuads; ++i) squares = add_squares(values[i], i, width, squares);
    const float inverse = inverse_rms(workgroup_sum(squares), width, args.epsilon);
    [[unroll]] for (uint i = 0; i < kNormQuads; ++i) {
        if (i % (kThreads / kNormThreads) != thread_index() / kNormThreads) continue;
        const vec4 four = (values[i] * inverse) * weights[i];
        const uint block = norm_column(i) / kBlock, line = block / kOctet, place = block % kOctet;
        if (kFirstKind == kFloats) {
            shared_floats[block][lane] = four;
        } else {
            uvec2 header;
            const uint codes = pack_block(four, header);
            if (lane == 0) shared_headers[line][place] = header;
            if (lane < 4) shared_low[line][place][lane] = codes;
            if (lane >= 4) shared_high[line][place][lane - 4] = codes;
        }
    }
    barrier();
}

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

float add_q8_block(uint format, Block weights, Inputs inputs, float sum) {
    const ivec2 sums = ivec2(bitfieldExtract(int(inputs.header.y), 0, 16), int(inputs.header.y) >> 16);
    const ivec2 dots = ivec2(dot_codes(weights.low, inputs.low), dot_codes(weights.high, inputs.high)) -
                       weights.zero * sums;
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
    return fma(uintBitsToFloat(inputs.header.x), product, sum);
}

uint row_of(uint index) {
    return min(gl_WorkGroupID.x * kRows + index, args.rows - 1);
}

Inputs load_inputs(Vectors source, uint row, uint slot, uint block) {
    const Address vector = vector_at(source, row, slot);
    return Inputs(WordQuads(vector).at[2 * block], WordQuads(vector).at[2 * block + 1],
                  WordPairs(vector + source.width).at[block]);
}

// A tile's padding is zeros, and may meet any input.
uint input_block(uint format, Matrix matrix, uint tile_index, uint in_tile) {
    return min(tile_index * TILE_BLOCKS(format) + in_tile, matrix.blocks - 1);
}

// It waits for memory once: each lane requests its weights and one block of the octet's inputs.
float multiply_whole_tile(uint format, Product product, Tile tile, uint tile_index, uint slot) {
    const uint octet = thread_index() / kOctet, lane = thread_index() % kOctet;
    if (!kNorms) {
        const uint own_block = input_block(format, product.matrix, tile_index, lane % TILE_BLOCKS(format));
        const Inputs own = load_inputs(product.source, row_of(0), slot, own_block);
        hold(tile);
        subgroupBarrier();
        shared_low[octet][lane] = own.low;
        shared_high[octet][lane] = own.high;
        shared_headers[octet][lane] = own.header;
        subgroupBarrier();
    } else if (!kHoldsEarly) {
        hold(tile);
    }
    const uint first = kNorms ? tile_index * TILE_BLOCKS(format) : octet * kOctet;
    float sum = 0;
    [[unroll]] for (uint i = 0; i < TILE_BLOCKS(format); ++i) {
        const Inputs inputs = shared_inputs(first / kOctet, first % kOctet + i);
        sum = add_q8_block(format, decode(format, tile, i, product.matrix.codebook), inputs, sum);
    }
    return sum;
}

void add_block(uint format, uint kind, Product product, Tile tile, uint tile_index, uint in_tile,
               uint slot, inout float sums[kRows]) {
    const Block weights = decode(format, tile, in_tile, product.matrix.codebook);
    const uint block = input_block(format, product.matrix, tile_index, in_tile);
    if (kind == kQ8) {
        [[unroll]] for (uint i = 0; i < kRows; ++i) {
            const Inputs inputs = kNorms ? shared_inputs(block / kOctet, block % kOctet)
                                         : load_inputs(product.source, row_of(i), slot, block);
            sums[i] = add_q8_block(format, weights, inputs, sums[i]);
        }
        return;
    }
    [[unroll]] for (uint index = 0; index < kBlock / 4; ++index) {
        const vec4 four = four_weights(format, tile, weights, index);
        [[unroll]] for (uint i = 0; i < kRows; ++i) {
            const Address vector = vector_at(product.source, row_of(i), slot);
            const vec4 inputs = kNorms ? shared_floats[block][index] : load_floats(vector, block * kBlock + 4 * index);
            sums[i] = add_products(four, inputs, sums[i]);
        }
    }
}

// One slice of one output. With `adds_slots` it runs through the tiles of every slot's expert.
void multiply(uint format, uint kind, Product product, bool is_routed, bool adds_slots, uint output_index,
              uint slice, out float sums[kRows]) {
    [[unroll]] for (uint i = 0; i < kRows; ++i) sums[i] = 0;
    const uint tiles = product.matrix.strip_tiles;
    [[dont_unroll]] for (uint step = slice; step < (adds_slots ? args.slots * tiles : tiles); step += 1u << args.slice_bits) {
        const uint slot = adds_slots ? step / tiles : gl_WorkGroupID.z;
        const uint tile_index = adds_slots ? step % tiles : step;
        const Route route = kExperts > 1 ? Route(chosen[slot], 1)
                            : is_routed  ? Routes(args.routes).at[row_of(0) * args.slots + slot]
                                         : Route(slot, 1);
        const Slab slab = find_slab(product.matrix, route.expert, output_index);
        Tile tile = find_tile(format, product.matrix, slab.tiles, output_index, tile_index);
        if (kHoldsEarly && step != slice) hold(tile);
        tile.is_held = kHoldsEarly;
        float parts[kRows];
        [[unroll]] for (uint i = 0; i < kRows; ++i) parts[i] = 0;
        if (kWholeTiles) {
            parts[0] = multiply_whole_tile(format, product, tile, tile_index, slot);
        } else {
            [[dont_unroll]] for (uint block = 0; block < TILE_BLOCKS(format); ++block) {
                add_block(format, kind, product, tile, tile_index, block, slot, parts);
            }
        }
        const float factor = adds_slots ? route.weight * slab.factor : slab.factor;
        [[unroll]] for (uint i = 0; i < kRows; ++i) sums[i] = fma(factor, parts[i], sums[i]);
    }
}

float load_if_given(Address values, uint index) {
    return values != kNull ? Floats(values).at[index] : 0;
}

// What the biases add to an output of the first matrix, and of the second.
vec2 load_biases(uint output_index) {
    if (kHasExpertBiases && kForm == kSummed) {
        float sum = 0;
        [[dont_unroll]] for (uint slot = 0; slot < args.slots; ++slot) {
            const Route route = Routes(args.routes).at[row_of(0) * args.slots + slot];
            sum = fma(route.weight, Floats(args.first.matrix.bias).at[route.expert * args.outputs + output_index], sum);
        }
        return vec2(sum, 0);
    }
    if (kHasExpertBiases) {
        const uint slot = gl_WorkGroupID.z;
        output_index += args.outputs * (kExperts > 1 ? chosen[slot] : Routes(args.routes).at[row_of(0) * args.slots + slot].expert);
    }
    return vec2(load_if_given(args.first.matrix.bias, output_index),
                kForm == kGated ? load_if_given(args.second.matrix.bias, output_index) : 0);
}

// Lanes have added the slices that share a subgroup.
float add_slices(uint index, uint first) {
    float sum = 0;
    for (uint i = 0; i < kOctet << args.slice_bits; i += kLanes) sum += partial_sums[index][first + i];
    return sum;
}

void main() {
    const uint thread = thread_index(), in_side = thread % kSideThreads, strip_threads = kOctet << args.slice_bits;
    const uint group_outputs = kSideThreads >> args.slice_bits, first_output = gl_WorkGroupID.y * group_outputs;
    const uint outputs = min(group_outputs, args.outputs - first_output);
    const uint own = first_output + min((in_side >> args.slice_bits) / kOctet * kOctet + thread % kOctet, outputs - 1);
    const uint slice = (in_side & strip_threads - 1) / kOctet;
    const bool is_routed = args.routes != kNull, is_first = thread < kSideThreads;

    if (kExperts > 1) choose_experts(args.routes, args.route_bias);

    // The thread that ends an output requests its addends now, to have them by then.
    const uint ended = first_output + min(thread, outputs - 1);
    const vec2 biases = load_biases(ended);
    float residuals[kRows], sums[kRows];
    [[unroll]] for (uint i = 0; i < kRows; ++i) residuals[i] = load_if_given(args.residual, row_of(i) * args.outputs + ended);
    // Lavapipe loads from a uniform address even under a false condition, so this one is never null.
    const Address gate_at = args.shared_gate != kNull ? args.shared_gate + 4 * row_of(0) : args.first.source.at;
    const float shared_gate = kForm == kSummed ? Floats(gate_at).at[0] : 0;

    if (kNorms) normalise(kSecondFormat == 0 || is_first ? args.first.matrix : args.second.matrix, own, slice);
    if (kForm == kGated && kFirstFormat == kSecondFormat && kFirstKind == kSecondKind) {
        multiply(kFirstFormat, kFirstKind, is_first ? args.first : args.second, is_routed, false, own, slice, sums);
    } else if (kSecondFormat == 0 || is_first) {
        multiply(kFirstFormat, kFirstKind, args.first, is_routed, kForm == kSummed, own, slice, sums);
    } else {
        multiply(kSecondFormat, kSecondKind, args.second, is_routed && kForm == kGated, false, own, slice, sums);
    }
    [[unroll]] for (uint i = 0; i < kRows; ++i) {
        [[unroll]] for (uint step = kOctet; step < kLanes; step *= 2) {
            const float other = subgroupShuffleXor(sums[i], step);
            if (step < strip_threads) sums[i] += other;
        }
        partial_sums[i][thread] = sums[i];
    }
    barrier();

    const uint rows = min(kRows, args.rows - gl_WorkGroupID.x * kRows), first = thread / kOctet * strip_threads + thread % kOctet;
    [[unroll]] for (uint i = 0; i < kRows; ++i) {
        if (thread >= outputs || i >= rows) continue;
        float result = add_slices(i, first) + biases.x;
        if (kSecondFormat != 0) {
            const float second = add_slices(i, kSideThreads + first) + biases.y;
            result = kForm == kGated ? activate(kGating, result, second, args.limits)
                                     : result + (args.shared_gate != kNull ? sigmoid(shared_gate) * second : second);
        }
        result += residuals[i];
        if (kTargetKind == kFloats) {
            Floats(vector_at(args.target, row_of(i), gl_WorkGroupID.z)).at[ended] = result;
        } else {
            results[i][thread] = result;
        }
    }
    if (kTargetKind == kFloats) return;
    barrier();
    if (4 * kLanes * gl_SubgroupID >= outputs) return;
    const uint at = min(4 * thread, outputs - 4);
    [[dont_unroll]] for (uint i = 0; i < rows; ++i) {
        const vec4 four = vec4(results[i][at], results[i][at + 1], results[i][at + 2], results[i][at + 3]);
        const Address vector = vector_at(args.target, row_of(i), gl_WorkGroupID.z);
        store_if(4 * thread < outputs, of_kind(args.target, kTargetKind), vector, first_output + at, four);
    }
}
