// Files by UTF-8 path. Failures throw Error(SI_IO) with the path and the system's reason.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace sparkinfer {

// A whole regular file, mapped read-only. The bytes keep their address when the object moves.
class MappedFile {
public:
    explicit MappedFile(std::string path);
    MappedFile(MappedFile&& other) noexcept;
    MappedFile& operator=(MappedFile&& other) noexcept;
    MappedFile(const MappedFile&) = delete;
    MappedFile& operator=(const MappedFile&) = delete;
    ~MappedFile();

    [[nodiscard]] const std::string& path() const { return path_; }
    [[nodiscard]] std::span<const uint8_t> bytes() const { return bytes_; }

private:
    std::string path_;
    std::span<const uint8_t> bytes_;
};

std::string read_file(const std::string& path);

// Both follow symbolic links, and are false for a path that does not exist.
bool is_file(const std::string& path);
bool is_directory(const std::string& path);

std::string join_path(std::string_view directory, std::string_view name);
// The last component, ignoring trailing separators.
std::string file_name(std::string_view path);

}  // namespace sparkinfer
