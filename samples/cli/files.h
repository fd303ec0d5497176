// Reading the files that users write, and writing files that are whole or absent.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cli {

// An open file. Every failure is an exception that names it.
class File {
public:
    File(std::string path, const char* mode);

    // Returns the count read, which is 0 at the end.
    size_t read(char* buffer, size_t capacity);
    void write(std::string_view bytes);
    void flush();
    // Waits for the disk too.
    void sync();
    int descriptor() const { return fileno(stream_.get()); }

private:
    [[noreturn]] void fail(const char* action) const;

    std::string path_;
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream_;
};

// Takes the place of `path` on commit; until then the old file, if any, stays as it was.
// A pipe, a device or a link is written directly.
class ReplacingFile {
public:
    explicit ReplacingFile(const std::string& path);
    ~ReplacingFile();
    ReplacingFile(const ReplacingFile&) = delete;
    ReplacingFile& operator=(const ReplacingFile&) = delete;

    void write(std::string_view bytes) { file_.write(bytes); }
    void commit();
    bool is_terminal() const;

private:
    std::string path_;
    std::string written_path_;
    File file_;
};

// In these, the path "-" is standard input.
std::string read_bytes(const std::string& path);
// UTF-8 with LF line ends, from UTF-8 or from UTF-16 with a byte order mark.
std::string read_text(const std::string& path);
std::optional<std::string> read_text_if_given(const std::optional<std::string>& path);
// Ids between spaces, commas or line ends, or in a JSON array.
std::vector<int32_t> read_token_ids(const std::string& path);

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

}  // namespace cli
