// Causal attention on Hopper: softmax(Q K^T / sqrt(size)) V, in steps of keys.
//
// A block takes 128 queries of one cache head, numbered as in flash_attention. One warpgroup
// fetches. The other two take 64 queries each, so one's softmax runs beside the other's products.
// Q and K are regrouped as [dimension / 8][row][8]; a sheet of V is an operand as it lies.
// The fetching warpgroup widens a Q8 cache on its way.
#define SI_FAMILY warpgroup_attention

#include "cuda/hopper.cuh"
#include "gpu/kernels/online_softmax.cuh"
#include "gpu/kernels/wide_attention.cuh"

namespace sparkinfer::gpu {

template <uint32_t kSize, si_kv_type kType>
class WarpgroupAttention {
    static constexpr uint32_t kKeys = kWarpgroupKeyBytes / (2 * kSize),
                              kSheets = kKeys / kSheetKeys, kPages = kKeys / SI_PAGE_TOKENS,
                              kHalfBytes = half_sheet_bytes(SI_KV_F16, kSize);
    static_assert(kKeys % SI_PAGE_TOKENS == 0);

public:
    // The last queries see the most keys, so they go first.
    SI_DEVICE_FN explicit WarpgroupAttention(const WideAttentionArgs& args)
        : args_(args),
          attention_(args.attention),
          span_(args.header.pass->spans[0]),
          shared_(*shared_at<WarpgroupAttentionShared>(0)),
          group_(attention_.heads / attention_.kv_heads),
          first_query_((grid_size().y - 1 - block_index().y) * kMostBlockQueries),
          steps_(attention_, span_, first_query_, kMostBlockQueries) {}

    SI_DEVICE_FN void init_barriers() const {
        if (const uint32_t i = thread_index(); i < 2) {
            init_barrier(shared_.keys_full + i, kWarpgroupThreads);
            init_barrier(shared_.values_full + i, kType == SI_KV_Q8 ? kWarpgroupThreads : kSheets);
            init_barrier(shared_.keys_free + i, kMostBlockQueries / 16);
            init_barrier(shared_.values_free + i, kMostBlockQueries / 16);
            order_before_fetch();
        }
    }

    SI_DEVICE_FN void produce() const {
        const uint32_t kv_head = block_index().x, warp = uniform_warp_index();
        regroup<kMostBlockQueries, kMostBlockQueries / kSheetKeys>(
            queries(),
            args_.queries + kv_head * args_.query_head_bytes +
                uint64_t{first_query_ / kSheetKeys} * kHalfBytes,
            kHalfBytes);
        if (kType == SI_KV_Q8) wait_for_copies();
        // A step may reach beyond the pages that exist. Those keys are masked, so any page serves.
        const uint32_t first_page = first_key(attention_, span_.position) / SI_PAGE_TOKENS,
                       last_page = (span_.position + span_.rows - 1) / SI_PAGE_TOKENS;
        for (uint32_t step = 0; step < steps_.count; ++step) {
            const auto page_of = [&](uint32_t index) {
                const uint32_t page = lesser((steps_.first + step) * kPages + index, last_page);
                return attention_.cache.sheet(
                    span_.pages, kv_head, (page < first_page ? first_page : page) * kPageSheets);
            };
            const uint8_t* pages[kPages];
            SI_UNROLL
            for (uint32_t i = 0; i < kPages; ++i) pages[i] = page_of(i);
            const uint32_t slot = step % 2, lap_before = (step / 2 + 1) % 2;
            if constexpr (kType == SI_KV_Q8) {
                widen<0>(pages, shared_.keys[slot], shared_.keys_free + slot, lap_before);
                arrive(shared_.keys_full + slot);
                widen<1>(pages, shared_.values[slot], shared_.values_free + slot, lap_before);
                arrive(shared_.values_full + slot);
                continue;
            }
            wait_for_fetch(shared_.keys_free + slot, lap_before);
            SI_UNROLL
            for (uint32_t i = 0; i < kPages; ++i) {
                regroup<kKeys, kPageSheets>(shared_.keys[slot] + i * kPageSheets * kPieceBytes,
                                            pages[i], 2 * kHalfBytes);
            }
            arrive_after_copies(shared_.keys_full + slot);
            wait_for_fetch(shared_.values_free + slot, lap_before);
            SI_UNROLL
            for (uint32_t sheet = 0; sheet < kSheets; ++sheet) {
                if (sheet % (kWarpgroupThreads / kLanes) != warp) continue;
                fetch<false>(
                    shared_.values_full + slot, shared_.values[slot] + sheet * kHalfBytes,
                    pages[sheet / kPageSheets] + (sheet % kPageSheets * 2 + 1) * kHalfBytes,
                    kHalfBytes);
            }
        }
        wait_for_copies();
    }

