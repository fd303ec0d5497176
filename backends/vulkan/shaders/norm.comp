// y = (x / rms(x)) * weight, or x if there is no weight. The grid is (columns, row).
//
// Each workgroup adds up the whole row's squares, and then stores its own columns.
#version 460
#include "common.glsl"
#include "scaled_halves.glsl"
#include "norm.glsl"

layout(constant_id = 2) const uint kQuads = 1;     // of the row, for each thread
layout(constant_id = 3) const uint kOwnQuads = 1;  // that a thread stores: one, or all
layout(constant_id = 4) const uint kTargetKind = kFloats;
layout(constant_id = 5) const uint kPackedKind = kQ8;
ARGUMENTS(NormArgs);

// A workgroup that packs halves has the whole row. It gives the bits that scale_halves would.
void store_scaled(Address vector, vec4 results[kOwnQuads]) {
    uint largest = 0;
    [[unroll]] for (uint i = 0; i < kOwnQuads; ++i) largest = max(largest, largest_magnitude(results[i]));
    largest = workgroup_max(largest);
    int shift = 0;
    if (!is_ordinary(int(to_half(uintBitsToFloat(largest)) >> 10) - 15)) {
        const vec4 top = vec4(uintBitsToFloat(largest));
        shift = half_shift(largest_magnitude(restored(to_halves(top), to_spares(top))));
        [[unroll]] for (uint i = 0; i < kOwnQuads; ++i) {
            results[i] = restored(to_halves(results[i]), to_spares(results[i])) * power_of_two(shift);
        }
    }
    [[unroll]] for (uint i = 0; i < kOwnQuads; ++i) {
        if (norm_column(i) < args.packed.width) WordPairs(vector).at[norm_column(i) / 4] = to_halves(results[i]);
    }
    if (thread_index() == 0) Floats(scale_of(args.packed, vector)).at[0] = power_of_two(-shift);
}

void main() {
    const uint row = gl_WorkGroupID.y, width = args.source.width;
    const Address source = vector_at(args.source, args.pass != kNull ? PassAt(args.pass).pass.outputs[row].row : row, 0);
    const bool normalises = args.weight != kNull;
    vec4 values[kOwnQuads], weights[kOwnQuads];
    [[unroll]] for (uint i = 0; i < kOwnQuads; ++i) {
        values[i] = load_quad(source, gl_WorkGroupID.x + i, width);
        weights[i] = load_quad(normalises ? args.weight : source, gl_WorkGroupID.x + i, width);
    }
    float squares = 0;
    [[unroll]] for (uint i = 0; i < kQuads; ++i) {
        squares = add_squares(kOwnQuads == kQuads ? values[i % kOwnQuads] : load_quad(source, i, width), i, width, squares);
    }
    const float inverse = inverse_rms(workgroup_sum(squares), width, args.epsilon);
    const Vectors target = of_kind(args.target, kTargetKind);
    const Vectors packed = of_kind(args.packed, kPackedKind);
    [[unroll]] for (uint i = 0; i < kOwnQuads; ++i) {
        const uint column = norm_column(gl_WorkGroupID.x + i), place = args.first_column + column;
        if (normalises) values[i] = (values[i] * inverse) * weights[i];
        if (column >= width) continue;
        if (target.at != kNull) store(target, vector_at(target, row, 0), place, values[i]);
        if (kPackedKind != kHalves && packed.at != kNull) store(packed, vector_at(packed, row, 0), place, values[i]);
    }
    if (kPackedKind == kHalves) store_scaled(vector_at(packed, row, 0), values);
}
