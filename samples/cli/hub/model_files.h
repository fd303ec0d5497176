// Which files of a repository make up a model.
#pragma once

#include <string>

namespace cli::hub {

// The local path for an "hf:" name or a URL on the hub, after downloading what the cache lacks.
std::string fetch_model(const std::string& reference, bool vocabulary_only);

}  // namespace cli::hub
