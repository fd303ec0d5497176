// A narrow pass's whole delta rule: delta_prepare, delta_scan and delta_finish in one kernel.
//
// A workgroup takes a value head through the rows of a run, with its state in registers, and logs
// the prepared rows for a replay. Its first threads take four channels each of q, k and v, and the
// next ones a decay each. The grid is (value head, row), and only a run's first row has work.
#version 460
#include "common.glsl"
#include "delta_inputs.glsl"

layout(constant_id = 4) const uint kTargetKind = kFloats;
ARGUMENTS(DeltaStepArgs);

const uint kOwnRows = kSize / kOctets;

shared vec4 vectors[3][kHeadQuads];  // q, k and v
shared float decays[kSize], strength, results[kSize];

void prepare(Run run, uint index) {
    const Recurrence state = args.inputs.state;
    const uint thread = thread_index(), part = thread / kHeadQuads, column = own_column(kSize), value_head = gl_WorkGroupID.x;
    const uint head = part * state.key_heads + (part < 2 ? value_head % state.key_heads : value_head);
    const uint decay = thread - 3 * kHeadQuads;
    const bool logs = part == 2 || value_head < state.key_heads;
    const Address log_row = prepared_rows(state, run) + index * state.row_bytes;
    vec4 values = vec4(0);
    if (part < 3) {
        values = convolve(args.inputs, run, index, head, column, logs);
    } else if (decay < kHeadDecays) {
        const vec2 gates = find_gates(args.inputs, run.first + index, value_head, decay);
        store_gates(state, log_row, value_head, decay, gates);
        decays[decay] = gates.x;
        if (decay == 0) strength = gates.y;
    }
    values = scale_head(args.inputs, head, values);
    if (part >= 3) return;
    vectors[part][column / 4] = values;
    if (logs) FloatQuads(log_row).at[(head * kSize + column) / 4] = values;
}

void main() {
    const Recurrence state = args.inputs.state;
    const Run run = run_of(state.pass, gl_WorkGroupID.y);
    if (run.first != gl_WorkGroupID.y) return;
    const uint thread = thread_index(), lane = thread % kOctet, octet = thread / kOctet, column = own_column(kSize);
    const uint first_quad = (gl_WorkGroupID.x * kSize + octet) * kHeadQuads + lane, place = gl_WorkGroupID.x * kSize + column;

    vec4 memory[kOwnRows][kQuads];
    FloatQuads current = FloatQuads(run.state + state.offset);
    FloatQuads staged = FloatQuads(run.next_state + state.offset);
    [[unroll]] for (uint j = 0; j < kOwnRows; ++j) {
        [[unroll]] for (uint i = 0; i < kQuads; ++i) memory[j][i] = current.at[first_quad + j * kOctets * kHeadQuads + i * kOctet];
    }
    [[dont_unroll]] for (uint index = 0; index < run.count; ++index) {
        const uint row = run.first + index;
        const bool finishes = thread >= kThreads - kHeadQuads;
        const vec4 factors = finishes ? output_factors(args.outputs, row, place) : vec4(0);
        prepare(run, index);
        barrier();
        Step step;
        step.strength = strength;
        [[unroll]] for (uint i = 0; i < kQuads; ++i) {
            const uint quad = i * kOctet + lane;
            step.query[i] = vectors[0][quad];
            step.key[i] = vectors[1][quad];
            step.decay[i] = kByChannel ? vec4(decays[4 * quad], decays[4 * quad + 1], decays[4 * quad + 2], decays[4 * quad + 3])
                                       : vec4(decays[0]);
        }
        [[unroll]] for (uint j = 0; j < kOwnRows; ++j) {
            const uint own = j * kOctets + octet;
            const float result = advance(memory[j], step, vectors[2][own / 4][own % 4]);
            if (lane == 0) results[own] = result;
            if (index + 1 < run.count) continue;
            [[unroll]] for (uint i = 0; i < kQuads; ++i) {
                staged.at[first_quad + j * kOctets * kHeadQuads + i * kOctet] = memory[j][i];
            }
        }
        barrier();
        const vec4 four = vec4(results[column], results[column + 1], results[column + 2], results[column + 3]);
        const float inverse = inverse_rms(head_squares(four, kSize), kSize, args.inputs.epsilon);
        const Vectors target = of_kind(args.outputs.target, kTargetKind);
        store_if(finishes, target, vector_at(target, row, 0), place, (four * inverse) * factors);
        barrier();
    }
}
