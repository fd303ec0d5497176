// The part of both delta rules that comes before the state: convolution, silu, the lengths of q and
// k, decays and strengths. It also stages the convolution's inputs.
// An octet takes a head of q, k or v; the grid is (heads, row).
#version 460
#include "common.glsl"
#include "recurrence.glsl"

ARGUMENTS(DeltaPrepareArgs);

Address source_of(uint row, uint head) {
    const uint key_heads = args.state.key_heads;
    if (head < key_heads) return vector_at(args.query, row, head);
    return head < 2 * key_heads ? vector_at(args.key, row, head - key_heads) : vector_at(args.value, row, head - 2 * key_heads);
}

void find_gates(Address prepared, uint row, uint head) {
    const uint lane = thread_index() % kOctet;
    const float rate = Floats(args.decay_rate).at[head];
    for (uint i = head * kHeadDecays + lane; i < (head + 1) * kHeadDecays; i += kOctet) {
        const float time = Floats(vector_at(args.alpha, row, 0)).at[i] + Floats(args.decay_bias).at[i];
        Floats(prepared).at[channel_count(args.state) + i] =
            exp(args.decay_floor != 0 ? args.decay_floor * sigmoid(-rate * time) : rate * softplus(time));
    }
    if (lane == 0) {
        Floats(prepared).at[first_strength(args.state) + head] = sigmoid(Floats(vector_at(args.beta, row, 0)).at[head]);
    }
}

void main() {
    const Recurrence state = args.state;
    const uint head = (gl_WorkGroupID.x * kThreads + thread_index()) / kOctet, row = gl_WorkGroupID.y;
    const uint channels = channel_count(state), first = 4 * (thread_index() % kOctet);
    if (head * kSize >= channels) return;
    const Run run = run_of(state.pass, row);
    const uint index = row - run.first;
    const Address kept = state_copy(state, run, run.copy) + state.matrix_bytes + head * kSize * 4;
    const Address staged = state_copy(state, run, 1 - run.copy) + state.matrix_bytes + head * kSize * 4;
    const bool is_wide = state.prepared != kNull;

    vec4 values[kQuads];
    [[unroll]] for (uint i = 0; i < kQuads; ++i) values[i] = vec4(0);
    for (uint tap = 0; tap <= kConvHistory; ++tap) {
        const uint age = index + tap;
        const Address source = age < kConvHistory ? kept + (run.history + age) * channels * 4
                                                  : source_of(run.first + age - kConvHistory, head);
        // A narrow pass stages every input, since any prefix of it may be kept.
        const bool stages = is_wide ? index + 1 == run.count && tap != 0 : index == 0 || tap == kConvHistory;
        [[unroll]] for (uint i = 0; i < kQuads; ++i) {
            const uint column = i * kBlock + first, taps = (head * kSize + column) * 4 + tap;
            const vec4 inputs = load_floats(source, column);
            Floats conv = Floats(args.conv);
            values[i] = fma(vec4(conv.at[taps], conv.at[taps + 4], conv.at[taps + 8], conv.at[taps + 12]), inputs, values[i]);
            if (stages) FloatQuads(staged).at[((is_wide ? tap - 1 : age) * channels + column) / 4] = inputs;
        }
    }
    float squares = 0;
    [[unroll]] for (uint i = 0; i < kQuads; ++i) {
        values[i] *= sigmoid(values[i]);
        squares = add_products(values[i], values[i], squares);
    }
    squares = octet_sum(squares);
    float scale = kByChannel ? 1 / max(sqrt(squares), args.epsilon) : inversesqrt(squares + 1e-6);
    if (head < state.key_heads) scale *= inversesqrt(float(kSize));
    if (head >= 2 * state.key_heads) scale = 1;
    const Address prepared = prepared_rows(state, run) + uint64_t(index) * state.row_bytes;
    [[unroll]] for (uint i = 0; i < kQuads; ++i) {
        FloatQuads(prepared).at[(head * kSize + i * kBlock + first) / 4] = values[i] * scale;
    }
    if (head >= 2 * state.key_heads) find_gates(prepared, row, head - 2 * state.key_heads);
}
