// The kernels around a pass's ops, and where a row finds its token.
#pragma once

#include "gpu/kernels/wave.cuh"

namespace sparkinfer::gpu {

SI_DEVICE_FN int32_t* sequence_tokens(uint8_t* sequence) {
    return reinterpret_cast<int32_t*>(sequence + sizeof(SequenceHeader));
}

SI_DEVICE_FN int32_t& row_token(const Span& span, uint32_t row) {
    return sequence_tokens(span.sequence)[span.position + row - span.first_row];
}

// Stores the pass, and its tokens in their sequences. It arrives as an argument, which is quicker
// than a copy from the host.
SI_KERNEL(begin_pass, BeginPassArgs, kElementThreads, 1) {
    for (uint32_t word = thread_index(); word < sizeof(Pass) / sizeof(uint2);
         word += kElementThreads) {
        element<uint2>(args.header.pass, word) = element<uint2>(&args.pass, word);
    }
    for (uint32_t row = thread_index(); row < args.rows; row += kElementThreads) {
        const Span& span = args.pass.spans[args.wide != 0 ? 0 : row];
        int32_t token = args.wide != 0 ? row_token(span, row) : args.tokens[row];
        if (token == SI_TOKEN_SAMPLED) {
            token = reinterpret_cast<const SequenceHeader*>(span.sequence)->sampled;
        } else if (token <= SI_TOKEN_IN_REGISTER(0)) {
            token = args.registers[SI_TOKEN_IN_REGISTER(token)];
        }
        // A pass may be queued before its caller has seen that an earlier one gave no token.
        if (token < 0) token = 0;
        row_token(span, row) = token;
        if (args.row_tokens != nullptr) args.row_tokens[row] = token;
    }
}

// to = from, a thread per value. The grid is rows by runs of columns.
SI_KERNEL(copy_rows, CopyRowsArgs, kElementThreads, 1) {
    const uint32_t column = block_index().y * kElementThreads + thread_index();
    if (column >= args.width) return;
    const auto place = [&](const RowRing& ring) {
        return ring.data + uint64_t{(ring.first + block_index().x) % ring.rows} * args.width +
               column;
    };
    *place(args.to) = args.from.data != nullptr ? *place(args.from) : 0;
}

// Closes a profiled pass.
SI_KERNEL(stamp, StampArgs, kLanes, 1) {
    wait_for_inputs(args.header);
}

}  // namespace sparkinfer::gpu
