// One model repository, seen through the cache that Hugging Face's clients share:
//   models--OWNER--REPO/blobs/HASH                the contents
//   models--OWNER--REPO/snapshots/COMMIT/NAME     a link to a blob
//   models--OWNER--REPO/.no_exist/COMMIT/NAME     marks a file that the commit lacks
//   models--OWNER--REPO/refs/main                 the latest commit
//   .locks/models--OWNER--REPO/HASH.lock          held while a blob is written
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hub/download.h"
#include "hub/http.h"

namespace cli::hub {

class Repository {
public:
    // `id` is "owner/repo". Without `http`, the cache alone answers.
    Repository(std::string id, HttpClient* http);

    // The file's path in the cache, downloaded if need be; nothing if there is no such file.
    std::optional<std::filesystem::path> find(const std::string& name);
    // The same, for a file that must exist.
    std::filesystem::path require(const std::string& name);
    // Every file's name; empty if the hub gives no list.
    std::vector<std::string> list();
    // Makes this commit the one that offline runs use. Call it once all its files are there.
    void remember_commit() const;

    const std::string& id() const { return id_; }

private:
    std::optional<RemoteFile> look_up(const std::string& name);
    std::filesystem::path snapshot() const { return folder_ / "snapshots" / commit_; }
    std::string remembered_commit() const;
    void store(const RemoteFile& remote);

    std::string id_;
    HttpClient* http_;
    std::filesystem::path folder_;
    std::string commit_;  // online, the hub's first answer gives it
};

struct NotFound : std::runtime_error {
    using std::runtime_error::runtime_error;
};

}  // namespace cli::hub
