// The one export of the Vulkan module.
#include "vulkan/model.h"

extern "C" __attribute__((visibility("default"))) const si_backend* sparkinfer_backend(
    uint32_t version) {
    static constexpr si_backend kTable =
        sparkinfer::make_backend_table<sparkinfer::vulkan::Model>();
    return version == SI_BACKEND_VERSION ? &kTable : nullptr;
}
