// For each prepared row in turn: S *= decay;  S += strength * (v - S k) k^T;  result = S q.
//
// The rows of S are independent. An octet keeps one in registers, and a workgroup shares its inputs
// through shared memory, eight steps at a time. It reads the current copy and writes the other.
// The grid is (rows of S, value head, row of the pass), and only a run's first row has work.
#version 460
#include "common.glsl"
#include "recurrence.glsl"

ARGUMENTS(DeltaScanArgs);

const uint kSteps = 8, kHeadQuads = kSize / 4;
const uint kDecayQuads = kByChannel ? kHeadQuads : 1;

shared vec4 queries[kSteps][kHeadQuads], keys[kSteps][kHeadQuads], decays[kSteps][kDecayQuads];
shared float values[kSteps][kScanRows], strengths[kSteps];

void fetch(Address rows, uint steps) {
    const Recurrence state = args.state;
    const uint thread = thread_index(), head = gl_WorkGroupID.y, key_head = head % state.key_heads;
    const uint channels = channel_count(state);
    for (uint job = thread; job < steps * kHeadQuads; job += kThreads) {
        const uint step = job / kHeadQuads, index = job % kHeadQuads;
        FloatQuads row = FloatQuads(rows + step * state.row_bytes);
        queries[step][index] = row.at[key_head * kHeadQuads + index];
        keys[step][index] = row.at[(state.key_heads + key_head) * kHeadQuads + index];
        if (kByChannel) decays[step][index] = row.at[channels / 4 + head * kHeadQuads + index];
    }
    const uint step = thread / kScanRows, index = thread % kScanRows;
    if (step >= steps) return;
    Floats row = Floats(rows + step * state.row_bytes);
    values[step][index] = row.at[(2 * state.key_heads + head) * kSize + gl_WorkGroupID.x * kScanRows + index];
    if (index == 0) strengths[step] = row.at[first_strength(state) + head];
    if (index == 0 && !kByChannel) decays[step][0] = vec4(row.at[channels + head]);
}

void main() {
    const Recurrence state = args.state;
    const Run run = run_of(state.pass, gl_WorkGroupID.z);
    if (run.first != gl_WorkGroupID.z) return;
    const uint lane = thread_index() % kOctet, own = thread_index() / kOctet;
    const uint state_row = gl_WorkGroupID.y * kSize + gl_WorkGroupID.x * kScanRows + own;
    const Address rows = prepared_rows(state, run);

    vec4 memory[kQuads];
    FloatQuads current = FloatQuads(state_copy(state, run, run.copy));
    [[unroll]] for (uint i = 0; i < kQuads; ++i) memory[i] = current.at[state_row * kHeadQuads + i * kOctet + lane];
    for (uint first = 0; first < run.count; first += kSteps) {
        const uint steps = min(kSteps, run.count - first);
        barrier();
        fetch(rows + uint64_t(first) * state.row_bytes, steps);
        barrier();
        for (uint step = 0; step < steps; ++step) {
            float recalled = 0, result = 0;
            [[unroll]] for (uint i = 0; i < kQuads; ++i) {
                memory[i] *= decays[step][kByChannel ? i * kOctet + lane : 0];
                recalled = add_products(memory[i], keys[step][i * kOctet + lane], recalled);
            }
            const float change = strengths[step] * (values[step][own] - octet_sum(recalled));
            [[unroll]] for (uint i = 0; i < kQuads; ++i) {
                memory[i] = fma(vec4(change), keys[step][i * kOctet + lane], memory[i]);
                result = add_products(memory[i], queries[step][i * kOctet + lane], result);
            }
            result = octet_sum(result);
            if (lane == 0 && args.results != kNull) {
                Floats(args.results).at[(run.first + first + step) * state.value_heads * kSize + state_row] = result;
            }
        }
    }
    FloatQuads staged = FloatQuads(state_copy(state, run, 1 - run.copy));
    [[unroll]] for (uint i = 0; i < kQuads; ++i) staged.at[state_row * kHeadQuads + i * kOctet + lane] = memory[i];
}
