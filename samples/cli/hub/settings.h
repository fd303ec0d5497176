// What the environment says about the Hugging Face hub, read as its own clients read it.
#pragma once

#include <filesystem>
#include <string>

namespace cli::hub {

// Empty if the variable is not set.
std::string environment(const char* name);

std::string endpoint();  // without a final slash
std::filesystem::path cache_folder();
std::string access_token();  // empty if there is none
bool offline();
long stall_seconds();  // how long a transfer may stand still

}  // namespace cli::hub
