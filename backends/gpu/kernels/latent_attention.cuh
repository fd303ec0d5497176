// Attention of absorbed queries over the compressed cache: softmax(q E^T / sqrt(d)) C, where an
// entry E is a latent C and a shared key. All heads of a row read the same entries.
//
// A block takes one row, one split and some tiles of 16 heads. Entries pass through shared memory
// 32 at a time, dealt to the splits by absolute position. Two warps share a tile: each scores one
// of the two sheets, and each sums half of the latent. A last kernel merges the splits in order.
#pragma once

#include "gpu/kernels/heads.cuh"
#include "gpu/kernels/online_softmax.cuh"

namespace sparkinfer::gpu {

constexpr uint32_t kLatentThreads = latent_threads(kMostBlockThreads);

// A row's pages and position, in a pass of either width.
struct RowPlace {
    PageTable pages;
    uint32_t position;

    static SI_DEVICE_FN RowPlace of(const LatentArgs& args, uint32_t row) {
        const Span& span = args.header.pass->spans[args.wide != 0 ? 0 : row];
        return {span.pages, span.position + row - span.first_row};
    }
};

// A warp per row normalises the latent and appends the entry.
SI_KERNEL(append_latent, LatentArgs, kLanes, 8) {
    constexpr uint32_t kLatentRounds = kLatentSize / 4 / kLanes;
    let_next_kernel_start();
    const uint32_t row = block_index().x, lane = lane_index();
    const RowPlace place = RowPlace::of(args, row);
    uint8_t* entry = args.cache.sheet(place.pages, 0, place.position / kSheetKeys) +
                     place.position % kSheetKeys * 16;
    const auto store = [&](uint32_t quad, float4 four) {
        element<uint2>(entry + quad / 2 * kPieceBytes, quad % 2) = pack_checked_quad(four);
    };
    wait_for_inputs(args.header);
    const float4* source = args.latent.at<float4>(row);
    float4 latent[kLatentRounds];
    float squares = 0;
    SI_UNROLL
    for (uint32_t i = 0; i < kLatentRounds; ++i) {
        latent[i] = load_result(source + i * kLanes + lane);
        squares += dot(latent[i], latent[i]);
    }
    if (const uint32_t quad = kLatentSize / 4 + lane; quad < kEntrySize / 4) {
        store(quad, load_result(source + quad));
    }
    const float factor = fast_rsqrt(lanes_sum(squares) / kLatentSize + args.epsilon);
    SI_UNROLL
    for (uint32_t i = 0; i < kLatentRounds; ++i) {
        store(i * kLanes + lane,
              latent[i] * factor * element<float4>(args.latent_norm, i * kLanes + lane));
    }
}

class LatentAttention {
public:
    // The last rows see the most entries, so they go first.
    SI_DEVICE_FN explicit LatentAttention(const LatentArgs& args)
        : args_(args),
          shared_(*shared_at<LatentShared<kCopyStages>>(0)),
          row_(args.rows - 1 - block_index().y),
          split_(block_index().x % args.splits),
          warp_(uniform_warp_index()),
          first_head_((block_index().x / args.splits * args.head_tiles + warp_ / 2) * 16),
          tile_(shared_at<HeadTile>(sizeof(LatentShared<kCopyStages>))[warp_ / 2]),
          place_(RowPlace::of(args, row_)),
          has_heads_(warp_ / 2 < args.head_tiles && first_head_ < args.heads) {}

