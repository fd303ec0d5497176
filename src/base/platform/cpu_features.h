// What this process may use of the host: instruction sets, cores and memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>

namespace sparkinfer {

bool cpu_has_avx2();      // with FMA and F16C
bool cpu_has_avx_vnni();  // AVX2, and VNNI on its vectors
bool cpu_has_avx512();    // AVX2, and F, BW, VL and VNNI
bool cpu_has_amx();       // the above, and tiles of 8-bit integers
bool cpu_has_neon_dot();

// Linux lets a process use AMX only after this. It is for good, and enlarges the signal frames of
// threads that do; it fails if some thread's alternate signal stack is too small for that.
std::error_code request_amx();

std::string cpu_name();

// The physical cores in the affinity mask, or fewer under a control group's quota. Two threads of
// one core share its vector units and its path to memory, so they count once.
uint32_t usable_cores();

// A count of threads as the config has it.
inline uint32_t threads_or_cores(uint32_t threads) {
    return threads != 0 ? threads : usable_cores();
}

struct HostMemory {
    uint64_t total_bytes = 0, available_bytes = 0;
    uint64_t installed_bytes = 0;  // whatever the control group allows
};
HostMemory host_memory();

// The tightest limits of this process's control group (version 1 or 2) and of its ancestors.
struct GroupLimits {
    std::optional<uint32_t> cores;
    std::optional<uint64_t> memory_bytes, available_bytes;
};
GroupLimits group_limits(const std::filesystem::path& root = "/");

}  // namespace sparkinfer
