// output = residual + the sum of the parts, in order, for products that were cut along their
// columns. A thread per four outputs; the grid is runs of columns by rows by products.
#pragma once

#include "gpu/kernels/maths.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(add_parts, AddPartsArgs, kElementThreads, 1) {
    let_next_kernel_start();
    wait_for_inputs(args.header);
    const ProductParts& product = args.products[block_index().z];
    const uint32_t row = block_index().y, quad = block_index().x * kElementThreads + thread_index();
    if (4 * quad >= product.output.width) return;
    float4 sum{}, parts[kMostProductParts];
    if (product.residual.data != nullptr)
        sum = load_result(product.residual.at<float4>(row) + quad);
    SI_UNROLL
    for (uint32_t i = 0; i < kMostProductParts; ++i) {
        parts[i] = i < product.count
                       ? load_result(product.parts.at<float4>(i * grid_size().y + row) + quad)
                       : float4{};
    }
    SI_UNROLL
    for (const float4& part : parts) sum = sum + part;
    product.output.at<float4>(row)[quad] = sum;
}

}  // namespace sparkinfer::gpu
