#include "hub/repository.h"

#include <sys/file.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <set>

#include "console.h"
#include "files.h"
#include "hub/listing.h"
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

fs::path folder_of(const std::string& id) {
    std::string name = "models--" + id;
    return cache_folder() / name.replace(name.find('/'), 1, "--");
}

std::string commit_in(const fs::path& reference) {
    std::string commit;
    std::ifstream(reference) >> commit;
    return is_hex(commit, 40) ? commit : "";
}

bool has_size(const fs::path& path, uint64_t size) {
    std::error_code absent;
    return fs::file_size(path, absent) == size;
}

}  // namespace

std::string remembered_commit(const Reference& wanted) {
    if (is_hex(wanted.revision, 40)) return wanted.revision;
    return commit_in(folder_of(wanted.repository) / "refs" / wanted.revision);
}

std::vector<std::string> cached_commits(const Reference& wanted) {
    const fs::path folder = folder_of(wanted.repository);
    std::error_code absent;
    std::set<std::string> named;
    for (const auto& entry : fs::recursive_directory_iterator(folder / "refs", absent)) {
        named.insert(commit_in(entry));
    }
    std::vector<std::string> commits;
    for (const auto& entry : fs::directory_iterator(folder / "snapshots", absent)) {
        const std::string commit = entry.path().filename();
        if (is_hex(commit, 40) && !named.contains(commit)) commits.push_back(commit);
    }
    std::ranges::sort(commits, std::greater{}, [&](const std::string& commit) {
        return fs::last_write_time(folder / "snapshots" / commit, absent);
    });
    if (wanted.revision != "main") commits.clear();
    if (const std::string latest = remembered_commit(wanted); !latest.empty()) {
        commits.insert(commits.begin(), latest);
    }
    return commits;
}

Repository::Repository(Reference wanted, HttpClient& http)
    : wanted_(std::move(wanted)),
      http_(&http),
      folder_(folder_of(id())),
      commit_(is_hex(wanted_.revision, 40) ? wanted_.revision : "") {}

Repository::Repository(Reference wanted, std::string commit)
    : wanted_(std::move(wanted)), folder_(folder_of(id())), commit_(std::move(commit)) {}

std::string Repository::revision() const {
    if (!commit_.empty()) return commit_;
    std::string escaped;
    for (const char letter : wanted_.revision) {
        escaped += letter == '/' ? "%2F" : std::string(1, letter);
    }
    return escaped;
}

void Repository::remember_commit() const {
    if (commit_ == remembered_commit(wanted_)) return;
    const fs::path path = folder_ / "refs" / wanted_.revision;
    fs::create_directories(path.parent_path());
    ReplacingFile file(path);
    file.write(commit_);
    file.commit();
}

std::optional<RemoteFile> Repository::look_up(const std::string& name) {
    const auto absence_mark = [&] { return folder_ / ".no_exist" / commit_ / name; };
    if (http_ == nullptr || (!commit_.empty() && fs::exists(absence_mark()))) return std::nullopt;
    const auto url = [&] {
        return endpoint() + "/" + id() + "/resolve/" + revision() + "/" + escape_path(name);
    };
    FileHeaders headers;
    const Response response =
        http_->head(url(), [&](const Response& hop) { return headers.add(hop); });
    if (commit_.empty() && is_hex(headers.commit, 40)) commit_ = headers.commit;
    const std::string error_code = response.header("x-error-code");
    // A mirror's plain 404 may only mean that it lacks the file for now, so it leaves no mark.
    if (response.status == 404 && error_code.empty()) return std::nullopt;
    if (response.status == 404 && error_code == "EntryNotFound") {
        // The mark only saves a request, so a read-only cache can do without.
        std::error_code ignored;
        if (!commit_.empty()) {
            fs::create_directories(absence_mark().parent_path(), ignored);
            const std::ofstream mark(absence_mark());
        }
        return std::nullopt;
    }
    if (response.status >= 400) {
        throw HubUnavailable(
            format("%s answered HTTP %ld for %s: check the name and revision; a private or gated "
                   "model needs HF_TOKEN from an account with access",
                   endpoint().c_str(), response.status, id().c_str()));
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
    if (has_size(path, remote.size)) return;
    const fs::path blob = blob_of(remote);
    fs::create_directories(blob.parent_path());
    if (!has_size(blob, remote.size)) download(*http_, remote, blob);
    link(blob, path);
}

bool Repository::is_cached(const std::string& name) const {
    check_name(name);
    return !commit_.empty() && fs::exists(snapshot() / name);
}

const std::optional<RemoteFile>& Repository::remote_file(const std::string& name) {
    const auto known = looked_up_.find(name);
    return known != looked_up_.end() ? known->second : looked_up_[name] = look_up(name);
}

bool Repository::has(const std::string& name) {
    return is_cached(name) || remote_file(name).has_value();
}

uint64_t Repository::bytes_to_download(const std::string& name) {
    if (is_cached(name)) return 0;
    const std::optional<RemoteFile>& remote = remote_file(name);
    if (!remote || has_size(snapshot() / name, remote->size)) return 0;
    return has_size(blob_of(*remote), remote->size) ? 0 : remote->size;
}

std::optional<fs::path> Repository::find(const std::string& name) {
    if (is_cached(name)) return snapshot() / name;
    const std::optional<RemoteFile>& remote = remote_file(name);
    if (!remote) return std::nullopt;
    if (!has_size(snapshot() / name, remote->size)) store(*remote);
    return snapshot() / name;
}

void Repository::fetch_start(const std::string& name, const fs::path& partial, uint64_t bytes) {
    if (const auto& remote = remote_file(name)) download_start(*http_, *remote, partial, bytes);
}

fs::path Repository::require(const std::string& name) {
    if (const std::optional<fs::path> path = find(name)) return *path;
    throw NotFound(id() + " has no file " + name);
}

std::vector<std::string> Repository::list() {
    if (http_ != nullptr) return list_files(*http_, id(), revision());
    std::vector<std::string> names;
    std::error_code absent;
    for (const auto& entry : fs::recursive_directory_iterator(snapshot(), absent)) {
        names.push_back(entry.path().lexically_relative(snapshot()));
    }
    return names;
}

}  // namespace cli::hub
