// Large host buffers whose first use costs no page faults.
#pragma once

#include <cstddef>
#include <memory>

namespace sparkinfer {

// Touches every page, and asks for huge ones. Throws std::bad_alloc.
std::shared_ptr<std::byte[]> allocate_resident(size_t bytes);

}  // namespace sparkinfer
