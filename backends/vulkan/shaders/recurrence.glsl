// Where both delta rules keep their state and prepared rows: see Recurrence.
#include "vectors.glsl"

layout(constant_id = 2) const uint kSize = 128;
layout(constant_id = 3) const bool kByChannel = false;

const uint kQuads = kSize / kBlock;  // of a head, in each lane of an octet
const uint kHeadDecays = kByChannel ? kSize : 1;

Address state_copy(Recurrence state, Run run, uint copy) {
    return Addresses(run.parts).at[state.part] + uint64_t(copy) * state.copy_bytes;
}

// Of the run's first row.
Address prepared_rows(Recurrence state, Run run) {
    return state.prepared != kNull ? state.prepared : state_copy(state, run, 2);
}

uint channel_count(Recurrence state) {
    return (2 * state.key_heads + state.value_heads) * kSize;
}

uint first_strength(Recurrence state) {
    return channel_count(state) + state.value_heads * kHeadDecays;
}
