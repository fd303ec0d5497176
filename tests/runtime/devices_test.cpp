#include "runtime/devices.h"

#include <doctest/doctest.h>

namespace sparkinfer {
namespace {

Device gpu(BackendKind backend, si_device_kind kind, uint64_t free_bytes) {
    Device device;
    device.backend = backend;
    device.kind = kind;
    device.free_bytes = free_bytes;
    return device;
}

TEST_CASE("auto ranks GPUs by kind, then backend, then free memory") {
    std::vector<Device> worst_first = {gpu(BackendKind::kVulkan, SI_DEVICE_INTEGRATED, 90),
                                       gpu(BackendKind::kHip, SI_DEVICE_INTEGRATED, 80),
                                       gpu(BackendKind::kVulkan, SI_DEVICE_DISCRETE, 70),
                                       gpu(BackendKind::kCuda, SI_DEVICE_DISCRETE, 10),
                                       gpu(BackendKind::kCuda, SI_DEVICE_DISCRETE, 20)};
    worst_first.insert(worst_first.begin(), gpu(BackendKind::kVulkan, SI_DEVICE_SOFTWARE, 100));
    for (size_t best = worst_first.size() - 1; best > 0; --best) {
        CHECK(preferred_gpu(worst_first) == &worst_first[best]);
        worst_first[best].unusable = "too old";
    }
    CHECK(preferred_gpu(worst_first) == nullptr);
}

}  // namespace
}  // namespace sparkinfer
