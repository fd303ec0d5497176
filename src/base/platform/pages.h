// Host memory by the page. Buffers get huge ones where the system has them, or std::bad_alloc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace sparkinfer {

// Its pages cost nothing until they are touched. Null for no bytes.
std::shared_ptr<std::byte[]> reserve_huge_pages(size_t bytes);

// Touches every page, so that its first use costs no page faults.
std::shared_ptr<std::byte[]> allocate_resident(size_t bytes);

// Stops counting `part` of a read-only file mapping as the process's own, with the neighbours that
// reading it may have mapped. The pages stay in the system's cache, and come back when read. Any
// other memory would lose its contents. Does nothing for a part that lies elsewhere.
void release_mapped_pages(std::span<const uint8_t> mapping, std::span<const uint8_t> part);

}  // namespace sparkinfer
