// The CPU backend, which is linked into the core library.
#pragma once

#include <vector>

#include "device.h"

namespace sparkinfer {

const si_backend& cpu_backend();

// By weight, whether a model would make no copy of lasting data.
std::vector<bool> cpu_reads_in_place(const si_model_desc& desc);

}  // namespace sparkinfer
