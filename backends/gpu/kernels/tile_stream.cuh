// What the products of a few rows share: a warp multiplies consecutive tiles by up to four vectors.
//
// The warp streams its tiles through a ring of its own in shared memory, which it can fill before
// the block waits for its inputs. The tiles that it has of one strip are a run of narrow_sums.cuh,
// whose chains it leaves in shared memory as a partial sum.
#pragma once

#include "gpu/kernels/row_tile.cuh"

namespace sparkinfer::gpu {

SI_DEVICE_FN NarrowShared& narrow_shared() {
    return *shared_at<NarrowShared>(0);
}

// Starts copying vectors of a product's input to shared memory.
SI_DEVICE_FN void stage_vectors(const NarrowProduct& product, uint32_t first, uint32_t count) {
    // Only F32 vectors that end within a tile need zeros between them.
    const uint32_t together = product.input.stride == product.staged_stride ? count : 1;
    SI_NO_UNROLL
    for (uint32_t vector = 0; vector < count; vector += together) {
        stage_bytes(shared_memory() + product.staged + vector * product.staged_stride,
                    product.input.at(first + vector), together * product.input.stride,
                    together * product.staged_stride, thread_index(), kNarrowThreads);
    }
}

// Consecutive tiles of a product's matrix, and the first staged vector that they multiply.
struct Run {
    const NarrowProduct* product;
    const uint8_t* tiles;
    uint32_t count;
    uint32_t first_tile;  // within its strip
    uint32_t partial;     // the index of the first strip's partial sum; later strips' follow it
    uint32_t vector = 0;
};

// The four chains of each row of a strip. A kernel for n vectors has n of these for each index.
SI_DEVICE_FN float4* partial_sum(const NarrowLayout& layout, uint32_t index) {
    return shared_at<float4>(layout.partials) + index * kStripRows;
}

// Waits for another warp's first tile, before the block has begun to multiply. If all warps filled
// their rings at once, the running kernel's few loads and stores would queue behind them for
// microseconds. Following each other, they keep memory just busy.
SI_DEVICE_FN void follow_warp(uint32_t warp) {
    wait_for_fetch(narrow_shared().barriers[warp], 0);
}

// kCommon leaves out all but the commonest formats. kStripTiles, unless 0, is every strip's length.
// Every thread of a block makes one, and the block synchronises before any multiplies.
template <bool kCommon, uint32_t kRows = 1, uint32_t kStripTiles = 0>
class TileStream {
public:
    SI_DEVICE_FN TileStream(const NarrowLayout& layout, uint32_t warp)
        : layout_(layout),
          barriers_(narrow_shared().barriers[warp]),
          ring_(shared_memory() + layout.ring + warp * layout.depth * layout.slot_bytes) {
        if (lane_index() < kMaxRingDepth) init_fetch(barriers_ + lane_index());
        sync_warp();
    }

    SI_DEVICE_FN void request(const Run& run) const {
        const uint32_t bytes = run.product->matrix.tile_bytes;
        SI_NO_UNROLL
        for (uint32_t i = 0; i < lesser(layout_.depth, run.count); ++i) {
            const uint32_t slot = slot_ + i < layout_.depth ? slot_ + i : slot_ + i - layout_.depth;
            fetch<true>(barriers_ + slot, ring_ + slot * layout_.slot_bytes, run.tiles + i * bytes,
                        bytes);
        }
    }

    // The run must have been requested.
    SI_DEVICE_FN void multiply(const Run& run) {
        with_format(run.product->matrix.type, [&]<class Format>(Format) SI_INLINED_LAMBDA {
            if constexpr ((kStripTiles == 0 || Format::kQuantised) &&
                          (!kCommon || is_common(Format::kType))) {
                multiply_as<Format>(run);
            }
        });
    }

private:
    template <class Format>
    SI_DEVICE_FN void multiply_as(const Run& run) {
        const NarrowProduct& product = *run.product;
        const uint32_t depth = layout_.depth, slot_bytes = layout_.slot_bytes,
                       strip_tiles = kStripTiles != 0 ? kStripTiles : product.matrix.strip_tiles;
        const uint8_t* const input =
            shared_memory() + product.staged + run.vector * product.staged_stride;
        float* partial =
            &element<float>(partial_sum(layout_, run.partial * kRows), unhoisted(lane_index()));
        const uint8_t* next = run.tiles + depth * Format::kTileBytes;
        uint32_t index = run.first_tile;
        float chains[kRows][2] = {};
        SI_NO_UNROLL
        for (uint32_t left = run.count; left > 0; --left, next += Format::kTileBytes) {
            uint8_t* const slot = ring_ + slot_ * slot_bytes;
            wait_for_fetch(barriers_ + slot_, parity_);
            add_tile<Format>(chains, slot, shared_memory() + product.codebook,
                             input + index * kInputBytes<Format>, product.staged_stride);
            SI_UNROLL
            for (uint32_t i = 0; i < 2 * kRows; ++i) partial[i * kLanes] = chains[i / 2][i % 2];
            sync_warp();
            if (left > depth) fetch<true>(barriers_ + slot_, slot, next, Format::kTileBytes);
            if (++slot_ == depth) {
                slot_ = 0;
                parity_ ^= 1;
            }
            if (++index == strip_tiles) {
                index = 0;
                SI_UNROLL
                for (float(&chain)[2] : chains) chain[0] = chain[1] = 0;
                partial += kRows * kPartialBytes / sizeof(float);
            }
        }
    }

    const NarrowLayout& layout_;
    uint64_t* const barriers_;
    uint8_t* const ring_;
    uint32_t slot_ = 0, parity_ = 0;
};

}  // namespace sparkinfer::gpu
