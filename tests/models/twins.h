// A tiny model with random weights, both as a Hugging Face folder and as the GGUF file that
// conversion would make of it. Tests change either before opening it.
#pragma once

#include <optional>

#include "formats/writers.h"
#include "models/model.h"
#include "platform/scratch.h"

namespace sparkinfer::testing {

struct TwinOptions {
    uint64_t width = 64, hidden = 96;
    bool biases = false;
    bool fused_experts = false;  // in the folder
    bool multimodal = false;
};

struct Twins {
    static constexpr uint64_t kVocabulary = 50, kLayers = 2;
    static constexpr uint64_t kHeads = 6, kKvHeads = 2, kHeadSize = 16;
    static constexpr uint64_t kExperts = 3, kExpertHidden = 32;
    static constexpr uint64_t kKeyHeads = 2, kValueHeads = 6, kStateSize = 8;

    explicit Twins(const std::string& architecture_name, const TwinOptions& twin_options = {});

    // Sets a GGUF key of the architecture.
    void set(const std::string& key, const std::string& value) {
        gguf.keys[architecture + "." + key] = value;
    }
    [[nodiscard]] ModelDescription from_gguf(std::optional<si_type> quantise = {}) const;
    [[nodiscard]] ModelDescription from_folder(std::optional<si_type> quantise = {}) const;

    std::string architecture;
    TwinOptions options;
    std::string class_name;
    std::map<std::string, std::string> config;  // values as JSON
    SafetensorsWriter safetensors;              // BF16
    GgufWriter gguf;                            // F32
    Scratch folder;
};

std::vector<float> values_of(const ModelDescription& model, int32_t weight);

}  // namespace sparkinfer::testing
