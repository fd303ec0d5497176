// Files by UTF-8 path. Failures throw Error(SI_IO) with the path and the system's reason.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sparkinfer {

class Descriptor {
public:
    // Takes the result of a call that opened `path`, and fails if that did.
    Descriptor(int number, const char* action, const std::string& path);
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor();

    [[nodiscard]] int number() const { return number_; }

private:
    int number_;
};

// Equal for all the names of one regular file.
using FileIdentity = std::pair<uint64_t, uint64_t>;

struct FileStatus {
    using Time = std::pair<int64_t, int64_t>;  // seconds and nanoseconds

    FileIdentity identity;
    uint64_t size = 0, links = 0;
    Time modified;
    Time changed;  // its contents, its names or its attributes
};

// A regular file, open for reading.
class InputFile {
public:
    explicit InputFile(std::string path);

    [[nodiscard]] const std::string& path() const { return path_; }
    [[nodiscard]] int descriptor() const { return descriptor_.number(); }
    [[nodiscard]] uint64_t size() const { return size_; }
    // Returns the count read, which is short only at the file's end.
    [[nodiscard]] size_t read_at(uint64_t offset, std::span<std::byte> target) const;
    // As it is now.
    [[nodiscard]] FileStatus status() const;
    // All of a file that is not empty, read-only. The mapping outlives this object.
    [[nodiscard]] std::shared_ptr<const uint8_t> map() const;

private:
    std::string path_;
    Descriptor descriptor_;
    uint64_t size_ = 0;
};

// A new file that takes the place of `path` on commit; until then the old one stays as it was.
// It keeps the old one's owner and permissions, or else is its owner's alone. Symbolic links are
// followed, even to a file that does not exist yet. Where the file system allows, the new file has
// no name until it is whole, so a process that is killed leaves nothing behind.
class ReplacingFile {
public:
    explicit ReplacingFile(std::string path);
    ReplacingFile(const ReplacingFile&) = delete;
    ReplacingFile& operator=(const ReplacingFile&) = delete;
    ~ReplacingFile();

    void write_at(uint64_t offset, std::span<const std::byte> bytes);
    void commit();

private:
    int create();
    void copy_owner_and_mode() const;
    void link_into_folder();

    std::string path_;       // as it was given, for errors
    std::string target_;     // with links resolved
    std::string temporary_;  // the new file's name while that is not the target's, or empty
    Descriptor descriptor_;
};

std::string read_file(const std::string& path);

// These follow symbolic links, and are empty or false for a path that does not exist.
std::optional<FileIdentity> identify_file(const std::string& path);
bool is_file(const std::string& path);
bool is_directory(const std::string& path);

// The names in a folder, sorted, without "." and "..".
std::vector<std::string> list_directory(const std::string& path);

std::string join_path(std::string_view directory, std::string_view name);
// The last component, ignoring trailing separators.
std::string file_name(std::string_view path);

}  // namespace sparkinfer
