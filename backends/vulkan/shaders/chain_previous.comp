// The token that an output of a chain links to: its row's own, or else the draw of the output
// before. One workgroup does it.
#version 460
#include "common.glsl"
#include "sampling.glsl"

ARGUMENTS(ChainArgs);

void main() {
    const uint index = args.first_output;
    const Output own = PassAt(args.pass).pass.outputs[index];
    uint token;
    if (index == 0 || PassAt(args.pass).pass.outputs[index - 1].tokens != own.tokens) {
        token = Words(own.tokens).at[1 + own.position];
    } else {
        token = best_of(args.candidates, divide_up(args.target.width, kThreads)).y;
    }
    if (thread_index() == 0) Words(args.previous).at[0] = token;
}
