// The part of both delta rules that comes before the state: convolution, silu, the lengths of q and
// k, decays and strengths. Heads count through those of q, k and v.
#include "recurrence.glsl"
#include "heads.glsl"

Address source_of(DeltaPrepareArgs inputs, uint row, uint head) {
    const uint key_heads = inputs.state.key_heads;
    if (head < key_heads) return vector_at(inputs.query, row, head);
    return head < 2 * key_heads ? vector_at(inputs.key, row, head - key_heads) : vector_at(inputs.value, row, head - 2 * key_heads);
}

// Four channels of row `index` of the run. One caller for each of them `stages` their inputs.
vec4 convolve(DeltaPrepareArgs inputs, Run run, uint index, uint head, uint column, bool stages) {
    const Recurrence state = inputs.state;
    const uint channels = channel_count(state), channel = head * kSize + column;
    const Address kept = run.state + state.offset + state.matrix_bytes;
    vec4 history[kConvHistory + 1], taps[4];
    [[unroll]] for (uint i = 0; i < 4; ++i) taps[i] = FloatQuads(inputs.conv).at[channel + i];
    [[unroll]] for (uint tap = 0; tap <= kConvHistory; ++tap) {
        const uint age = index + tap;
        history[tap] = load_floats(age < kConvHistory ? kept + ((run.history + age) * channels + head * kSize) * 4
                                                      : source_of(inputs, run.first + age - kConvHistory, head), column);
    }
    FloatQuads staged = FloatQuads(run.next_state + state.offset + state.matrix_bytes);
    const bool is_wide = state.prepared != kNull;
    vec4 sum = vec4(0);
    [[unroll]] for (uint tap = 0; tap <= kConvHistory; ++tap) {
        sum = fma(vec4(taps[0][tap], taps[1][tap], taps[2][tap], taps[3][tap]), history[tap], sum);
        // A narrow pass stages every input, since any prefix of it may be kept.
        if (stages && (is_wide ? index + 1 == run.count && tap != 0 : index == 0 || tap == kConvHistory)) {
            staged.at[((is_wide ? tap - 1 : index + tap) * channels + channel) / 4] = history[tap];
        }
    }
    return sum * sigmoid(sum);
}

// The whole workgroup calls it: see head_squares.
vec4 scale_head(DeltaPrepareArgs inputs, uint head, vec4 values) {
    const float squares = head_squares(values, kSize);
    const float scale = kByChannel ? 1 / max(sqrt(squares), inputs.epsilon) : inversesqrt(squares + 1e-6);
    if (head >= 2 * inputs.state.key_heads) return values;
    return values * (head < inputs.state.key_heads ? scale * inversesqrt(float(kSize)) : scale);
}

// Decay `index` of a value head, and the head's strength.
vec2 find_gates(DeltaPrepareArgs inputs, uint row, uint head, uint index) {
    const uint place = head * kHeadDecays + index;
    const float rate = Floats(inputs.decay_rate).at[head], beta = Floats(vector_at(inputs.beta, row, 0)).at[head];
    const float time = Floats(vector_at(inputs.alpha, row, 0)).at[place] + Floats(inputs.decay_bias).at[place];
    return vec2(exp(inputs.decay_floor != 0 ? inputs.decay_floor * sigmoid(-rate * time) : rate * softplus(time)), sigmoid(beta));
}

void store_gates(Recurrence state, Address prepared, uint head, uint index, vec2 gates) {
    Floats(prepared).at[channel_count(state) + head * kHeadDecays + index] = gates.x;
    if (index == 0) Floats(prepared).at[first_strength(state) + head] = gates.y;
}
