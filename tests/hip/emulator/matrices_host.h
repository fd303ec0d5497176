// AMD's 16 x 16 matrix instructions, as their documents lay them out. Lane l has i = l % 16 and
// h = l / 16, and brings part of row i of A and of column i of B.
#pragma once

#include <array>

#include "common/codebooks.h"

namespace sparkinfer::gpu::amd {

template <class T, uint32_t kCount>
struct Sums {
    T rows[kCount];
};
struct HalfOperands {
    uint4 a, b;
};
struct ScaledOperands {
    uint4 fp4;
    uint32_t scale;
    uint4 fp8[2];
};

// A fibre's part in an instruction of kDepth columns, kHeld of them in a lane, already decoded.
// Its lanes have their own part of B and their own sums only if kApart.
template <class Value, class Sum, uint32_t kHeld, uint32_t kDepth, bool kApart = false>
struct Instruction {
    static constexpr uint32_t kWaveLanes = 16 * kDepth / kHeld, kRows = 256 / kWaveLanes;
    static constexpr uint32_t kOwnA = kWaveLanes / kLanes, kOwnB = kApart ? kOwnA : 1;

    std::array<Value, kHeld> a[kOwnA], b[kOwnB];
    Sums<Sum, kRows> sums[kOwnB];

    // Lane (i, h) gets rows kRows * h onwards of column i.
    static void finish(emulator::Deposit* deposits) {
        const auto holder = [&](uint32_t lane) -> Instruction& {
            void* address = nullptr;
            std::memcpy(static_cast<void*>(&address), deposits[fibre_of(lane)].words,
                        sizeof address);
            return *static_cast<Instruction*>(address);
        };
        Value left[16][kDepth], right[16][kDepth];
        for (uint32_t lane = 0; lane < kWaveLanes; ++lane) {
            const Instruction& from = holder(lane);
            const uint32_t first = lane / 16 * kHeld;
            std::memcpy(left[lane % 16] + first, &from.a[lane / 2 % kOwnA], kHeld * sizeof(Value));
            std::memcpy(right[lane % 16] + first, &from.b[lane / 2 % kOwnB], kHeld * sizeof(Value));
        }
        // The innermost loop runs down a column of the product, which the compiler vectorises.
        Sum by_depth[kDepth][16], product[16][16];
        for (uint32_t row = 0; row < 16; ++row) {
            for (uint32_t k = 0; k < kDepth; ++k) by_depth[k][row] = left[row][k];
        }
        for (uint32_t column = 0; column < 16; ++column) {
            Sum running[16] = {};
            for (uint32_t k = 0; k < kDepth; ++k) {
                const Sum factor = right[column][k];
#pragma GCC unroll 16
                for (uint32_t row = 0; row < 16; ++row) running[row] += by_depth[k][row] * factor;
            }
            std::ranges::copy(running, product[column]);
        }
        const bool wrong_layout = chip.wrong_layout;
        for (uint32_t lane = 0; lane < kWaveLanes; ++lane) {
            if (lane / 2 % kOwnA >= kOwnB) continue;
            Sums<Sum, kRows>& own = holder(lane).sums[lane / 2 % kOwnB];
            Sums<Sum, kRows> added;
            std::memcpy(&added, product[lane % 16] + lane / 16 * kRows, sizeof added);
            for (uint32_t r = 0; wrong_layout && r < kRows; ++r) {
                added.rows[r] = product[lane % 16][r * (16 / kRows) + lane / 16];
            }
            for (uint32_t r = 0; r < kRows; ++r) own.rows[r] += added.rows[r];
        }
    }

