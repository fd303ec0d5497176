// Runs every op of a backend against the portable CPU kernels, which are the specification.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "backend.h"

namespace sparkinfer::conformance {

struct Target {
    const si_backend* backend = nullptr;
    uint32_t device = 0;
    si_kernels kernels = SI_KERNELS_BEST;
    uint32_t threads = 0;  // 0: the backend chooses
    const char* cache_directory = nullptr;
};

struct Result {
    std::string name;  // "matmul/Q4_K/narrow"
    bool passed = false;
    std::string detail;  // the first mismatch, or the share of the tolerance that was used
};

struct Totals {
    uint32_t passed = 0, failed = 0;
};

// Runs the cases whose names contain `filter`. An error from the backend fails its case alone.
// Before them, `notice` hears the backend's kernel notice if it has one.
Totals run(const Target& target, std::string_view filter,
           const std::function<void(const Result&)>& report,
           const std::function<void(const char*)>& notice = {});

}  // namespace sparkinfer::conformance
