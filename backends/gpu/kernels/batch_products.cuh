// output = W x + bias + residual, or act(gate x, up x), for the rows of a batch: up to four dense
// projections, or the experts that the rows chose.
//
// A block stays on its processor and goes through its rounds (batch_parts.cuh). Four warps multiply
// each strip of a round (batch_tiles.cuh), from what batch_feed.cuh brings them. At the round's end
// their chains meet in shared memory.
#pragma once

#include "gpu/kernels/batch_feed.cuh"
#include "gpu/kernels/batch_tiles.cuh"

namespace sparkinfer::gpu {

// What stands in for the feed in a warp that only multiplies.
struct FedStages {
    SI_DEVICE_FN void open_stage(const RoundCursor&, uint32_t, bool, uint32_t) {
        if (meets_twice && has_begun) sync_block();
        sync_block();
        has_begun = true;
    }

    bool meets_twice, has_begun = false;
};

// Goes through the stages of a block's rounds, and knows where the present one lies.
class StageWalk {
public:
    SI_DEVICE_FN StageWalk(const BatchJob& job, BatchShare share, uint32_t place)
        : round(job, share, place), job_(job), buffer_(job.second_buffer) {}

    // Calls visit(stage, its slot in the rings, its buffer, its place in the chunk).
    template <class Feed, class Visit>
    SI_DEVICE_FN void for_each_stage(Feed& feed, const Visit& visit) {
        const uint32_t stages = job_.stages, chunk_stages = job_.chunk_stages, depth = job_.depth;
        SI_NO_UNROLL
        for (uint32_t stage = 0, in_chunk = 0; stage < stages; ++stage) {
            const bool opens_chunk = in_chunk == 0 && (chunk_stages < stages || opens_part_);
            if (opens_chunk) buffer_ = job_.second_buffer - buffer_;
            feed.open_stage(round, stage, opens_chunk, buffer_);
            visit(stage, slot_, buffer_, in_chunk);
            if (++slot_ == depth) slot_ = 0;
            if (++in_chunk == chunk_stages) in_chunk = 0;
        }
    }

    SI_DEVICE_FN void end_round() { opens_part_ = round.advance(job_); }

    RoundCursor round;

private:
    const BatchJob& job_;
    uint32_t buffer_, slot_ = 0;
    bool opens_part_ = true;
};

// Adds the warp's quarter of its strip in one round to its sums.
template <class Format, uint32_t kGroups, class Feed>
SI_DEVICE_FN void multiply_round(const BatchJob& job, const BatchSide& side, uint32_t quarter,
                                 StageWalk& walk, Feed& feed, BatchSums<kGroups>& sums) {
    const uint32_t strip = walk.round.strip(), strip_tiles = side.matrix.strip_tiles,
                   stage_tiles = side.stage_tiles, run = side.run_tiles.value,
                   passed =
                       (strip - side.run_strips.into(strip) * side.run_strips.value) * strip_tiles;
    uint32_t left_in_run = run - (passed - side.run_tiles.into(passed) * run),
             left = walk.round.has_strip(job) ? strip_tiles : 0;
    const uint8_t* const ring = shared_memory() + side.ring +
                                walk.round.ring() * job.depth * stage_tiles * Format::kTileBytes;
    const uint8_t* const codebook = shared_memory() + side.codebook;
    const StagedVectors vectors(side.staged_stride,
                                shuffle_bits(batch_part(walk.round.part).count, 0), quarter);
    walk.for_each_stage(
        feed, [&](uint32_t, uint32_t slot, uint32_t buffer, uint32_t in_chunk) SI_INLINED_LAMBDA {
            const uint8_t *tile = ring + slot * stage_tiles * Format::kTileBytes,
                          *input = shared_memory() + side.staged + buffer +
                                   in_chunk * stage_tiles * kInputBytes<Format>;
            const uint32_t end = left - lesser(left, stage_tiles);
            SI_NO_UNROLL
            for (; left > end; --left) {
                sums.template add_tile<Format>(tile, codebook, input, vectors);
                tile += Format::kTileBytes;
                input += kInputBytes<Format>;
                if (--left_in_run != 0) continue;
                left_in_run = run;
                sums.end_run();
            }
        });
}

// Each of the multiplying warps makes 32 outputs of a vector at a time.
class RoundOutputs {
public:
    SI_DEVICE_FN RoundOutputs(const BatchJob& job, const RoundCursor& round)
        : job_(job),
          part_(batch_part(round.part)),
          shift_(job.strips > kGatedStrips ? 1 : 0),
          local_((warp_index() & shift_) * kLanes + lane_index()),
          column_(round.first_strip * kStripRows + local_),
          count_(local_ < job.strips * kStripRows && column_ < job.sides[0].matrix.rows
                     ? part_.count
                     : 0) {}

