// Stores a row's experts and their weights: see si_route. A workgroup takes a row.
#version 460
#include "common.glsl"
#include "maths.glsl"

layout(constant_id = 2) const uint kExperts = 256;
layout(constant_id = 3) const uint kSlots = 8;
layout(constant_id = 4) const bool kBySigmoid = false;
layout(constant_id = 5) const bool kNormalises = true;
layout(constant_id = 6) const bool kHasBias = false;
layout(constant_id = 7) const bool kHasFactors = false;

#include "choose_experts.glsl"

ARGUMENTS(RouteArgs);

float score_of(uint expert) {
    Floats logits = Floats(args.logits + gl_WorkGroupID.y * kExperts * 4);
    return kBySigmoid ? sigmoid(logits.at[expert]) : exp(logits.at[expert] - logits.at[chosen[0]]);
}

void main() {
    const uint thread = thread_index(), row = gl_WorkGroupID.y;
    choose_experts(args.logits + row * kExperts * 4, args.bias);
    float total = 0;
    if (kNormalises) {
        [[dont_unroll]] for (uint slot = thread % kOctet; slot < kSlots; slot += kOctet) {
            total += score_of(chosen[slot]);
        }
        total = octet_sum(total);
    } else if (!kBySigmoid) {
        for (uint expert = thread; expert < kExperts; expert += kThreads) total += score_of(expert);
        total = workgroup_sum(total);
    }
    if (thread >= kSlots) return;
    if (kBySigmoid) total = kNormalises ? max(total, 1.0 / 16384) : 1;
    const uint expert = chosen[thread];
    const float factor = kHasFactors ? Floats(args.factors).at[expert] : 1;
    Routes(args.routes).at[row * kSlots + thread] = Route(expert, args.scale * score_of(expert) / total * factor);
}
