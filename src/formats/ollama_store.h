// Ollama's store of models: manifests/HOST/NAMESPACE/MODEL/TAG lists a model's files by their
// digests, and blobs/sha256-DIGEST holds each of them.
#pragma once

#include <string>

namespace sparkinfer {

// The GGUF file of "[[host/]namespace/]model[:tag]", which `ollama list` shows. The store is where
// OLLAMA_MODELS says, or else the user's own or that of Ollama's system service.
std::string locate_ollama_model(const std::string& name);

}  // namespace sparkinfer
