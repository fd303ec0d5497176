// The hub's list of a repository's files.
#pragma once

#include <string>
#include <vector>

#include "hub/http.h"

namespace cli::hub {

// `id` is "owner/repo". Throws HubUnavailable unless the hub gives the whole list.
std::vector<std::string> list_files(HttpClient& http, const std::string& id,
                                    const std::string& revision);

}  // namespace cli::hub
