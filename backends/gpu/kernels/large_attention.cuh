// Attention with heads of 512, in a pass of any width: one kernel appends, and the next attends.
//
// A warp cannot hold so large a result, so four share a tile of 16 queries, numbered
// row * group + head. Each takes a quarter of the dimensions, of the keys and of the values alike,
// and their parts of the scores meet in shared memory. In a narrow pass a block has the queries of
// one row, and sheets are dealt to the splits by absolute position.
#pragma once

#include "gpu/kernels/heads.cuh"
#include "gpu/kernels/online_softmax.cuh"

namespace sparkinfer::gpu {

// A warp takes a head, whose halves are the two sides of its NeoX pairs. The heads count the keys,
// then the values, then the queries. The grid is rows by groups of warps.
SI_KERNEL(append_large_heads, LargeAttentionArgs, (kAppendWarps * kLanes), 2) {
    static_assert(kAppendWarps * kLanes == kLargeHeadSize / 2);
    let_next_kernel_start();
    const Attention& attention = args.attention;
    const uint32_t row = block_index().x, cached = 2 * attention.kv_heads;
    const Span& span = args.header.pass->spans[args.wide != 0 ? 0 : row];
    const uint32_t position = span.position + row - span.first_row;
    float2* rotations = shared_at<float2>(0);
    rotations[thread_index()] = rope_rotation(attention, position, thread_index());
    sync_block();
    wait_for_inputs(args.header);

    SI_NO_UNROLL
    for (uint32_t job = block_index().y * kAppendWarps + warp_index();
         job < cached + attention.heads; job += grid_size().y * kAppendWarps) {
        const bool is_query = job >= cached, is_value = !is_query && job >= attention.kv_heads;
        const uint32_t head = is_query ? job - cached : job % attention.kv_heads;
        const Vectors& source = is_query   ? attention.query
                                : is_value ? attention.value
                                           : attention.key;
        const float* norm = is_query ? attention.query_norm : attention.key_norm;
        Head low, high;
        low.load(attention, source.at<float>(row) + head * kLargeHeadSize);
        high.load(attention, source.at<float>(row) + head * kLargeHeadSize + kMaxHeadSize);
        if (!is_value && norm != nullptr) {
            const float squares = low.squares() + high.squares();
            low.normalise(attention, norm, squares);
            high.normalise(attention, norm + kMaxHeadSize, squares);
        }
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            if (is_value) break;
            const float2 turn = rotations[8 * lane_index() + i];
            const float x = low.values[i], y = high.values[i];
            low.values[i] = fmaf(-y, turn.y, x * turn.x);
            high.values[i] = fmaf(x, turn.y, y * turn.x);
        }
        if (is_query) {
            uint16_t* query = args.queries + (row * attention.heads + head) * kLargeHeadSize;
            low.store_halves(attention, query, 1);
            high.store_halves(attention, query + kMaxHeadSize, 1);
            continue;
        }
        uint8_t* half_sheet = attention.cache.sheet(span.pages, head, position / kSheetKeys) +
                              (is_value ? attention.cache.half_bytes : 0);
        low.append(attention, half_sheet, position % kSheetKeys);
        high.append(attention, half_sheet, position % kSheetKeys, kLanes);
    }
}

// The grid is (splits and blocks of queries, cache head, row of a narrow pass).
class LargeAttention {
public:
    // The last queries see the most keys, so they go first.
    SI_DEVICE_FN explicit LargeAttention(const LargeAttentionArgs& args)
        : args_(args),
          attention_(args.attention),
          span_(args.header.pass->spans[block_index().z]),
          shared_(*shared_at<LargeAttentionShared<kCopyStages>>(0)),
          warp_(uniform_warp_index()),
          group_(attention_.heads / attention_.kv_heads),
          split_(block_index().x % args.splits),
          end_((args.wide != 0 ? span_.rows : block_index().z + 1) * group_) {
        const uint32_t count = block_threads() / (kLargeTileWarps * kLanes) * 16,
                       first = block_index().z * group_ +
                               (grid_size().x - 1 - block_index().x) / args.splits * count;
        own_ = first + warp_ / kLargeTileWarps * 16 + lane_index() / 4;
        earliest_ = position_of(first);
        latest_ = position_of(first + count - 1);
    }

