// softmax(q K^T) V for a few queries of one cache head, in F32 arithmetic and left unnormalised.
//
// Keys are dealt to the splits 32 at a time, from the first that the queries see. For each such
// chunk an octet scores one key, an octet weighs one query's scores, and a thread adds up four
// columns of the values for a few queries. In a narrow pass a workgroup's queries are of one row, so its sums do
// not depend on the others. The grid is (split, queries, cache head).
//
// Its loops stay rolled, since a short run of it is bound by fetching its own code.
#version 460
#include "common.glsl"
#include "cache.glsl"

layout(constant_id = 2) const uint kKeySize = 128;
layout(constant_id = 3) const uint kValueSize = 128;
layout(constant_id = 4) const bool kIsQ8 = false;
layout(constant_id = 5) const uint kQueries = 8;

ARGUMENTS(AttendArgs);

const uint kKeyQuads = kKeySize / 4, kKeyBlocks = kKeySize / kBlock;
const uint kValueBlocks = kValueSize / kBlock;
const uint kColumns = kValueSize / 4, kGroups = kThreads / kColumns, kOwnQueries = (kQueries + kGroups - 1) / kGroups;
const uint kBatch = 8;  // of values, whose reads are in flight together

// Values are requested with their keys, where shared memory has the room.
const bool kStagesValues = kKeySize <= kMostHeadSize;

shared uvec2 values[kStagesValues ? kSplitKeys : 1][kColumns];
shared vec4 queries[kQueries][kKeyQuads];
shared float weights[kSplitKeys][kQueries], fades[kQueries];

uvec2 read_values(Address vector, uint column) {
    return read_cached(kIsQ8, vector + args.cache.values_offset, kValueSize, column);
}

void score_key(Address vector) {
    const uint lane = thread_index() % kOctet;
    vec4 key[kKeyBlocks];
    [[unroll]] for (uint i = 0; i < kKeyBlocks; ++i) key[i] = load_cached(kIsQ8, vector, kKeySize, i * kBlock + 4 * lane);
    uvec2 value[kValueBlocks];
    [[unroll]] for (uint i = 0; kStagesValues && i < kValueBlocks; ++i) {
        value[i] = read_values(vector, i * kBlock + 4 * lane);
    }
    barrier();
    [[unroll]] for (uint i = 0; kStagesValues && i < kValueBlocks; ++i) {
        values[thread_index() / kOctet][i * kOctet + lane] = value[i];
    }
    [[dont_unroll]] for (uint query = 0; query < kQueries; ++query) {
        vec4 sums = vec4(0);
        [[unroll]] for (uint i = 0; i < kKeyBlocks; ++i) sums = fma(key[i], queries[query][i * kOctet + lane], sums);
        const float score = octet_sum((sums.x + sums.y) + (sums.z + sums.w));
        if (lane == 0) weights[thread_index() / kOctet][query] = score;
    }
}

// `seen` counts from the chunk's first key. Every lane of the query's octet keeps `best` and `total`.
void weigh(uint query, ivec2 seen, inout float best, inout float total) {
    const uint lane = thread_index() % kOctet;
    vec4 own;
    [[unroll]] for (uint i = 0; i < 4; ++i) {
        const int key = int(i * kOctet + lane);
        own[i] = key >= seen.x && key < seen.y ? weights[key][query] : 2 * kUnseen;
    }
    const float largest = from_ordered(octet_max(ordered(max(best, max(max(own.x, own.y), max(own.z, own.w))))));
    own = exp(own - largest);
    [[unroll]] for (uint i = 0; i < 4; ++i) weights[i * kOctet + lane][query] = own[i];
    const float fade = exp(best - largest);
    total = fma(total, fade, octet_sum((own.x + own.y) + (own.z + own.w)));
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

    Chunk next = find_chunk(cache, run, kv_head, begin, end);
    const uint first_query = kv_head * cache.head_queries + first;
    [[unroll]] for (uint done = 0; done < kQueries * kKeyQuads; done += kThreads) {
        const uint query = (done + thread) / kKeyQuads, index = (done + thread) % kKeyQuads;
        const Address source = cache.queries + uint64_t(first_query + min(query, count - 1)) * kKeySize * 2;
        const vec4 four = from_halves(WordPairs(source).at[index]) * args.scale;
        if (query < kQueries) queries[query][index] = four;
    }
    const uint own_query = thread / kOctet, column = thread % kColumns, group = thread / kColumns;
    const ivec2 seen = ivec2(seen_keys(cache, run, (first + min(own_query, count - 1)) / cache.group));
    float best = kUnseen, total = 0;
    vec4 sums[kOwnQueries];
    [[unroll]] for (uint i = 0; i < kOwnQueries; ++i) sums[i] = vec4(0);
    [[dont_unroll]] for (uint first_key = begin; first_key < end; first_key += cache.splits * kSplitKeys) {
        const Chunk chunk = next;
        next = find_chunk(cache, run, kv_head, first_key + cache.splits * kSplitKeys, end);
        score_key(entry_in(cache, chunk, thread / kOctet, kSplitKeys));
        barrier();
        if (own_query < kQueries) weigh(own_query, seen - int(first_key), best, total);
        barrier();
        if (group * kOwnQueries >= kQueries) continue;
        [[unroll]] for (uint i = 0; i < kOwnQueries; ++i) sums[i] *= fades[min(group * kOwnQueries + i, kQueries - 1)];
        [[dont_unroll]] for (uint batch = 0; batch < min(kSplitKeys, end - first_key); batch += kBatch) {
            [[unroll]] for (uint j = 0; j < kBatch; ++j) {
                const uint key = batch + j;
                const uvec2 words = kStagesValues
                                        ? values[key][column]
                                        : read_values(entry_in(cache, chunk, key, kSplitKeys), 4 * column);
                const vec4 four = from_cached(kIsQ8, words, 4 * column);
                [[unroll]] for (uint i = 0; i < kOwnQueries; ++i) {
                    sums[i] = fma(vec4(weights[key][min(group * kOwnQueries + i, kQueries - 1)]), four, sums[i]);
                }
            }
        }
    }

    [[unroll]] for (uint i = 0; i < kOwnQueries; ++i) {
        const uint query = group * kOwnQueries + i, place = (first_query + query) * cache.splits + split;
        if (query < count) FloatQuads(args.sums + uint64_t(place) * kValueSize * 4).at[column] = sums[i];
    }
    if (own_query < count && thread % kOctet == 0) {
        FloatPairs(args.weights).at[(first_query + own_query) * cache.splits + split] = vec2(best, total);
    }
}
