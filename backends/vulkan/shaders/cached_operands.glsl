// The attention cache as the operands of cooperative matrices. It needs matrices.glsl.
#include "cache.glsl"

// Eight columns of a cached vector.
uvec4 load_operands(bool is_q8, Address vector, uint size, uint column) {
    if (!is_q8) return WordQuads(vector).at[column / 8];
    return pack_operands(load_cached(true, vector, size, column), load_cached(true, vector, size, column + 4));
}
