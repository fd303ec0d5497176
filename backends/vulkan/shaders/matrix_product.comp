// Y = X W^T for many rows, or act(X W^T, X U^T), on cooperative matrices.
//
// Four subgroups take a tile as 2 x 2 parts, 64 columns at a time. Each thread decodes those columns
// of one row of weights to F16; if gated, half of the threads do so for U. A step has no branch, so
// that the compiler overlaps its products with fetching and decoding the next one's operands.
#version 460
#include "common.glsl"
#include "matrices.glsl"

layout(constant_id = 5) const uint kFormat = 0;
layout(constant_id = 6) const uint kKind = kHalves;
layout(constant_id = 7) const uint kTileRows = 128;
layout(constant_id = 8) const uint kSides = 1;  // 2 if it is gated
layout(constant_id = 9) const bool kHasHalfStep = false;  // at the end of a row
layout(constant_id = 10) const uint kTargetKind = kFloats;
layout(constant_id = 11) const uint kGating = 0;
layout(constant_id = 12) const bool kHasRoomForResiduals = true;

#include "wide_product.glsl"

const uint kTileOutputs = kThreads / kSides;
const uint kDown = kTileRows / 2 / kM, kAcross = kThreads / 2 / kN;  // a subgroup's matrices
const uint kStepQuads = 2 * kBlock / 8, kFetches = kTileRows * kStepQuads / kThreads;
const uint kStride = kStepQuads + 1, kSumStride = kThreads / 4 + 1;  // odd, to avoid bank conflicts
const uint kFirstInput = kThreads * kStride, kOperandQuads = kFirstInput + kTileRows * kStride;
// Results leave in rounds, of one matrix's rows from each half.
const uint kRoundRows = 2 * kM, kRowQuads = kTileOutputs / 4, kRoundJobs = kRoundRows * kRowQuads / kThreads;
const uint kFirstResidual = kRoundRows * kSumStride, kResultQuads = kFirstResidual + (kHasRoomForResiduals ? kRoundJobs * kThreads : 0);

// The weights and then the inputs; at the end, the sums and then the residuals.
shared uvec4 tile_memory[kOperandQuads > kResultQuads ? kOperandQuads : kResultQuads];

Sums sums[kDown][kAcross];
uvec4 weights[kStepQuads], inputs[kFetches];
uint input_rows[kFetches];  // in quads, from the source's start

// Decodes in F16 arithmetic, for scales that F16 holds. A code in the low bits of 1024 gives 1024 + code.
uvec2 four_halves(Block block, uint index) {
    const uint codes = (index < 4 ? block.low[index % 4] : block.high[index % 4]) ^ (has_signed_codes(kFormat) ? 0x80808080u : 0u);
    const f16vec2 zero = f16vec2(float16_t(has_signed_codes(kFormat) ? 1152 : 1024 + block.zero));
    const f16vec2 scale = f16vec2(block.scale[index / 4]), offset = f16vec2(block.offset[index / 4]);
    const f16vec2 even = fma(unpackFloat2x16(codes & 0x00ff00ffu | 0x64006400u) - zero, scale, offset);
    const f16vec2 odd = fma(unpackFloat2x16(codes >> 8 & 0x00ff00ffu | 0x64006400u) - zero, scale, offset);
    return uvec2(packFloat2x16(f16vec2(even.x, odd.x)), packFloat2x16(f16vec2(even.y, odd.y)));
}

void fetch(Address slab, uint matrix_row, float factor, uint step) {
    const Matrix matrix = args.product.matrix;
    const uint index = step * kStepQuads + thread_index() % kStepQuads, last = matrix.blocks * (kBlock / 8) - 1;
    WordQuads source = WordQuads(args.product.source.at);
    [[unroll]] for (uint i = 0; i < kFetches; ++i) {
        const uint own = kHasHalfStep ? min(index, last) : index;
        inputs[i] = kKind == kHalves ? source.at[input_rows[i] + own]
                                     : uvec4(to_halves(uintBitsToFloat(source.at[input_rows[i] + 2 * own])),
                                             to_halves(uintBitsToFloat(source.at[input_rows[i] + 2 * own + 1])));
        if (kHasHalfStep && index > last) inputs[i] = uvec4(0);
    }
    [[unroll]] for (uint i = 0; i < 2; ++i) {
        // Tiles of several blocks are padded.
        const uint block = TILE_BLOCKS(kFormat) == 1 ? min(2 * step + i, matrix.blocks - 1) : 2 * step + i;
        const Tile tile = find_tile(kFormat, matrix, slab, matrix_row, block / TILE_BLOCKS(kFormat));
        Block decoded = decode(kFormat, tile, block % TILE_BLOCKS(kFormat), matrix.codebook);
        decoded.scale *= factor;
        decoded.offset *= factor;
        const float unblocked = TYPE_OF(kFormat) == kBf16 ? factor : 1;
        [[unroll]] for (uint j = 0; j < kBlock / 8; ++j) {
            weights[i * (kBlock / 8) + j] =
                TYPE_OF(kFormat) == kF16 ? quad(tile, j)
                : has_half_scales(kFormat) ? uvec4(four_halves(decoded, 2 * j), four_halves(decoded, 2 * j + 1))
                : pack_operands(unblocked * four_weights(kFormat, tile, decoded, 2 * j), unblocked * four_weights(kFormat, tile, decoded, 2 * j + 1));
        }
    }
}

