#include "cpu/program.h"

#include <algorithm>

#include "blocks/blocks.h"
#include "common/plan_facts.h"
#include "platform/cpu_features.h"
#include "platform/error.h"

namespace sparkinfer::cpu {
namespace {

// Asking for AMX changes the whole process, so it waits for a model that can use it.
bool wants_amx(const si_model_desc& desc, Purpose purpose) {
    return purpose == Purpose::kRun && longest_run(desc) > SI_RUN_ROWS;
}

// A model above this size may have been mapped because it does not fit, and must not be copied.
uint64_t most_interleaved_bytes(const Kernels& kernels) {
    return kernels.strip_rows != 0 ? host_memory().total_bytes / 2 : 0;
}

}  // namespace

Program::Program(const si_model_desc& description, Purpose purpose)
    : desc(description),
      choice(choose_kernels(desc.kernels, wants_amx(desc, purpose))),
      kernels(choice.kernels),
      workers(threads_or_cores(desc.threads)),
      state(desc, SI_STATE_BY_HEAD),
      interleaved(choose_interleaved(desc, most_interleaved_bytes(kernels))) {
    if (desc.device != 0) fail(SI_INVALID_ARGUMENT, "there is no CPU device ", desc.device);
    for (uint32_t i = 0; i < desc.weight_count; ++i) {
        if (interleaved[i]) interleaved_bytes += weight_bytes(desc.weights[i]);
    }
    for (const si_plan& each : std::span(desc.plans, desc.plan_count)) {
        CompiledPlan compiled{&each, ValueLayout(each, kernels), value_bytes, {}};
        value_bytes += compiled.values.bytes();
        for (uint32_t op = 0; op < each.op_count; ++op) {
            const uint32_t rows = most_rows(each, each.ops[op]);
            auto step = compile_step({desc, each, kernels, state, interleaved, each.ops[op], rows});
            shared_bytes = std::max(shared_bytes, step->shared.bytes);
            worker_bytes = std::max(worker_bytes, step->per_worker.bytes);
            compiled.steps.push_back(std::move(step));
        }
        plans.push_back(std::move(compiled));
    }
}

bool Program::reads_in_place(uint32_t weight) const {
    // Vectors are read as floats, which an even address need not suit.
    return !interleaved[weight] && desc.weights[weight].role != SI_WEIGHT_VECTOR;
}

si_memory Program::memory() const {
    si_memory memory{0, value_bytes + shared_bytes + workers * worker_bytes, 0};
    for (uint32_t i = 0; i < desc.weight_count; ++i) {
        if (!is_borrowed(desc, i)) memory.weight_bytes += weight_bytes(desc.weights[i]);
    }
    return memory;
}

const char* Program::path_declined(uint64_t path) const {
    switch (path) {
        case SI_PATH_EXACT_SHAPE_GATEUP:
            for (const CompiledPlan& compiled : plans) {
                for (const auto& step : compiled.steps) {
                    if (step->fixed_shape) return nullptr;
                }
            }
            return "the kernel set has no fixed-shape form for these weights";
        case SI_PATH_MOE_DEVICE_TILEMAP: return "the CPU has no device to build a tile map on";
        case SI_PATH_PREFILL_FP4:
        case SI_PATH_PREFILL_INT8:
        case SI_PATH_PREFILL_FP8: return "the CPU has no tensor cores";
        default: return "the CPU backend does not know this path";
    }
}

}  // namespace sparkinfer::cpu
