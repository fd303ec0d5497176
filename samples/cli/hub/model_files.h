// Which files of a repository make up a model.
#pragma once

#include <string>
#include <vector>

namespace cli::hub {

inline bool is_reference(const std::string& model) {
    return model.starts_with("hf:");
}

// All the parts of NAME-00002-of-00003.gguf, or the file alone if it is not split.
std::vector<std::string> gguf_parts(const std::string& name);

// The local path for "hf:owner/repo[/file]", after downloading what the cache lacks.
std::string fetch_model(const std::string& reference, bool vocabulary_only);

}  // namespace cli::hub
