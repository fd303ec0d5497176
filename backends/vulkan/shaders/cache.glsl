// The attention cache, and which of its keys a row sees.
#include "vectors.glsl"

const float kUnseen = -1e30;  // the score of a key that a query does not see

Address find_cache(Cache cache, Run run) {
    return Addresses(run.parts).at[cache.part];
}

Address entry_at(Cache cache, Address entries, uint position) {
    return entries + uint64_t(cache.window != 0 ? position % cache.entries : position) * cache.entry_bytes;
}

// The keys from one position on. Those past the last repeat it.
struct Chunk {
    Address entries;
    uint first_entry, last_key;
};

Chunk find_chunk(Cache cache, Address entries, uint position, uint end) {
    return Chunk(entries, cache.window != 0 ? position % cache.entries : position, end - 1 - position);
}

Address entry_in(Cache cache, Chunk chunk, uint key) {
    const uint entry = chunk.first_entry + min(key, chunk.last_key);
    return chunk.entries + uint64_t(min(entry, entry - cache.entries)) * cache.entry_bytes;
}

// The first position, and the one after the last.
uvec2 seen_keys(Cache cache, Run run, uint row) {
    const uint end = position_of(run, row) + 1;
    return uvec2(cache.window != 0 ? end - min(end, cache.window) : 0,
                 cache.sees_block != 0 ? run.position + run.count : end);
}

// Among all queries of the pass.
uint query_index(Cache cache, uint row, uint head) {
    return head / cache.group * cache.head_queries + row * cache.group + head % cache.group;
}

// Four halves, or four codes and the word that has their scale.
uvec2 read_cached(bool is_q8, Address vector, uint size, uint column) {
    if (!is_q8) return WordPairs(vector).at[column / 4];
    return uvec2(Words(vector).at[column / 4], Words(vector + size).at[column / (2 * kBlock)]);
}

vec4 from_cached(bool is_q8, uvec2 words, uint column) {
    if (!is_q8) return from_halves(words);
    return unpackHalf2x16(words.y >> column / kBlock % 2 * 16).x * from_codes(words.x);
}

vec4 load_cached(bool is_q8, Address vector, uint size, uint column) {
    return from_cached(is_q8, read_cached(is_q8, vector, size, column), column);
}
