#include "platform/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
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

mode_t file_kind(const std::string& path) {
    struct stat status {};
    return !holds_nul(path) && stat(path.c_str(), &status) == 0 ? status.st_mode & S_IFMT : 0;
}

class Descriptor {
public:
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    explicit Descriptor(const std::string& path)
        : number_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
        if (number_ < 0) fail_system("open", path);
    }
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor() { close(number_); }

    [[nodiscard]] int number() const { return number_; }

private:
    int number_;
};

}  // namespace

MappedFile::MappedFile(std::string path) : path_(std::move(path)) {
    if (holds_nul(path_)) fail(SI_INVALID_ARGUMENT, "the path contains a NUL character");
    const Descriptor file(path_);
    struct stat status {};
    if (fstat(file.number(), &status) != 0) fail_system("examine", path_);
    if (!S_ISREG(status.st_mode)) {
        fail(SI_IO, "cannot read '", path_, "': it is ",
             S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
    }
    const auto size = static_cast<size_t>(status.st_size);
    if (size == 0) return;
    void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
    if (address == MAP_FAILED) fail_system("map", path_);
    bytes_ = {static_cast<const uint8_t*>(address), size};
}

MappedFile::MappedFile(MappedFile&& other) noexcept
    : path_(std::move(other.path_)), bytes_(std::exchange(other.bytes_, {})) {}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
    std::swap(path_, other.path_);
    std::swap(bytes_, other.bytes_);
    return *this;
}

MappedFile::~MappedFile() {
    if (!bytes_.empty()) munmap(const_cast<uint8_t*>(bytes_.data()), bytes_.size());
}

std::string read_file(const std::string& path) {
    const MappedFile file(path);
    return {file.bytes().begin(), file.bytes().end()};
}

bool is_file(const std::string& path) {
    return file_kind(path) == S_IFREG;
}

bool is_directory(const std::string& path) {
    return file_kind(path) == S_IFDIR;
}

std::string join_path(std::string_view directory, std::string_view name) {
    return concat(directory, directory.empty() || directory.ends_with('/') ? "" : "/", name);
}

std::string file_name(std::string_view path) {
    path = path.substr(0, path.find_last_not_of('/') + 1);
    return std::string(path.substr(path.rfind('/') + 1));
}

}  // namespace sparkinfer
