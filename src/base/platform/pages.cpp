#include "platform/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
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

void release_mapped_pages(std::span<const uint8_t> mapping, std::span<const uint8_t> part) {
    constexpr uintptr_t kHugePage = 2 << 20;  // one fault may map so much of a cached file
    const auto first = reinterpret_cast<uintptr_t>(mapping.data());
    const auto at = reinterpret_cast<uintptr_t>(part.data());
    if (at < first || at >= first + mapping.size()) return;
    const uintptr_t begin = std::max(first, at / kHugePage * kHugePage);
    const uintptr_t end = std::min(first + mapping.size(),
                                   (at + part.size() + kHugePage - 1) / kHugePage * kHugePage);
    // Locked pages stay.
    madvise(const_cast<uint8_t*>(mapping.data()) + (begin - first), end - begin, MADV_DONTNEED);
}

}  // namespace sparkinfer
