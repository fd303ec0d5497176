// What the CPU backend's tests share.
#pragma once

#include "conformance/cases/mixers.h"
#include "conformance/compare.h"
#include "cpu_backend.h"
#include "platform/cpu_features.h"

namespace sparkinfer::conformance {

inline Target cpu_target(si_kernels kernels = SI_KERNELS_BEST, uint32_t threads = 2) {
    return {&cpu_backend(), 0, kernels, threads};
}

inline std::vector<si_kernels> vector_sets() {
    std::vector<si_kernels> sets;
    if (cpu_has_avx2()) sets.push_back(SI_KERNELS_AVX2);
    if (cpu_has_avx_vnni()) sets.push_back(SI_KERNELS_AVX_VNNI);
    if (cpu_has_avx512()) sets.push_back(SI_KERNELS_AVX512);
    return sets;
}

inline std::vector<si_kernels> all_sets() {
    std::vector<si_kernels> sets = vector_sets();
    sets.push_back(SI_KERNELS_PORTABLE);
    return sets;
}

// A head whose logits are its bias, plus next to nothing times `input`.
inline void add_fixed_head(Sketch& plan, int32_t input, uint32_t vocabulary, const Fill& bias) {
    plan.begin_head();
    const uint32_t width = plan.width(input);
    const int32_t normalised = plan.value(SI_VALUE_Q8, width);
    const int32_t norm = plan.vector("head norm", width, fill_between(1e-9F, 2e-9F));
    plan.add(SI_OP_NORM).norm = {input, norm, SI_NONE, normalised, 1e-6F};
    si_product product = plan.product("head", SI_TYPE_Q8_0, normalised, vocabulary);
    product.bias = plan.vector("head bias", vocabulary, bias);
    const int32_t logits = plan.value(SI_VALUE_F32, vocabulary);
    plan.add_matmul({{product, kNoProduct, SI_NONE, logits}});
    plan.add(SI_OP_SAMPLE).sample = {logits};
}

struct Stage {
    std::string name, kernel, reason;
    uint64_t bytes;
    double seconds;
};

inline void collect_stage(void* stages, const si_stage* stage) {
    static_cast<std::vector<Stage>*>(stages)->push_back(
        {stage->name, stage->kernel, stage->reason, stage->bytes, stage->seconds});
}

inline std::vector<Stage> narrow_stages(const Runner& runner) {
    std::vector<Stage> stages;
    runner.model().list_stages(kNarrowPlan, 1, collect_stage, &stages);
    return stages;
}

}  // namespace sparkinfer::conformance
