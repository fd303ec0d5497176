// The attention cache, and which of its keys a row sees.
#include "vectors.glsl"

const float kUnseen = -1e30;  // the score of a key that a query does not see

Address page_of(Cache cache, Run run, uint position) {
    return Addresses(run.pages).at[position / kPageTokens * cache.page_groups + cache.page_group];
}

Address entry_at(Cache cache, Run run, uint position) {
    return page_of(cache, run, position) + (cache.offset + position % kPageTokens * cache.entry_bytes);
}

// Up to two pages' worth of a head's keys, from one position on. Those past the last repeat it.
struct Chunk {
    Address first_page, second_page, third_page;
    uint offset, first_slot, last_key;
};

Chunk find_chunk(Cache cache, Run run, uint head, uint position, uint end) {
    position = min(position, end - 1);
    return Chunk(page_of(cache, run, position), page_of(cache, run, min(position + kPageTokens, end - 1)),
                 page_of(cache, run, min(position + 2 * kPageTokens, end - 1)),
                 cache.offset + head * cache.vector_bytes, position % kPageTokens, end - 1 - position);
}

// `keys` is a constant above `key`, so that short chunks never read their third page's address.
Address entry_in(Cache cache, Chunk chunk, uint key, uint keys) {
    const uint slot = chunk.first_slot + min(key, chunk.last_key);
    const Address page = slot < kPageTokens                              ? chunk.first_page
                         : keys <= kPageTokens || slot < 2 * kPageTokens ? chunk.second_page
                                                                         : chunk.third_page;
    return page + (chunk.offset + slot % kPageTokens * cache.entry_bytes);
}

// Gives the first position that the row sees, and the one after the last.
uvec2 seen_keys(Cache cache, Run run, uint row) {
    const uint end = position_of(run, row) + 1;
    return uvec2(cache.window != 0 ? end - min(end, cache.window) : 0,
                 cache.sees_block != 0 ? run.position + run.count : end);
}

// Gives a head's query its place among all queries of the pass.
uint query_index(Cache cache, uint row, uint head) {
    return head / cache.group * cache.head_queries + row * cache.group + head % cache.group;
}

// Reads four halves, or four codes and the word that has their scale.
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
