// Tells models apart by what they compute with, whatever their path. Chat files store the result,
// so docs/chat-files.md fixes the method.
#pragma once

#include <cstdint>
#include <span>

#include "models/model.h"

namespace sparkinfer {

// A model's fingerprint is the sum of the first for the model and the second for each weight.
uint64_t fingerprint_settings(const ModelDescription& model);
// Reads a small weight whole, and samples a large one.
uint64_t fingerprint_weight(const si_weight& weight, std::span<const uint8_t> bytes);

}  // namespace sparkinfer
