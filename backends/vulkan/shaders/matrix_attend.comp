// softmax(Q K^T) V for many queries of one cache head, on cooperative matrices and left
// unnormalised.
//
// Each of four subgroups takes kM queries, and they share 32 keys at a time through shared memory, in
// slices of columns. A matrix's layout is the driver's secret, so scores pass through shared memory
// too, where a few lanes weigh each query's. The grid is (part of the values, queries, cache head).
#version 460
#include "common.glsl"
#include "matrices.glsl"
#include "cached_operands.glsl"

layout(constant_id = 5) const uint kKeySize = 128;
layout(constant_id = 6) const uint kValueSize = 128;
layout(constant_id = 7) const bool kIsQ8 = false;
layout(constant_id = 8) const uint kPart = 128;   // of a value's columns, for one workgroup
layout(constant_id = 9) const uint kSlice = 128;  // divides the key's size and the part

ARGUMENTS(AttendArgs);

const uint kKeys = 32, kQueries = 4 * kM;
const uint kSharers = kLanes / kM, kOwnKeys = kKeys / kSharers;
// The strides count quads, and are odd to avoid bank conflicts.
const uint kSliceStride = kSlice / 8 + 1, kScoreStride = kKeys / 4 + 1, kWeightStride = kKeys / 8 + 1;

shared uvec4 slice[kKeys * kSliceStride], weights[kQueries * kWeightStride];
shared vec4 scores[kQueries * kScoreStride];  // and then each query's fade, kN times

void fetch_slice(Chunk keys, uint offset, uint size, uint first_column) {
    barrier();
    for (uint job = thread_index(); job < kKeys * (kSlice / 8); job += kThreads) {
        const uint key = job / (kSlice / 8), index = job % (kSlice / 8);
        slice[key * kSliceStride + index] = load_operands(kIsQ8, entry_in(args.cache, keys, key, kKeys) + offset, size, first_column + 8 * index);
    }
    barrier();
}

// `seen` counts from the chunk's first key. Returns the factor by which earlier sums fade.
float weigh(uint query, ivec2 seen, inout float best, inout float total) {
    const uint first = thread_index() % kSharers * kOwnKeys;
    vec4 own[kOwnKeys / 4];
    float largest = best;
    [[unroll]] for (uint i = 0; i < kOwnKeys / 4; ++i) {
        own[i] = scores[query * kScoreStride + first / 4 + i] * args.scale;
        [[unroll]] for (uint j = 0; j < 4; ++j) {
            const int key = int(first + 4 * i + j);
            if (key < seen.x || key >= seen.y) own[i][j] = 2 * kUnseen;
            largest = max(largest, own[i][j]);
        }
    }
    [[unroll]] for (uint step = 1; step < kSharers; step *= 2) largest = max(largest, subgroupShuffleXor(largest, step));
    float sum = 0;
    [[unroll]] for (uint i = 0; i < kOwnKeys / 8; ++i) {
        const vec4 low = exp(own[2 * i] - largest), high = exp(own[2 * i + 1] - largest);
        weights[query * kWeightStride + first / 8 + i] = pack_operands(low, high);
        sum = add_products(low + high, vec4(1), sum);
    }
    [[unroll]] for (uint step = 1; step < kSharers; step *= 2) sum += subgroupShuffleXor(sum, step);
    const float fade = exp(best - largest);
    total = fma(total, fade, sum);
    best = largest;
    return fade;
}

void main() {
    const Cache cache = args.cache;
    const uint first = gl_WorkGroupID.y * kQueries, last = min(first + kQueries, args.rows * cache.group) - 1;
    const Run run = run_of(cache.pass, 0);
    const uint begin = seen_keys(cache, run, first / cache.group).x, end = seen_keys(cache, run, last / cache.group).y;
    const uint own_query = thread_index() / kSharers, part_query = gl_SubgroupID * kM;
    const ivec2 seen = ivec2(seen_keys(cache, run, min(first + own_query, last) / cache.group));
    // Queries past the last are padding, and so are their results.
    const uint first_query = gl_WorkGroupID.z * cache.head_queries + first;
    WordQuads queries = WordQuads(cache.queries + uint64_t(first_query + part_query) * kKeySize * 2);

    float best = kUnseen, total = 0;
    Sums sums[kPart / kN];
    [[unroll]] for (uint i = 0; i < kPart / kN; ++i) sums[i] = Sums(0);
    for (uint chunk = begin; chunk < end; chunk += kKeys) {
        const Chunk keys = find_chunk(cache, run, gl_WorkGroupID.z, chunk, end);
        Sums products[kKeys / kN];
        [[unroll]] for (uint i = 0; i < kKeys / kN; ++i) products[i] = Sums(0);
        [[dont_unroll]] for (uint first_column = 0; first_column < kKeySize; first_column += kSlice) {
            fetch_slice(keys, 0, kKeySize, first_column);
            for (uint column = 0; column < kSlice; column += kK) {
                Left left;
                coopMatLoad(left, queries.at, (first_column + column) / 8, kKeySize / 8, kByRow);
                [[unroll]] for (uint i = 0; i < kKeys / kN; ++i) {
                    Right right;
                    coopMatLoad(right, slice, i * kN * kSliceStride + column / 8, kSliceStride, kByColumn);
                    products[i] = coopMatMulAdd(left, right, products[i]);
                }
            }
        }
        [[unroll]] for (uint i = 0; i < kKeys / kN; ++i) {
            coopMatStore(products[i], scores, part_query * kScoreStride + i * kN / 4, kScoreStride, kByRow);
        }
        barrier();
        const float fade = weigh(own_query, seen - int(chunk), best, total);
        barrier();
        for (uint i = thread_index() % kSharers; i < kN / 4; i += kSharers) scores[own_query * kScoreStride + i] = vec4(fade);
        barrier();
        Sums fades;
        coopMatLoad(fades, scores, part_query * kScoreStride, kScoreStride, kByRow);
        [[unroll]] for (uint i = 0; i < kPart / kN; ++i) sums[i] = sums[i] * fades;

        [[unroll]] for (uint first_column = 0; first_column < kPart; first_column += kSlice) {
            fetch_slice(keys, cache.values_offset, kValueSize, gl_WorkGroupID.x * kPart + first_column);
            [[dont_unroll]] for (uint key = 0; key < kKeys; key += kK) {
                Left left;
                coopMatLoad(left, weights, part_query * kWeightStride + key / 8, kWeightStride, kByRow);
                [[unroll]] for (uint i = 0; i < kSlice / kN; ++i) {
                    Right right;
                    coopMatLoad(right, slice, key * kSliceStride + i * kN / 8, kSliceStride, kByRow);
                    sums[first_column / kN + i] = coopMatMulAdd(left, right, sums[first_column / kN + i]);
                }
            }
        }
    }

    FloatQuads target = FloatQuads(args.sums + uint64_t(first_query + part_query) * kValueSize * 4);
    [[unroll]] for (uint i = 0; i < kPart / kN; ++i) {
        coopMatStore(sums[i], target.at, (gl_WorkGroupID.x * kPart + i * kN) / 4, kValueSize / 4, kByRow);
    }
    if (gl_WorkGroupID.x == 0 && thread_index() % kSharers == 0) {
        FloatPairs(args.weights).at[first_query + own_query] = vec2(best, total);
    }
}
