#include "hub/settings.h"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "files.h"

namespace cli::hub {
namespace {

namespace fs = std::filesystem;

fs::path user_home() {
    if (const std::string home = environment("HOME"); !home.empty()) return home;
    if (const passwd* user = getpwuid(getuid())) return user->pw_dir;
    throw std::runtime_error("there is no home folder for the model cache: set HF_HOME");
}

// The first of the variables that is set.
std::string first_of(std::initializer_list<const char*> names) {
    for (const char* name : names) {
        if (std::string value = environment(name); !value.empty()) return value;
    }
    return "";
}

fs::path path_from(std::initializer_list<const char*> names) {
    const std::string value = first_of(names);
    return value.starts_with("~/") ? user_home() / value.substr(2) : fs::path(value);
}

fs::path hub_home() {
    if (fs::path home = path_from({"HF_HOME"}); !home.empty()) return home;
    const fs::path cache = path_from({"XDG_CACHE_HOME"});
    return (cache.empty() ? user_home() / ".cache" : cache) / "huggingface";
}

bool is_true(const std::string& value) {
    return std::ranges::any_of(
        std::initializer_list{"1", "true", "yes", "on"},
        [&](const char* yes) { return strcasecmp(value.c_str(), yes) == 0; });
}

}  // namespace

std::string environment(const char* name) {
    const char* value = std::getenv(name);
    return value ? value : "";
}

std::string endpoint() {
    std::string url = environment("HF_ENDPOINT");
    while (url.ends_with('/')) url.pop_back();
    return url.empty() ? "https://huggingface.co" : url;
}

fs::path cache_folder() {
    const fs::path folder = path_from({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
    return folder.empty() ? hub_home() / "hub" : folder;
}

std::string access_token() {
    if (is_true(environment("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return "";
    std::string token = first_of({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
    if (token.empty()) {
        fs::path file = path_from({"HF_TOKEN_PATH"});
        if (file.empty()) file = hub_home() / "token";
        if (access(file.c_str(), R_OK) == 0) token = read_text(file);
    }
    std::erase_if(token, [](unsigned char c) { return c <= ' '; });
    return token;
}

long stall_seconds() {
    const long seconds = std::strtol(environment("HF_HUB_DOWNLOAD_TIMEOUT").c_str(), nullptr, 10);
    return seconds > 0 ? seconds : 30;
}

bool offline() {
    return is_true(first_of({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
}

}  // namespace cli::hub
