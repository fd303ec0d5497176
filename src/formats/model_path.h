// The names that stand for a model file on this machine.
#pragma once

#include <string>

namespace sparkinfer {

// The GGUF file for a folder whose only model is one. Any other path comes back as it is. It fails
// if there is nothing to open.
std::string locate_model(const std::string& name);

}  // namespace sparkinfer
