// Appends rope(rms(k, norm)) and v to the cache. A wide pass also stores rope(rms(q, norm)), for
// the attention that follows. A block takes a row, and a warp a head at a time.
#pragma once

#include "gpu/kernels/heads.cuh"

namespace sparkinfer::gpu {

// A block appends one row's keys and values, or zeros if it is not `real`. It waits for the
// kernel's inputs, and leaves the position's RoPE rotations in shared memory.
SI_DEVICE_FN void append_row(const Header& header, const Attention& attention, PageTable pages,
                             uint32_t row, uint32_t position, bool real) {
    float2* rotations = shared_at<float2>(0);
    if (thread_index() < attention.rope_size / 2) {
        rotations[thread_index()] = rope_rotation(attention, position, thread_index());
    }
    sync_block();
    wait_for_inputs(header);

    for (uint32_t i = warp_index(); i < 2 * attention.kv_heads; i += kAppendWarps) {
        const uint32_t kv_head = i / 2, half = i % 2;
        Head head{};
        if (real) {
            head.load(attention, (half == 0 ? attention.key : attention.value).at<float>(row) +
                                     kv_head * attention.head_size);
        }
        if (half == 0 && attention.key_norm != nullptr) {
            head.normalise(attention, attention.key_norm);
        }
        if (half == 0) head.rotate(attention, rotations);
        head.append(attention,
                    attention.cache.sheet(pages, kv_head, position / kSheetKeys) +
                        half * attention.cache.half_bytes,
                    position % kSheetKeys);
    }
}

// A drafter's context, in a pass of any width.
SI_KERNEL(append_context, AppendArgs, (kAppendWarps * kLanes), 2) {
    let_next_kernel_start();
    const uint32_t row = block_index().x;
    const Span& span = args.header.pass->spans[args.wide != 0 ? 0 : row];
    append_row(args.header, args.attention, span.pages, row, span.position + row - span.first_row,
               true);
}

// Rows past the pass's end, up to the end of their page, append zeros: a masked key
// still multiplies its value.
SI_KERNEL(append_cache, WideAttentionArgs, (kAppendWarps * kLanes), 2) {
    let_next_kernel_start();
    const Attention& attention = args.attention;
    const Span& span = args.header.pass->spans[0];
    const uint32_t row = block_index().x, position = span.position + row,
                   size = attention.head_size;
    if (position >= round_up(span.position + span.rows, SI_PAGE_TOKENS)) return;
    const bool real = row < span.rows;
    append_row(args.header, attention, span.pages, row, position, real);

    const float2* rotations = shared_at<float2>(0);
    const uint32_t group = attention.heads / attention.kv_heads;
    for (uint32_t i = kAppendWarps - 1 - warp_index(); real && i < attention.heads;
         i += kAppendWarps) {
        Head head;
        head.load(attention, query_head(attention, row, i));
        if (attention.query_norm != nullptr) head.normalise(attention, attention.query_norm);
        head.rotate(attention, rotations);
        const uint32_t query = row * group + i % group;
        uint8_t* sheet = args.queries + i / group * args.query_head_bytes +
                         uint64_t{query / kSheetKeys} * half_sheet_bytes(SI_KV_F16, size);
        head.store_halves(attention, sheet + query % kSheetKeys * 16, kSheetKeys);
    }
}

}  // namespace sparkinfer::gpu
