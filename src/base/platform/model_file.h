// A file of a model, read by position. Failures throw Error(SI_IO), and so does a file that
// changes.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "platform/file.h"

namespace sparkinfer {

// It holds its file open, so that a rename or a deletion does no harm. Such files take at most a
// quarter of the process's descriptors, and any further ones open their path for each read.
class ModelFile {
public:
    explicit ModelFile(std::string path);

    [[nodiscard]] const std::string& path() const { return path_; }
    [[nodiscard]] uint64_t size() const { return opened_.size; }

    // Fills `target` with bytes that the file had when it was opened. Thread-safe.
    void read(uint64_t offset, std::span<uint8_t> target) const;
    // The whole file, which nothing then guards against changes.
    [[nodiscard]] std::shared_ptr<const uint8_t> map() const;
    // Gives up the descriptor, and fails if the file has changed since it was opened.
    void close();

private:
    [[nodiscard]] std::shared_ptr<const InputFile> input() const;
    void require_same_contents(const FileStatus& now) const;
    [[noreturn]] void fail_changed() const;

    std::string path_;
    FileStatus opened_;
    std::shared_ptr<const InputFile> held_;
};

using ModelFiles = std::vector<std::shared_ptr<ModelFile>>;

struct FilePlace {
    const ModelFile* file = nullptr;
    uint64_t offset = 0;

    [[nodiscard]] FilePlace operator+(uint64_t bytes) const { return {file, offset + bytes}; }
    void operator+=(uint64_t bytes) { offset += bytes; }
    bool operator==(const FilePlace&) const = default;

    void read(std::span<uint8_t> target) const { file->read(offset, target); }
};

// Serves many small reads from a few larger ones.
class FileWindow {
public:
    explicit FileWindow(uint64_t least_bytes) : least_bytes_(least_bytes) {}

    // The result is valid until the next call.
    const uint8_t* at(FilePlace place, uint64_t size);

private:
    uint64_t least_bytes_;
    FilePlace start_;
    std::vector<uint8_t> bytes_;
};

}  // namespace sparkinfer
