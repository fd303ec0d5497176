// What the two wide products share: which rows a workgroup takes, and what becomes of its sums.
// The grid is (outputs, rows or an expert's tile, slot). It needs kTileRows, kKind,
// kTargetKind and kGating.
#include "formats.glsl"

ARGUMENTS(WideProductArgs);

shared uvec2 places[kTileRows];  // row and slot; the last one repeats
shared float scales[kTileRows];  // the scale of each row's input vector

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
        const Vectors source = args.product.source;
        if (kKind == kHalves) scales[i] = Floats(scale_of(source, vector_at(source, places[i].x, places[i].y))).at[0];
    }
    barrier();
    return tile;
}

float input_scale(uint index) {
    return kKind == kHalves ? scales[index] : 1;
}

Address vector_in_tile(Vectors vectors, uint index) {
    return vector_at(vectors, places[index].x, places[index].y);
}

Address residual_in_tile(uint index) {
    return args.residual != kNull ? args.residual + uint64_t(places[index].x) * args.outputs * 4 : kNull;
}

// These take four outputs of one row, of which the last ones may be missing.

vec4 load_outputs(Address vector, uint column) {
    if (vector == kNull) return vec4(0);
    if (args.outputs % 4 == 0) return load_floats(vector, column);
    const uvec4 columns = min(column + uvec4(0, 1, 2, 3), args.outputs - 1);
    return vec4(Floats(vector).at[columns.x], Floats(vector).at[columns.y], Floats(vector).at[columns.z], Floats(vector).at[columns.w]);
}

vec4 with_bias(vec4 sums, Matrix matrix, uint slab, uint column) {
    return sums + load_outputs(matrix.bias != kNull ? matrix.bias + 4 * slab * args.outputs : kNull, column);
}

vec4 activate(vec4 gates, vec4 ups) {
    [[unroll]] for (uint i = 0; i < 4; ++i) ups[i] = activate(kGating, gates[i], ups[i], args.limits);
    return ups;
}

vec4 with_stored_gates(vec4 sums, uint index, uint column) {
    return args.gates.at != kNull ? activate(load_floats(vector_in_tile(args.gates, index), column), sums) : sums;
}

void store_outputs(uint index, uint column, vec4 results) {
    const Address target = vector_in_tile(args.target, index);
    if (args.outputs % 4 != 0) {
        [[unroll]] for (uint i = 0; i < 4; ++i) {
            if (column + i < args.outputs) Floats(target).at[column + i] = results[i];
        }
    } else {
        store(of_kind(args.target, kTargetKind), target, column, results);
    }
}
