// The CPU backend, which is linked into the core library.
#pragma once

#include "backend.h"

namespace sparkinfer {

const si_backend& cpu_backend();

}  // namespace sparkinfer
