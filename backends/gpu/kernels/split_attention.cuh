// Attention for a narrow pass: softmax(q K^T / sqrt(d)) V, with the new rows' norm, rotation and
// append in the same launch.
//
// A block takes one row, one split, and up to 8 query heads of one cache head, so K and V are read
// once. Sheets are dealt to warps, and then to splits, by absolute position; a row's arithmetic is
// thus the same in any pass. Sheets are requested before the wait, and the keys of this pass are
// written over them in shared memory, so it does not matter whether another row's block has
// appended them by then. A second kernel merges the splits in order.
//
// A Q8 sheet is fetched as it lies, and each half is widened in turn into one buffer.
//
// With a window, sheets and positions count from the sheet of the row's first key. In a
// drafter's block, a row's last key is its sequence's last row rather than its own.
#pragma once

#include "gpu/kernels/heads.cuh"

namespace sparkinfer::gpu {

template <uint32_t kValue>
struct Constant {
    static constexpr uint32_t value = kValue;
};

// Calls visit with the head size as a constant.
template <uint32_t kSize = kMaxHeadSize, class Visit>
SI_DEVICE_FN void with_head_size(uint32_t size, const Visit& visit) {
    if (size == kSize) return visit(Constant<kSize>{});
    if constexpr (kSize > kBlock) with_head_size<kSize - kBlock>(size, visit);
}

// Decode is bound by fetching this code, so a cache without a window has an instance of its own.
template <si_kv_type kType, bool kMayHaveWindow, bool kSeesBlock = false>
class SplitAttention {
public:
    SI_DEVICE_FN explicit SplitAttention(const SplitAttentionArgs& args)
        : args_(args),
          attention_(args.attention),
          shared_(*shared_at<SplitShared>(0)),
          row_(block_index().y),
          split_(block_index().x % args.launched_splits) {
        const Span& span = args.header.pass->spans[row_];
        pages_ = span.pages;
        const uint32_t position = span.position + row_ - span.first_row;
        first_key_ = kMayHaveWindow ? first_key(attention_, position) : 0;
        first_position_ = span.position - lesser(span.position, origin());
        if constexpr (kSeesBlock) later_rows_ = span.first_row + span.rows - 1 - row_;
        position_ = position + later_rows() - origin();
        const uint32_t group = attention_.heads / attention_.kv_heads,
                       parts = divide_up(group, kSplitHeads);
        const uint32_t part = block_index().x / args.launched_splits,
                       first_in_group = part % parts * kSplitHeads;
        kv_head_ = part / parts;
        first_head_ = kv_head_ * group + first_in_group;
        heads_ = lesser(kSplitHeads, group - first_in_group);
        appends_ = first_in_group == 0;
        own_sheet_ = cached((position - origin()) / kSheetKeys);
        fresh_in_split_ = lanes_where((first_position_ + lane_index()) / kSheetKeys /
                                          args.sheet_warps % args.splits ==
                                      split_);
    }

