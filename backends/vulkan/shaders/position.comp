// Rotates and scales heads by their row's position: see si_position. A thread takes a pair; the grid
// is (pairs, row).
#version 460
#include "common.glsl"
#include "maths.glsl"
#include "rotation.glsl"

layout(constant_id = 2) const bool kRotates = false;
ARGUMENTS(PositionArgs);

void main() {
    const uint pair = gl_WorkGroupID.x * kThreads + thread_index(), row = gl_WorkGroupID.y;
    if (2 * pair >= args.width) return;
    const uint position = position_of(run_of(args.pass, row), row), index = row * args.width / 2 + pair;
    const uint column = 2 * pair % args.head_size, unrotated = args.head_size - args.rope_size;
    vec2 own = FloatPairs(args.source).at[index];
    if (kRotates && column >= unrotated) {
        const vec2 rotation = rotation_of(position, Floats(args.frequencies).at[(column - unrotated) / 2]);
        own = vec2(own.x * rotation.x - own.y * rotation.y, own.x * rotation.y + own.y * rotation.x);
    }
    const uint periods = args.period != 0 ? position / args.period : 0;
    FloatPairs(args.target).at[index] = own * (1 + args.growth * log_one_plus(float(periods)));
}
