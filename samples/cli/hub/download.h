#pragma once

#include <filesystem>
#include <string>

#include "hub/http.h"

namespace cli::hub {

struct RemoteFile {
    std::string name;
    std::string url;
    std::string hash;  // in hex: SHA-256 of a large file, or Git's SHA-1 of a small one
    uint64_t size = 0;
};

// Continues `target`.incomplete, which becomes `target` only with the right size and hash.
// The caller holds the file's lock.
void download(HttpClient& http, const RemoteFile& remote, const std::filesystem::path& target);

// Extends `partial` to the file's first `bytes` bytes, which no hash covers.
void download_start(HttpClient& http, const RemoteFile& remote,
                    const std::filesystem::path& partial, uint64_t bytes);

}  // namespace cli::hub
