// Brings the weights and inputs of a batch's product into shared memory, a stage at a time.
//
// Weights come through a ring for each strip, which runs on across rounds and parts. A part's
// inputs are staged whole if they fit, and otherwise in chunks for each round. Either way the next
// ones arrive in a second buffer while the present ones are in use.
//
// The feeding warps wait for a stage and then meet the whole block, so the others need only that
// barrier. It also shows that the stage before is free. Where copies end before they return, all
// warps feed, and meet before and after it.
#pragma once

#include "gpu/kernels/batch_parts.cuh"
#include "gpu/kernels/narrow_sums.cuh"

namespace sparkinfer::gpu {

constexpr bool kFeedsAhead = kCopyStages > 1;

class BatchFeed {
    static constexpr uint32_t kThreads = kFeedsAhead ? kBatchStrips * kLanes : kNarrowThreads;
    static constexpr uint32_t kStripWarps = kThreads / kLanes / kBatchStrips;

public:
    // `warp` counts the feeding warps.
    SI_DEVICE_FN BatchFeed(const BatchJob& job, BatchShare share, uint32_t warp)
        : job_(job),
          side_(side_at(job, warp / kStripWarps)),
          warp_(warp),
          ahead_(job, share, warp / kStripWarps) {}

    // This needs no input, so it can come before the wait. The first stage arrives alone: a burst
    // of requests would delay it, and the loads of the kernel that still runs.
    SI_DEVICE_FN void fill_ring() {
        if (lane_index() < kMostBatchDepth) init_fetch(barriers() + lane_index());
        sync_warp();
        const bool has_first = ahead_.has_strip(job_);
        SI_NO_UNROLL
        for (uint32_t i = 0; i < job_.depth; ++i) {
            if (i == 1 && has_first) wait_for_fetch(barriers(), 0);
            request_next();
        }
    }

    SI_DEVICE_FN void start_inputs() const {
        if (kFeedsAhead) stage_chunk(0, 0, 0);
    }

    // Synchronises the block once a stage of the round is ready. If it opens a chunk, that lies
    // at `buffer`.
    SI_DEVICE_FN void open_stage(const RoundCursor& round, uint32_t stage, bool opens_chunk,
                                 uint32_t buffer) {
        if constexpr (kFeedsAhead) {
            if (job_.depth == 1 && has_begun_) {
                sync_block();
                request_next();
            }
            if (opens_chunk) wait_for_copies();
            if (round.has_strip(job_)) {
                wait_for_fetch(barriers() + slot_, parities_ >> slot_ & 1);
                parities_ ^= 1U << slot_;
            }
            if (++slot_ == job_.depth) slot_ = 0;
            sync_block();
            if (job_.depth > 1 && has_begun_) request_next();
            if (opens_chunk) stage_next_chunk(round, stage, job_.second_buffer - buffer);
        } else {
            sync_block();
            if (has_begun_) request_next();
            if (opens_chunk) stage_chunk(round.part, stage, 0);
            sync_block();
        }
        has_begun_ = true;
    }

private:
    [[nodiscard]] SI_DEVICE_FN uint64_t* barriers() const {
        return batch_shared().barriers[warp_ / kStripWarps];
    }

    // Requests this strip's tiles of the first stage that has not been requested.
    SI_DEVICE_FN void request_next() {
        if (ahead_.left == 0) return;
        if (ahead_.has_strip(job_)) {
            const Matrix& matrix = side_.matrix;
            const uint32_t whole = side_.stage_tiles * matrix.tile_bytes,
                           done = ahead_stage_ * whole,
                           bytes = lesser(whole, matrix.strip_bytes() - done),
                           share = kStripWarps == 1 ? bytes : round_up(bytes / kStripWarps, 16),
                           first = warp_ % kStripWarps * share;
            const uint32_t expert = shuffle_bits(batch_part(ahead_.part).expert, 0);
            fetch<true>(barriers() + ahead_slot_,
                        shared_memory() + side_.ring +
                            (ahead_.ring() * job_.depth + ahead_slot_) * whole + first,
                        matrix.strip(ahead_.strip(), expert) + done + first,
                        lesser(share, bytes - first));
        }
        if (++ahead_slot_ == job_.depth) ahead_slot_ = 0;
        if (++ahead_stage_ < job_.stages) return;
        ahead_stage_ = 0;
        ahead_.advance(job_);
    }

    SI_DEVICE_FN void stage_next_chunk(RoundCursor round, uint32_t stage, uint32_t buffer) const {
        stage += job_.chunk_stages;
        if (job_.chunk_stages == job_.stages) {
            const uint32_t left_in_part =
                divide_up(job_.sides[0].matrix.strips - round.first_strip, job_.strips);
            if (round.left <= left_in_part) return;
            ++round.part;
            stage = 0;
        } else if (stage >= job_.stages) {
            round.advance(job_);
            if (round.left == 0) return;
            stage = 0;
        }
        stage_chunk(round.part, stage, buffer);
    }

    // Starts copying the chunk that begins with a stage. The threads are shared out by vector.
    SI_DEVICE_FN void stage_chunk(uint32_t part_index, uint32_t stage, uint32_t buffer) const {
        const BatchPart& part = batch_part(part_index);
        const uint32_t thread = warp_ * kLanes + lane_index(), count = part.count;
        uint32_t threads = kThreads;
        while (threads * count > kThreads) threads /= 2;
        const uint32_t index = thread >> lowest_bit(threads);
        if (index >= count) return;
        const uint32_t vector = job_.outputs_per_input.into(part.outputs[index]),
                       inputs =
                           job_.gated != 0 && job_.sides[1].staged != job_.sides[0].staged ? 2 : 1;
        SI_NO_UNROLL
        for (uint32_t i = 0; i < inputs; ++i) {
            const BatchSide& side = job_.sides[i];
            const uint32_t first = stage * side.stage_bytes;
            stage_bytes(shared_memory() + side.staged + buffer + index * side.staged_stride,
                        side.input.at(vector) + first, side.input.stride - first,
                        job_.chunk_stages * side.stage_bytes, thread & (threads - 1), threads);
        }
    }

    const BatchJob& job_;
    const BatchSide& side_;
    const uint32_t warp_;
    RoundCursor ahead_;
    uint32_t ahead_stage_ = 0, ahead_slot_ = 0;
    uint32_t slot_ = 0, parities_ = 0;  // a bit for each slot, since a round may skip this strip
    bool has_begun_ = false;
};

}  // namespace sparkinfer::gpu
