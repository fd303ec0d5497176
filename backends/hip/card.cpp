#include "hip/card.h"

#include "gpu/units.h"

namespace sparkinfer::hip {

Card::Card(const Api& api, uint32_t index) : api_(api), index_(static_cast<int>(index)) {
    api.check(api.hipGetDevicePropertiesR0600(&properties_, index_), "describing the device");
}

const gpu::AmdTarget& Card::target() const {
    const std::string_view with_features = properties_.target;
    const std::string_view name = with_features.substr(0, with_features.find(':'));
    std::string others;
    for (const gpu::AmdTarget& target : gpu::kAmdTargets) {
        if (!gpu::has_image(image_name(target, true)) &&
            !gpu::has_image(image_name(target, false))) {
            continue;
        }
        if (name != target.name) {
            others += concat(others.empty() ? "" : ", ", target.name);
            continue;
        }
        if (properties_.wave_lanes != static_cast<int>(target.wave_lanes) ||
            properties_.block_shared_bytes < target.shared_bytes) {
            fail(SI_DEVICE, "the kernels for ", name, " need waves of ", target.wave_lanes, " and ",
                 target.shared_bytes, " bytes of shared memory, but AMD's runtime offers ",
                 properties_.wave_lanes, " and ", properties_.block_shared_bytes);
        }
        return target;
    }
    fail(SI_DEVICE, "this module has no kernels for ", name, ", only for ", others);
}

std::string image_name(const gpu::AmdTarget& target, bool matrices) {
    return concat(target.name, matrices ? "" : "_plain");
}

}  // namespace sparkinfer::hip
