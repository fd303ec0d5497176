// Copies a pass's description to device memory, and gives each row its token.
// A thread takes a row, and the first workgroup also copies.
#version 460
#include "common.glsl"

ARGUMENTS(BeginPassArgs);
layout(constant_id = 2) const uint kPassWords = 1;

const int kSampled = -1, kFirstRegister = -4;  // as in device.h

void main() {
    if (gl_WorkGroupID.x == 0) {
        for (uint i = thread_index(); i < kPassWords; i += kThreads) Words(args.pass).at[i] = Words(args.source).at[i];
    }
    const uint row = gl_WorkGroupID.x * kThreads + thread_index();
    if (row >= args.rows) return;
    const Run run = run_of(args.source, row);
    int token = Ints(args.source).at[kPassWords + row];
    // An earlier pass may have failed to give a token, which its caller has not seen yet.
    if (token == kSampled) token = max(Ints(run.tokens).at[0], 0);
    if (token <= kFirstRegister) token = max(Ints(args.registers).at[kFirstRegister - token], 0);
    Ints(args.tokens).at[row] = token;
    Ints(run.tokens).at[1 + position_of(run, row)] = token;
    if (args.reported != kNull) Ints(args.reported).at[row] = token;
}
