// The wave header's 16 x 8 matrix calls, on 16 x 16 instructions or on none.
//
// An instruction finds the transpose: a call's B is its A. Then the lanes that hold row g of the
// call's A also get that row's results.
//   gfx950    Rows g and g + 8 take an instruction each. For bytes one does, twice as deep: a
//             thread's first lane brings zeros for row g + 8, and its second for row g. Floats
//             cannot do that, since zero times the other row's NaN would be NaN.
//   gfx1201   Threads t and t ^ 1 are different rows and columns to the instruction, so each gets
//             half of a sum for four columns. They trade the halves of the two that the other owns.
#pragma once

#include "hip/arithmetic.cuh"
#include "hip/lanes.cuh"

namespace sparkinfer::gpu {
namespace amd {

// dot(a, b, sum) adds the products of two words.
template <class Sum, class Dot>
SI_DEVICE_FN void multiply_by_shuffles(Sum (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                       uint32_t b1, const Dot& dot) {
    const uint32_t g = thread_in_warp() / 4, t = thread_in_warp() % 4;
    SI_NO_UNROLL
    for (uint32_t k = 0; k < 4; ++k) {
        uint32_t words[4] = {a[0], a[1], a[2], a[3]}, even[2] = {b0, b1}, odd[2] = {b0, b1};
        read_lanes(words, lane_of(4 * g + k));
        read_lanes(even, lane_of(8 * t + k));
        read_lanes(odd, lane_of(8 * t + 4 + k));
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) {
            const uint32_t(&column)[2] = i % 2 == 0 ? even : odd;
            c[i] = dot(words[2 + i / 2], column[1], dot(words[i / 2], column[0], c[i]));
        }
    }
}

// `top` is of row g and `bottom` of row g + 8.
SI_DEVICE_FN void add_rows(float (&c)[4], const Sums<float, 4>& top, const Sums<float, 4>& bottom) {
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) c[i] += (i < 2 ? top : bottom).rows[i % 2];
    settle(c);
}

template <class Sum>
SI_DEVICE_FN void add_rows(Sum (&c)[4], const Sums<Sum, 8>& top, const Sums<Sum, 8>& bottom) {
    const bool odd = thread_in_warp() % 2 != 0;
    Sum kept[4];
    uint32_t traded[4];
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
        const Sum* rows = (i < 2 ? top : bottom).rows + i % 2 * 2;
        const Sum own[2] = {rows[0], rows[5]}, other[2] = {rows[4], rows[1]};
        kept[i] = odd ? own[1] : own[0];
        traded[i] = __builtin_bit_cast(uint32_t, odd ? other[1] : other[0]);
    }
    swap_with_neighbour(traded);
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) c[i] += kept[i] + __builtin_bit_cast(Sum, traded[i]);
    settle(c);
}

// The shared memory at which thread `holder` points.
SI_DEVICE_FN const uint8_t* row_of(const void* row, uint32_t holder) {
    const auto offset = static_cast<uint32_t>(static_cast<const uint8_t*>(row) - local_memory());
    return local_memory() + shuffle_bits(offset, holder);
}

}  // namespace amd

template <bool kSignedA>
SI_DEVICE_FN void mma_int8(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    // Where bytes must be signed, an unsigned one is taken as 128 less, and that is made up for.
    constexpr uint32_t kBias = kSignedA ? 0 : 0x80808080;
    if (!amd::has_matrices()) {
        amd::multiply_by_shuffles(c, a, b0, b1, [](uint32_t x, uint32_t y, int32_t sum) {
            return dot_bytes(x ^ kBias, y, sum) - (kSignedA ? 0 : dot_bytes(kBias, y, 0));
        });
    } else if (amd::is_wave64()) {
        const auto columns = amd::per_lane([&](uint32_t lane) {
            const bool second = amd::is_second_of_thread(lane);
            return uint4{second ? 0 : b0, second ? b0 : 0, second ? 0 : b1, second ? b1 : 0};
        });
        amd::mfma_bytes(columns, {a[0] ^ kBias, a[1] ^ kBias, a[2] ^ kBias, a[3] ^ kBias}, c);
        if (kSignedA) return;
        int32_t missing[4] = {};
        amd::mfma_bytes(columns, {kBias, kBias, kBias, kBias}, missing);
        SI_UNROLL
        for (uint32_t i = 0; i < 4; ++i) c[i] -= missing[i];
        amd::settle(c);
    } else {
        const auto top = amd::wmma_bytes<kSignedA>({b0, b1}, {a[0], a[2]});
        amd::add_rows(c, top, amd::wmma_bytes<kSignedA>({b0, b1}, {a[1], a[3]}));
    }
}

SI_DEVICE_FN void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    if (!amd::has_matrices()) {
        amd::multiply_by_shuffles(c, a, b0, b1, [](uint32_t x, uint32_t y, float sum) {
            const float2 left = unpack_halves(x), right = unpack_halves(y);
            return fmaf(left.y, right.y, fmaf(left.x, right.x, sum));
        });
    } else if (amd::is_wave64()) {
        const auto top = amd::mfma_halves({b0, b1}, {a[0], a[2]});
        amd::add_rows(c, top, amd::mfma_halves({b0, b1}, {a[1], a[3]}));
    } else {
        const auto top = amd::wmma_halves({b0, b1, 0, 0}, {a[0], a[2], 0, 0}, {});
        amd::add_rows(c, top, amd::wmma_halves({b0, b1, 0, 0}, {a[1], a[3], 0, 0}, {}));
    }
}

SI_DEVICE_FN void mma_fp8(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    if (!amd::has_matrices()) {
        __builtin_trap();  // such a build's limits say that it has no FP8
    } else if (amd::is_wave64()) {
        const auto top = amd::mfma_fp8({b0, b1}, {a[0], a[2]});
        amd::add_rows(c, top, amd::mfma_fp8({b0, b1}, {a[1], a[3]}));
    } else {
        const auto top = amd::wmma_fp8({b0, b1}, {a[0], a[2]});
        amd::add_rows(c, top, amd::wmma_fp8({b0, b1}, {a[1], a[3]}));
    }
}

SI_DEVICE_FN void load_matrices(uint32_t (&m)[4], const void* row) {
    const uint32_t g = amd::thread_in_warp() / 4, t = amd::thread_in_warp() % 4;
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
        m[i] = reinterpret_cast<const uint32_t*>(amd::row_of(row, 8 * i + g))[t];
    }
    sync_warp();
}

SI_DEVICE_FN void load_matrices_transposed(uint32_t (&m)[4], const void* row) {
    const uint32_t g = amd::thread_in_warp() / 4, t = amd::thread_in_warp() % 4;
    const auto half = [&](uint32_t holder) -> uint32_t {
        return reinterpret_cast<const uint16_t*>(amd::row_of(row, holder))[g];
    };
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
        const uint32_t low = half(8 * i + 2 * t);
        m[i] = low | half(8 * i + 2 * t + 1) << 16;
    }
    sync_warp();
}

}  // namespace sparkinfer::gpu