    SI_DEVICE_FN void consume() const {
        const uint32_t warp = uniform_warp_index() - kWarpgroupThreads / kLanes,
                       my_query = first_query_ + warp * 16 + lane_index() / 4;
        const uint32_t positions[2] = {span_.position + my_query / group_,
                                       span_.position + (my_query + 8) / group_};
        const float factor = score_factor(attention_);
        float sums[kSize / 8][4] = {};
        OnlineSoftmax softmax;
        SI_NO_UNROLL
        for (uint32_t step = 0; step < steps_.count; ++step) {
            float products[2 * kSheets][4] = {};
            score(step, warp / 4, products);
            uint32_t weights[kSheets][4];
            float shrinks[2];
            softmax.step<kSheets>(
                products, factor, steps_.needs_mask(step),
                {steps_.limit(positions[0], step), steps_.limit(positions[1], step)},
                attention_.window, weights, shrinks);
            SI_UNROLL
            for (uint32_t i = 0; i < kSize / 2; ++i) sums[i / 4][i % 4] *= shrinks[i / 2 % 2];
            add_values(step, weights, sums);
        }
        store_queries(args_, block_index().x, my_query, span_.rows * group_, sums, softmax);
    }

private:
    [[nodiscard]] static SI_DEVICE_FN uint8_t* queries() {
        return shared_memory() + sizeof(WarpgroupAttentionShared);
    }

    template <uint32_t kRows, uint32_t kCount>
    static SI_DEVICE_FN void regroup(uint8_t* to, const uint8_t* sheets, uint32_t sheet_bytes) {
        constexpr uint32_t kSweeps = kHalfBytes / 16 / kWarpgroupThreads;
        to += thread_index() / kSheetKeys * kRows * 16 + thread_index() % kSheetKeys * 16;
        sheets += thread_index() * 16;
        SI_UNROLL
        for (uint32_t i = 0; i < kCount * kSweeps; ++i) {
            const uint32_t sheet = i / kSweeps, first = i % kSweeps * kWarpgroupThreads;
            copy_16_async(to + first / kSheetKeys * kRows * 16 + sheet * kPieceBytes,
                          sheets + sheet * sheet_bytes + first * 16);
        }
    }

    // Widens a step's K, regrouped, or its V. The loads are in flight while it waits for `room`.
    template <uint32_t kHalf>
    static SI_DEVICE_FN void widen(const uint8_t* const (&pages)[kPages], uint8_t* to,
                                   uint64_t* room, uint32_t parity) {
        constexpr uint32_t kSweeps = kHalfBytes / 16 / kWarpgroupThreads;
        const auto run_of = [](uint32_t i) {
            return i % kSweeps * kWarpgroupThreads + thread_index();
        };
        Q8Run runs[kSheets * kSweeps];
        SI_UNROLL
        for (uint32_t i = 0; i < kSheets * kSweeps; ++i) {
            const uint32_t sheet = i / kSweeps;
            runs[i] = Q8Run::cached(pages[sheet / kPageSheets] + (sheet % kPageSheets * 2 + kHalf) *
                                                                     half_sheet_bytes(kType, kSize),
                                    kSize, run_of(i));
        }
        wait_for_fetch(room, parity);
        SI_UNROLL
        for (uint32_t i = 0; i < kSheets * kSweeps; ++i) {
            const uint32_t sheet = i / kSweeps, run = run_of(i);
            element<uint4>(
                to, kHalf == 0 ? run / kSheetKeys * kKeys + sheet * kSheetKeys + run % kSheetKeys
                               : sheet * kHalfBytes / 16 + run) = runs[i].halves();
        }
        order_before_fetch();
    }

