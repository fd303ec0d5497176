#include "files.h"

#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <system_error>

namespace cli {
namespace {

// A link to a file stands for that file, unless it is a descriptor's, as /dev/stdout is.
std::string resolved(const std::string& path) {
    std::error_code failure;
    const bool follows = !path.starts_with("/dev/") && !path.starts_with("/proc/") &&
                         std::filesystem::is_symlink(path, failure) &&
                         std::filesystem::is_regular_file(path, failure);
    return follows ? std::filesystem::canonical(path).string() : path;
}

std::string path_to_write(const std::string& path) {
    struct stat status {};
    const bool special = lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
    return special ? path : path + "." + std::to_string(getpid()) + ".partial";
}

std::string from_utf16(std::string bytes, const std::string& path) {
    std::string text(bytes.size() * 2, '\0');
    char* in = bytes.data();
    char* out = text.data();
    size_t in_left = bytes.size();
    size_t out_left = text.size();
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (reinterpret_cast<intptr_t>(converter) != -1) {
        iconv(converter, &in, &in_left, &out, &out_left);
        iconv_close(converter);
    }
    if (in_left != 0)
        throw std::runtime_error("cannot read " + path + " as UTF-16: save it as UTF-8");
    text.resize(text.size() - out_left);
    return text;
}

}  // namespace

File::File(std::string path, const char* mode)
    : path_(std::move(path)), stream_(std::fopen(path_.c_str(), mode), std::fclose) {
    if (!stream_) fail("open");
}

size_t File::read(char* buffer, size_t capacity) {
    const size_t count = std::fread(buffer, 1, capacity, stream_.get());
    if (std::ferror(stream_.get())) fail("read");
    return count;
}

void File::write(std::string_view bytes) {
    if (std::fwrite(bytes.data(), 1, bytes.size(), stream_.get()) != bytes.size()) fail("write");
}

void File::flush() {
    if (std::fflush(stream_.get()) != 0) fail("write");
}

void File::sync() {
    flush();
    // Some file systems cannot, and say so with EINVAL.
    if (fsync(descriptor()) != 0 && errno != EINVAL) fail("write");
}

void File::fail(const char* action) const {
    const int code = errno;
    throw std::system_error(code, std::generic_category(),
                            std::string("cannot ") + action + " " + path_);
}

ReplacingFile::ReplacingFile(const std::string& path)
    : path_(resolved(path)), written_path_(path_to_write(path_)), file_(written_path_, "wb") {}

ReplacingFile::~ReplacingFile() {
    if (written_path_ != path_) std::remove(written_path_.c_str());
}

void ReplacingFile::commit() {
    file_.flush();
    if (written_path_ != path_ && std::rename(written_path_.c_str(), path_.c_str()) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
    }
}

bool ReplacingFile::is_terminal() const {
    return isatty(file_.descriptor()) != 0;
}

std::string read_bytes(const std::string& path) {
    File file(path == "-" ? "/dev/stdin" : path, "rb");
    std::string bytes;
    char buffer[1 << 16];
    while (const size_t count = file.read(buffer, sizeof buffer)) bytes.append(buffer, count);
    return bytes;
}

std::string read_text(const std::string& path) {
    std::string bytes = read_bytes(path);
    if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
        bytes = from_utf16(std::move(bytes), path);
    }
    std::string text;
    for (size_t i = bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0; i < bytes.size();
         ++i) {
        if (bytes[i] != '\r' || bytes[i + 1] != '\n') text += bytes[i];
    }
    return text;
}

std::optional<std::string> read_text_if_given(const std::optional<std::string>& path) {
    return path ? std::optional(read_text(*path)) : std::nullopt;
}

std::vector<int32_t> read_token_ids(const std::string& path) {
    constexpr const char* kSeparators = " \t\r\n,[]";
    constexpr size_t kLongestQuote = 24;
    const std::string text = read_text(path);
    std::vector<int32_t> ids;
    for (size_t start = text.find_first_not_of(kSeparators); start != std::string::npos;) {
        const size_t end = std::min(text.find_first_of(kSeparators, start), text.size());
        int32_t id = 0;
        const auto [stop, error] = std::from_chars(&text[start], &text[end], id);
        if (error != std::errc() || stop != &text[end] || id < 0) {
            const auto line = 1 + std::count(text.data(), &text[start], '\n');
            throw std::runtime_error(
                path + ", line " + std::to_string(line) +
                ": not a token id: " + text.substr(start, std::min(end - start, kLongestQuote)));
        }
        ids.push_back(id);
        start = text.find_first_not_of(kSeparators, end);
    }
    if (ids.empty()) throw std::runtime_error(path + " holds no token ids");
    return ids;
}

}  // namespace cli
