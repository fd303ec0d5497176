// What the two wide products share: which rows a workgroup takes, and what becomes of its sums.
// The grid is (outputs, rows or an expert's tile, slot). It needs kTileRows.
#include "formats.glsl"

ARGUMENTS(WideProductArgs);
ARRAY(ExpertTiles, ExpertTile, 16);

shared uvec2 places[kTileRows];  // row and slot; the last one repeats

// The tile's count may be 0.
ExpertTile find_rows() {
    const uint first = gl_WorkGroupID.y * kTileRows;
    const bool is_routed = args.tiles != kNull;
    const ExpertTile tile = is_routed ? ExpertTiles(args.tiles).at[gl_WorkGroupID.y]
                                      : ExpertTile(gl_WorkGroupID.z, first, min(kTileRows, args.rows - first), 0);
    for (uint i = thread_index(); tile.count != 0 && i < kTileRows; i += kThreads) {
        const uint index = tile.first + min(i, tile.count - 1);
        const uint pair = is_routed ? Words(args.pairs).at[index] : 0;
        places[i] = is_routed ? uvec2(pair / args.slots, pair % args.slots) : uvec2(index, gl_WorkGroupID.z);
    }
    barrier();
    return tile;
}

Address vector_in_tile(Vectors vectors, uint index) {
    return vector_at(vectors, places[index].x, places[index].y);
}

// Four outputs of one row. With `gates` this is the up product, and the gate's has been stored.
void finish(uint index, uint column, vec4 sums) {
    if (column >= args.outputs) return;
    const Address target = vector_in_tile(args.target, index);
    const Address bias = args.product.matrix.bias;
    const Address residual = args.residual + uint64_t(places[index].x) * args.outputs * 4;
    if (args.outputs % 4 != 0) {
        for (uint i = column; i < min(column + 4, args.outputs); ++i) {
            const float sum = sums[i - column] + (bias != kNull ? Floats(bias).at[i] : 0);
            Floats(target).at[i] = sum + (args.residual != kNull ? Floats(residual).at[i] : 0);
        }
        return;
    }
    if (bias != kNull) sums += load_floats(bias, column);
    if (args.gates.at != kNull) {
        const vec4 gates = load_floats(vector_in_tile(args.gates, index), column);
        [[unroll]] for (uint i = 0; i < 4; ++i) sums[i] = activate(gates[i], sums[i], args.limits);
    }
    if (args.residual != kNull) sums += load_floats(residual, column);
    if (args.target.kind == kFloats) {
        FloatQuads(target).at[column / 4] = sums;
    } else {
        WordPairs(target).at[column / 4] = to_halves(sums);
    }
}
