// A module's images. An image is the device code for one target, as one unit for each family.
#pragma once

#include "gpu/images.h"
#include "gpu/launch.h"

namespace sparkinfer::gpu {

inline std::string unit_name(std::string_view image, Family family) {
    return concat(image, '_', kFamilyNames[static_cast<size_t>(family)]);
}

inline bool has_image(std::string_view image) {
    return find_code(unit_name(image, Family::tokens)).has_value();
}

// Gives the function of each kernel that the limits allow, and null for the others. load(code)
// loads one unit, and find(unit, symbol) looks up a function in what `load` returned.
template <class Function, class Load, class Find>
auto load_image(std::string_view image, const Limits& limits, const Load& load, const Find& find) {
    std::array<Function, kKernelNames.size()> functions{};
    for (size_t index = 0; index < kFamilyNames.size(); ++index) {
        const auto family = static_cast<Family>(index);
        if (!limits.has(family)) continue;
        const auto unit = load(unpack_code(unit_name(image, family)));
        for (size_t i = 0; i < functions.size(); ++i) {
            if (family_of(static_cast<Kernel>(i)) != family) continue;
            functions[i] = find(unit, concat("si_", kKernelNames[i]).c_str());
        }
    }
    return functions;
}

}  // namespace sparkinfer::gpu