    SI_DEVICE_FN void run() {
        const uint32_t last_step = place_.position / kLatentStepKeys;
        // The table is read a step before its entry is needed.
        const auto page_of = [&](uint32_t step) {
            return args_.cache.sheet(place_.pages, 0, kPageSheets * lesser(step, last_step));
        };
        const uint8_t* page = page_of(split_);
        if (thread_index() < 2) init_fetch(shared_.barriers + thread_index());
        sync_block();
        wait_for_inputs(args_.header);
        if (split_ > last_step) return;
        if (kCopyStages > 1) {
            request(page, 0);
            page = page_of(split_ + args_.splits);
        }
        if (has_heads_) load_queries();

        float sums[kHalfPieces][4] = {};
        SI_NO_UNROLL
        for (uint32_t step = split_, lap = 0; step <= last_step; step += args_.splits, ++lap) {
            sync_block();
            if (kCopyStages == 1) {
                request(page, 0);
            } else if (step + args_.splits <= last_step) {
                request(page, 1 - lap % 2);
            }
            page = page_of(step + (kCopyStages > 1 ? 2 : 1) * args_.splits);
            uint8_t* sheets = shared_.sheets[lap % kCopyStages];
            const uint32_t seen = place_.position + 1 - step * kLatentStepKeys;
            wait_for_block_fetch(shared_.barriers + lap % 2, lap / 2 % 2);
            if (has_heads_) score(sheets + warp_ % 2 * kLatentSheetBytes);
            if (seen < kLatentStepKeys) clear_unseen(sheets, seen);
            sync_block();
            if (has_heads_) add_latents(sheets, seen, sums);
        }
        if (has_heads_) store(sums);
    }

private:
    static constexpr uint32_t kHalfPieces = kLatentSize / 2 / 8;

    SI_DEVICE_FN void request(const uint8_t* page, uint32_t slot) const {
        fetch_for_block(warp_ == 0, shared_.barriers + slot, shared_.sheets[slot], page,
                        2 * kLatentSheetBytes);
    }

    // Past the last head it repeats that one.
    SI_DEVICE_FN void load_queries() const {
        for (uint32_t i = warp_ % 2; i < 16; i += 2) {
            const uint32_t head = lesser(first_head_ + i, args_.heads - 1);
            for (uint32_t piece = lane_index(); piece < kEntrySize / 8; piece += kLanes) {
                copy_16_async(tile_.queries[i] + 8 * piece,
                              args_.absorbed.at<uint4>(row_ * args_.heads + head) + piece);
            }
        }
        wait_for_copies();
    }

    SI_DEVICE_FN void score(const uint8_t* sheet) const {
        const uint32_t lane = lane_index();
        float products[2][4] = {};
        SI_NO_UNROLL
        for (uint32_t first = 0; first < kEntrySize / 16; first += 3) {
            SI_UNROLL
            for (uint32_t i = 0; i < 3; ++i) {
                uint32_t queries[4], keys[4];
                load_matrices(queries, tile_.queries[lane % 16] + (first + i) * 16 + lane / 16 * 8);
                load_matrices(keys, sheet + (first + i) * 2 * kPieceBytes + lane * 16);
                mma_f16(products[0], queries, keys[0], keys[2]);
                mma_f16(products[1], queries, keys[1], keys[3]);
            }
        }
        SI_UNROLL
        for (uint32_t i = 0; i < 2; ++i) {
            element<float4>(tile_.products[warp_ % 2 * 2 + i], lane) = {
                products[i][0], products[i][1], products[i][2], products[i][3]};
        }
    }

    // A masked entry still multiplies its latent, which may hold anything.
    static SI_DEVICE_FN void clear_unseen(uint8_t* sheets, uint32_t seen) {
        constexpr uint32_t kSheetRuns = kLatentSheetBytes / 16;
        sync_block();
        for (uint32_t run = thread_index(); run < 2 * kSheetRuns; run += kLatentThreads) {
            if (run / kSheetRuns * kSheetKeys + run % kSheetKeys >= seen) {
                element<uint4>(sheets, run) = {};
            }
        }
    }

