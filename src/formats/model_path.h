// The names that stand for a model file on this machine.
#pragma once

#include <string>

namespace sparkinfer {

// The GGUF file for "ollama:name[:tag]", or for a folder whose only model is a GGUF file. Any other
// name is a path already, and comes back as it is.
std::string locate_model(const std::string& name);

}  // namespace sparkinfer
