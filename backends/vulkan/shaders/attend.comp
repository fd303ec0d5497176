// softmax(q K^T) V for a few queries of one cache head, in F32 arithmetic and left unnormalised.
//
// Keys are dealt to the splits 128 at a time, from the first that the queries see. For each such
// chunk a thread scores one key, an octet weighs one query's scores, and a thread adds up four
// columns of every few values. In a narrow pass a workgroup's queries are of one row, so its sums do
// not depend on the others. The grid is (split, queries, cache head).
#version 460
#include "common.glsl"
#include "cache.glsl"

layout(constant_id = 2) const uint kKeySize = 128;
layout(constant_id = 3) const uint kValueSize = 128;
layout(constant_id = 4) const bool kIsQ8 = false;
layout(constant_id = 5) const uint kQueries = 8;

ARGUMENTS(AttendArgs);

const uint kColumns = kValueSize / 4, kKeyGroups = kThreads / kColumns;

shared vec4 queries[kQueries][kKeySize / 4];  // at the end, their sums
shared float weights[kSplitKeys][kQueries], fades[kQueries];

void score_key(Address key) {
    float scores[kQueries];
    [[unroll]] for (uint i = 0; i < kQueries; ++i) scores[i] = 0;
    for (uint column = 0; column < kKeySize; column += 8) {
        vec4 first, second;
        if (kIsQ8) {
            first = load_cached(true, key, kKeySize, column);
            second = load_cached(true, key, kKeySize, column + 4);
        } else {
            const uvec4 halves = WordQuads(key).at[column / 8];
            first = from_halves(halves.xy);
            second = from_halves(halves.zw);
        }
        [[unroll]] for (uint i = 0; i < kQueries; ++i) {
            scores[i] = add_products(second, queries[i][column / 4 + 1], add_products(first, queries[i][column / 4], scores[i]));
        }
    }
    [[unroll]] for (uint i = 0; i < kQueries; ++i) weights[thread_index()][i] = scores[i];
}

// `seen` counts from the chunk's first key. Every lane of the query's octet keeps `best` and `total`.
void weigh(uint query, ivec2 seen, inout float best, inout float total) {
    const int lane = int(thread_index() % kOctet);
    float largest = best;
    for (int key = max(seen.x, 0) + lane; key < min(seen.y, int(kSplitKeys)); key += int(kOctet)) {
        largest = max(largest, weights[key][query]);
    }
    largest = from_ordered(octet_max(ordered(largest)));
    float sum = 0;
    for (int key = lane; key < int(kSplitKeys); key += int(kOctet)) {
        const float weight = key >= seen.x && key < seen.y ? exp(weights[key][query] - largest) : 0;
        weights[key][query] = weight;
        sum += weight;
    }
    const float fade = exp(best - largest);
    total = fma(total, fade, octet_sum(sum));
    best = largest;
    if (lane == 0) fades[query] = fade;
}

void main() {
    const Cache cache = args.cache;
    const uint thread = thread_index(), split = gl_WorkGroupID.x, kv_head = gl_WorkGroupID.z;
    const uint span = args.is_wide != 0 ? args.rows * cache.group : cache.group, parts = divide_up(span, kQueries);
    const uint in_span = gl_WorkGroupID.y % parts * kQueries;
    const uint first = gl_WorkGroupID.y / parts * span + in_span, count = min(kQueries, span - in_span);
    const Run run = run_of(cache.pass, first / cache.group);
    const uint begin = seen_keys(cache, run, first / cache.group).x + split * kSplitKeys;
    const uint end = seen_keys(cache, run, (first + count - 1) / cache.group).y;
    if (begin >= end) return;

    const uint first_query = kv_head * cache.head_queries + first;
    for (uint job = thread; job < kQueries * (kKeySize / 4); job += kThreads) {
        const uint query = job / (kKeySize / 4), index = job % (kKeySize / 4);
        const Address source = cache.queries + uint64_t(first_query + min(query, count - 1)) * kKeySize * 2;
        queries[query][index] = from_halves(WordPairs(source).at[index]) * args.scale;
    }
    const Address keys = find_cache(cache, run) + kv_head * cache.vector_bytes;
    const uint own_query = thread / kOctet, column = thread % kColumns, key_group = thread / kColumns;
    const ivec2 seen = ivec2(seen_keys(cache, run, (first + min(own_query, count - 1)) / cache.group));
    float best = kUnseen, total = 0;
    vec4 sums[kQueries];
    [[unroll]] for (uint i = 0; i < kQueries; ++i) sums[i] = vec4(0);
    for (uint chunk = begin; chunk < end; chunk += cache.splits * kSplitKeys) {
        barrier();
        if (chunk + thread < end) score_key(entry_at(cache, keys, chunk + thread));
        barrier();
        if (own_query < kQueries) weigh(own_query, seen - int(chunk), best, total);
        barrier();
        [[unroll]] for (uint i = 0; i < kQueries; ++i) sums[i] *= fades[i];
        const uint chunk_keys = key_group < kKeyGroups ? min(kSplitKeys, end - chunk) : 0;
        for (uint key = key_group; key < chunk_keys; key += kKeyGroups) {
            const vec4 values = load_cached(kIsQ8, entry_at(cache, keys, chunk + key) + cache.values_offset, kValueSize, 4 * column);
            [[unroll]] for (uint i = 0; i < kQueries; ++i) sums[i] = fma(vec4(weights[key][i]), values, sums[i]);
        }
    }

    for (uint turn = 0; turn < kKeyGroups; ++turn) {
        if (key_group == turn) {
            [[unroll]] for (uint i = 0; i < kQueries; ++i) queries[i][column] = turn == 0 ? sums[i] : queries[i][column] + sums[i];
        }
        barrier();
    }
    for (uint job = thread; job < count * kColumns; job += kThreads) {
        const uint place = (first_query + job / kColumns) * cache.splits + split;
        FloatQuads(args.sums + uint64_t(place) * kValueSize * 4).at[job % kColumns] = queries[job / kColumns][job % kColumns];
    }
    if (own_query < count && thread % kOctet == 0) {
        FloatPairs(args.weights).at[(first_query + own_query) * cache.splits + split] = vec2(best, total);
    }
}
