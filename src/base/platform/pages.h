// Host memory by the page. Buffers get huge ones where the system has them, or std::bad_alloc.
#pragma once

#include <cstddef>
#include <memory>

namespace sparkinfer {

// Its pages cost nothing until they are touched. Null for no bytes.
std::shared_ptr<std::byte[]> reserve_huge_pages(size_t bytes);

// Touches every page, so that its first use costs no page faults.
std::shared_ptr<std::byte[]> allocate_resident(size_t bytes);

// Gives back the pages of such a buffer from `kept` bytes up to `used`. Their contents are lost.
void discard_pages(std::byte* buffer, size_t kept, size_t used);

}  // namespace sparkinfer
