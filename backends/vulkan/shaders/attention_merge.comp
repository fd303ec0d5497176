// Joins a query's splits in order, normalises, gates and stores. The grid is (columns, row).
#version 460
#include "common.glsl"
#include "cache.glsl"

ARGUMENTS(AttentionMergeArgs);

void main() {
    const uint column = 4 * (gl_WorkGroupID.x * kThreads + thread_index()), row = gl_WorkGroupID.y;
    if (column >= args.target.width) return;
    const uint head = column / args.size, in_head = column % args.size;
    const uvec2 seen = seen_keys(args.cache, run_of(args.cache.pass, row), row);
    const uint splits = min(args.cache.splits, divide_up(seen.y - seen.x, kSplitKeys));
    const uint first = query_index(args.cache, row, head) * args.cache.splits;
    float best = kUnseen, total = 0;
    for (uint split = 0; split < splits; ++split) best = max(best, FloatPairs(args.weights).at[first + split].x);
    vec4 sum = vec4(0);
    for (uint split = 0; split < splits; ++split) {
        const vec2 weights = FloatPairs(args.weights).at[first + split];
        const float fade = exp(weights.x - best);
        total = fma(fade, weights.y, total);
        sum = fma(vec4(fade), load_floats(args.sums + uint64_t(first + split) * args.size * 4, in_head), sum);
    }
    sum /= total;
    if (args.sigmoid_gates.at != kNull) sum *= sigmoid(load_floats(vector_at(args.sigmoid_gates, row, head), in_head));
    if (args.softplus_gates.at != kNull) {
        const uint run = args.target.width / args.softplus_gates.width;
        [[unroll]] for (uint i = 0; i < 4; ++i) {
            sum[i] *= softplus(Floats(vector_at(args.softplus_gates, row, 0)).at[(column + i) / run]);
        }
    }
    store(args.target, vector_at(args.target, row, 0), column, sum);
}
