#include "platform/model_file.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "platform/error.h"

namespace sparkinfer {
namespace {

std::atomic<uint64_t> open_files = 0;

struct CountedFile : InputFile {
    explicit CountedFile(const std::string& path) : InputFile(path) { ++open_files; }
    CountedFile(const CountedFile&) = delete;
    CountedFile& operator=(const CountedFile&) = delete;
    ~CountedFile() { --open_files; }
};

uint64_t most_open_files() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur / 4;
}

}  // namespace

ModelFile::ModelFile(std::string path)
    : path_(std::move(path)), held_(std::make_shared<const CountedFile>(path_)) {
    opened_ = held_->status();
    if (open_files > most_open_files()) held_.reset();
}

std::shared_ptr<const InputFile> ModelFile::input() const {
    return held_ ? held_ : std::make_shared<const InputFile>(path_);
}

void ModelFile::fail_changed() const {
    fail(SI_IO, "'", path_, "' changed while it was being read; load it again once it is whole");
}

void ModelFile::require_same_contents(const FileStatus& now) const {
    if (now.identity != opened_.identity || now.size != opened_.size ||
        now.modified != opened_.modified) {
        fail_changed();
    }
}

// A write sets the file's time before it changes any byte, so no parser sees a mix of two files.
void ModelFile::read(uint64_t offset, std::span<uint8_t> target) const {
    const std::shared_ptr<const InputFile> file = input();
    if (file->read_at(offset, std::as_writable_bytes(target)) != target.size()) fail_changed();
    require_same_contents(file->status());
}

std::shared_ptr<const uint8_t> ModelFile::map() const {
    const std::shared_ptr<const InputFile> file = input();
    require_same_contents(file->status());
    return file->map();
}

void ModelFile::close() {
    const auto has_its_name = [this] { return identify_file(path_) == opened_.identity; };
    if (!held_ && !has_its_name()) return;
    const FileStatus now = input()->status();
    held_.reset();
    require_same_contents(now);
    // A writer can set the time of modification back, but not this one. It also moves when the file
    // gains or loses a name, which changes no byte.
    if (now.changed != opened_.changed && now.links == opened_.links && has_its_name()) {
        fail_changed();
    }
}

const uint8_t* FileWindow::at(FilePlace place, uint64_t size) {
    if (place.file != start_.file || place.offset < start_.offset ||
        place.offset + size > start_.offset + bytes_.size()) {
        start_ = {};
        bytes_.resize(std::max(size, std::min(least_bytes_, place.file->size() - place.offset)));
        place.read(bytes_);
        start_ = place;
    }
    return bytes_.data() + (place.offset - start_.offset);
}

}  // namespace sparkinfer
