// The sums of gpu/kernels/wide_matmul.cuh in the layout of AMD's own instructions: a strip by 16
// vectors fills one, and nothing passes between lanes until the store.
//
// Two lanes hold rows g and g + 8 of the same columns: the neighbours t and t ^ 1 on gfx1201, and a
// thread's own two on gfx950. One takes row g and the other row g + 8, as its column of B. The
// vectors are the rows of A, read from shared memory in the weights' order of columns.
#pragma once

#include "gpu/kernels/wide_matmul.cuh"

namespace sparkinfer::gpu {

constexpr uint32_t kWideGroups = kWideVectors / 16;

class WmmaSums {
public:
    SI_DEVICE_FN void add(const uint32_t (&weights)[2][4][4], const uint8_t* vectors,
                          uint32_t count) {
        const uint32_t lane = amd::work_item() % kLanes;
        SI_UNROLL
        for (uint32_t step = 0; step < 4; ++step) {
            const uint4 rows[2] = {own_row(weights[0][step]), own_row(weights[1][step])};
            SI_UNROLL
            for (uint32_t group = 0; group < kWideGroups; ++group) {
                if (group * 16 >= count) break;
                const uint8_t* vector = vectors + (group * 16 + lane % 16) * kWideRowBytes;
                const uint2 near = element<uint2>(vector, 4 * step + lane / 16),
                            far = element<uint2>(vector, 4 * step + 2 + lane / 16);
                SI_UNROLL
                for (uint32_t i = 0; i < 2; ++i) {
                    sums_[i][group] =
                        amd::wmma_halves({near.x, near.y, far.x, far.y}, rows[i], sums_[i][group]);
                }
            }
        }
    }

    SI_DEVICE_FN void store(const WideMatmulArgs& args, const VectorRun& run,
                            uint32_t first_strip) const {
        const uint32_t row = lane_index() / 4 + lane_index() % 2 * 8;
        SI_UNROLL
        for (uint32_t i = 0; i < 2 * 8 * kWideGroups; ++i) {
            const uint32_t strip = i % 2, group = i / 16, r = i / 2 % 8,
                           index = group * 16 + lane_index() / 2 % 2 * 8 + r;
            if (index >= run.count) continue;
            store_product(args, run, index, (first_strip + strip) * kStripRows + row,
                          sums_[strip][group].rows[r] * staged_scale(index));
        }
    }

private:
    static SI_DEVICE_FN uint4 own_row(const uint32_t (&a)[4]) {
        const bool odd = lane_index() % 2 != 0;
        uint32_t traded[2] = {odd ? a[0] : a[1], odd ? a[2] : a[3]};
        amd::swap_with_neighbour(traded);
        return {odd ? traded[0] : a[0], odd ? a[1] : traded[0], odd ? traded[1] : a[2],
                odd ? a[3] : traded[1]};
    }

    amd::Sums<float, 8> sums_[2][kWideGroups] = {};
};

class MfmaSums {
public:
    SI_DEVICE_FN void add(const uint32_t (&weights)[2][4][4], const uint8_t* vectors,
                          uint32_t count) {
        SI_UNROLL
        for (uint32_t group = 0; group < kWideGroups; ++group) {
            if (group * 16 >= count) break;
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                const uint32_t block = i / 2, strip = i % 2;
                const uint32_t(&first)[4] = weights[strip][2 * block],
                      (&second)[4] = weights[strip][2 * block + 1];
                const auto operands = amd::per_lane([&](uint32_t lane) {
                    const auto* pairs = reinterpret_cast<const uint32_t*>(
                                            vectors + (group * 16 + lane % 16) * kWideRowBytes) +
                                        16 * block + lane / 16;
                    const bool bottom = amd::is_second_of_thread(lane);
                    const auto own = [&](uint32_t of_top, uint32_t of_bottom) {
                        return bottom ? of_bottom : of_top;
                    };
                    return amd::HalfOperands{
                        {pairs[0], pairs[4], pairs[8], pairs[12]},
                        {own(first[0], first[1]), own(first[2], first[3]),
                         own(second[0], second[1]), own(second[2], second[3])}};
                });
                amd::mfma_halves(operands, sums_[strip][group]);
            }
        }
    }

    SI_DEVICE_FN void store(const WideMatmulArgs& args, const VectorRun& run,
                            uint32_t first_strip) const {
        amd::on_each_lane([&](uint32_t lane) {
            const uint32_t row = lane_index() / 4 + (amd::is_second_of_thread(lane) ? 8 : 0);
            SI_UNROLL
            for (uint32_t i = 0; i < 2 * 4 * kWideGroups; ++i) {
                const uint32_t strip = i % 2, group = i / 8, r = i / 2 % 4,
                               index = group * 16 + lane / 16 * 4 + r;
                if (index >= run.count) continue;
                store_product(args, run, index, (first_strip + strip) * kStripRows + row,
                              sums_[strip][group][lane].rows[r] * staged_scale(index));
            }
        });
    }

private:
    amd::PerLane<amd::Sums<float, 4>> sums_[2][kWideGroups] = {};
};

SI_KERNEL(wide_matmul, WideMatmulArgs, (kWideWarps * kLanes), 3) {
    if (!amd::has_matrices()) {
        run_wide_matmul<WarpSums>(args);
    } else if (amd::is_wave64()) {
        run_wide_matmul<MfmaSums>(args);
    } else {
        run_wide_matmul<WmmaSums>(args);
    }
}

}  // namespace sparkinfer::gpu
