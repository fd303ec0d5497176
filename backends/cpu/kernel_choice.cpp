#include "cpu/kernel_choice.h"

#include "cpu/known_answers.h"
#include "platform/cpu_features.h"
#include "platform/error.h"

namespace sparkinfer::cpu {
namespace {

// Empty if the set passes. A set is checked once in a process.
template <const Kernels& (*Set)()>
const std::string& objection_to() {
    static const std::string objection = check_known_answers(Set());
    return objection;
}

KernelChoice instead(const Kernels& kernels, const std::string& objection) {
    return {kernels, concat(objection, ", so the ", kernels.name, " kernels serve instead")};
}

#ifdef SPARKINFER_X86_KERNELS
const Kernels& amx_kernels() {
    static const Kernels kernels = [] {
        Kernels set = avx512::kernels();
        set.name = "amx";
        set.uses_amx = true;
        return set;
    }();
    return kernels;
}

template <const Kernels& (*Set)()>
KernelChoice insist_on() {
    if (const std::string& objection = objection_to<Set>(); !objection.empty())
        fail(SI_UNSUPPORTED, objection);
    return {Set(), {}};
}

KernelChoice choose_with_avx512(bool with_amx) {
    if (const std::string& objection = objection_to<avx512::kernels>(); !objection.empty()) {
        return instead(avx2::kernels(), objection);
    }
    if (!with_amx || !cpu_has_amx()) return {avx512::kernels(), {}};
    if (const std::error_code refusal = request_amx()) {
        return instead(avx512::kernels(),
                       concat("the system refused the use of AMX (", refusal.message(), ')'));
    }
    const std::string& objection = objection_to<amx_kernels>();
    return objection.empty() ? KernelChoice{amx_kernels(), {}}
                             : instead(avx512::kernels(), objection);
}
#endif

KernelChoice choose_best([[maybe_unused]] bool with_amx) {
#if defined(SPARKINFER_X86_KERNELS)
    if (cpu_has_avx512()) return choose_with_avx512(with_amx);
    if (cpu_has_avx_vnni()) {
        const std::string& objection = objection_to<avx_vnni::kernels>();
        return objection.empty() ? KernelChoice{avx_vnni::kernels(), {}}
                                 : instead(avx2::kernels(), objection);
    }
    if (cpu_has_avx2()) return {avx2::kernels(), {}};
#elif defined(SPARKINFER_ARM_KERNELS)
    if (cpu_has_neon_dot()) {
        const std::string& objection = objection_to<neon::kernels>();
        return objection.empty() ? KernelChoice{neon::kernels(), {}}
                                 : instead(portable_kernels(), objection);
    }
#endif
    return instead(portable_kernels(), "this CPU has neither AVX2 nor NEON's dot products");
}

}  // namespace

KernelChoice choose_kernels(si_kernels wanted, bool with_amx) {
    switch (wanted) {
        case SI_KERNELS_BEST: return choose_best(with_amx);
        case SI_KERNELS_PORTABLE: return {portable_kernels(), {}};
        case SI_KERNELS_AVX2:
#ifdef SPARKINFER_X86_KERNELS
            if (cpu_has_avx2()) return {avx2::kernels(), {}};
#endif
            fail(SI_UNSUPPORTED, "the avx2 kernels need a CPU with AVX2, FMA and F16C");
        case SI_KERNELS_AVX_VNNI:
#ifdef SPARKINFER_X86_KERNELS
            if (cpu_has_avx_vnni()) return insist_on<avx_vnni::kernels>();
#endif
            fail(SI_UNSUPPORTED, "the avx_vnni kernels need a CPU with AVX2 and AVX-VNNI");
        case SI_KERNELS_AVX512:
#ifdef SPARKINFER_X86_KERNELS
            if (cpu_has_avx512()) return insist_on<avx512::kernels>();
#endif
            fail(SI_UNSUPPORTED, "the avx512 kernels need a CPU with AVX-512 F, BW, VL and VNNI");
    }
    fail(SI_INVALID_ARGUMENT, "unknown kernel set ", static_cast<int>(wanted));
}

}  // namespace sparkinfer::cpu
