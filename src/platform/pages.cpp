#include "platform/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

namespace sparkinfer {

std::shared_ptr<std::byte[]> allocate_resident(size_t bytes) {
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    std::shared_ptr<std::byte[]> buffer(static_cast<std::byte*>(start),
                                        [bytes](std::byte* pages) { munmap(pages, bytes); });
    madvise(start, bytes, MADV_HUGEPAGE);  // a hint, which a system may refuse
    const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    for (size_t at = 0; at < bytes; at += page_bytes) buffer.get()[at] = std::byte{0};
    return buffer;
}

}  // namespace sparkinfer
