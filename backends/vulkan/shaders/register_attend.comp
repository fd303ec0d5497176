// Does the work of matrix_attend on a device that can reduce a matrix's rows and use its sums as an
// operand. Queries, scores and weights then stay in registers.
//
// Each subgroup takes kM queries, and they share kKeys keys and values at a time through shared
// memory. The values are fetched while the keys are scored, and the next keys while the values are
// added. The grid is (part of the values, queries from the last, cache head).
#version 460
#extension GL_NV_cooperative_matrix2 : require
#include "common.glsl"
#include "matrices.glsl"
#include "cached_operands.glsl"

layout(constant_id = 5) const uint kSize = 128;
layout(constant_id = 6) const uint kKeys = 64;
layout(constant_id = 7) const bool kIsQ8 = false;
layout(constant_id = 8) const uint kPart = 128;  // of a value's columns, for one workgroup

ARGUMENTS(AttendArgs);

const uint kQueries = kThreads / kLanes * kM, kKeyTiles = kKeys / kN;
// These count quads. The strides are odd, to avoid bank conflicts.
const uint kKeyQuads = kSize / 8, kValueQuads = kPart / 8, kKeyStride = kKeyQuads + 1, kValueStride = kValueQuads + 1;
const uint kFetches = (kKeys * kKeyQuads + kThreads - 1) / kThreads;

shared uvec4 keys[kKeys * kKeyStride], values[kKeys * kValueStride];

uvec4 fetched[kFetches];

void fetch(Chunk chunk, uint offset, uint first_column, uint quads) {
    [[unroll]] for (uint i = 0; i * kThreads < kKeys * quads; ++i) {
        const uint job = i * kThreads + thread_index();
        fetched[i] = load_operands(kIsQ8, entry_in(args.cache, chunk, job / quads, kKeys) + offset, kSize, first_column + job % quads * 8);
    }
}

#define SHARE(array, quads)                                                                         \
    [[unroll]] for (uint i = 0; i * kThreads < kKeys * quads; ++i) {                                \
        const uint job = i * kThreads + thread_index();                                             \
        if (kKeys * quads % kThreads == 0 || job < kKeys * quads) array[job + job / quads] = fetched[i]; \
    }                                                                                               \
    barrier()

float larger(const float left, const float right) {
    return max(left, right);
}

float added(const float left, const float right) {
    return left + right;
}

uvec2 keys_of(uint query, Run run) {
    return seen_keys(args.cache, run, min(query / args.cache.group, args.rows - 1));
}

float masked(const uint query, const uint key, const float score, const uint first_query, const uint first_key, const uint position) {
    const uint end = position + min((first_query + query) / args.cache.group, args.rows - 1) + 1;
    const bool is_seen = first_key + key < end && (args.cache.window == 0 || first_key + key + args.cache.window >= end);
    return is_seen ? score : 2 * kUnseen;
}

float store_weight(const uint query, const uint column, const float weight, const uint first_word) {
    if (column == 0) Floats(args.weights).at[first_word + 2 * query] = weight;
    return weight;
}

