// Prints, for the audit, the kernels that the host takes from an image and their arguments' sizes.
//   hip_kernel_list TARGET matrices|plain
#include <cstdio>
#include <nlohmann/json.hpp>

#include "hip/targets.h"

int main(int argc, char** argv) {
    using namespace sparkinfer::gpu;
    for (const AmdTarget& target : kAmdTargets) {
        if (argc != 3 || std::string_view(argv[1]) != target.name) continue;
        const Limits limits = amd_limits(target, 1, std::string_view(argv[2]) == "matrices");
        nlohmann::json sizes;
#define SI_SIZE(family, name, Args) \
    if (limits.has(Kernel::name)) sizes["si_" #name] = sizeof(Args);
        SI_KERNELS(SI_SIZE)
        std::puts(sizes.dump().c_str());
        return 0;
    }
    std::fputs("usage: hip_kernel_list TARGET matrices|plain\n", stderr);
    return 2;
}
