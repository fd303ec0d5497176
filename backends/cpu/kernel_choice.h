// Which kernel set serves a model.
#pragma once

#include <string>

#include "cpu/kernels.h"

namespace sparkinfer::cpu {

struct KernelChoice {
    Kernels kernels;
    std::string notice;  // why a faster set that the CPU has is not used, or empty
};

// A set that is asked for by name and cannot serve is an error. Only the best one may use AMX.
KernelChoice choose_kernels(si_kernels wanted, bool with_amx);

}  // namespace sparkinfer::cpu
