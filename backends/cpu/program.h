// A model's plans with their kernels chosen and their memory laid out; nothing large is allocated.
#pragma once

#include <memory>
#include <vector>

#include "cpu/kernel_choice.h"
#include "cpu/steps/step.h"

namespace sparkinfer::cpu {

struct CompiledPlan {
    const si_plan* plan;
    ValueLayout values;
    size_t value_offset;  // plans share no values, since a narrow pass may interrupt a wide one
    std::vector<std::unique_ptr<Step>> steps;  // one per op
};

enum class Purpose { kMeasure, kRun };

struct Program {
    Program(const si_model_desc& description, Purpose purpose);

    [[nodiscard]] si_memory memory() const;
    // If the weight's data is lasting.
    [[nodiscard]] bool reads_in_place(uint32_t weight) const;
    [[nodiscard]] const char* path_declined(uint64_t path) const;

    si_model_desc desc;
    KernelChoice choice;
    const Kernels& kernels;
    uint32_t workers;
    StateSpec state;
    std::vector<bool> interleaved;  // by weight
    size_t interleaved_bytes = 0;
    std::vector<CompiledPlan> plans;
    size_t value_bytes = 0;
    // The most that any step needs: they run one at a time.
    size_t shared_bytes = 0, worker_bytes = 0;
};

}  // namespace sparkinfer::cpu
