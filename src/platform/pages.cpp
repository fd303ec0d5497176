#include "platform/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

namespace sparkinfer {

std::shared_ptr<std::byte[]> reserve_huge_pages(size_t bytes) {
    if (bytes == 0) return nullptr;
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    std::shared_ptr<std::byte[]> buffer(static_cast<std::byte*>(start),
                                        [bytes](std::byte* pages) { munmap(pages, bytes); });
    madvise(start, bytes, MADV_HUGEPAGE);  // a hint, which a system may refuse
    return buffer;
}

std::shared_ptr<std::byte[]> allocate_resident(size_t bytes) {
    std::shared_ptr<std::byte[]> buffer = reserve_huge_pages(bytes);
    const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    for (size_t at = 0; at < bytes; at += page_bytes) buffer.get()[at] = std::byte{0};
    return buffer;
}

void release_mapped_pages(std::span<const uint8_t> bytes) {
    void* start = const_cast<uint8_t*>(bytes.data());
    size_t size = bytes.size();
    const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    if (std::align(page_bytes, page_bytes, start, size) == nullptr) return;
    madvise(start, size - size % page_bytes, MADV_DONTNEED);  // locked pages stay
}

}  // namespace sparkinfer
