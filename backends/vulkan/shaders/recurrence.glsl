// The state of both delta rules: where it and its prepared rows lie (see Recurrence), and its step.
#include "vectors.glsl"

layout(constant_id = 2) const uint kSize = 128;
layout(constant_id = 3) const bool kByChannel = false;

const uint kQuads = kSize / kBlock;  // of a head, in each lane of an octet
const uint kHeadQuads = kSize / 4;
const uint kHeadDecays = kByChannel ? kSize : 1;

// Gives the address of the run's first prepared row.
Address prepared_rows(Recurrence state, Run run) {
    return state.prepared != kNull ? state.prepared : run.log + state.log_offset;
}

uint channel_count(Recurrence state) {
    return (2 * state.key_heads + state.value_heads) * kSize;
}

uint first_strength(Recurrence state) {
    return channel_count(state) + state.value_heads * kHeadDecays;
}

// A lane's part of what all rows of S share in a step.
struct Step {
    vec4 query[kQuads], key[kQuads], decay[kQuads];
    float strength;
};

float octet_dot(vec4 left[kQuads], vec4 right[kQuads]) {
    vec4 sums = left[0] * right[0];
    [[unroll]] for (uint i = 1; i < kQuads; ++i) sums = fma(left[i], right[i], sums);
    return octet_sum((sums.x + sums.y) + (sums.z + sums.w));
}

// For an octet's row of S:  S *= decay;  S += strength * (v - S k) k^T;  the result is S q.
float advance(inout vec4 memory[kQuads], Step step, float value) {
    [[unroll]] for (uint i = 0; i < kQuads; ++i) memory[i] *= step.decay[i];
    const float change = step.strength * (value - octet_dot(memory, step.key));
    [[unroll]] for (uint i = 0; i < kQuads; ++i) memory[i] = fma(vec4(change), step.key[i], memory[i]);
    return octet_dot(memory, step.query);
}

// What multiplies four normalised results: norm * silu(gate), or * sigmoid(gate) by channel.
vec4 output_factors(DeltaOutputs outputs, uint row, uint place) {
    const vec4 norm = load_floats(outputs.norm, place % kSize), gates = load_floats(vector_at(outputs.gates, row, 0), place);
    return norm * (kByChannel ? sigmoid(gates) : gates * sigmoid(gates));
}
