// Reads what the settings' drafter computes with, and checks it against the target.
#pragma once

#include <variant>

#include "models/drafter.h"
#include "runtime/settings.h"

namespace sparkinfer {

// Nothing for n-gram lookup or for no drafter, a smaller model, or one that reads the target's
// taps.
using DraftWeights = std::variant<std::monostate, ModelDescription, DrafterDescription>;

// Null for a drafter with no weights.
const ModelDescription* model_of(const DraftWeights& weights);

// Fails, naming the mismatch, if the drafter does not fit. Gives `target` the taps that it reads.
DraftWeights read_drafter(const Settings& settings, const ModelSource& target_source,
                          ModelDescription& target);

}  // namespace sparkinfer