    SI_DEVICE_FN void run() {
        const uint32_t first_sheet = split_ * args_.sheet_warps;
        idle_ = first_sheet > last_sheet() || kv_head_ >= attention_.kv_heads;
        const bool rehearses = grid_size().y <= (idle_ ? 1 : kMostRehearsingRows) &&
                               last_sheet() < args_.splits * args_.sheet_warps;
        if (idle_ && !rehearses) return wait_for_inputs(args_.header);
        if (idle_) {
            kv_head_ = first_head_ = 0;
            fresh_in_split_ = 1;
        }
        const uint32_t sheet = idle_ ? last_sheet() + warp_ : first_sheet + warp_;
        const bool has_sheets = warp_ < args_.sheet_warps && sheet <= last_sheet();
        if (lane_index() < 2) init_fetch(&shared_.barriers[warp_][lane_index()]);
        sync_warp();
        if (has_sheets && !idle_) {
            const uint8_t* source = cached(sheet);
            request(source, 0);
            request(source, 1);
        }
        load_constants();
        sync_block();
        // At a short context, fetching this code takes longer than running it. So the blocks
        // of a few rows rehearse it before the wait, on stale inputs, storing nothing.
        SI_NO_UNROLL
        for (uint32_t turn = rehearses ? 0 : 1; turn < 2; ++turn) {
            live_ = turn == 1;
            if (live_) wait_for_inputs(args_.header);
            if (live_ && idle_) return;
            prepare_heads();
            sync_block();
            if (has_sheets) {
                with_head_size(attention_.head_size,
                               [&](auto size) SI_INLINED_LAMBDA { attend<size.value>(sheet); });
            }
            sync_block();
            store_partials(idle_ ? 1 : lesser(args_.sheet_warps, last_sheet() + 1 - first_sheet));
            if (!live_) sync_block();
        }
    }

private:
    [[nodiscard]] SI_DEVICE_FN uint32_t origin() const {
        return first_key_ / kSheetKeys * kSheetKeys;
    }
    [[nodiscard]] SI_DEVICE_FN uint32_t later_rows() const { return kSeesBlock ? later_rows_ : 0; }
    [[nodiscard]] SI_DEVICE_FN uint32_t last_sheet() const { return position_ / kSheetKeys; }
    [[nodiscard]] SI_DEVICE_FN uint32_t half_bytes() const {
        return half_sheet_bytes(SI_KV_F16, attention_.head_size);
    }
    [[nodiscard]] SI_DEVICE_FN uint8_t* slot(uint32_t warp, uint32_t half) const {
        return shared_memory() + args_.sheets + warp * args_.warp_bytes +
               (kType == SI_KV_F16 ? half * half_bytes() : 0);
    }
    // Where half a sheet arrives.
    [[nodiscard]] SI_DEVICE_FN uint8_t* landing(uint32_t half) const {
        return slot(warp_, half) +
               (kType == SI_KV_F16 ? 0 : half_bytes() + half * attention_.cache.half_bytes);
    }
    [[nodiscard]] SI_DEVICE_FN uint8_t* cached(uint32_t sheet) const {
        return attention_.cache.sheet(pages_, kv_head_, first_key_ / kSheetKeys + sheet);
    }
    // Indexed by position within the pass.
    [[nodiscard]] SI_DEVICE_FN float2* rotations(uint32_t index) const {
        return shared_at<float2>(args_.rotations) + index * (attention_.rope_size / 2);
    }
    [[nodiscard]] SI_DEVICE_FN uint16_t* fresh(uint32_t index, uint32_t half) const {
        return shared_at<uint16_t>(args_.fresh) + (2 * index + half) * attention_.head_size;
    }

    SI_DEVICE_FN void request(const uint8_t* sheet, uint32_t half) const {
        const uint32_t bytes = attention_.cache.half_bytes;
        fetch<true>(&shared_.barriers[warp_][half], landing(half), sheet + half * bytes, bytes);
    }

    template <uint32_t kSize>
    SI_DEVICE_FN void widen(uint32_t half) const {
        const uint8_t* from = landing(half);
        constexpr uint32_t kSweeps = kSize / 8 * kSheetKeys / kLanes,
                           kBatch = kSweeps % 8 == 0 ? 8 : 2;
        SI_NO_UNROLL
        for (uint32_t first = lane_index(); first < kSweeps * kLanes; first += kBatch * kLanes) {
            Q8Run runs[kBatch];
            SI_UNROLL
            for (uint32_t i = 0; i < kBatch; ++i) {
                runs[i] =
                    Q8Run::of(from, kSize, first + i * kLanes, [](const auto* at) { return *at; });
            }
            SI_UNROLL
            for (uint32_t i = 0; i < kBatch; ++i) {
                element<uint4>(slot(warp_, half), first + i * kLanes) = runs[i].halves();
            }
        }
    }