void main() {
    const Cache cache = args.cache;
    const uint first = (divide_up(args.rows * cache.group, kQueries) - 1 - gl_WorkGroupID.y) * kQueries;
    const Run run = run_of(cache.pass, 0);
    // All queries see the keys from latest.x up to earliest.y.
    const uvec2 earliest = keys_of(first, run), latest = keys_of(first + kQueries - 1, run);
    // Queries past the last are padding, and so are their results.
    const uint own_first = first + gl_SubgroupID * kM, first_query = gl_WorkGroupID.z * cache.head_queries + own_first;
    const float scale = args.scale * 1.44269504;

    Left queries[kSize / kK];
    WordQuads source = WordQuads(cache.queries + uint64_t(first_query) * kSize * 2);
    [[unroll]] for (uint i = 0; i < kSize / kK; ++i) coopMatLoad(queries[i], source.at, i * kK / 8, kKeyQuads, kByRow);
    // A row of `best` has one value throughout, and one of `totals` has the parts of a sum.
    Sums best = Sums(kUnseen), totals = Sums(0), sums[kPart / kN];
    [[unroll]] for (uint i = 0; i < kPart / kN; ++i) sums[i] = Sums(0);

    Chunk chunk = find_chunk(cache, run, gl_WorkGroupID.z, earliest.x, latest.y);
    fetch(chunk, 0, 0, kKeyQuads);
    for (uint first_key = earliest.x; first_key < latest.y; first_key += kKeys) {
        SHARE(keys, kKeyQuads);
        fetch(chunk, cache.values_offset, gl_WorkGroupID.x * kPart, kValueQuads);
        chunk = find_chunk(cache, run, gl_WorkGroupID.z, first_key + kKeys, latest.y);
        Sums scores[kKeyTiles];
        [[unroll]] for (uint j = 0; j < kKeyTiles; ++j) scores[j] = Sums(0);
        [[unroll]] for (uint i = 0; i < kSize / kK; ++i) {
            [[unroll]] for (uint j = 0; j < kKeyTiles; ++j) {
                Right right;
                coopMatLoad(right, keys, j * kN * kKeyStride + i * kK / 8, kKeyStride, kByColumn);
                scores[j] = coopMatMulAdd(queries[i], right, scores[j]);
            }
        }
        if (first_key < latest.x || first_key + kKeys > earliest.y) {
            [[unroll]] for (uint j = 0; j < kKeyTiles; ++j) {
                coopMatPerElementNV(scores[j], scores[j], masked, own_first, first_key + j * kN, run.position);
            }
        }

        Sums largest = best, fades;
        [[unroll]] for (int e = 0; e < largest.length(); ++e) {
            [[unroll]] for (uint j = 0; j < kKeyTiles; ++j) largest[e] = max(largest[e], scores[j][e]);
        }
        coopMatReduceNV(largest, largest, gl_CooperativeMatrixReduceRowNV, larger);
        [[unroll]] for (int e = 0; e < largest.length(); ++e) {
            fades[e] = exp2((best[e] - largest[e]) * scale);
            totals[e] *= fades[e];
            [[unroll]] for (uint j = 0; j < kKeyTiles; ++j) {
                scores[j][e] = exp2((scores[j][e] - largest[e]) * scale);
                totals[e] += scores[j][e];
            }
        }
        best = largest;
        Left weights[kKeyTiles];
        [[unroll]] for (uint j = 0; j < kKeyTiles; ++j) weights[j] = Left(scores[j]);

        SHARE(values, kValueQuads);
        fetch(chunk, 0, 0, kKeyQuads);
        [[unroll]] for (uint i = 0; i < kPart / kN; ++i) sums[i] = sums[i] * fades;
        [[unroll]] for (uint j = 0; j < kKeyTiles; ++j) {
            [[unroll]] for (uint i = 0; i < kPart / kN; ++i) {
                Right right;
                coopMatLoad(right, values, j * kK * kValueStride + i * kN / 8, kValueStride, kByRow);
                sums[i] = coopMatMulAdd(weights[j], right, sums[i]);
            }
        }
    }

    FloatQuads target = FloatQuads(args.sums + uint64_t(first_query) * kSize * 4);
    [[unroll]] for (uint i = 0; i < kPart / kN; ++i) {
        coopMatStore(sums[i], target.at, (gl_WorkGroupID.x * kPart + i * kN) / 4, kSize / 4, kByRow);
    }
    if (gl_WorkGroupID.x != 0) return;
    coopMatReduceNV(totals, totals, gl_CooperativeMatrixReduceRowNV, added);
    coopMatPerElementNV(best, best * args.scale, store_weight, 2 * first_query);
    coopMatPerElementNV(totals, totals, store_weight, 2 * first_query + 1);
}
