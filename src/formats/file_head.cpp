#include "formats/file_head.h"

#include "platform/error.h"
#include "platform/pages.h"

namespace sparkinfer {

FileHead::FileHead(const ModelFile& file)
    : file_(file),
      capacity_(std::min(file.size(), kMostBytes)),
      memory_(reserve_huge_pages(capacity_)) {}

void FileHead::read_on(uint64_t size) {
    constexpr uint64_t kAheadBytes = 1 << 17;
    if (std::min(size, file_.size()) > kMostBytes) {
        fail(SI_BAD_MODEL, "the header is above the limit of ", kMostBytes, " bytes");
    }
    const uint64_t end = std::min(capacity_, std::max(size, read_ + kAheadBytes));
    file_.read(read_, {data() + read_, end - read_});
    read_ = end;
}

}  // namespace sparkinfer
