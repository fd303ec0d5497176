// Asks the library whether it can run a model, before the weights are downloaded.
//
// Only the answer "unsupported" stops a download, by an exception with the library's words. Any
// other error may come from the weights' absence, or from a drafter's lack of its target, and the
// real load reports it if it remains.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "hub/repository.h"

namespace cli::hub {

// `folder` is in the cache, and has the model's configuration and tokenizer.
void check_folder(const Repository& repository, const std::filesystem::path& folder);

// `parts` are the files of one GGUF model, of which only the starts are downloaded.
void check_headers(Repository& repository, const std::vector<std::string>& parts);

}  // namespace cli::hub
