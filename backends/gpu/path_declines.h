// Why a model cannot use a kernel path. It is worked out at load, since asking has no way to fail.
#pragma once

#include <map>

#include "device.h"
#include "gpu/launch.h"

namespace sparkinfer::gpu {

class PathDeclines {
public:
    PathDeclines(const si_model_desc& desc, const Limits& limits);

    // Null if the path can serve.
    [[nodiscard]] const char* reason(uint64_t path) const;

private:
    std::map<uint64_t, const char*> reasons_;
};

}  // namespace sparkinfer::gpu
