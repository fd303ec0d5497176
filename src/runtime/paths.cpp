#include "runtime/paths.h"

#include <bit>

#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr uint64_t kKnownPaths = (uint64_t{1} << kPathNames.size()) - 1;

}  // namespace

const char* path_name(uint64_t path) {
    if (!std::has_single_bit(path) || (path & kKnownPaths) == 0) return nullptr;
    return kPathNames[std::countr_zero(path)];
}

uint64_t resolve_paths(uint64_t enable, uint64_t disable) {
    if (const uint64_t unknown = (enable | disable) & ~kKnownPaths; unknown != 0) {
        fail(SI_INVALID_ARGUMENT, "unknown kernel path: bit ", std::countr_zero(unknown));
    }
    if (const uint64_t both = enable & disable; both != 0) {
        fail(SI_INVALID_ARGUMENT, "the kernel path ", kPathNames[std::countr_zero(both)],
             " is both enabled and disabled");
    }
    if ((enable & SI_PATH_PREFILL_INT8) != 0 && (enable & SI_PATH_PREFILL_FP8) != 0) {
        fail(SI_INVALID_ARGUMENT,
             "the kernel paths prefill_int8 and prefill_fp8 cannot both be enabled");
    }
    return (kDefaultPaths | enable) & ~disable;
}

}  // namespace sparkinfer