    // Waits for half a sheet, and writes this pass's keys over it. Later values become zeros, since
    // a masked key still multiplies its value.
    template <uint32_t kSize>
    SI_DEVICE_FN void receive(uint32_t sheet, uint32_t half, uint32_t parity) const {
        if (!idle_) wait_for_fetch(&shared_.barriers[warp_][half], parity);
        if constexpr (kType == SI_KV_Q8) widen<kSize>(half);
        const uint32_t first = sheet * kSheetKeys, end = first + kSheetKeys, lane = lane_index();
        sync_warp();
        if (end <= first_position_) return;
        const uint32_t lanes = live_ ? attention_.head_size / 8 : 0;
        SI_NO_UNROLL
        for (uint32_t position = first > first_position_ ? first : first_position_;
             position < lesser(end, position_ + 1); ++position) {
            if (lane < lanes) {
                element<uint4>(slot(warp_, half), lane * kSheetKeys + position - first) =
                    element<uint4>(fresh(position - first_position_, half), lane);
            }
        }
        if (half == 1 && first + lane % kSheetKeys > position_) {
            for (uint32_t run = lane; run < lanes * kSheetKeys; run += kLanes) {
                element<uint4>(slot(warp_, half), run) = {0, 0, 0, 0};
            }
        }
        if (sheet + args_.splits * args_.sheet_warps <= last_sheet()) order_before_fetch();
        sync_warp();
    }

    SI_DEVICE_FN void load_constants() const {
        const uint32_t pairs = attention_.rope_size / 2;
        for (uint32_t i = thread_index(); i < (position_ - first_position_ + 1) * pairs;
             i += block_threads()) {
            rotations(0)[i] =
                rope_rotation(attention_, origin() + first_position_ + i / pairs, i % pairs);
        }
        if (const uint32_t i = thread_index(); i < attention_.head_size) {
            if (attention_.query_norm != nullptr) shared_.norms[0][i] = attention_.query_norm[i];
            if (attention_.key_norm != nullptr) shared_.norms[1][i] = attention_.key_norm[i];
        }
    }

    // Warps take the query heads, and then the new keys and values that lie in this split.
    SI_DEVICE_FN void prepare_heads() const {
        const uint32_t last = position_ - first_position_, jobs = kSplitHeads + 2 * (last + 1);
        const uint32_t own = last - later_rows(), own_position = position_ - later_rows();
        const auto source = [&](uint32_t job) -> const float* {
            if (job < kSplitHeads) {
                return job < heads_ ? query_head(attention_, row_, first_head_ + job) : nullptr;
            }
            const uint32_t index = (job - kSplitHeads) / 2;
            if (job >= jobs || (fresh_in_split_ >> index & 1) == 0) return nullptr;
            return (job % 2 == 0 ? attention_.key : attention_.value)
                       .at<float>(row_ - own + index) +
                   kv_head_ * attention_.head_size;
        };
        Head next;
        if (const float* from = source(warp_)) next.load(attention_, from);
        SI_NO_UNROLL
        for (uint32_t job = warp_; job < jobs; job += kSplitWarps) {
            Head head = next;
            if (const float* from = source(job + kSplitWarps)) next.load(attention_, from);
            const bool is_query = job < kSplitHeads;
            const uint32_t index = is_query ? own : (job - kSplitHeads) / 2, half = job % 2;
            if (!is_query && (fresh_in_split_ >> index & 1) == 0) continue;
            if (is_query || half == 0) {
                if ((is_query ? attention_.query_norm : attention_.key_norm) != nullptr) {
                    head.normalise(attention_, shared_.norms[is_query ? 0 : 1]);
                }
                head.rotate(attention_, rotations(index));
            }
            if (!is_query) {
                head.append(attention_,
                            live_ && appends_ && index == own
                                ? own_sheet_ + half * attention_.cache.half_bytes
                                : nullptr,
                            own_position % kSheetKeys);
            }
            head.store_halves(attention_, is_query ? shared_.queries[0][job] : fresh(index, half),
                              is_query ? kSplitHeads : 1);
        }
    }

