// What every narrow product shares: a warp multiplies a run of consecutive tiles by up to 16 rows.
//
// The warp streams its run through a ring of its own in shared memory, which it can fill before the
// block waits for its inputs.
//
// The tiles that a run has of one strip add up, in order, to one partial sum. Runs depend on the
// matrix and the device alone, so a row has the same bits whatever other rows there are.
#pragma once

#include "gpu/kernels/loaded_tile.cuh"

namespace sparkinfer::gpu {

template <class Format>
SI_LAYOUT bool is_common() {
    if constexpr (kIsGeneric<Format>) {
        return false;
    } else {
        return is_common(Format::kType);
    }
}

SI_DEVICE_FN NarrowShared& narrow_shared() {
    return *shared_at<NarrowShared>(0);
}

// Starts copying vectors of a product's input to shared memory, where the first becomes `place`.
// wait_for_copies ends it.
SI_DEVICE_FN void stage_vectors(const NarrowProduct& product, uint32_t first, uint32_t count,
                                uint32_t place) {
    const uint32_t stride = product.input.stride, staged_stride = product.staged_stride;
    const uint8_t* from = product.input.at(first);
    uint8_t* to = shared_memory() + product.staged + place * staged_stride;
    const auto copy = [&](uint32_t filled, uint32_t bytes) {
        SI_NO_UNROLL
        for (uint32_t offset = thread_index() * 16; offset < bytes; offset += kNarrowThreads * 16) {
            if (offset < filled) {
                copy_16_async(to + offset, from + offset);
            } else {
                element<uint4>(to + offset, 0) = {0, 0, 0, 0};
            }
        }
    };
    if (stride == staged_stride) return copy(count * stride, count * stride);
    // F32 vectors that end within a tile.
    SI_NO_UNROLL
    for (uint32_t i = 0; i < count; ++i, from += stride, to += staged_stride) {
        copy(stride, staged_stride);
    }
}

// Consecutive tiles of a product's matrix, and the vectors that they multiply: for each row in
// `rows`, vector row * slot_count + slot.
struct Run {
    const NarrowProduct* product;
    const uint8_t* tiles;
    uint32_t count;
    uint32_t first_tile;  // within its strip
    uint32_t partial;     // index of vector 0's partial sum for the first strip
    uint32_t rows;
    uint32_t slot_count = 1;
    uint64_t slots = 0;  // four bits per row
};

SI_DEVICE_FN uint32_t row_mask(uint32_t rows) {
    return (1U << rows) - 1;
}

SI_DEVICE_FN float* partial_sums(const NarrowLayout& layout, uint32_t index) {
    return shared_at<float>(layout.partials) + index * kStripRows;
}

// Waits for another warp's first tile, before the block has begun to multiply. If all warps filled
// their rings at once, the running kernel's few loads and stores would queue behind them for
// microseconds. Following each other, they keep memory just busy.
SI_DEVICE_FN void follow_warp(uint32_t warp) {
    wait_for_fetch(narrow_shared().barriers[warp], 0);
}

// Lanes with t < 2 get row g + 8t.
SI_DEVICE_FN float add_shares(float2 share) {
    const bool bottom = lane_index() % 2 != 0;
    const float sum = (bottom ? share.y : share.x) + shuffle_xor(bottom ? share.x : share.y, 1);
    return sum + shuffle_xor(sum, 2);
}

// kOneRow keeps a single row's sum in a register. kStripTiles, unless 0, is every strip's length.
// Every thread of a block makes one, and the block synchronises before any multiplies.
// kCommon leaves out all but the commonest formats.
template <bool kOneRow, bool kCommon, uint32_t kStripTiles = 0>
class TileStream {
public:
    SI_DEVICE_FN TileStream(const NarrowLayout& layout, uint32_t warp)
        : layout_(layout),
          barriers_(narrow_shared().barriers[warp]),
          ring_(shared_memory() + layout.ring + warp * layout.depth * layout.slot_bytes) {
        if (!kCommon && layout.codebook != 0) {
            stage_ternary_codes<kNarrowThreads>(shared_memory() + layout.codebook);
        }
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

    // The run must have been requested. Each further strip's partial sums lie `vectors` further on.
    // kTwoRows takes rows in pairs, which hides their latency and needs more registers.
    template <bool kTwoRows = false>
    SI_DEVICE_FN void multiply(const Run& run, uint32_t vectors) {
        with_format(run.product->matrix.type, [&]<class Format>(Format) {
            if constexpr ((kStripTiles == 0 || Format::kQuantised) &&
                          (!kCommon || is_common<Format>())) {
                multiply_as<Format, kTwoRows>(run, vectors);
            }
        });
    }

private:
    template <class Format, bool kTwoRows>
    SI_DEVICE_FN void multiply_as(const Run& run, uint32_t vectors) {
        const uint32_t lane = lane_index(), depth = layout_.depth, slot_bytes = layout_.slot_bytes;
        const uint32_t strip_tiles =
            kStripTiles != 0 ? kStripTiles : run.product->matrix.strip_tiles;
        const uint32_t input_stride = run.product->staged_stride;
        const auto vector_of = [&](uint32_t row) {
            return row * run.slot_count + (static_cast<uint32_t>(run.slots >> (4 * row)) & 15);
        };
        const uint8_t* const inputs =
            shared_memory() + run.product->staged + (kOneRow ? vector_of(0) * input_stride : 0);
        float* partials = partial_sums(layout_, run.partial + (kOneRow ? vector_of(0) : 0)) +
                          lane / 4 + lane % 2 * 8;
        const uint32_t tile_bytes = tile_bytes_of<Format>(run.product->matrix);
        const uint8_t* next = run.tiles + depth * tile_bytes;
        uint32_t index = run.first_tile;
        bool opens_strip = true;
        float total = 0;
        SI_NO_UNROLL
        for (uint32_t left = run.count; left > 0; --left, next += tile_bytes) {
            uint8_t* const slot = ring_ + slot_ * slot_bytes;
            wait_for_fetch(barriers_ + slot_, parity_);
            const LoadedTile<Format> tile(slot, shared_memory() + layout_.codebook);
            const uint8_t* input = inputs + index * tile.kInputBytes;
            if constexpr (kOneRow) {
                total = (opens_strip ? 0 : total) + add_shares(tile.dot(input));
                if (lane % 4 < 2) *partials = total;
            } else {
                const auto share_of = [&](uint32_t vector) {
                    return tile.dot(input + vector * input_stride);
                };
                const auto add = [&](uint32_t vector, float2 share) {
                    const float sum = add_shares(share);
                    float& partial = partials[vector * kStripRows];
                    if (lane % 4 < 2) partial = (opens_strip ? 0 : partial) + sum;
                };
                SI_NO_UNROLL
                for (uint32_t rows = run.rows; rows != 0; rows &= rows - 1) {
                    const uint32_t vector = vector_of(lowest_bit(rows));
                    if (kTwoRows && (rows & (rows - 1)) != 0) {
                        rows &= rows - 1;
                        const uint32_t other = vector_of(lowest_bit(rows));
                        const float2 first = share_of(vector), second = share_of(other);
                        add(vector, first);
                        add(other, second);
                    } else {
                        add(vector, share_of(vector));
                    }
                }
            }
            sync_warp();
            if (left > depth) fetch<true>(barriers_ + slot_, slot, next, tile_bytes);
            if (++slot_ == depth) {
                slot_ = 0;
                parity_ ^= 1;
            }
            opens_strip = ++index == strip_tiles;
            if (opens_strip) {
                index = 0;
                partials += vectors * kStripRows;
            }
        }
    }

    const NarrowLayout& layout_;
    uint64_t* const barriers_;
    uint8_t* const ring_;
    uint32_t slot_ = 0, parity_ = 0;
};

}  // namespace sparkinfer::gpu
