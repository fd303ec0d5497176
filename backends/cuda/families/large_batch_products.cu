// The batch kernels for more vectors, which need more registers than AMD's blocks have.
#define SI_FAMILY large_batch_products

#include "gpu/kernels/batch_products.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(batch_products_16, BatchArgs, batch_threads(kCopyStages), 1) {
    run_batch_products<2>(args);
}
SI_KERNEL(batch_products_32, BatchArgs, batch_threads(kCopyStages), 1) {
    run_batch_products<4>(args);
}

}  // namespace sparkinfer::gpu
