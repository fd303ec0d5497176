// An engine on one of the tiny models, whose weights are random.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "runtime/engine.h"

namespace sparkinfer {

constexpr uint32_t kTinyVocabulary = 512;

inline Settings tiny_settings() {
    Settings settings;
    settings.backend = BackendKind::kCpu;
    settings.threads = 1;
    settings.context_length = 256;
    return settings;
}

inline std::shared_ptr<Engine> tiny_engine(const std::string& name, const si_backend& table,
                                           const Settings& settings = tiny_settings(),
                                           const Engine::Wrap& wrap = {}) {
    Device device = choose_device(settings);
    device.table = &table;
    return std::make_shared<Engine>(ModelSource(TINY_MODELS + name + ".gguf").describe(),
                                    with_other_devices(device, settings), settings, DraftWeights{},
                                    nullptr, wrap);
}

inline std::vector<int32_t> random_tokens(size_t count, uint32_t seed) {
    std::mt19937 random(seed);
    std::vector<int32_t> tokens(count);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random() % kTinyVocabulary);
    return tokens;
}

}  // namespace sparkinfer
