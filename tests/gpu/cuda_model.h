// A model on a CUDA device or the emulator. The environment chooses:
//   SPARKINFER_TEST_MODEL    the model's path
//   SPARKINFER_TEST_MODULES  the CUDA module's folder (default: beside the library)
//   SPARKINFER_TEST_STEPS    decode steps in a replay, and in each context's reply (default 16)
#pragma once

#include <cstdlib>

#include "api/handles.h"
#include "skip.h"

// No thread changes the environment.
inline const char* setting(const char* name) {
    return std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
}

inline size_t step_count() {
    const char* steps = setting("SPARKINFER_TEST_STEPS");
    return steps != nullptr ? std::stoul(steps) : 16;
}

inline sparkinfer_config cuda_config() {
    sparkinfer_config config = tiny_config();
    config.backend = SPARKINFER_BACKEND_CUDA;
    config.threads = 0;
    config.context_length = kContext + static_cast<uint32_t>(step_count());
    config.module_directory = setting("SPARKINFER_TEST_MODULES");
    return config;
}

// Only a machine's own device may be absent.
inline bool lacks_device() {
    const sparkinfer_config config = cuda_config();
    if (config.module_directory != nullptr) return false;
    bool found = false;
    const sparkinfer_device_callback note = [](void* user, const sparkinfer_device_info* device) {
        if (device->backend == SPARKINFER_BACKEND_CUDA && device->available != 0) {
            *static_cast<bool*>(user) = true;
        }
    };
    must(sparkinfer_list_devices, &config, note, &found);
    if (!found) skip_because("there is no CUDA device");
    return !found;
}

inline Model load_on_gpu(uint64_t enable_paths, uint64_t disable_paths, uint32_t more_context = 0) {
    const char* path = setting("SPARKINFER_TEST_MODEL");
    REQUIRE_MESSAGE(path != nullptr, "set SPARKINFER_TEST_MODEL");
    sparkinfer_config config = cuda_config();
    config.context_length += more_context;
    config.enable_paths = enable_paths;
    config.disable_paths = disable_paths;
    sparkinfer_model* model = nullptr;
    must(sparkinfer_model_load, path, kNul, &config, &model);
    return {model, sparkinfer_model_free};
}
