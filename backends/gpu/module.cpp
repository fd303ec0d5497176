// The one export of a GPU module.
#include "gpu/model.h"

extern "C" __attribute__((visibility("default"))) const si_backend* sparkinfer_backend(
    uint32_t version) {
    static constexpr si_backend kTable = sparkinfer::make_backend_table<sparkinfer::gpu::Model>();
    return version == SI_BACKEND_VERSION ? &kTable : nullptr;
}