    // Scores come out as heads by keys, which is the B operand of (V^T) (weights^T).
    template <uint32_t kSize>
    SI_DEVICE_FN void attend(uint32_t sheet) const {
        constexpr uint32_t kSteps = kSize / 16;
        const uint32_t lane = lane_index(), g = lane / 4, t = lane % 4;
        const uint32_t stride = args_.splits * args_.sheet_warps;
        const float factor = score_factor(attention_);
        float sums[kSteps][4] = {};
        float largest = -INFINITY, total = 0;
        SI_NO_UNROLL
        for (uint32_t parity = 0; sheet <= last_sheet(); sheet += stride, parity ^= 1) {
            const uint8_t* later = cached(lesser(sheet + stride, last_sheet()));
            receive<kSize>(sheet, 0, parity);
            // Widening frees the place where a Q8 half arrives, so its next one can come sooner.
            const bool goes_on = sheet + stride <= last_sheet();
            if (kType == SI_KV_Q8 && goes_on) request(later, 0);
            float products[2][2][4] = {};
            SI_UNROLL
            for (uint32_t step = 0; step < kSteps; step += 2) {
                SI_UNROLL
                for (uint32_t i = 0; i < 2; ++i) {
                    uint32_t keys[4];
                    load_matrices(keys, slot(warp_, 0) + (step + i) * 2 * kPieceBytes + lane * 16);
                    const uint32_t query[4] = {
                        element<uint32_t>(shared_.queries[2 * (step + i)], lane), 0,
                        element<uint32_t>(shared_.queries[2 * (step + i) + 1], lane), 0};
                    mma_f16(products[i][0], query, keys[0], keys[2]);
                    mma_f16(products[i][1], query, keys[1], keys[3]);
                }
            }
            float weights[4];
            float next = largest;
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                const uint32_t key = sheet * kSheetKeys + i / 2 * 8 + 2 * t + i % 2;
                const bool visible = key >= first_key_ % kSheetKeys && key <= position_;
                weights[i] = visible
                                 ? (products[0][i / 2][i % 2] + products[1][i / 2][i % 2]) * factor
                                 : -INFINITY;
                next = fmaxf(next, weights[i]);
            }
            next = lanes_max<4>(next);
            sync_warp();
            if (kType == SI_KV_F16 && goes_on) request(later, 0);

            const float shrink = fast_exp2(largest - next);
            largest = next;
            SI_UNROLL
            for (float& weight : weights) weight = fast_exp2(weight - largest);
            total = fmaf(total, shrink, (weights[0] + weights[1]) + (weights[2] + weights[3]));
            const float shrinks[2] = {shuffle(shrink, 8 * t), shuffle(shrink, 8 * t + 4)};
            const uint32_t near = pack_halves(weights[0], weights[1]),
                           far = pack_halves(weights[2], weights[3]);

            receive<kSize>(sheet, 1, parity);
            if (kType == SI_KV_Q8 && goes_on) request(later, 1);
            SI_UNROLL
            for (uint32_t step = 0; step < kSteps; ++step) {
                uint32_t values[4];
                load_matrices_transposed(values,
                                         slot(warp_, 1) + step * 2 * kPieceBytes + lane * 16);
                SI_UNROLL
                for (uint32_t i = 0; i < 4; ++i) sums[step][i] *= shrinks[i % 2];
                mma_f16(sums[step], {values[0], values[2], values[1], values[3]}, near, far);
            }
            sync_warp();
            if (kType == SI_KV_F16 && goes_on) request(later, 1);
        }

