#include "platform/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <utility>

#include "platform/error.h"

namespace sparkinfer {
namespace {

[[noreturn]] void fail_system(const char* action, const std::string& path) {
    const int code = errno;
    fail(code == ENOMEM ? SI_OUT_OF_MEMORY : SI_IO, "cannot ", action, " '", path,
         "': ", std::generic_category().message(code));
}

// The system would stop reading the path there, and open another file.
bool holds_nul(const std::string& path) {
    return path.find('\0') != std::string::npos;
}

// All zeros for a path that does not exist.
struct stat status_of(const std::string& path) {
    struct stat status {};
    if (holds_nul(path) || stat(path.c_str(), &status) != 0) status = {};
    return status;
}

const char* system_path(const std::string& path) {
    if (holds_nul(path)) fail(SI_INVALID_ARGUMENT, "the path contains a NUL character");
    return path.c_str();
}

void require_regular(mode_t mode, const char* action, const std::string& path) {
    if (S_ISREG(mode)) return;
    fail(SI_IO, "cannot ", action, " '", path, "': it is ",
         S_ISDIR(mode) ? "a folder" : "not a regular file");
}

// With its last separator.
std::string folder_of(const std::string& path) {
    const size_t separator = path.rfind('/');
    return separator == std::string::npos ? "./" : path.substr(0, separator + 1);
}

// The name that a chain of dangling links ends in, which realpath does not give.
std::string end_of_links(std::string path) {
    constexpr int kMostLinks = 40;  // the system's own limit
    std::array<char, PATH_MAX> text{};
    for (int links = 0; links <= kMostLinks; ++links) {
        const ssize_t length = readlink(path.c_str(), text.data(), text.size());
        if (length <= 0) return path;
        const std::string_view next(text.data(), static_cast<size_t>(length));
        path = concat(next.starts_with('/') ? "" : folder_of(path), next);
    }
    errno = ELOOP;
    fail_system("write", path);
}

// Renaming would also replace a link, a device or a read-only file, which writing would not.
std::string resolve_writable(const std::string& path) {
    struct stat status {};
    if (stat(system_path(path), &status) != 0) {
        if (errno != ENOENT || path.empty()) fail_system("write", path);
        return end_of_links(path);
    }
    require_regular(status.st_mode, "write", path);
    std::array<char, PATH_MAX> resolved{};
    if (access(path.c_str(), W_OK) != 0 || realpath(path.c_str(), resolved.data()) == nullptr) {
        fail_system("write", path);
    }
    return resolved.data();
}

constexpr const char* kTemporaryPrefix = ".sparkinfer-";
// Without privileges, a file that has no name can be given one only through this folder.
constexpr const char* kOwnDescriptors = "/proc/thread-self/fd/";

}  // namespace

Descriptor::Descriptor(int number, const char* action, const std::string& path) : number_(number) {
    if (number_ < 0) fail_system(action, path);
}

Descriptor::~Descriptor() {
    close(number_);
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(std::string path)
    : path_(std::move(path)),
      descriptor_(open(system_path(path_), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "open", path_) {
    struct stat status {};
    if (fstat(descriptor(), &status) != 0) fail_system("examine", path_);
    require_regular(status.st_mode, "read", path_);
    size_ = static_cast<uint64_t>(status.st_size);
}

size_t InputFile::read_at(uint64_t offset, std::span<std::byte> target) const {
    size_t done = 0;
    while (done < target.size()) {
        const ssize_t count = pread(descriptor(), &target[done], target.size() - done,
                                    static_cast<off_t>(offset + done));
        if (count == 0) break;
        if (count < 0 && errno != EINTR) fail_system("read", path_);
        if (count > 0) done += static_cast<size_t>(count);
    }
    return done;
}

FileStatus InputFile::status() const {
    struct stat now {};
    if (fstat(descriptor(), &now) != 0) fail_system("examine", path_);
    return {.identity = {now.st_dev, now.st_ino},
            .size = static_cast<uint64_t>(now.st_size),
            .links = now.st_nlink,
            .modified = {now.st_mtim.tv_sec, now.st_mtim.tv_nsec},
            .changed = {now.st_ctim.tv_sec, now.st_ctim.tv_nsec}};
}

std::shared_ptr<const uint8_t> InputFile::map() const {
    void* start = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor(), 0);
    if (start == MAP_FAILED) fail_system("map", path_);
    return {static_cast<uint8_t*>(start), [size = size_](uint8_t* pages) { munmap(pages, size); }};
}

ReplacingFile::ReplacingFile(std::string path)
    : path_(std::move(path)),
      target_(resolve_writable(path_)),
      descriptor_(create(), "write", path_) {}

int ReplacingFile::create() {
    const std::string folder = folder_of(target_);
    if (access(kOwnDescriptors, X_OK) == 0) {
        const int unnamed =
            open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR);
        // These two mean that the file system, or the kernel, has no files without names.
        if (unnamed >= 0 || (errno != EOPNOTSUPP && errno != EISDIR)) return unnamed;
    }
    temporary_ = concat(folder, kTemporaryPrefix, "XXXXXX");
    return mkostemp(temporary_.data(), O_CLOEXEC);
}

ReplacingFile::~ReplacingFile() {
    if (!temporary_.empty()) unlink(temporary_.c_str());
}

void ReplacingFile::write_at(uint64_t offset, std::span<const std::byte> bytes) {
    for (size_t done = 0; done < bytes.size();) {
        const ssize_t count = pwrite(descriptor_.number(), &bytes[done], bytes.size() - done,
                                     static_cast<off_t>(offset + done));
        if (count < 0 && errno != EINTR) fail_system("write", path_);
        if (count > 0) done += static_cast<size_t>(count);
    }
}

void ReplacingFile::copy_owner_and_mode() const {
    const struct stat old = status_of(target_);
    if (!S_ISREG(old.st_mode)) return;
    const int file = descriptor_.number();
    struct stat created {};
    if (fstat(file, &created) != 0) fail_system("write", path_);
    mode_t mode = old.st_mode & ACCESSPERMS;
    if (created.st_gid != old.st_gid && fchown(file, created.st_uid, old.st_gid) != 0) {
        // The file now has another group, which must get no more rights than everyone has.
        mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
    }
    fchmod(file, mode);  // some file systems have no permissions
    if (created.st_uid != old.st_uid && fchown(file, old.st_uid, static_cast<gid_t>(-1)) != 0) {
        fail_system("keep the owner of", path_);
    }
}

// A link cannot replace a file, so in that case the new one gets a temporary name first.
void ReplacingFile::link_into_folder() {
    const std::string source = concat(kOwnDescriptors, descriptor_.number());
    const auto link_as = [&](const std::string& name) {
        return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
    };
    if (link_as(target_)) return;
    if (errno != EEXIST) fail_system("write", path_);
    // No other file in the folder has this one's inode number, so the name is free.
    std::string name = concat(folder_of(target_), kTemporaryPrefix, status_of(source).st_ino);
    if (!link_as(name)) fail_system("write", path_);
    temporary_ = std::move(name);
}

void ReplacingFile::commit() {
    const std::string folder = folder_of(target_);
    copy_owner_and_mode();
    if (fsync(descriptor_.number()) != 0) fail_system("write", path_);
    if (temporary_.empty()) link_into_folder();
    if (!temporary_.empty() && rename(temporary_.c_str(), target_.c_str()) != 0) {
        fail_system("write", path_);
    }
    temporary_.clear();
    // Some file systems cannot flush a folder, which loses no data.
    const int entries = open(folder.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY);
    if (entries >= 0) fsync(Descriptor(entries, "open", folder).number());
}

std::string read_file(const std::string& path) {
    const InputFile file(path);
    std::string bytes(file.size(), '\0');
    bytes.resize(file.read_at(0, std::as_writable_bytes(std::span(bytes))));
    return bytes;
}

std::optional<FileIdentity> identify_file(const std::string& path) {
    const struct stat status = status_of(path);
    if (!S_ISREG(status.st_mode)) return {};
    return FileIdentity{status.st_dev, status.st_ino};
}

bool is_file(const std::string& path) {
    return S_ISREG(status_of(path).st_mode);
}

bool is_directory(const std::string& path) {
    return S_ISDIR(status_of(path).st_mode);
}

std::vector<std::string> list_directory(const std::string& path) {
    const auto close_folder = [](DIR* folder) { closedir(folder); };
    const std::unique_ptr<DIR, decltype(close_folder)> folder(opendir(path.c_str()));
    if (!folder) fail_system("list", path);
    std::vector<std::string> names;
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream
    while (const dirent* entry = readdir(folder.get())) {
        const std::string_view name = entry->d_name;
        if (name != "." && name != "..") names.emplace_back(name);
    }
    std::ranges::sort(names);
    return names;
}

std::string join_path(std::string_view directory, std::string_view name) {
    return concat(directory, directory.empty() || directory.ends_with('/') ? "" : "/", name);
}

std::string file_name(std::string_view path) {
    path = path.substr(0, path.find_last_not_of('/') + 1);
    return std::string(path.substr(path.rfind('/') + 1));
}

}  // namespace sparkinfer
