// target = source, for dense rows of any width. A thread takes a value; the grid is (columns, row).
#version 460
#include "common.glsl"

ARGUMENTS(CopyArgs);

void main() {
    const uint column = gl_WorkGroupID.x * kThreads + thread_index();
    if (column >= args.width) return;
    const uint index = gl_WorkGroupID.y * args.width + column;
    Words(args.target).at[index] = Words(args.source).at[index];
}
