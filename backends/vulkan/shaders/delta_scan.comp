// Takes the state through prepared rows, in turn.
//
// The rows of S are independent. An octet keeps two in registers, and a workgroup shares its inputs
// through shared memory, eight steps at a time, while it fetches the next eight. It reads the current
// copy and writes the other. The grid is (rows of S, value head, row of the pass), and only a run's
// first row has work.
#version 460
#include "common.glsl"
#include "recurrence.glsl"

ARGUMENTS(DeltaScanArgs);

const uint kSteps = kOctet, kJobs = kSteps * kHeadQuads, kFetches = (kJobs + kThreads - 1) / kThreads;
const uint kDecayQuads = kByChannel ? kHeadQuads : 1, kPairs = kScanRows / 2;

shared vec4 queries[kSteps][kHeadQuads], keys[kSteps][kHeadQuads], decays[kSteps][kDecayQuads];
shared vec2 values[kSteps][kPairs];
shared vec2 gates[kSteps];

vec4 memory[2][kQuads];
vec4 next_queries[kFetches], next_keys[kFetches], next_decays[kFetches];
vec2 next_gates, next_values;

// Steps past the last repeat it.
void fetch(Address rows, uint first, uint last) {
    const Recurrence state = args.state;
    const uint thread = thread_index(), head = gl_WorkGroupID.y, key_head = head % state.key_heads;
    const uint channels = channel_count(state);
    [[unroll]] for (uint i = 0; i < kFetches; ++i) {
        const uint job = i * kThreads + thread, index = job % kHeadQuads;
        FloatQuads row = FloatQuads(rows + uint64_t(min(first + job / kHeadQuads, last)) * state.row_bytes);
        next_queries[i] = row.at[key_head * kHeadQuads + index];
        next_keys[i] = row.at[(state.key_heads + key_head) * kHeadQuads + index];
        if (kByChannel) next_decays[i] = row.at[channels / 4 + head * kHeadQuads + index];
    }
    Floats row = Floats(rows + uint64_t(min(first + thread / kPairs, last)) * state.row_bytes);
    next_values = FloatPairs(row).at[(2 * state.key_heads + head) * kSize / 2 + gl_WorkGroupID.x * kPairs + thread % kPairs];
    next_gates = vec2(row.at[channels + head], row.at[first_strength(state) + head]);
}

void share() {
    const uint thread = thread_index();
    [[unroll]] for (uint i = 0; i < kFetches; ++i) {
        const uint job = i * kThreads + thread, step = job / kHeadQuads, index = job % kHeadQuads;
        if (job >= kJobs) continue;
        queries[step][index] = next_queries[i];
        keys[step][index] = next_keys[i];
        if (kByChannel) decays[step][index] = next_decays[i];
    }
    values[thread / kPairs][thread % kPairs] = next_values;
    if (thread % kPairs == 0) gates[thread / kPairs] = next_gates;
}

// Lane `index` keeps the step's results.
void take_step(uint index, inout vec2 kept) {
    const uint lane = thread_index() % kOctet;
    Step step;
    step.strength = gates[index].y;
    [[unroll]] for (uint i = 0; i < kQuads; ++i) {
        step.query[i] = queries[index][i * kOctet + lane];
        step.key[i] = keys[index][i * kOctet + lane];
        step.decay[i] = kByChannel ? decays[index][(i * kOctet + lane) % kDecayQuads] : vec4(gates[index].x);
    }
    const vec2 own = values[index][thread_index() / kOctet];
    const vec2 results = vec2(advance(memory[0], step, own.x), advance(memory[1], step, own.y));
    kept = lane == index ? results : kept;
}

void main() {
    const Recurrence state = args.state;
    const Run run = run_of(state.pass, gl_WorkGroupID.z);
    if (run.first != gl_WorkGroupID.z) return;
    const uint lane = thread_index() % kOctet;
    const uint state_row = gl_WorkGroupID.y * kSize + gl_WorkGroupID.x * kScanRows + thread_index() / kOctet * 2;
    const Address rows = prepared_rows(state, run);

    FloatQuads current = FloatQuads(run.state + state.offset);
    [[unroll]] for (uint i = 0; i < 2 * kQuads; ++i) memory[i / kQuads][i % kQuads] = current.at[state_row * kHeadQuads + i * kOctet + lane];
    fetch(rows, 0, run.count - 1);
    for (uint first = 0; first < run.count; first += kSteps) {
        const uint steps = min(kSteps, run.count - first);
        barrier();
        share();
        barrier();
        fetch(rows, first + kSteps, run.count - 1);
        vec2 results = vec2(0);
        if (steps == kSteps) {
            [[unroll]] for (uint index = 0; index < kSteps; ++index) take_step(index, results);
        } else {
            [[dont_unroll]] for (uint index = 0; index < steps; ++index) take_step(index, results);
        }
        if (lane < steps && args.results != kNull) {
            FloatPairs(args.results).at[((run.first + first + lane) * state.value_heads * kSize + state_row) / 2] = results;
        }
    }
    FloatQuads staged = FloatQuads(run.next_state + state.offset);
    [[unroll]] for (uint i = 0; i < 2 * kQuads; ++i) staged.at[state_row * kHeadQuads + i * kOctet + lane] = memory[i / kQuads][i % kQuads];
}
