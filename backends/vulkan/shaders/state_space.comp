// The recurrence of Mamba-2, row by row: see si_state_space.
//
// An octet keeps a row of one head's state in registers. The inputs pass through shared memory, eight
// steps at a time with 32 threads for each. A narrow pass logs what changes the state, and a replay
// takes it from there. The grid is (rows of the state, head, row of the pass), and only a run's first
// row has work.
#version 460
#include "common.glsl"
#include "vectors.glsl"

layout(constant_id = 2) const uint kPass = kNarrowPass;
layout(constant_id = 3) const uint kHeadSize = 64;
layout(constant_id = 4) const uint kStateSize = 128;
ARGUMENTS(StateSpaceArgs);

const uint kSteps = kOctet, kQuads = kStateSize / kBlock;

shared vec4 b[kSteps][kSpaceRows], c[kSteps][kSpaceRows];
shared float u[kSteps][kSpaceRows];
shared vec2 changes[kSteps];  // the step and the decay

// Threads past the end of b or of u repeat its last part.
void stage(Run run, uint index) {
    const uint head = gl_WorkGroupID.y, step = thread_index() / kSpaceRows, lane = thread_index() % kSpaceRows;
    const uint column = min(4 * lane, kStateSize - 4), value = min(gl_WorkGroupID.x * kSpaceRows + lane, kHeadSize - 1);
    const Address entry = run.log + (args.state.log_offset + index * args.state.log_row_bytes +
                                     4 * head * (kStateSize + kHeadSize + 4));
    vec4 own_b;
    float own_u;
    vec2 change;
    if (kPass == kReplay) {
        own_b = load_floats(entry, column);
        own_u = Floats(entry).at[kStateSize + value];
        change = FloatPairs(entry).at[(kStateSize + kHeadSize) / 2];
    } else {
        const uint row = run.first + index, heads = args.state.heads;
        const uint first_b = heads * kHeadSize + head / (heads / args.groups) * kStateSize;
        const Address mixed = vector_at(args.mixed, row, 0);
        own_b = load_floats(mixed, first_b + column);
        own_u = Floats(mixed).at[head * kHeadSize + value];
        c[step][lane] = load_floats(mixed, first_b + args.groups * kStateSize + column);
        change.x = softplus(Floats(vector_at(args.time, row, 0)).at[head] + Floats(args.time_bias).at[head]);
        change.y = exp(Floats(args.decay_rate).at[head] * change.x);
    }
    b[step][lane] = own_b;
    u[step][lane] = own_u;
    if (lane == 0) changes[step] = change;
    if (kPass != kNarrowPass) return;
    if (value == gl_WorkGroupID.x * kSpaceRows + lane) Floats(entry).at[kStateSize + value] = own_u;
    if (gl_WorkGroupID.x != 0) return;
    if (column == 4 * lane) FloatQuads(entry).at[lane] = own_b;
    if (lane == 0) FloatPairs(entry).at[(kStateSize + kHeadSize) / 2] = change;
}

void main() {
    const Run run = run_of(args.state.pass, gl_WorkGroupID.z);
    if (run.first != gl_WorkGroupID.z) return;
    const uint head = gl_WorkGroupID.y, octet = thread_index() / kOctet, lane = thread_index() % kOctet;
    const uint value = gl_WorkGroupID.x * kSpaceRows + octet, state_row = head * kHeadSize + min(value, kHeadSize - 1);
    const uint place = state_row * (kStateSize / 4) + lane;
    const float skip = kPass != kReplay ? Floats(args.skip).at[head] : 0;

    vec4 memory[kQuads];
    [[unroll]] for (uint i = 0; i < kQuads; ++i) memory[i] = FloatQuads(run.state + args.state.offset).at[place + i * kOctet];
    [[dont_unroll]] for (uint done = 0; done < run.count; done += kSteps) {
        const uint steps = min(kSteps, run.count - done);
        barrier();
        if (thread_index() / kSpaceRows < steps) stage(run, done + thread_index() / kSpaceRows);
        barrier();
        [[dont_unroll]] for (uint step = 0; step < steps; ++step) {
            const float own = u[step][octet];
            float sum = 0;
            [[unroll]] for (uint i = 0; i < kQuads; ++i) {
                memory[i] = fma(vec4(changes[step].x * own), b[step][i * kOctet + lane], changes[step].y * memory[i]);
                if (kPass != kReplay) sum = add_products(memory[i], c[step][i * kOctet + lane], sum);
            }
            if (kPass == kReplay) continue;
            sum = fma(skip, own, octet_sum(sum));
            if (lane == 0 && value < kHeadSize) Floats(vector_at(args.target, run.first + done + step, 0)).at[state_row] = sum;
        }
    }
    if (value >= kHeadSize) return;
    [[unroll]] for (uint i = 0; i < kQuads; ++i) FloatQuads(run.next_state + args.state.offset).at[place + i * kOctet] = memory[i];
}
