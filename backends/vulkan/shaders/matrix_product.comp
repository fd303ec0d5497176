// Y = X W^T for many rows, on cooperative matrices.
//
// Eight subgroups take a tile as 2 x 4 parts, 64 columns at a time. Each thread decodes one block of
// weights to F16 in shared memory, and fetches the next step's operands before this step's products.
#version 460
#include "common.glsl"
#include "matrices.glsl"

layout(constant_id = 5) const uint kFormat = 0;
layout(constant_id = 6) const uint kKind = kHalves;
layout(constant_id = 7) const uint kTileRows = 128;

#include "wide_product.glsl"

const uint kTileOutputs = kThreads / 2;
const uint kDown = kTileRows / 2 / kM, kAcross = kTileOutputs / 4 / kN;  // a subgroup's matrices
const uint kStepQuads = 2 * kBlock / 8;
const uint kStride = kStepQuads + 1, kSumStride = kTileOutputs / 4 + 1;  // odd, to spare the banks
const uint kFetches = kTileRows * kStepQuads / kThreads;
const uint kFirstInput = kTileOutputs * kStride;

// The weights and then the inputs; at the end, the sums.
shared uvec4 tile_memory[(kTileOutputs + kTileRows) * kStride];

uvec4 fetch_inputs(uint job, uint step) {
    const uint index = step * kStepQuads + job % kStepQuads;
    if (index >= args.product.matrix.blocks * (kBlock / 8)) return uvec4(0);
    const Address vector = vector_in_tile(args.product.source, job / kStepQuads);
    if (kKind == kHalves) return WordQuads(vector).at[index];
    return uvec4(to_halves(FloatQuads(vector).at[2 * index]), to_halves(FloatQuads(vector).at[2 * index + 1]));
}

void main() {
    const ExpertTile rows = find_rows();
    if (rows.count == 0) return;
    const Matrix matrix = args.product.matrix;
    const Slab slab = find_slab(matrix, rows.expert);
    const uint thread = thread_index(), own_output = thread % kTileOutputs, own_block = thread / kTileOutputs;
    const uint first_output = gl_WorkGroupID.x * kTileOutputs;
    const uint matrix_row = min(first_output + own_output, args.outputs - 1);
    // The two halves take the rows' matrices in turn, so that a short tile keeps both busy.
    const uint part_row = gl_SubgroupID / 4 * kM, part_output = gl_SubgroupID % 4 * kAcross * kN;

    Sums sums[kDown][kAcross];
    [[unroll]] for (uint i = 0; i < kDown; ++i) {
        [[unroll]] for (uint j = 0; j < kAcross; ++j) sums[i][j] = Sums(0);
    }
    const uint steps = divide_up(matrix.blocks, 2);
    for (uint step = 0; step <= steps; ++step) {
        // Past the last block the inputs are zeros.
        const uint block = min(2 * step + own_block, matrix.blocks - 1);
        const Tile tile = find_tile(kFormat, matrix, slab.tiles, matrix_row, block / TILE_BLOCKS(kFormat));
        const Block decoded = decode(kFormat, tile, block % TILE_BLOCKS(kFormat), matrix.codebook);
        uvec4 inputs[kFetches];
        [[unroll]] for (uint i = 0; i < kFetches; ++i) inputs[i] = fetch_inputs(i * kThreads + thread, step);

        for (uint column = 0; step != 0 && column < 2 * kBlock; column += kK) {
            Right right[kAcross];
            [[unroll]] for (uint j = 0; j < kAcross; ++j) {
                coopMatLoad(right[j], tile_memory, (part_output + j * kN) * kStride + column / 8, kStride, kByColumn);
            }
            [[unroll]] for (uint i = 0; i < kDown; ++i) {
                const uint row = 2 * i * kM + part_row;
                if (row < rows.count) {
                    Left left;
                    coopMatLoad(left, tile_memory, kFirstInput + row * kStride + column / 8, kStride, kByRow);
                    [[unroll]] for (uint j = 0; j < kAcross; ++j) sums[i][j] = coopMatMulAdd(left, right[j], sums[i][j]);
                }
            }
        }
        barrier();
        if (step == steps) break;
        [[unroll]] for (uint i = 0; i < kBlock / 8; ++i) {
            tile_memory[own_output * kStride + own_block * (kBlock / 8) + i] =
                pack_operands(four_weights(kFormat, tile, decoded, 2 * i), four_weights(kFormat, tile, decoded, 2 * i + 1));
        }
        [[unroll]] for (uint i = 0; i < kFetches; ++i) {
            const uint job = i * kThreads + thread;
            tile_memory[kFirstInput + job / kStepQuads * kStride + job % kStepQuads] = inputs[i];
        }
        barrier();
    }

    [[dont_unroll]] for (uint round = 0; 2 * round * kM < rows.count; ++round) {
        [[unroll]] for (uint i = 0; i < kDown; ++i) {
            [[unroll]] for (uint j = 0; j < kAcross; ++j) {
                if (i == round) {
                    coopMatStore(sums[i][j], tile_memory, part_row * kSumStride + (part_output + j * kN) / 4, kSumStride, kByRow);
                }
            }
        }
        barrier();
        const uint first = 2 * round * kM, quads = kTileOutputs / 4;
        for (uint job = thread; job < min(2 * kM, rows.count - first) * quads; job += kThreads) {
            const vec4 sum = uintBitsToFloat(tile_memory[job / quads * kSumStride + job % quads]);
            finish(first + job / quads, first_output + job % quads * 4, slab.factor * sum);
        }
        barrier();
    }
}
