// Ollama's store of models: manifests/HOST/NAMESPACE/MODEL/TAG lists a model's files by their
// digests, and blobs/sha256-DIGEST holds each of them.
#pragma once

#include <string>
#include <string_view>

namespace sparkinfer {

// The GGUF file of "ollama:[[host/]namespace/]model[:tag]". Any other name comes back as it is. If
// `store` is empty, the stores are the one under `home` and that of Ollama's system service.
std::string resolve_ollama_name(const std::string& name, std::string_view store,
                                std::string_view home);

// What to add to the error for a missing file whose name may have been meant for Ollama's store.
// Empty for other names.
std::string ollama_name_hint(const std::string& name);

}  // namespace sparkinfer