        total = lanes_sum<4>(total);
        if (t == 0) element<float2>(shared_.statistics[warp_], g) = {largest, total};
        SI_UNROLL
        for (uint32_t step = 0; step < kSteps; ++step) {
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                if (live_) {
                    warp_result(warp_, 2 * t + i % 2)[16 * step + g + i / 2 * 8] = sums[step][i];
                }
            }
        }
    }

    // A warp's sums replace its sheet, padded against bank conflicts.
    [[nodiscard]] SI_DEVICE_FN float* warp_result(uint32_t warp, uint32_t head) const {
        return reinterpret_cast<float*>(slot(warp, 0)) + head * (attention_.head_size + 4);
    }

    SI_DEVICE_FN void store_partials(uint32_t warps) const {
        const uint32_t head = warp_, lane = lane_index();
        if (head >= heads_) return;
        const float2 mine =
            lane < warps ? element<float2>(shared_.statistics[lane], head) : float2{-INFINITY, 0};
        const float largest = shuffle(lanes_max<kSplitWarps>(mine.x), 0),
                    weight = fast_exp2(mine.x - largest);
        const float total = lanes_sum<kSplitWarps>(weight * mine.y);
        const uint32_t index =
            (row_ * attention_.heads + first_head_ + head) * args_.splits + split_;
        if (live_ && lane == 0) element<float2>(args_.statistics, index) = {largest, total};
        const bool inside = Head::inside(attention_);
        const uint32_t quads[2] = {lane, lane + attention_.head_size / 8};
        float4 sums[2] = {};
        SI_NO_UNROLL
        for (uint32_t warp = 0; warp < warps; ++warp) {
            const float share = shuffle(weight, warp);
            SI_UNROLL
            for (uint32_t i = 0; i < 2; ++i) {
                const float4 part =
                    inside ? element<float4>(warp_result(warp, head), quads[i]) : float4{};
                sums[i] = {fmaf(share, part.x, sums[i].x), fmaf(share, part.y, sums[i].y),
                           fmaf(share, part.z, sums[i].z), fmaf(share, part.w, sums[i].w)};
            }
        }
        SI_UNROLL
        for (uint32_t i = 0; i < 2; ++i) {
            if (live_ && inside) {
                element<float4>(args_.partials + index * attention_.head_size, quads[i]) = sums[i];
            }
        }
    }

    const SplitAttentionArgs& args_;
    const Attention& attention_;
    SplitShared& shared_;
    PageTable pages_;
    uint8_t* own_sheet_;  // found early, so that the append need not wait for the table
    uint32_t row_, split_, first_position_, position_, kv_head_, first_head_, heads_;
    uint32_t first_key_;  // counted from the sequence's start
    uint32_t later_rows_ = 0;
    uint32_t fresh_in_split_;  // a bit for each position of the pass
    const uint32_t warp_ = uniform_warp_index();
    bool appends_, live_ = true, idle_ = false;
};

SI_KERNEL(split_attention, SplitAttentionArgs, (kSplitWarps * kLanes), 2) {
    let_next_kernel_start();
    SplitAttention<SI_KV_F16, false>(args).run();
}

SI_KERNEL(split_window_attention, SplitAttentionArgs, (kSplitWarps * kLanes), 2) {
    let_next_kernel_start();
    SplitAttention<SI_KV_F16, true>(args).run();
}

SI_KERNEL(split_attention_q8, SplitAttentionArgs, (kSplitWarps * kLanes), 2) {
    let_next_kernel_start();
    SplitAttention<SI_KV_Q8, true>(args).run();
}

SI_KERNEL(block_attention, SplitAttentionArgs, (kSplitWarps * kLanes), 2) {
    let_next_kernel_start();
    SplitAttention<SI_KV_F16, true, true>(args).run();
}

SI_KERNEL(block_attention_q8, SplitAttentionArgs, (kSplitWarps * kLanes), 1) {
    let_next_kernel_start();
    SplitAttention<SI_KV_Q8, true, true>(args).run();
}

}  // namespace sparkinfer::gpu