    Sums<Sum, kRows> run() {
        emulator::require(has_matrices() && is_wave64() == (kWaveLanes == 64),
                          "this chip or image lacks a matrix instruction");
        const void* self = this;
        emulator::join_warp(static_cast<const void*>(&self), sizeof self, finish);
        return sums[0];
    }
};

template <class Value, class Code, class Words, class Decode>
auto decoded(const Words& words, const Decode& decode) {
    const auto codes = std::bit_cast<std::array<Code, sizeof(Words) / sizeof(Code)>>(words);
    std::array<Value, codes.size()> values;
    std::ranges::transform(codes, values.begin(), decode);
    return values;
}
template <bool kSigned, class Words>
auto bytes_of(const Words& words) {
    using Byte = std::conditional_t<kSigned, int8_t, uint8_t>;
    return decoded<int16_t, Byte>(words, [](Byte byte) { return byte; });
}
template <class Words>
auto halves_of(const Words& words) {
    return decoded<float, uint16_t>(words, [](uint16_t half) { return f16_to_f32(half); });
}
template <class Words>
auto fp8_of(const Words& words) {
    return decoded<float, uint8_t>(words, [](uint8_t code) { return mxfp8::from_e4m3(code); });
}

inline void mfma_bytes(const PerLane<uint4>& a, uint4 b, int32_t (&sums)[4]) {
    Instruction<int16_t, int32_t, 16, 64> product{
        {bytes_of<true>(a.both[0]), bytes_of<true>(a.both[1])}, {bytes_of<true>(b)}, {}};
    const auto added = product.run();
    for (uint32_t i = 0; i < 4; ++i) sums[i] += added.rows[i];
}
inline Sums<float, 4> mfma_halves(uint2 a, uint2 b) {
    return Instruction<float, float, 4, 16>{{halves_of(a), halves_of(a)}, {halves_of(b)}, {}}.run();
}
inline void mfma_halves(const PerLane<HalfOperands>& operands, PerLane<Sums<float, 4>>& sums) {
    const auto& [first, second] = operands.both;
    Instruction<float, float, 8, 32, true> product{{halves_of(first.a), halves_of(second.a)},
                                                   {halves_of(first.b), halves_of(second.b)},
                                                   {sums.both[0], sums.both[1]}};
    product.run();
    sums = {{product.sums[0], product.sums[1]}};
}
inline Sums<float, 4> mfma_fp8(uint2 a, uint2 b) {
    return Instruction<float, float, 8, 32>{{fp8_of(a), fp8_of(a)}, {fp8_of(b)}, {}}.run();
}

inline void mfma_scaled(const PerLane<ScaledOperands>& operands, float (&sums)[4]) {
    emulator::require(
        std::memcmp(operands.both[0].fp8, operands.both[1].fp8, 2 * sizeof(uint4)) == 0,
        "the lanes of a thread would get different sums");
    Instruction<float, float, 32, 128> product{};
    for (uint32_t lane = 0; lane < 2; ++lane) {
        const ScaledOperands& mine = operands.both[lane];
        const auto bytes = std::bit_cast<std::array<uint8_t, 16>>(mine.fp4);
        const float scale = mine.scale == 255 ? NAN : mxfp8::scale(mine.scale);
        for (uint32_t k = 0; k < 32; ++k) {
            product.a[lane][k] =
                static_cast<float>(codebooks::kDoubledE2m1[bytes[k / 2] >> (k % 2 * 4) & 15]) / 2 *
                scale;
        }
    }
    // FP4 lies as 32 columns to a lane. FP8 lies as 16, and 16 more from column 64 + 16h.
    const emulator::Deposit* lanes = emulator::join_warp(operands.both[0].fp8, 2 * sizeof(uint4));
    for (uint32_t i = 0; i < 32; ++i) {
        const uint32_t k = work_item() % 64 / 16 * 32 + i,
                       holder = k % 64 / 16 * 16 + work_item() % 16;
        const auto* codes = reinterpret_cast<const uint8_t*>(lanes[fibre_of(holder)].words);
        product.b[0][i] = mxfp8::from_e4m3(codes[k / 64 * 16 + k % 16]);
    }
    const auto added = product.run();
    for (uint32_t i = 0; i < 4; ++i) sums[i] += added.rows[i];
}

template <bool kSignedB>
Sums<int32_t, 8> wmma_bytes(uint2 a, uint2 b) {
    return Instruction<int16_t, int32_t, 8, 16>{{bytes_of<true>(a)}, {bytes_of<kSignedB>(b)}, {}}
        .run();
}
// The card interleaves the lanes' halves in runs of four, in A and B alike, which changes no sum.
inline Sums<float, 8> wmma_halves(uint4 a, uint4 b, const Sums<float, 8>& c) {
    return Instruction<float, float, 8, 16>{{halves_of(a)}, {halves_of(b)}, {c}}.run();
}
inline Sums<float, 8> wmma_fp8(uint2 a, uint2 b) {
    return Instruction<float, float, 8, 16>{{fp8_of(a)}, {fp8_of(b)}, {}}.run();
}

}  // namespace sparkinfer::gpu::amd
