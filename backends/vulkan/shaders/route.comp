// Chooses a row's experts and their weights: see si_route.
// A workgroup takes a row. An expert's place is the count of those that outrank it.
#version 460
#include "common.glsl"
#include "maths.glsl"

ARGUMENTS(RouteArgs);

shared uvec4 ranks[kMostExperts / 4];
shared uint chosen[kMostSlots];
shared float scores[kMostSlots];

float logit(uint expert) {
    return Floats(args.logits).at[gl_WorkGroupID.y * args.experts + expert];
}

void main() {
    const uint thread = thread_index(), quads = divide_up(args.experts, 4);
    for (uint index = thread; index < quads; index += kThreads) {
        uvec4 four;
        [[unroll]] for (uint i = 0; i < 4; ++i) {
            const uint expert = min(4 * index + i, args.experts - 1);
            const float rank = args.bias != kNull ? sigmoid(logit(expert)) + Floats(args.bias).at[expert] : logit(expert);
            four[i] = 4 * index + i < args.experts ? ordered(rank) : 0;
        }
        ranks[index] = four;
    }
    barrier();
    for (uint expert = thread; expert < args.experts; expert += kThreads) {
        const uint own = ranks[expert / 4][expert % 4];
        uint place = 0;
        for (uint index = 0; index < quads && place < args.slots; ++index) {
            const uvec4 four = ranks[index];
            [[unroll]] for (uint i = 0; i < 4; ++i) {
                place += uint(four[i] > own || (four[i] == own && 4 * index + i < expert));
            }
        }
        if (place < args.slots) chosen[place] = expert;
    }
    barrier();

    const float best = logit(chosen[0]);
    if (thread < args.slots) {
        scores[thread] = args.by_sigmoid != 0 ? sigmoid(logit(chosen[thread])) : exp(logit(chosen[thread]) - best);
    }
    float total = 0;
    if (args.by_sigmoid == 0 && args.normalises == 0) {
        for (uint expert = thread; expert < args.experts; expert += kThreads) total += exp(logit(expert) - best);
        total = workgroup_sum(total);
    }
    barrier();
    if (thread >= args.slots) return;
    for (uint slot = 0; args.normalises != 0 && slot < args.slots; ++slot) total += scores[slot];
    if (args.by_sigmoid != 0) total = args.normalises != 0 ? max(total, 1.0 / 16384) : 1;
    Routes(args.routes).at[gl_WorkGroupID.y * args.slots + thread] = Route(chosen[thread], args.scale * scores[thread] / total);
}
