// The quick test of a card's matrix instructions, whose layouts come from documents alone.
#pragma once

#include <string>

#include "gpu/driver.h"

namespace sparkinfer::gpu {

// Empty if each kind of matrix call gives the known answers; otherwise which does not.
std::string matrix_fault(Driver& driver);

}  // namespace sparkinfer::gpu
