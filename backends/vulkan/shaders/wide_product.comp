// Y = X W^T for many rows, in F32 arithmetic.
//
// A workgroup of 128 takes 64 rows by 64 outputs, a block of columns at a time. Half of its threads
// decode a block of weights each and half fetch one of inputs; then each sums 8 rows by 4 outputs.
#version 460
#include "common.glsl"

layout(constant_id = 2) const uint kFormat = 0;
layout(constant_id = 3) const uint kKind = kHalves;
const uint kTileRows = kPlainTile;

#include "wide_product.glsl"

shared vec4 weights[kBlock / 4][kPlainTile], inputs[kBlock / 4][kPlainTile];

void main() {
    const ExpertTile rows = find_rows();
    if (rows.count == 0) return;
    const Matrix matrix = args.product.matrix;
    const Slab slab = find_slab(matrix, rows.expert);
    const uint thread = thread_index(), own = thread % kPlainTile;
    const uint first_output = gl_WorkGroupID.x * kPlainTile;
    const uint first_row = thread / 16 * 8, quad_index = thread % 16;
    // Output 4q + j lies at place 16j + q, so that adjacent lanes read adjacent places.
    const uint matrix_row = min(first_output + own % 16 * 4 + own / 16, args.outputs - 1);
    const Address vector = vector_in_tile(args.product.source, own);

    vec4 sums[8];
    [[unroll]] for (uint i = 0; i < 8; ++i) sums[i] = vec4(0);
    for (uint block = 0; block < matrix.blocks; ++block) {
        if (thread < kPlainTile) {
            const Tile tile = find_tile(kFormat, matrix, slab.tiles, matrix_row, block / TILE_BLOCKS(kFormat));
            const Block decoded = decode(kFormat, tile, block % TILE_BLOCKS(kFormat), matrix.codebook);
            [[unroll]] for (uint i = 0; i < kBlock / 4; ++i) weights[i][own] = four_weights(kFormat, tile, decoded, i);
        } else {
            for (uint i = 0; i < kBlock / 4; ++i) {
                const uint index = block * (kBlock / 4) + i;
                inputs[i][own] = kKind == kFloats ? FloatQuads(vector).at[index] : from_halves(WordPairs(vector).at[index]);
            }
        }
        barrier();
        if (first_row < rows.count) {
            [[dont_unroll]] for (uint step = 0; step < kBlock / 4; ++step) {
                vec4 four[4];
                [[unroll]] for (uint j = 0; j < 4; ++j) four[j] = weights[step][16 * j + quad_index];
                [[unroll]] for (uint i = 0; i < 8; ++i) {
                    const vec4 values = inputs[step][first_row + i];
                    [[unroll]] for (uint j = 0; j < 4; ++j) sums[i][j] = add_products(four[j], values, sums[i][j]);
                }
            }
        }
        barrier();
    }
    // Each thread reads back its own, so that the epilogue's code stands once.
    [[unroll]] for (uint i = 0; i < 8; ++i) {
        if (thread < kPlainTile) weights[i][own] = sums[i]; else inputs[i][own] = sums[i];
    }
    [[dont_unroll]] for (uint i = 0; i < 8 && first_row + i < rows.count; ++i) {
        const vec4 sum = thread < kPlainTile ? weights[i][own] : inputs[i][own];
        finish(first_row + i, first_output + 4 * quad_index, slab.factor * sum);
    }
}
