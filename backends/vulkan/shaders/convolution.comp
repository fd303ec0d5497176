// The causal convolution: see si_convolution. A thread takes four channels through up to 16 rows, and
// the grid is (channels, those stretches).
//
// In a narrow pass a stretch is a sequence's rows, whose inputs it logs. A replay takes them from there.
#version 460
#include "common.glsl"
#include "vectors.glsl"

layout(constant_id = 2) const uint kPass = kNarrowPass;
layout(constant_id = 3) const bool kHasBefore = false;
layout(constant_id = 4) const bool kHasAfter = false;
layout(constant_id = 5) const bool kHasBias = false;
layout(constant_id = 6) const bool kActivates = false;
layout(constant_id = 7) const uint kTargetKind = kFloats;
ARGUMENTS(ConvolutionArgs);

Address logged(Run run, uint index) {
    return run.log + (args.state.log_offset + index * args.state.log_row_bytes);
}

vec4 load_inputs(Run run, uint row, uint channel) {
    if (kPass == kReplay) return load_floats(logged(run, row - run.first), channel);
    const vec4 values = load_floats(vector_at(args.source, row, 0), channel);
    return kHasBefore ? values * load_floats(vector_at(args.before, row, 0), channel) : values;
}

void main() {
    const uint channel = 4 * (gl_WorkGroupID.x * kThreads + thread_index());
    const uint first = gl_WorkGroupID.y * (kPass == kWidePass ? kNarrowRows : 1);
    const Run run = run_of(args.state.pass, first);
    if (channel >= args.state.heads || (kPass != kWidePass && first != run.first)) return;
    const uint end = min(first + kNarrowRows, run.first + run.count), place = kConvHistory * channel;

    vec4 history[kConvHistory];
    if (first == run.first) {
        Floats kept = Floats(run.state + args.state.offset);
        [[unroll]] for (uint i = 0; i < 4 * kConvHistory; ++i) history[i % kConvHistory][i / kConvHistory] = kept.at[place + i];
    } else {
        [[unroll]] for (uint i = 0; i < kConvHistory; ++i) history[i] = load_inputs(run, first - kConvHistory + i, channel);
    }
    mat4 taps;
    if (kPass != kReplay) {
        [[unroll]] for (uint i = 0; i < 4; ++i) taps[i] = FloatQuads(args.taps).at[channel + i];
        taps = transpose(taps);
    }
    [[dont_unroll]] for (uint row = first; row < end; ++row) {
        const vec4 values = load_inputs(run, row, channel);
        if (kPass == kNarrowPass) FloatQuads(logged(run, row - first)).at[channel / 4] = values;
        if (kPass != kReplay) {
            vec4 sum = kHasBias ? load_floats(args.bias, channel) : vec4(0);
            [[unroll]] for (uint i = 0; i < kConvHistory; ++i) sum = fma(taps[i], history[i], sum);
            sum = fma(taps[kConvHistory], values, sum);
            if (kActivates) sum *= sigmoid(sum);
            if (kHasAfter) sum *= load_floats(vector_at(args.after, row, 0), channel);
            store(of_kind(args.target, kTargetKind), vector_at(args.target, row, 0), channel, sum);
        }
        history = vec4[](history[1], history[2], values);
    }
    if (end != run.first + run.count) return;
    Floats staged = Floats(run.next_state + args.state.offset);
    [[unroll]] for (uint i = 0; i < 4 * kConvHistory; ++i) staged.at[place + i] = history[i % kConvHistory][i / kConvHistory];
}