void share() {
    const uint thread = thread_index();
    [[unroll]] for (uint i = 0; i < kStepQuads; ++i) tile_memory[thread * kStride + i] = weights[i];
    [[unroll]] for (uint i = 0; i < kFetches; ++i) {
        const uint job = i * kThreads + thread;
        tile_memory[kFirstInput + job + job / kStepQuads] = inputs[i];
    }
}

// The two halves take the rows' matrices in turn, so that a round's rows are adjacent.
uint part_row() {
    return gl_SubgroupID / 2 * kM;
}

uint part_output() {
    return gl_SubgroupID % 2 * kAcross * kN;
}

void multiply() {
    [[unroll]] for (uint column = 0; column < 2 * kBlock; column += kK) {
        Right right[kAcross];
        [[unroll]] for (uint j = 0; j < kAcross; ++j) {
            coopMatLoad(right[j], tile_memory, (part_output() + j * kN) * kStride + column / 8, kStride, kByColumn);
        }
        [[unroll]] for (uint i = 0; i < kDown; ++i) {
            Left left;
            coopMatLoad(left, tile_memory, kFirstInput + (i * kRoundRows + part_row()) * kStride + column / 8, kStride, kByRow);
            [[unroll]] for (uint j = 0; j < kAcross; ++j) sums[i][j] = coopMatMulAdd(left, right[j], sums[i][j]);
        }
    }
}

void store_round(uint round, uint rows, uint slab, vec2 factors) {
    const uint thread = thread_index(), own_quad = thread % kRowQuads, column = gl_WorkGroupID.x * kTileOutputs + 4 * own_quad;
    const bool stages_residuals = kHasRoomForResiduals && args.residual != kNull && args.outputs % 4 == 0;
    barrier();
    // All of a thread's residuals are requested at once, and its loop below stays short.
    if (stages_residuals) {
        [[unroll]] for (uint i = 0; i < kRoundJobs; ++i) {
            const uint job = i * kThreads + thread;
            const Address residual = residual_in_tile(round * kRoundRows + job / kRowQuads);
            tile_memory[kFirstResidual + job] = WordQuads(residual).at[min(column, args.outputs - 4) / 4];
        }
    }
    [[unroll]] for (uint i = 0; i < kDown; ++i) {
        if (i != round) continue;
        [[unroll]] for (uint j = 0; j < kAcross; ++j) {
            coopMatStore(sums[i][j], tile_memory, part_row() * kSumStride + (part_output() + j * kN) / 4, kSumStride, kByRow);
        }
    }
    barrier();
    if (column >= args.outputs) return;
    [[dont_unroll]] for (uint job = thread; job < rows * kRowQuads; job += kThreads) {
        const uint index = round * kRoundRows + job / kRowQuads, place = job / kRowQuads * kSumStride + own_quad;
        vec4 result = with_bias(factors.x * input_scale(index) * uintBitsToFloat(tile_memory[place]), args.product.matrix, slab, column);
        result = kSides == 2 ? activate(result, with_bias(factors.y * input_scale(index) * uintBitsToFloat(tile_memory[place + kRowQuads]), args.up, slab, column))
                             : with_stored_gates(result, index, column);
        result += stages_residuals ? uintBitsToFloat(tile_memory[kFirstResidual + job]) : load_outputs(residual_in_tile(index), column);
        store_outputs(index, column, result);
    }
}

void main() {
    const ExpertTile rows = find_rows();
    if (rows.count == 0) return;
    const uint thread = thread_index(), matrix_row = min(gl_WorkGroupID.x * kTileOutputs + thread % kTileOutputs, args.outputs - 1);
    const Slab slab = find_slab(args.product.matrix, rows.expert, matrix_row);
    const Slab up = kSides == 2 ? find_slab(args.up, rows.expert, matrix_row) : slab;
    const Address own_slab = thread < kTileOutputs ? slab.tiles : up.tiles;
    const float own_factor = thread < kTileOutputs ? args.half_factor : args.up_half_factor;
    [[unroll]] for (uint i = 0; i < kFetches; ++i) {
        input_rows[i] = uint((vector_in_tile(args.product.source, (i * kThreads + thread) / kStepQuads) - args.product.source.at) / 16);
    }
    [[unroll]] for (uint i = 0; i < kDown; ++i) {
        [[unroll]] for (uint j = 0; j < kAcross; ++j) sums[i][j] = Sums(0);
    }
    const uint steps = divide_up(args.product.matrix.blocks, 2);
    fetch(own_slab, matrix_row, own_factor, 0);
    [[dont_unroll]] for (uint step = 1; step <= steps; ++step) {
        barrier();
        share();
        barrier();
        fetch(own_slab, matrix_row, own_factor, min(step, steps - 1));
        multiply();
    }
    [[dont_unroll]] for (uint round = 0; round * kRoundRows < rows.count; ++round) {
        store_round(round, min(kRoundRows, rows.count - round * kRoundRows), rows.expert, vec2(slab.factor / args.half_factor, up.factor / args.up_half_factor));
    }
}
