// Normalises and gates delta_scan's results. A thread takes four; the grid is (heads, row).
#version 460
#include "common.glsl"
#include "recurrence.glsl"
#include "heads.glsl"

ARGUMENTS(DeltaFinishArgs);

void main() {
    const uint head = own_head(kSize), column = own_column(kSize), row = gl_WorkGroupID.y;
    const bool has_head = head < args.outputs.target.width / kSize;
    const uint place = (has_head ? head : 0) * kSize + column;
    const vec4 results = load_floats(vector_at(args.results, row, 0), place);
    const vec4 factors = output_factors(args.outputs, row, place);
    const float inverse = inverse_rms(head_squares(results, kSize), kSize, args.epsilon);
    if (has_head) store(args.outputs.target, vector_at(args.outputs.target, row, 0), place, (results * inverse) * factors);
}
