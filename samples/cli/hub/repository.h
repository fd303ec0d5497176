// One model repository, seen through the cache that Hugging Face's clients share:
//   models--OWNER--REPO/blobs/HASH                the contents
//   models--OWNER--REPO/snapshots/COMMIT/NAME     a link to a blob
//   models--OWNER--REPO/.no_exist/COMMIT/NAME     marks a file that the commit lacks
//   models--OWNER--REPO/refs/REVISION             the commit that a branch or tag stood for
//   .locks/models--OWNER--REPO/HASH.lock          held while a blob is written
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hub/download.h"
#include "hub/http.h"
#include "hub/names.h"

namespace cli::hub {

class Repository {
public:
    // The revision as the hub has it now.
    Repository(Reference wanted, HttpClient& http);
    // One commit, for which the cache alone answers.
    Repository(Reference wanted, std::string commit);

    // Whether the file exists. It is not downloaded.
    bool has(const std::string& name);
    // The bytes that `find` would download; 0 if the cache has the file, or there is none.
    uint64_t bytes_to_download(const std::string& name);
    // The file's path in the cache, downloaded if need be; nothing if there is no such file.
    std::optional<std::filesystem::path> find(const std::string& name);
    // The same, for a file that must exist.
    std::filesystem::path require(const std::string& name);
    // Extends `partial`, which is outside the cache, to the first `bytes` of a file to download.
    void fetch_start(const std::string& name, const std::filesystem::path& partial, uint64_t bytes);
    // Every file's name.
    std::vector<std::string> list();
    // Makes this commit the one that offline runs try first. Call it once all its files are there.
    void remember_commit() const;

    // As "owner/repo".
    const std::string& id() const { return wanted_.repository; }
    // Empty until an answer of the hub has given it.
    const std::string& commit() const { return commit_; }

private:
    bool is_cached(const std::string& name) const;
    const std::optional<RemoteFile>& remote_file(const std::string& name);
    std::optional<RemoteFile> look_up(const std::string& name);
    // As a part of a URL.
    std::string revision() const;
    std::filesystem::path snapshot() const { return folder_ / "snapshots" / commit_; }
    std::filesystem::path blob_of(const RemoteFile& remote) const {
        return folder_ / "blobs" / remote.hash;
    }
    void store(const RemoteFile& remote);

    Reference wanted_;
    HttpClient* http_ = nullptr;
    std::filesystem::path folder_;
    std::string commit_;
    std::map<std::string, std::optional<RemoteFile>> looked_up_;
};

// The commit that the cache takes for the revision; empty if there is none.
std::string remembered_commit(const Reference& wanted);
// That commit. For main, the cache's others follow from new to old, but for other branches'.
std::vector<std::string> cached_commits(const Reference& wanted);

}  // namespace cli::hub