    SI_DEVICE_FN void run() {
        const uint32_t last = latest_ / kSheetKeys;
        if (thread_index() < 2) init_fetch(shared_.barriers + thread_index());
        sync_block();
        wait_for_inputs(args_.header);
        if (split_ > last) return;
        if (kCopyStages > 1) request(split_, 0);
        uint32_t queries[kSteps][4];
        load_queries(queries);

        float sums[2 * kSteps][4] = {};
        SI_NO_UNROLL
        for (uint32_t sheet = split_, lap = 0; sheet <= last; sheet += args_.splits, ++lap) {
            sync_block();
            const uint32_t next = sheet + (kCopyStages - 1) * args_.splits;
            if (next <= last) request(next, (lap + 1) % kCopyStages);
            if (kCopyStages == 1 || attention_.cache.type == SI_KV_F16)
                wait_for_block_fetch(shared_.barriers + lap % 2, lap / 2 % 2);
            const uint8_t* keys = shared_.sheets[lap % kCopyStages] +
                                  quarter() * 2 * kSteps * kPieceBytes + lane_index() * 16;
            score(queries, keys);
            sync_block();
            add_values(keys + kLargeHalfBytes, sheet * kSheetKeys, sums);
        }
        store(sums);
    }

private:
    static constexpr uint32_t kQuarterSize = kLargeHeadSize / kLargeTileWarps,
                              kSteps = kQuarterSize / 16;

    [[nodiscard]] SI_DEVICE_FN uint32_t quarter() const { return warp_ % kLargeTileWarps; }
    // Past the last query, these two repeat it. The second counts the heads of all rows.
    [[nodiscard]] SI_DEVICE_FN uint32_t position_of(uint32_t query) const {
        return span_.position + lesser(query, end_ - 1) / group_ - span_.first_row;
    }
    [[nodiscard]] SI_DEVICE_FN uint32_t head_of(uint32_t query) const {
        query = lesser(query, end_ - 1);
        return query / group_ * attention_.heads + block_index().y * group_ + query % group_;
    }

    SI_DEVICE_FN void request(uint32_t sheet, uint32_t slot) const {
        const uint8_t* from = attention_.cache.sheet(span_.pages, block_index().y, sheet);
        if (attention_.cache.type == SI_KV_F16) {
            return fetch_for_block(warp_ == 0, shared_.barriers + slot, shared_.sheets[slot], from,
                                   2 * kLargeHalfBytes);
        }
        constexpr uint32_t kRuns = kLargeHalfBytes / 16;
        SI_NO_UNROLL
        for (uint32_t run = thread_index(); run < kRuns; run += block_threads()) {
            const Q8Run key = Q8Run::cached(from, kLargeHeadSize, run),
                        value =
                            Q8Run::cached(from + attention_.cache.half_bytes, kLargeHeadSize, run);
            element<uint4>(shared_.sheets[slot], run) = key.halves();
            element<uint4>(shared_.sheets[slot], kRuns + run) = value.halves();
        }
    }

    SI_DEVICE_FN void load_queries(uint32_t (&queries)[kSteps][4]) const {
        SI_UNROLL
        for (uint32_t half = 0; half < 2; ++half) {
            const auto* words = reinterpret_cast<const uint32_t*>(
                args_.queries + head_of(own_ + 8 * half) * kLargeHeadSize +
                quarter() * kQuarterSize);
            SI_UNROLL
            for (uint32_t i = 0; i < 2 * kSteps; ++i) {
                queries[i / 2][i % 2 * 2 + half] = load_result(words + 4 * i + lane_index() % 4);
            }
        }
    }

    SI_DEVICE_FN void score(const uint32_t (&queries)[kSteps][4], const uint8_t* sheet) const {
        float products[2][4] = {};
        SI_UNROLL
        for (uint32_t step = 0; step < kSteps; ++step) {
            uint32_t keys[4];
            load_matrices(keys, sheet + step * 2 * kPieceBytes);
            mma_f16(products[0], queries[step], keys[0], keys[2]);
            mma_f16(products[1], queries[step], keys[1], keys[3]);
        }
        SI_UNROLL
        for (uint32_t i = 0; i < 2; ++i) {
            element<float4>(shared_.products[warp_][i], lane_index()) = {
                products[i][0], products[i][1], products[i][2], products[i][3]};
        }
    }