    SI_DEVICE_FN void add_latents(const uint8_t* sheets, uint32_t seen,
                                  float (&sums)[kHalfPieces][4]) {
        const uint32_t lane = lane_index();
        float products[4][4];
        SI_UNROLL
        for (uint32_t i = 0; i < 16; ++i)
            products[i / 4][i % 4] = tile_.products[i / 4][lane][i % 4];
        uint32_t weights[2][4];
        float shrinks[2];
        const auto limit = static_cast<int32_t>(seen);
        softmax_.step<2>(products, args_.score_factor, seen < kLatentStepKeys, {limit, limit},
                         kNoWindow, weights, shrinks);
        sheets += warp_ % 2 * kHalfPieces * kPieceBytes + lane * 16;
        SI_UNROLL
        for (uint32_t piece = 0; piece < kHalfPieces; piece += 2) {
            SI_UNROLL
            for (uint32_t i = 0; i < 8; ++i) sums[piece + i / 4][i % 4] *= shrinks[i / 2 % 2];
            SI_UNROLL
            for (uint32_t sheet = 0; sheet < 2; ++sheet) {
                uint32_t latents[4];
                load_matrices_transposed(latents,
                                         sheets + sheet * kLatentSheetBytes + piece * kPieceBytes);
                mma_f16(sums[piece], weights[sheet], latents[0], latents[1]);
                mma_f16(sums[piece + 1], weights[sheet], latents[2], latents[3]);
            }
        }
    }

    SI_DEVICE_FN void store(const float (&sums)[kHalfPieces][4]) const {
        const uint32_t first_pair = warp_ % 2 * kHalfPieces * 4 + lane_index() % 4;
        SI_UNROLL
        for (uint32_t half = 0; half < 2; ++half) {
            const float total = lanes_sum<4>(softmax_.total[half]), factor = fast_reciprocal(total);
            const uint32_t head = first_head_ + lane_index() / 4 + 8 * half,
                           vector = row_ * args_.heads + head,
                           index = vector * args_.splits + split_;
            if (head >= args_.heads) continue;
            if (args_.splits > 1 && first_pair == 0) {
                element<float2>(args_.statistics, index) = {
                    softmax_.largest[half] * args_.score_factor, total};
            }
            SI_UNROLL
            for (uint32_t piece = 0; piece < kHalfPieces; ++piece) {
                const float2 pair = {sums[piece][2 * half], sums[piece][2 * half + 1]};
                if (args_.splits > 1) {
                    element<float2>(args_.partials + index * kLatentSize, first_pair + 4 * piece) =
                        pair;
                } else {
                    args_.absorbed.at<uint32_t>(vector)[first_pair + 4 * piece] =
                        pack_halves(pair.x * factor, pair.y * factor);
                }
            }
        }
    }

    const LatentArgs& args_;
    LatentShared<kCopyStages>& shared_;
    uint32_t row_, split_, warp_, first_head_;
    HeadTile& tile_;
    RowPlace place_;
    bool has_heads_;
    OnlineSoftmax softmax_;
};

SI_KERNEL(latent_attention, LatentArgs, kLatentThreads, 1) {
    let_next_kernel_start();
    LatentAttention(args).run();
}

// result = (sum of weight * partial) / total, over the splits. The grid is heads by rows, and a
// thread takes four values.
SI_KERNEL(merge_latents, LatentArgs, kLatentSize / 4, 4) {
    constexpr uint32_t kBatch = 8;
    let_next_kernel_start();
    const uint32_t vector = block_index().y * args.heads + block_index().x,
                   first = vector * args.splits,
                   splits =
                       lesser(args.splits,
                              RowPlace::of(args, block_index().y).position / kLatentStepKeys + 1);
    wait_for_inputs(args.header);
    const SplitWeights weights(args.statistics, first, splits);
    const auto* partials = reinterpret_cast<const float4*>(args.partials + first * kLatentSize);
    float4 sum{};
    for (uint32_t batch = 0; batch < splits; batch += kBatch) {
        float4 parts[kBatch] = {};
        SI_UNROLL
        for (uint32_t i = 0; i < kBatch; ++i) {
            if (batch + i >= splits) break;
            parts[i] = load_result(partials + (batch + i) * kLatentSize / 4 + thread_index());
        }
        SI_UNROLL
        for (uint32_t i = 0; i < kBatch; ++i) sum = sum + parts[i] * weights.of(batch + i);
    }
    args.absorbed.at<uint2>(vector)[thread_index()] =
        pack_quad(sum * fast_reciprocal(weights.total));
}

}  // namespace sparkinfer::gpu
