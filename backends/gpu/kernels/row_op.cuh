// The general row op: output = scale * function(input) * factor + addend. Rows may have any width,
// and so any alignment. The grid is runs of columns by rows.
#pragma once

#include "gpu/kernels/maths.cuh"

namespace sparkinfer::gpu {

SI_DEVICE_FN float row_function(const RowOpArgs& args, float x) {
    switch (args.function) {
        case SI_FUNCTION_NONE: break;
        case SI_FUNCTION_SOFT_CAP: return soft_limit(x, args.limit);
        case SI_FUNCTION_GELU: return x * sigmoid(gelu_logit(x));
    }
    return x;
}

SI_KERNEL(row_op, RowOpArgs, kElementThreads, 1) {
    let_next_kernel_start();
    wait_for_inputs(args.header);
    const uint32_t row = block_index().y;
    SI_UNROLL
    for (uint32_t first = 0; first < kRowOpColumns; first += kElementThreads) {
        const uint32_t column = block_index().x * kRowOpColumns + first + thread_index();
        if (column >= args.input.width) return;
        const auto load = [&](const Vectors& from) {
            return load_result(from.at<float>(row) + column);
        };
        float value = args.scale * row_function(args, load(args.input));
        if (args.factor.data != nullptr) value *= load(args.factor);
        if (args.addend.data != nullptr) value += load(args.addend);
        args.output.at<float>(row)[column] = value;
    }
}

}  // namespace sparkinfer::gpu
