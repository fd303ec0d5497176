// Makes the rows that delta_scan reads. A thread takes four channels; the grid is (heads, row).
#version 460
#include "common.glsl"
#include "delta_inputs.glsl"

ARGUMENTS(DeltaPrepareArgs);

void main() {
    const Recurrence state = args.state;
    const uint head = own_head(kSize), column = own_column(kSize), row = gl_WorkGroupID.y;
    const bool has_head = head < channel_count(state) / kSize;
    const Run run = run_of(state.pass, row);
    const vec4 values = scale_head(args, head, has_head ? convolve(args, run, row - run.first, head, column, true) : vec4(0));
    if (!has_head) return;
    const Address prepared = prepared_rows(state, run) + uint64_t(row - run.first) * state.row_bytes;
    FloatQuads(prepared).at[(head * kSize + column) / 4] = values;
    if (head < 2 * state.key_heads) return;
    const uint value_head = head - 2 * state.key_heads;
    for (uint index = column / 4; index < kHeadDecays; index += kHeadQuads) {
        store_gates(state, prepared, value_head, index, find_gates(args, row, value_head, index));
    }
}
