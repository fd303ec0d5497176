// Runs every op of a backend against the portable CPU kernels, which are the specification.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "device.h"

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

// Says, from its name, whether a case is to run.
using Filter = std::function<bool(const std::string& name)>;

inline Filter names_containing(std::string text) {
    return [text = std::move(text)](const std::string& name) {
        return name.find(text) != std::string::npos;
    };
}

// Runs the cases that the filter takes. An error from the backend fails its case alone.
// Before them, `notice` hears the backend's kernel notice if it has one.
Totals run(const Target& target, const Filter& filter,
           const std::function<void(const Result&)>& report,
           const std::function<void(const char*)>& notice = {});

}  // namespace sparkinfer::conformance
