// A model as applications see it: its tokenizer and, usually, its engine.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "runtime/engine.h"
#include "runtime/sampling_defaults.h"
#include "text/tokenizer.h"

namespace sparkinfer {

struct LoadedModel {
    std::string architecture;
    uint32_t vocabulary_size = 0;
    Tokenizer tokenizer;
    SamplingDefaults sampling;
    std::shared_ptr<Engine> engine;  // null if only the vocabulary was loaded
};

LoadedModel load_model(const std::string& path, const Settings& settings);

struct MemoryReport {
    BackendKind backend;
    uint32_t context_length, fitting_context;
    uint32_t hosted_layers, cpu_layers;
    uint64_t device_bytes, host_bytes;
    std::optional<Shortage> shortage;
};

// What load_model would do, from the files' headers alone.
MemoryReport plan_memory(const std::string& path, const Settings& settings);

// Fails if only the vocabulary was loaded.
const std::shared_ptr<Engine>& require_engine(const LoadedModel& model);

// A JSON object, with the kernels of a pass of `width` rows, or of the widest if that is narrower.
std::string describe_model(const LoadedModel& model, std::span<const char* const> capabilities,
                           uint32_t width);

}  // namespace sparkinfer
