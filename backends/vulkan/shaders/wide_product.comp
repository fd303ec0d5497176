// Y = X W^T for many rows, in F32 arithmetic.
//
// A workgroup of 128 takes 64 or 32 rows by 64 outputs, a block of columns at a time. Half of its threads
// decode a block of weights each and half fetch one of inputs, while each sums 8 or 4 rows by 4 outputs of
// the block before.
#version 460
#include "common.glsl"

layout(constant_id = 2) const uint kFormat = 0;
layout(constant_id = 3) const uint kKind = kHalves;
layout(constant_id = 4) const uint kTargetKind = kFloats;
layout(constant_id = 5) const uint kTileRows = kPlainTile;
layout(constant_id = 6) const uint kGating = 0;
const uint kOwnRows = kTileRows / 8;

#include "wide_product.glsl"

shared vec4 weights[kBlock / 4][kPlainTile], inputs[kBlock / 4][kPlainTile];

vec4 fetched[kBlock / 4];

void fetch(Address slab, uint matrix_row, Address vector, uint block) {
    if (thread_index() < kPlainTile) {
        const Tile tile = find_tile(kFormat, args.product.matrix, slab, matrix_row, block / TILE_BLOCKS(kFormat));
        const Block decoded = decode(kFormat, tile, block % TILE_BLOCKS(kFormat), args.product.matrix.codebook);
        [[unroll]] for (uint i = 0; i < kBlock / 4; ++i) fetched[i] = four_weights(kFormat, tile, decoded, i);
        return;
    }
    [[unroll]] for (uint i = 0; i < kBlock / 4; ++i) {
        const uint index = block * (kBlock / 4) + i;
        fetched[i] = kKind == kFloats ? FloatQuads(vector).at[index] : from_halves(WordPairs(vector).at[index]);
    }
}

void main() {
    const ExpertTile rows = find_rows();
    if (rows.count == 0) return;
    const Matrix matrix = args.product.matrix;
    const uint thread = thread_index(), own = thread % kPlainTile;
    const uint first_output = gl_WorkGroupID.x * kPlainTile;
    const uint first_row = thread / 16 * kOwnRows, quad_index = thread % 16;
    // Output 4q + j lies at place 16j + q, so that adjacent lanes read adjacent places.
    const uint matrix_row = min(first_output + own % 16 * 4 + own / 16, args.outputs - 1);
    const Slab slab = find_slab(matrix, rows.expert, matrix_row);
    const Address vector = vector_in_tile(args.product.source, own % kTileRows);

    vec4 sums[kOwnRows];
    [[unroll]] for (uint i = 0; i < kOwnRows; ++i) sums[i] = vec4(0);
    for (uint block = 0; block <= matrix.blocks; ++block) {
        fetch(slab.tiles, matrix_row, vector, min(block, matrix.blocks - 1));
        if (block != 0 && first_row < rows.count) {
            [[dont_unroll]] for (uint step = 0; step < kBlock / 4; ++step) {
                vec4 four[4];
                [[unroll]] for (uint j = 0; j < 4; ++j) four[j] = weights[step][16 * j + quad_index];
                [[unroll]] for (uint i = 0; i < kOwnRows; ++i) {
                    const vec4 values = inputs[step][first_row + i];
                    [[unroll]] for (uint j = 0; j < 4; ++j) sums[i][j] = add_products(four[j], values, sums[i][j]);
                }
            }
        }
        barrier();
        if (block == matrix.blocks) break;
        [[unroll]] for (uint i = 0; i < kBlock / 4; ++i) {
            if (thread < kPlainTile) weights[i][own] = fetched[i]; else inputs[i][own] = fetched[i];
        }
        barrier();
    }
    const uint column = first_output + 4 * quad_index;
    if (column >= args.outputs) return;
    // Each thread reads back its own, so that the epilogue's code stands once.
    [[unroll]] for (uint i = 0; i < kOwnRows; ++i) {
        if (thread < kPlainTile) weights[i][own] = sums[i]; else inputs[i][own] = sums[i];
    }
    [[dont_unroll]] for (uint i = 0; i < kOwnRows && first_row + i < rows.count; ++i) {
        const vec4 sum = thread < kPlainTile ? weights[i][own] : inputs[i][own];
        const vec4 result = with_stored_gates(with_bias(slab.factor * input_scale(first_row + i) * sum, matrix, rows.expert, column), first_row + i, column);
        store_outputs(first_row + i, column, result + load_outputs(residual_in_tile(first_row + i), column));
    }
}
