// The dense and routed products of a narrow pass that has several rows. A batch kernel's number is
// the most vectors that it takes together.
#define SI_FAMILY batch_products

#include "gpu/kernels/batch_products.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(batch_products_8, BatchArgs, batch_threads(kCopyStages), 1) {
    run_batch_products<1>(args);
}

}  // namespace sparkinfer::gpu
