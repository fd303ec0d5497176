// Copies between exposed values and stashes.
#include <algorithm>

#include "common/plan_facts.h"
#include "vulkan/model.h"

namespace sparkinfer::vulkan {
namespace {

// Rows that wrap around after `count`. Zeros have no address and no width.
struct Ring {
    Address address = 0;
    uint32_t first = 0, count = UINT32_MAX;
    uint64_t row_bytes = 0;

    [[nodiscard]] uint32_t place(uint32_t row) const { return (first + row) % count; }
    [[nodiscard]] Address at(uint32_t row) const { return address + place(row) * row_bytes; }
};

Ring ring_of(const si_place& place, uint32_t rows) {
    if (place.sequence != nullptr) {
        const si_companion& shape = place.sequence->model.desc().companion;
        if (shape.stash_width == 0 || rows > shape.stash_rows) {
            fail(SI_INVALID_ARGUMENT, "the sequence has no stash of ", rows, " rows");
        }
        return {place.sequence->stash(), place.row, shape.stash_rows,
                shape.stash_width * sizeof(float)};
    }
    if (place.model == nullptr) return {};
    const Vectors value = place.model->exposed(place.plan, place.value, place.row + rows);
    return {value.at, place.row, place.row + rows, value.row_stride};
}

}  // namespace

void copy_rows(Queue& queue, const si_place& from, const si_place& to, uint32_t rows) {
    if (rows == 0) return;
    const Ring source = ring_of(from, rows), target = ring_of(to, rows);
    require_copy_widths(source.row_bytes / sizeof(float), target.row_bytes / sizeof(float));
    for (uint32_t row = 0, count = 0; row < rows; row += count) {
        count = std::min(
            {rows - row, source.count - source.place(row), target.count - target.place(row)});
        if (source.address == 0) {
            queue.clear(target.at(row), count * target.row_bytes);
        } else {
            queue.copy(target.at(row), source.at(row), count * target.row_bytes);
        }
    }
}

}  // namespace sparkinfer::vulkan