    SI_DEVICE_FN void add_values(const uint8_t* sheet, uint32_t first_key,
                                 float (&sums)[2 * kSteps][4]) {
        float products[2][4] = {};
        SI_UNROLL
        for (uint32_t i = 0; i < 2 * kLargeTileWarps; ++i) {
            const float4 part =
                element<float4>(shared_.products[warp_ - quarter() + i / 2][i % 2], lane_index());
            const float four[4] = {part.x, part.y, part.z, part.w};
            SI_UNROLL
            for (uint32_t j = 0; j < 4; ++j) products[i % 2][j] += four[j];
        }
        const auto limit = [&](uint32_t query) {
            return static_cast<int32_t>(position_of(query) + 1 - first_key);
        };
        uint32_t weights[1][4];
        float shrinks[2];
        softmax_.step<1>(products, score_factor(attention_), first_key + kSheetKeys > earliest_ + 1,
                         {limit(own_), limit(own_ + 8)}, kNoWindow, weights, shrinks);
        // A masked key still multiplies its value, which may hold anything beyond the last row.
        const auto kept_bits = [&](uint32_t key) -> uint32_t {
            key += first_key + lane_index() % 4 * 2;
            return key < latest_ ? 0xffffffff : key == latest_ ? 0xffff : 0;
        };
        const uint32_t near = kept_bits(0), far = kept_bits(8);
        SI_UNROLL
        for (uint32_t step = 0; step < kSteps; ++step) {
            SI_UNROLL
            for (uint32_t i = 0; i < 8; ++i) sums[2 * step + i / 4][i % 4] *= shrinks[i / 2 % 2];
            uint32_t values[4];
            load_matrices_transposed(values, sheet + step * 2 * kPieceBytes);
            mma_f16(sums[2 * step], weights[0], values[0] & near, values[1] & far);
            mma_f16(sums[2 * step + 1], weights[0], values[2] & near, values[3] & far);
        }
    }

    SI_DEVICE_FN void store(const float (&sums)[2 * kSteps][4]) const {
        const uint32_t first_pair = quarter() * kQuarterSize / 2 + lane_index() % 4;
        SI_UNROLL
        for (uint32_t half = 0; half < 2; ++half) {
            const float total = lanes_sum<4>(softmax_.total[half]),
                        factor = args_.wide != 0 ? fast_reciprocal(total) : 1;
            if (own_ + 8 * half >= end_) continue;
            const uint32_t head = head_of(own_ + 8 * half), index = head * args_.splits + split_;
            if (args_.wide == 0 && first_pair == 0) {
                element<float2>(args_.statistics, index) = {
                    softmax_.largest[half] * score_factor(attention_), total};
            }
            const Vectors& output = attention_.output;
            const uint32_t row = head / attention_.heads,
                           before = head % attention_.heads * (kLargeHeadSize / 2);
            float2* floats = args_.wide != 0
                                 ? output.at<float2>(row) + before
                                 : &element<float2>(args_.partials + index * kLargeHeadSize, 0);
            SI_UNROLL
            for (uint32_t piece = 0; piece < 2 * kSteps; ++piece) {
                const float2 pair = {sums[piece][2 * half] * factor,
                                     sums[piece][2 * half + 1] * factor};
                if (output.kind == SI_VALUE_F16) {
                    store_halves(output, row, before + first_pair + 4 * piece, pair);
                } else {
                    floats[first_pair + 4 * piece] = pair;
                }
            }
        }
    }

    const LargeAttentionArgs& args_;
    const Attention& attention_;
    const Span& span_;
    LargeAttentionShared<kCopyStages>& shared_;
    uint32_t warp_, group_, split_;
    uint32_t end_, own_;          // of the queries; this lane has `own_` and the one 8 later
    uint32_t earliest_, latest_;  // of the block's positions
    OnlineSoftmax softmax_;
};

SI_KERNEL(large_attention, LargeAttentionArgs, (kLargeTileWarps * kLanes), 2) {
    let_next_kernel_start();
    LargeAttention(args).run();
}

// Two tiles share each sheet.
SI_KERNEL(paired_large_attention, LargeAttentionArgs, (kMostLargeTiles * kLargeTileWarps * kLanes),
          1) {
    let_next_kernel_start();
    LargeAttention(args).run();
}

}  // namespace sparkinfer::gpu
