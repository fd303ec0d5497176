#include "hub/repository.h"

#include <sys/file.h>

#include <charconv>
#include <fstream>
#include <nlohmann/json.hpp>

#include "console.h"
#include "files.h"
#include "hub/settings.h"

namespace cli::hub {
namespace {

namespace fs = std::filesystem;

// What the hub says becomes a path, so it is checked first.
bool is_hex(const std::string& text, size_t length) {
    return text.size() == length && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

void check_name(const std::string& name) {
    const std::string padded = "/" + name + "/";
    for (const char* part : {"//", "/./", "/../"}) {
        if (padded.find(part) != std::string::npos || name.find('\0') != std::string::npos) {
            throw std::runtime_error("'" + name + "' is not a file name inside a repository");
        }
    }
}

std::string hash_in(std::string etag) {
    if (etag.starts_with("W/")) etag.erase(0, 2);
    std::erase(etag, '"');
    return etag;
}

// Gathers a file's facts along a chain of redirects. The hub gives those of a large file itself,
// since the storage behind it has other tags.
struct FileHeaders {
    std::string commit;
    std::string etag;
    std::string size;

    bool add(const Response& response) {
        const auto fill = [&](std::string& field, const char* name) {
            if (field.empty()) field = response.header(name);
        };
        fill(commit, "x-repo-commit");
        fill(etag, "x-linked-etag");
        fill(size, "x-linked-size");
        if (response.status == 200) {
            fill(etag, "etag");
            fill(size, "content-length");
        }
        return !commit.empty() && !etag.empty() && !size.empty();
    }
};

File lock(const fs::path& path, const std::string& name) {
    fs::create_directories(path.parent_path());
    File file(path, "ab");
    if (flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        notice("waiting for another process that is downloading " + name);
        flock(file.descriptor(), LOCK_EX);
    }
    return file;
}

void link(const fs::path& blob, const fs::path& path) {
    fs::create_directories(path.parent_path());
    fs::remove(path);  // a link whose blob was deleted
    std::error_code no_links;
    fs::create_symlink(blob.lexically_relative(path.parent_path()), path, no_links);
    if (no_links) fs::rename(blob, path);
}

}  // namespace

Repository::Repository(std::string id, HttpClient* http) : id_(std::move(id)), http_(http) {
    std::string name = "models--" + id_;
    folder_ = cache_folder() / name.replace(name.find('/'), 1, "--");
    if (!http_) commit_ = remembered_commit();
}

std::string Repository::remembered_commit() const {
    std::string commit;
    std::ifstream(folder_ / "refs" / "main") >> commit;
    return is_hex(commit, 40) ? commit : "";
}

void Repository::remember_commit() const {
    if (commit_ == remembered_commit()) return;
    fs::create_directories(folder_ / "refs");
    ReplacingFile file(folder_ / "refs" / "main");
    file.write(commit_);
    file.commit();
}

std::optional<RemoteFile> Repository::look_up(const std::string& name) {
    const auto url = [&] {
        return endpoint() + "/" + id_ + "/resolve/" + (commit_.empty() ? "main" : commit_) + "/" +
               escape_path(name);
    };
    FileHeaders headers;
    const Response response =
        http_->head(url(), [&](const Response& hop) { return headers.add(hop); });
    if (commit_.empty() && is_hex(headers.commit, 40)) commit_ = headers.commit;
    if (response.status == 404 && response.header("x-error-code") != "RepoNotFound") {
        return std::nullopt;
    }
    if (response.status >= 400) {
        throw HubUnavailable(
            format("%s answered HTTP %ld for %s: check the name; a private or gated "
                   "model needs HF_TOKEN from an account with access",
                   endpoint().c_str(), response.status, id_.c_str()));
    }
    RemoteFile remote{name, url(), hash_in(headers.etag)};
    const std::string& size = headers.size;
    if (commit_.empty() || !(is_hex(remote.hash, 40) || is_hex(remote.hash, 64)) ||
        std::from_chars(size.data(), size.data() + size.size(), remote.size).ec != std::errc()) {
        throw HubUnavailable(endpoint() + " gave no commit, hash and size for " + name +
                             ", as a model hub does");
    }
    return remote;
}

void Repository::store(const RemoteFile& remote) {
    const fs::path locks = folder_.parent_path() / ".locks" / folder_.filename();
    const File held = lock(locks / (remote.hash + ".lock"), remote.name);
    const fs::path path = snapshot() / remote.name;
    std::error_code absent;
    if (fs::file_size(path, absent) == remote.size) return;
    const fs::path blob = folder_ / "blobs" / remote.hash;
    fs::create_directories(blob.parent_path());
    if (fs::file_size(blob, absent) != remote.size) download(*http_, remote, blob);
    link(blob, path);
}

std::optional<fs::path> Repository::find(const std::string& name) {
    check_name(name);
    const auto absence_mark = [&] { return folder_ / ".no_exist" / commit_ / name; };
    if (!commit_.empty() && fs::exists(snapshot() / name)) return snapshot() / name;
    if (!http_ || (!commit_.empty() && fs::exists(absence_mark()))) return std::nullopt;

    const std::optional<RemoteFile> remote = look_up(name);
    if (!remote) {
        // The mark only saves a request, so a read-only cache can do without.
        std::error_code ignored;
        if (!commit_.empty()) {
            fs::create_directories(absence_mark().parent_path(), ignored);
            const std::ofstream mark(absence_mark());
        }
        return std::nullopt;
    }
    std::error_code absent;
    if (fs::file_size(snapshot() / name, absent) != remote->size) store(*remote);
    return snapshot() / name;
}

fs::path Repository::require(const std::string& name) {
    if (const std::optional<fs::path> path = find(name)) return *path;
    throw NotFound(id_ + " has no file " + name);
}

std::vector<std::string> Repository::list() {
    std::vector<std::string> names;
    if (!http_) {
        if (commit_.empty() || !fs::exists(snapshot())) return names;
        for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot())) {
            names.push_back(entry.path().lexically_relative(snapshot()));
        }
        return names;
    }
    std::string body;
    http_->get(endpoint() + "/api/models/" + id_ + "/revision/main", 0,
               [&](const Response&, std::string_view bytes) { body += bytes; });
    const auto listing = nlohmann::json::parse(body, nullptr, false);
    if (!listing.contains("siblings")) return names;
    for (const auto& file : listing["siblings"]) names.push_back(file.value("rfilename", ""));
    return names;
}

}  // namespace cli::hub
