// What this process may use of the host: instruction sets, cores and memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace sparkinfer {

bool cpu_has_avx2();    // with FMA and F16C
bool cpu_has_avx512();  // the above, and F, BW, VL and VNNI

std::string cpu_name();

// The physical cores in the affinity mask, or fewer under a control group's quota. Two threads of
// one core share its vector units and its path to memory, so they count once.
uint32_t usable_cores();

struct HostMemory {
    uint64_t total_bytes = 0, available_bytes = 0;
};
HostMemory host_memory();

// The tightest limits of this process's control group (version 1 or 2) and of its ancestors.
struct GroupLimits {
    std::optional<uint32_t> cores;
    std::optional<uint64_t> memory_bytes, available_bytes;
};
GroupLimits group_limits(const std::filesystem::path& root = "/");

}  // namespace sparkinfer
