// What every kernel starts with: memory by address, its thread's number, and sums over threads.
//
// Kernels work in octets of eight adjacent lanes, so they behave alike at every subgroup size.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require

#include "args.h"

layout(constant_id = 0) const uint kLanes = 32;
layout(constant_id = 1) const uint kThreads = 256;
layout(local_size_x_id = 1) in;
const uint kOctets = kThreads / kOctet;

#define ARGUMENTS(Type) layout(push_constant, scalar) uniform Arguments { Type args; }
#define ARRAY(Name, Type, alignment) \
    layout(buffer_reference, scalar, buffer_reference_align = alignment) buffer Name { Type at[]; }
#define READ_ONLY_ARRAY(Name, Type, alignment) \
    layout(buffer_reference, scalar, buffer_reference_align = alignment) readonly restrict buffer Name { Type at[]; }

ARRAY(Words, uint, 4);
ARRAY(Ints, int, 4);
ARRAY(Floats, float, 4);
ARRAY(WordPairs, uvec2, 8);
ARRAY(FloatPairs, vec2, 8);
ARRAY(WordQuads, uvec4, 16);
ARRAY(FloatQuads, vec4, 16);
ARRAY(Addresses, Address, 8);
ARRAY(Routes, Route, 8);
ARRAY(ExpertTiles, ExpertTile, 16);
layout(buffer_reference, scalar, buffer_reference_align = 8) buffer PassAt { Pass pass; };

const Address kNull = 0ul;
const float kLowest = -3.4028234e38;

uint thread_index() {
    return gl_SubgroupID * kLanes + gl_SubgroupInvocationID;
}

uint divide_up(uint count, uint unit) {
    return (count + unit - 1) / unit;
}

Run run_of(Address pass, uint row) {
    return PassAt(pass).pass.runs[min(row, kNarrowRows - 1)];
}

uint position_of(Run run, uint row) {
    return run.position + row - run.first;
}

float octet_sum(float value) {
    [[unroll]] for (uint step = 1; step < kOctet; step *= 2) value += subgroupShuffleXor(value, step);
    return value;
}

uint octet_max(uint value) {
    [[unroll]] for (uint step = 1; step < kOctet; step *= 2) {
        value = max(value, subgroupShuffleXor(value, step));
    }
    return value;
}

// Orders floats as unsigned numbers. NaNs lie beyond the infinities, and the two zeros are equal.
uint ordered(float value) {
    const uint bits = floatBitsToUint(value);
    return bits > 0x80000000u ? ~bits : bits | 0x80000000u;
}

float from_ordered(uint key) {
    return uintBitsToFloat(key >= 0x80000000u ? key & 0x7fffffffu : ~key);
}

// A candidate is an ordered value and its index. The larger one wins, or else the earlier.
uvec2 better(uvec2 left, uvec2 right) {
    return right.x > left.x || (right.x == left.x && right.y < left.y) ? right : left;
}

const uvec2 kNoCandidate = uvec2(0, 0xffffffffu);

shared uvec2 subgroup_results[kThreads / kLanes];

float workgroup_sum(float value) {
    [[unroll]] for (uint step = 1; step < kLanes; step *= 2) value += subgroupShuffleXor(value, step);
    barrier();
    if (gl_SubgroupInvocationID == 0) subgroup_results[gl_SubgroupID].x = floatBitsToUint(value);
    barrier();
    float sum = 0;
    for (uint i = 0; i < kThreads / kLanes; ++i) sum += uintBitsToFloat(subgroup_results[i].x);
    return sum;
}

uvec2 workgroup_best(uvec2 candidate) {
    [[unroll]] for (uint step = 1; step < kLanes; step *= 2) {
        candidate = better(candidate, subgroupShuffleXor(candidate, step));
    }
    barrier();
    if (gl_SubgroupInvocationID == 0) subgroup_results[gl_SubgroupID] = candidate;
    barrier();
    for (uint i = 0; i < kThreads / kLanes; ++i) candidate = better(candidate, subgroup_results[i]);
    return candidate;
}
