// Writing activations in each kind. Every producer goes through here, and a block's maximum and sum
// are exact, so a value has the same bytes whichever kernel packs it.
#pragma once

#include "gpu/kernels/scaled_halves.cuh"

namespace sparkinfer::gpu {

// Adding 1.5 * 2^23 rounds to nearest even, and leaves the code in the low bits.
constexpr float kRounder = 0x1.8p23F;

struct BlockScale {
    float scale, inverse;
};

// The magnitude comes as bits, whose maximum keeps a NaN.
SI_DEVICE_FN BlockScale block_scale(uint32_t magnitude_bits) {
    const float magnitude = bits_float(magnitude_bits);
    const float inverse = divide(127, magnitude);
    return {divide(magnitude, 127), inverse < INFINITY ? inverse : 0};
}

// Over the eight values of each of four neighbouring lanes.
SI_DEVICE_FN uint32_t quad_magnitude_bits(const float (&values)[8]) {
    uint32_t magnitude = 0;
    const auto include = [&](uint32_t bits) { magnitude = bits > magnitude ? bits : magnitude; };
    SI_UNROLL
    for (const float value : values) include(magnitude_bits(value));
    include(shuffle_xor_bits(magnitude, 1));
    include(shuffle_xor_bits(magnitude, 2));
    return magnitude;
}

SI_DEVICE_FN uint8_t* block_codes(uint8_t* vector, uint32_t block) {
    return vector + block / 8 * kQ8TileBytes + block % 8 * kBlock;
}

// Where column k lies among its block's codes.
SI_DEVICE_FN uint32_t code_place(uint32_t k) {
    return k / 2 % 4 * 8 + k / 16 * 4 + k % 2 * 2 + k / 8 % 2;
}

SI_DEVICE_FN void store_block_scale(uint8_t* vector, uint32_t block, float scale, int32_t sum) {
    element<float2>(vector + block / 8 * kQ8TileBytes + kTileColumns, block % 8) = {
        scale, scale * static_cast<float>(sum)};
}

// A warp stores one block of 32 values as F32 or Q8, `column` counting up with the lane.
SI_DEVICE_FN void store_by_lane(si_value_kind kind, uint8_t* vector, uint32_t column, float value) {
    if (kind == SI_VALUE_F32) {
        element<float>(vector, column) = value;
    } else {
        const BlockScale scale = block_scale(warp_max_unsigned(magnitude_bits(value)));
        const int32_t code = round_to_int(value * scale.inverse);
        const auto sum = static_cast<int32_t>(warp_add_unsigned(code));
        const uint32_t k = column % kBlock;
        block_codes(vector, column / kBlock)[code_place(k)] = static_cast<uint8_t>(code);
        if (k == 0) store_block_scale(vector, column / kBlock, scale.scale, sum);
    }
}

// The same in any kind, for kernels that also serve wide passes.
SI_DEVICE_FN void store_by_lane(const Vectors& to, uint32_t vector, uint32_t column, float value) {
    if (to.kind == SI_VALUE_F16) return store_half(to, vector, column, value);
    store_by_lane(to.kind, to.at(vector), column, value);
}

// Halves of attention's operands. What F16 cannot hold becomes a NaN, which reaches the logits;
// an infinite key could instead drop out of the softmax unnoticed.
SI_DEVICE_FN uint32_t pack_checked_halves(float low, float high) {
    const uint32_t pair = pack_halves(low, high);
    return fma_halves(pair, 0, pair);
}
SI_DEVICE_FN uint2 pack_checked_quad(float4 four) {
    return {pack_checked_halves(four.x, four.y), pack_checked_halves(four.z, four.w)};
}

// Values 4 * quad onwards of an F32 or F16 vector.
SI_DEVICE_FN void store_quad(const Vectors& to, uint32_t vector, uint32_t quad, float4 four) {
    if (to.kind == SI_VALUE_F16) {
        store_halves(to, vector, quad, four);
    } else {
        to.at<float4>(vector)[quad] = four;
    }
}

// What a wide product does with its sums. Fetching the code of its stores takes longer than running
// it, so the two commonest forms have instances without the others' code.
enum class Finish : uint8_t { kFloats, kSwigluHalves, kAny };

template <Finish kValue>
struct FinishAs {
    static constexpr Finish value = kValue;
};

template <class Store>
SI_DEVICE_FN void with_finish(const WideMatmulArgs& args, bool gated, const Store& store) {
    if (!gated && args.gate.data == nullptr && args.output.kind == SI_VALUE_F32) {
        store(FinishAs<Finish::kFloats>{});
    } else if (gated && is_swiglu(args.activation) && args.output.kind == SI_VALUE_F16 &&
               args.residual.data == nullptr) {
        store(FinishAs<Finish::kSwigluHalves>{});
    } else {
        store(FinishAs<Finish::kAny>{});
    }
}

// An octet is the quarter of a block that lane t of a matrix instruction holds: the pairs at
// columns 2t + 8i. Octet n of a vector is quarter n % 4 of block n / 4.
struct Octet {
    float2 pairs[4];
};

SI_DEVICE_FN uint32_t first_pair(uint32_t octet) {
    return octet / 4 * 16 + octet % 4;
}

// Zeros past the vector's end.
SI_DEVICE_FN Octet load_octet(const float* vector, uint32_t width, uint32_t octet) {
    Octet result{};
    const float2* first = reinterpret_cast<const float2*>(vector) + first_pair(octet);
    if (octet * 8 < width) {
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) result.pairs[i] = load_result(first + 4 * i);
    }
    return result;
}

SI_DEVICE_FN void store_f32_octet(uint8_t* vector, uint32_t octet, const Octet& values) {
    float2* first = &element<float2>(vector, first_pair(octet));
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) first[4 * i] = values.pairs[i];
}

// A whole warp calls this with the octets of one tile.
SI_DEVICE_FN void store_q8_octet(uint8_t* vector, uint32_t octet, const Octet& values) {
    const float2(&pairs)[4] = values.pairs;
    const BlockScale scale =
        block_scale(quad_magnitude_bits({pairs[0].x, pairs[0].y, pairs[1].x, pairs[1].y, pairs[2].x,
                                         pairs[2].y, pairs[3].x, pairs[3].y}));
    uint32_t halves[4], sum = 0;
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
        const uint32_t even = float_bits(pairs[i].x * scale.inverse + kRounder),
                       odd = float_bits(pairs[i].y * scale.inverse + kRounder);
        halves[i] = pick_bytes(even, odd, 0x40);
        sum += even + odd;
    }
    sum += shuffle_xor_bits(sum, 1);
    sum += shuffle_xor_bits(sum, 2);
    uint8_t* tile = vector + octet / kLanes * kQ8TileBytes;
    element<uint2>(tile, lane_index()) = {pick_bytes(halves[0], halves[1], 0x5140),
                                          pick_bytes(halves[2], halves[3], 0x5140)};
    if (octet % 4 == 0) {
        store_block_scale(tile, lane_index() / 4, scale.scale,
                          static_cast<int32_t>(sum - kBlock * float_bits(kRounder)));
    }
}

// As F32 or Q8. A whole warp calls this with one tile's octets, which are zeros past the end.
SI_DEVICE_FN void store_octet(const Vectors& to, uint32_t vector, uint32_t octet,
                              const Octet& values) {
    if (to.kind == SI_VALUE_Q8) return store_q8_octet(to.at(vector), octet, values);
    if (octet * 8 < to.width) store_f32_octet(to.at(vector), octet, values);
}

}  // namespace sparkinfer::gpu