    SI_DEVICE_FN void score(uint32_t step, uint32_t warpgroup,
                            float (&products)[2 * kSheets][4]) const {
        const uint64_t left = plain_operand(queries() + warpgroup * 64 * 16, kMostBlockQueries * 16,
                                            8 * 16),
                       right = plain_operand(shared_.keys[step % 2], kKeys * 16, 8 * 16);
        wait_for_fetch(shared_.keys_full + step % 2, step / 2 % 2);
        order_before_fetch();
        pin(products);
        begin_products();
        SI_UNROLL
        for (uint32_t i = 0; i < kSize / 16; ++i) {
            start_shared_product(products, left + i * 2 * kMostBlockQueries, right + i * 2 * kKeys);
        }
        end_products();
        wait_for_products<0>();
        pin(products);
        if (lane_index() == 0) arrive(shared_.keys_free + step % 2);
    }

    SI_DEVICE_FN void add_values(uint32_t step, const uint32_t (&weights)[kSheets][4],
                                 float (&sums)[kSize / 8][4]) const {
        const uint64_t values = plain_operand(shared_.values[step % 2], 8 * 16, kPieceBytes);
        wait_for_fetch(shared_.values_full + step % 2, step / 2 % 2);
        pin(sums);
        begin_products();
        SI_UNROLL
        for (uint32_t sheet = 0; sheet < kSheets; ++sheet) {
            start_product<true>(sums, weights[sheet], values + sheet * kHalfBytes / 16);
        }
        end_products();
        wait_for_products<0>();
        pin(sums);
        if (lane_index() == 0) arrive(shared_.values_free + step % 2);
    }

    const WideAttentionArgs& args_;
    const Attention& attention_;
    const Span& span_;
    WarpgroupAttentionShared& shared_;
    uint32_t group_, first_query_;
    KeySteps<kKeys> steps_;
};

template <uint32_t kSize, si_kv_type kType = SI_KV_F16>
SI_DEVICE_FN void run_warpgroup_attention(const WideAttentionArgs& args) {
    let_next_kernel_start();
    const WarpgroupAttention<kSize, kType> block(args);
    block.init_barriers();
    sync_block();
    wait_for_inputs(args.header);
    if (uniform_warp_index() < kWarpgroupThreads / kLanes) {
        shrink_registers<kType == SI_KV_Q8 ? 88 : 40>();
        block.produce();
    } else {
        grow_registers<kType == SI_KV_Q8 ? 208 : 232>();
        block.consume();
    }
}

SI_KERNEL(warpgroup_attention_128, WideAttentionArgs, 3 * kWarpgroupThreads, 1) {
    run_warpgroup_attention<128>(args);
}
SI_KERNEL(warpgroup_attention_256, WideAttentionArgs, 3 * kWarpgroupThreads, 1) {
    run_warpgroup_attention<256>(args);
}
SI_KERNEL(warpgroup_attention_q8_128, WideAttentionArgs, 3 * kWarpgroupThreads, 1) {
    run_warpgroup_attention<128, SI_KV_Q8>(args);
}
SI_KERNEL(warpgroup_attention_q8_256, WideAttentionArgs, 3 * kWarpgroupThreads, 1) {
    run_warpgroup_attention<256, SI_KV_Q8>(args);
}

}  // namespace sparkinfer::gpu
