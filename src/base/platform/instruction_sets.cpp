// The instruction sets of cpu_features.h. The tests of emulated kernels link their own instead.
#include "platform/cpu_features.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <cerrno>

namespace sparkinfer {

bool cpu_has_avx2() {
#if defined(__x86_64__)
    __builtin_cpu_init();
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
    return f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
    return false;
#endif
}

bool cpu_has_avx_vnni() {
#if defined(__x86_64__)
    constexpr unsigned kVnni = 1U << 4;
    unsigned eax = 0;
    unsigned unused = 0;
    return cpu_has_avx2() && __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) != 0 &&
           (eax & kVnni) != 0;
#else
    return false;
#endif
}

bool cpu_has_avx512() {
#if defined(__x86_64__)
    return cpu_has_avx2() && __builtin_cpu_supports("avx512f") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vnni");
#else
    return false;
#endif
}

bool cpu_has_amx() {
#if defined(__x86_64__)
    constexpr unsigned kTileAndInt8 = 3U << 24;
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    return cpu_has_avx512() && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 &&
           (edx & kTileAndInt8) == kTileAndInt8;
#else
    return false;
#endif
}

std::error_code request_amx() {
#if defined(__x86_64__)
    // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which headers before Linux 5.16 lack.
    constexpr long kRequestPermission = 0x1023, kTileData = 18;
    if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0) return {};
    return {errno, std::generic_category()};
#else
    return std::make_error_code(std::errc::not_supported);
#endif
}

bool cpu_has_neon_dot() {
#if defined(__aarch64__)
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
    return false;
#endif
}

}  // namespace sparkinfer
