// The general row op: target = scale * function(source) * factor + addend, for dense rows of any
// width. A thread takes a value; the grid is (columns, row).
#version 460
#include "common.glsl"
#include "maths.glsl"

ARGUMENTS(RowOpArgs);
layout(constant_id = 2) const uint kFunction = 0;

const uint kSoftCap = 1, kGelu = 2;  // as in plan.h

float apply_function(float x) {
    if (kFunction == kSoftCap) return limit(x, args.limit);
    if (kFunction == kGelu) return gelu(x);
    return x;
}

void main() {
    const uint column = gl_WorkGroupID.x * kThreads + thread_index();
    if (column >= args.width) return;
    const uint index = gl_WorkGroupID.y * args.width + column;
    float value = args.scale * apply_function(Floats(args.source).at[index]);
    if (args.factor != kNull) value *= Floats(args.factor).at[index];
    if (args.addend != kNull) value += Floats(args.addend).at[index];
    Floats(args.target).at[index] = value;
}
