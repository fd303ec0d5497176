// The kernels around a pass's ops, and where a row finds its token.
#pragma once

#include "gpu/kernels/wave.cuh"

namespace sparkinfer::gpu {

// The first of a span's or an output's tokens is the one last sampled.
SI_DEVICE_FN int32_t* tokens_by_position(int32_t* tokens) {
    return tokens + 1;
}

SI_DEVICE_FN int32_t& row_token(const Span& span, uint32_t row) {
    return tokens_by_position(span.tokens)[span.position + row - span.first_row];
}

// Stores the pass, and its tokens in their sequences. It arrives as an argument, which is quicker
// than a copy from the host.
SI_KERNEL(begin_pass, BeginPassArgs, kElementThreads, 1) {
    Pass& pass = *args.header.pass;
    const uint32_t count = lesser(kPassEntries, SI_NARROW_ROWS - args.first);
    const auto store = [&](auto* to, const auto* from) {
        for (uint32_t word = thread_index(); word < count * sizeof(*from) / sizeof(uint2);
             word += kElementThreads) {
            element<uint2>(to + args.first, word) = element<uint2>(from, word);
        }
    };
    store(pass.spans, args.spans);
    store(pass.outputs, args.outputs);
    if (thread_index() == 0) pass.sampled = args.sampled;
    const uint32_t end = args.wide != 0 ? args.rows : lesser(args.rows, args.first + count);
    for (uint32_t row = args.first + thread_index(); row < end; row += kElementThreads) {
        const Span& span = args.spans[args.wide != 0 ? 0 : row - args.first];
        int32_t token = args.wide != 0 ? row_token(span, row) : args.tokens[row - args.first];
        if (token == SI_TOKEN_SAMPLED) {
            token = span.tokens[0];
        } else if (token <= SI_TOKEN_IN_REGISTER(0)) {
            token = args.registers[SI_TOKEN_IN_REGISTER(token)];
        }
        // A pass may be queued before its caller has seen that an earlier one gave no token.
        if (token < 0) token = 0;
        row_token(span, row) = token;
        if (args.row_tokens != nullptr) args.row_tokens[row] = token;
    }
}

// Either side may be pinned host memory. It must not overlap the kernel before it.
SI_KERNEL(copy_words, CopyArgs, kElementThreads, 1) {
    const uint64_t first =
        (uint64_t{block_index().x} * kElementThreads + thread_index()) * kCopyThreadWords;
    const bool is_aligned =
        (reinterpret_cast<uint64_t>(args.to) | reinterpret_cast<uint64_t>(args.from)) % 16 == 0;
    if (is_aligned && first + kCopyThreadWords <= args.words) {
        element<uint4>(args.to + first, 0) = element<uint4>(args.from + first, 0);
        return;
    }
    for (uint64_t word = first; word < first + kCopyThreadWords && word < args.words; ++word) {
        args.to[word] = args.from[word];
    }
}

// Closes a profiled pass.
SI_KERNEL(stamp, StampArgs, kLanes, 1) {
    wait_for_inputs(args.header);
}

}  // namespace sparkinfer::gpu
