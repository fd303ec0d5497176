#include "cpu/program.h"

#include <algorithm>

#include "common/pass_rules.h"
#include "formats/blocks.h"
#include "platform/cpu_features.h"
#include "platform/error.h"

namespace sparkinfer::cpu {
namespace {

const Kernels& choose_kernels(si_kernels choice) {
#ifdef SPARKINFER_X86_KERNELS
    const auto wanted = [&](si_kernels set) { return choice == set || choice == SI_KERNELS_BEST; };
    if (wanted(SI_KERNELS_AVX512) && cpu_has_avx512()) return avx512::kernels();
    if (wanted(SI_KERNELS_AVX2) && cpu_has_avx2()) return avx2::kernels();
#endif
    switch (choice) {
        case SI_KERNELS_BEST:
        case SI_KERNELS_PORTABLE: return portable_kernels();
        case SI_KERNELS_AVX2:
            fail(SI_UNSUPPORTED, "the avx2 kernels need a CPU with AVX2, FMA and F16C");
        case SI_KERNELS_AVX512:
            fail(SI_UNSUPPORTED, "the avx512 kernels need a CPU with AVX-512 F, BW, VL and VNNI");
    }
    fail(SI_INVALID_ARGUMENT, "unknown kernel set ", static_cast<int>(choice));
}

}  // namespace

Program::Program(const si_model_desc& description)
    : desc(description),
      kernels(choose_kernels(desc.kernels)),
      workers(desc.threads != 0 ? desc.threads : usable_cores()),
      state(desc) {
    if (desc.device != 0) fail(SI_INVALID_ARGUMENT, "there is no CPU device ", desc.device);
    for (const si_plan& each : std::span(desc.plans, desc.plan_count)) {
        CompiledPlan compiled{&each, ValueLayout(each, kernels), value_bytes, {}};
        value_bytes += compiled.values.bytes();
        for (uint32_t op = 0; op < each.op_count; ++op) {
            const uint32_t rows = op < each.head_begin
                                      ? each.max_rows
                                      : std::min<uint32_t>(each.max_rows, SI_NARROW_ROWS);
            auto step = compile_step({desc, each, kernels, state, each.ops[op], rows});
            shared_bytes = std::max(shared_bytes, step->shared.bytes);
            worker_bytes = std::max(worker_bytes, step->per_worker.bytes);
            compiled.steps.push_back(std::move(step));
        }
        plans.push_back(std::move(compiled));
    }
}

si_memory Program::memory() const {
    si_memory memory{0, value_bytes + shared_bytes + workers * worker_bytes, state.sequence_bytes(),
                     state.exported_bytes(SI_STATE_RECURRENT, 0), 0};
    for (uint32_t i = 0; i < desc.weight_count; ++i) {
        if (!is_borrowed(desc, i)) memory.weight_bytes += weight_bytes(desc.weights[i]);
    }
    return memory;
}

const CompiledPlan& Program::plan(uint32_t index) const {
    if (index >= plans.size()) fail(SI_INVALID_ARGUMENT, "the model has no plan ", index);
    return plans[index];
}

const char* Program::path_declined(uint64_t path) const {
    switch (path) {
        case SI_PATH_EXACT_SHAPE_GATEUP:
            for (const CompiledPlan& compiled : plans) {
                for (const auto& step : compiled.steps) {
                    if (step->fixed_shape) return nullptr;
                }
            }
            return &kernels == &portable_kernels()
                       ? "the portable CPU kernels have no fixed-shape form"
                       : "the model has no quantised gate and up matrices of 17408 x 5120";
        case SI_PATH_MOE_DEVICE_TILEMAP: return "the CPU has no device to build a tile map on";
        case SI_PATH_PREFILL_FP4:
        case SI_PATH_PREFILL_INT8:
        case SI_PATH_PREFILL_FP8: return "the CPU has no tensor cores";
        default: return "the CPU backend does not know this path";
    }
}

}  // namespace sparkinfer::cpu
