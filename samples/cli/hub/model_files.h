// Which files of a repository make up a model.
#pragma once

#include <string>

namespace cli::hub {

inline bool is_reference(const std::string& model) {
    return model.starts_with("hf:");
}

// The local path for "hf:owner/repo[/file]", after downloading what the cache lacks.
std::string fetch_model(const std::string& reference, bool vocabulary_only);

}  // namespace cli::hub
