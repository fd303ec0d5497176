// Joins a query's splits, normalises, gates and stores. The grid is (columns, row).
//
// kWays octets take a block of columns, each every kWays-th split, and the first adds up their sums.
#version 460
#include "common.glsl"
#include "cache.glsl"

layout(constant_id = 2) const uint kWays = 1;  // or all of a workgroup's octets
layout(constant_id = 3) const uint kTargetKind = kFloats;
layout(constant_id = 4) const bool kBySigmoid = false;
layout(constant_id = 5) const bool kBySoftplus = false;
layout(constant_id = 6) const bool kHasSinks = false;
ARGUMENTS(AttentionMergeArgs);

shared vec4 way_sums[kThreads];
shared vec2 way_weights[kOctets];

void main() {
    const uint thread = thread_index(), way = thread / kOctet % kWays, row = gl_WorkGroupID.y;
    const uint column = 4 * (gl_WorkGroupID.x * (kThreads / kWays) + thread % (kThreads / kWays));
    if (kWays == 1 && column >= args.target.width) return;
    const uint head = column / args.size, in_head = column % args.size;
    vec4 gates = vec4(0);
    if (kBySigmoid) gates = load_floats(vector_at(args.sigmoid_gates, row, head), in_head);
    const uvec2 seen = seen_keys(args.cache, run_of(args.cache.pass, row), row);
    const uint splits = min(args.cache.splits, divide_up(seen.y - seen.x, kSplitKeys));
    const uint first = query_index(args.cache, row, head) * args.cache.splits;
    float best = kUnseen, total = 0;
    vec4 sum = vec4(0);
    [[dont_unroll]] for (uint split = way; split < splits; split += kWays) {
        const vec2 weights = FloatPairs(args.weights).at[first + split];
        const vec4 part = load_floats(args.sums + uint64_t(first + split) * args.size * 4, in_head);
        const float largest = max(best, weights.x), old_fade = exp(best - largest), fade = exp(weights.x - largest);
        total = fma(fade, weights.y, total * old_fade);
        sum = fma(vec4(fade), part, sum * old_fade);
        best = largest;
    }
    if (kWays > 1) {
        way_sums[thread] = sum;
        if (thread % kOctet == 0) way_weights[way] = vec2(best, total);
        barrier();
        [[unroll]] for (uint i = 0; i < kWays; ++i) best = max(best, way_weights[i].x);
        total = 0;
        sum = vec4(0);
        [[unroll]] for (uint i = 0; i < kWays; ++i) {
            const float fade = exp(way_weights[i].x - best);
            total = fma(fade, way_weights[i].y, total);
            sum = fma(vec4(fade), way_sums[i * kOctet + thread % kOctet], sum);
        }
    }
    if (kHasSinks) total += exp(min(Floats(args.sinks).at[head] - best, 80));
    sum /= total;
    if (kBySigmoid) sum *= sigmoid(gates);
    if (kBySoftplus) {
        const uint run = args.target.width / args.softplus_gates.width;
        [[unroll]] for (uint i = 0; i < 4; ++i) {
            sum[i] *= softplus(Floats(vector_at(args.softplus_gates, row, 0)).at[(column + i) / run]);
        }
    }
    store_if(way == 0, of_kind(args.target, kTargetKind), vector_at(args.target, row, 0), column, sum);
}
