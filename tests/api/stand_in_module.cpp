// A backend module that needs no GPU: the CPU's table, claiming to be asynchronous, on one unusable
// and one small device.
#include "cpu_backend.h"

namespace {

si_backend make_table() {
    si_backend table = sparkinfer::cpu_backend();
    table.traits.asynchronous = 1;
    table.list_devices = [](si_device* devices, uint32_t, uint32_t* count, si_error*) {
        devices[0] = {"Stand-in", "", 16 << 20, 16 << 20, SI_DEVICE_DISCRETE, 0, 0, 0, 0};
        devices[1] = {
            "Old stand-in", "it is too old", 1 << 30, 1 << 30, SI_DEVICE_DISCRETE, 0, 0, 0, 0};
        *count = 2;
        return SI_OK;
    };
    return table;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const si_backend* sparkinfer_backend(
    uint32_t version) {
    static const si_backend table = make_table();
    return version == SI_BACKEND_VERSION ? &table : nullptr;
}
