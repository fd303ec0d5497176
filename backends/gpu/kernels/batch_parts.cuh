// A block's share of a batch's product: its rounds, and the parts that they belong to.
//
// Every block finds all the parts for itself, and keeps its own. An expert has a part for each
// so many pairs that chose it, and the parts are numbered in the order of their first pairs.
#pragma once

#include "gpu/kernels/wave.cuh"

namespace sparkinfer::gpu {

// Rounds are numbered from the first one of the block's first part.
struct BatchShare {
    uint32_t begin, end;
};

SI_DEVICE_FN BatchShared& batch_shared() {
    return *shared_at<BatchShared>(0);
}
SI_DEVICE_FN BatchPart& batch_part(uint32_t index) {
    return shared_at<BatchPart>(sizeof(BatchShared))[index];
}

// The block's rounds, if the job has so many parts.
struct PartRange {
    SI_DEVICE_FN PartRange(const BatchJob& job, uint32_t block, uint32_t parts) {
        const uint32_t rounds = parts * job.part_rounds, each = divide_up(rounds, job.blocks),
                       begin = lesser(block * each, rounds), end = lesser(begin + each, rounds);
        first = begin / job.part_rounds;
        share = {begin - first * job.part_rounds, end - first * job.part_rounds};
        count = begin == end ? 0 : divide_up(share.end, job.part_rounds);
    }

    BatchShare share;
    uint32_t first, count;  // of the parts
};

// This and the next are for the whole block, and synchronise it.
SI_DEVICE_FN BatchShare list_dense_parts(const BatchJob& job, uint32_t block, uint32_t rows) {
    const uint32_t vectors = job.vectors.value;
    const PartRange range(job, block, job.vectors.into(rows + vectors - 1));
    for (uint32_t i = warp_index(); i < range.count; i += block_threads() / kLanes) {
        const uint32_t first = (range.first + i) * vectors;
        BatchPart& part = batch_part(i);
        part.outputs[lane_index()] = static_cast<uint16_t>(first + lane_index());
        part.count = static_cast<uint16_t>(lesser(vectors, rows - first));
        part.expert = 0;
    }
    sync_block();
    return range.share;
}

// For each expert, a bit for each row that chose it. They must be zeros at first.
SI_DEVICE_FN uint2* expert_rows(const BatchJob& job) {
    static_assert(SI_NARROW_ROWS == 64);
    return shared_at<uint2>(job.totals);
}

SI_DEVICE_FN BatchShare list_expert_parts(const BatchJob& job, uint32_t block, uint32_t rows,
                                          const Vectors& routes) {
    constexpr uint32_t kSweeps = SI_NARROW_ROWS * kMaxSlots / kNarrowThreads;
    const uint32_t pairs = rows * routes.width, lane = lane_index();
    const bool has_pairs = thread_index() < kNarrowThreads;
    const auto pair_of = [&](uint32_t sweep) { return sweep * kNarrowThreads + thread_index(); };
    const auto is_pair = [&](uint32_t sweep) { return has_pairs && pair_of(sweep) < pairs; };
    uint32_t experts[kSweeps], ranks[kSweeps], later[kSweeps];
    SI_UNROLL
    for (uint32_t i = 0; i < kSweeps; ++i) {
        if (!is_pair(i)) continue;
        const uint32_t row = pair_of(i) / routes.width;
        experts[i] = load_result(&routes.at<Route>(0)[pair_of(i)].expert);
        uint2& words = expert_rows(job)[experts[i]];
        atomic_add(row < kLanes ? &words.x : &words.y, 1U << row % kLanes);
        ranks[i] = row;
    }
    sync_block();

    uint32_t leaders[kSweeps];
    SI_UNROLL
    for (uint32_t i = 0; i < kSweeps; ++i) {
        bool leads = false;
        if (is_pair(i)) {
            const uint2 words = expert_rows(job)[experts[i]];
            const uint32_t row = ranks[i], below = (1U << row % kLanes) - 1;
            ranks[i] = row < kLanes ? count_bits(words.x & below)
                                    : count_bits(words.x) + count_bits(words.y & below);
            later[i] = count_bits(words.x) + count_bits(words.y) - ranks[i];
            leads = job.vectors.into(ranks[i]) * job.vectors.value == ranks[i];
        }
        leaders[i] = lanes_where(leads);
        if (has_pairs && lane == 0) batch_shared().leaders[pair_of(i) / kLanes] = leaders[i];
    }
    sync_block();

    const uint32_t opened = count_bits(batch_shared().leaders[lane]);
    const PartRange range(job, block, warp_add_unsigned(opened));
    SI_UNROLL
    for (uint32_t i = 0; i < kSweeps; ++i) {
        const uint32_t index = warp_add_unsigned(lane < pair_of(i) / kLanes ? opened : 0) +
                               count_bits(leaders[i] & ((1U << lane) - 1)) - range.first;
        if ((leaders[i] >> lane & 1) == 0 || index >= range.count) continue;
        BatchPart& part = batch_part(index);
        part.expert = static_cast<uint16_t>(experts[i]);
        part.count = static_cast<uint16_t>(lesser(later[i], job.vectors.value));
        part.first_rank = static_cast<uint16_t>(ranks[i]);
    }
    sync_block();

    SI_UNROLL
    for (uint32_t i = 0; i < kSweeps; ++i) {
        SI_NO_UNROLL
        for (uint32_t index = 0; is_pair(i) && index < range.count; ++index) {
            BatchPart& part = batch_part(index);
            if (part.expert == experts[i] && ranks[i] - part.first_rank < part.count) {
                part.outputs[ranks[i] - part.first_rank] = static_cast<uint16_t>(pair_of(i));
            }
        }
    }
    sync_block();
    return range.share;
}

// Where a warp's strip lies in each of the block's rounds. `place` counts a round's strips, the
// gate's first.
class RoundCursor {
public:
    SI_DEVICE_FN RoundCursor(const BatchJob& job, BatchShare share, uint32_t place)
        : left(share.end - share.begin),
          first_strip(share.begin * job.strips),
          own_(job.gated != 0 ? place % kGatedStrips : place) {}

    [[nodiscard]] SI_DEVICE_FN uint32_t strip() const { return first_strip + own_; }
    [[nodiscard]] SI_DEVICE_FN bool has_strip(const BatchJob& job) const {
        return own_ < job.strips && strip() < job.sides[0].matrix.strips;
    }
    // The offset of the warp's ring among those of its side, in rings.
    [[nodiscard]] SI_DEVICE_FN uint32_t ring() const { return own_; }

    // Returns whether the next round has another part.
    SI_DEVICE_FN bool advance(const BatchJob& job) {
        --left;
        first_strip += job.strips;
        if (first_strip < job.sides[0].matrix.strips) return false;
        first_strip = 0;
        ++part;
        return true;
    }

    uint32_t left, first_strip, part = 0;

private:
    uint32_t own_;
};

SI_DEVICE_FN const BatchSide& side_at(const BatchJob& job, uint32_t place) {
    return job.sides[job.gated != 0 && place >= kGatedStrips ? 1 : 0];
}

}  // namespace sparkinfer::gpu
