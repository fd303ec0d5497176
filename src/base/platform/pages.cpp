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

void discard_pages(std::byte* buffer, size_t kept, size_t used) {
    // A huge page that is cut gives nothing back at once.
    constexpr uintptr_t kHugePage = 2 << 20;
    const auto start = reinterpret_cast<uintptr_t>(buffer);
    const size_t first = (start + kept + kHugePage - 1) / kHugePage * kHugePage - start;
    if (first < used) madvise(buffer + first, used - first, MADV_DONTNEED);
}

}  // namespace sparkinfer