    [[nodiscard]] SI_DEVICE_FN float load_residual(uint32_t turn) const {
        const uint32_t index = index_of(turn);
        return index < count_ && job_.residual.data != nullptr
                   ? load_result(job_.residual.at<float>(part_.outputs[index]) + column_)
                   : kNoAddend;
    }

    // After the totals are in shared memory. Each residual is loaded a turn ahead.
    SI_DEVICE_FN void store(const si_activation& activation, float residual) const {
        constexpr uint32_t kChain = kBatchStrips * kStripRows;
        SI_NO_UNROLL
        for (uint32_t turn = 0; index_of(turn) < count_; ++turn) {
            const float next = load_residual(turn + 1);
            const auto result = [&](uint32_t side) {
                const float* own = shared_at<float>(job_.totals) + index_of(turn) * kTotalsStride +
                                   side * kBlock + local_;
                const Product& product = job_.sides[side];
                return add_chains({own[0], own[kChain], own[2 * kChain], own[3 * kChain]}) +
                       (product.bias != nullptr ? product.bias_of(part_.expert, column_)
                                                : kNoAddend);
            };
            store_by_lane(job_.output.kind, job_.output.at(part_.outputs[index_of(turn)]), column_,
                          residual + (job_.gated != 0 ? activate(activation, result(0), result(1))
                                                      : result(0)));
            residual = next;
        }
    }

private:
    [[nodiscard]] SI_DEVICE_FN uint32_t index_of(uint32_t turn) const {
        return (turn * kNarrowWarps + warp_index()) >> shift_;
    }

    const BatchJob& job_;
    const BatchPart& part_;
    const uint32_t shift_, local_, column_, count_;
};

template <uint32_t kGroups, class Feed>
SI_DEVICE_FN void multiply_rounds(const BatchArgs& args, const BatchJob& job, BatchShare share,
                                  uint32_t warp, Feed& feed) {
    const uint32_t place = warp / kTilePairs, quarter = warp % kTilePairs;
    const BatchSide& side = side_at(job, place);
    SI_NO_UNROLL
    for (StageWalk walk(job, share, place); walk.round.left != 0; walk.end_round()) {
        BatchSums<kGroups> sums;
        with_format(side.matrix.type, [&]<class Format>(Format) SI_INLINED_LAMBDA {
            multiply_round<Format>(job, side, quarter, walk, feed, sums);
        });
        const RoundOutputs outputs(job, walk.round);
        const float residual = outputs.load_residual(0);
        sums.end_run();
        sums.store_totals(shared_at<float>(job.totals) + place * kStripRows,
                          batch_part(walk.round.part).count, quarter,
                          side.input.kind == SI_VALUE_Q8);
        sync_block();
        outputs.store(args.activation, residual);
    }
}

template <uint32_t kGroups>
SI_DEVICE_FN void run_batch_products(const BatchArgs& args) {
    uint32_t which = 0;
    SI_UNROLL
    for (uint32_t i = 1; i < SI_MAX_PROJECTIONS; ++i) {
        which = block_index().x >= args.first_blocks[i] ? i : which;
    }
    const BatchJob& job = args.jobs[which];
    const uint32_t block = block_index().x - args.first_blocks[which], warp = uniform_warp_index();
    if (job.experts != 0) {
        for (uint32_t i = thread_index(); i < job.experts; i += block_threads()) {
            expert_rows(job)[i] = {0, 0};
        }
        sync_block();
    }
    stage_codebooks(job.sides[0], job.sides[1]);
    if (args.waits_for_routes != 0) wait_for_inputs(args.header);
    let_next_kernel_start();
    const BatchShare share = job.experts != 0
                                 ? list_expert_parts(job, block, args.rows, args.routes)
                                 : list_dense_parts(job, block, args.rows);
    if (share.begin == share.end) return;
    const auto wait = [&] {
        if (args.waits_for_routes == 0) wait_for_inputs(args.header);
    };
    if (kFeedsAhead && warp < kNarrowWarps) {
        FedStages feed{job.depth == 1};
        wait();
        return multiply_rounds<kGroups>(args, job, share, warp, feed);
    }

    BatchFeed feed(job, share, warp % kNarrowWarps);
    feed.fill_ring();
    wait();
    feed.start_inputs();
    if constexpr (kFeedsAhead) {
        SI_NO_UNROLL
        for (StageWalk walk(job, share, warp % kNarrowWarps); walk.round.left != 0;
             walk.end_round()) {
            walk.for_each_stage(feed, [](uint32_t, uint32_t, uint32_t, uint32_t) {});
            sync_block();
        }
    } else {
        multiply_rounds<kGroups>(args, job, share, warp, feed);
    }
}

}  // namespace sparkinfer::gpu
