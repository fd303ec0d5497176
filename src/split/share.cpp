#include "split/share.h"

#include "blocks/blocks.h"

namespace sparkinfer::split {
namespace {

// The weight is so many repeats of the axis, and each is cut alike.
uint64_t count_lines(const Share& share) {
    if (share.axis == Axis::kSlabs) return 1;
    return uint64_t{share.whole.slabs} * (share.axis == Axis::kRows ? 1 : share.whole.rows);
}

}  // namespace

si_weight shape_of(const Share& share) {
    si_weight shape = share.whole;
    uint32_t total = 0;
    for (const Run& run : share.runs) total += run.count;
    if (share.axis == Axis::kColumns) shape.columns = total;
    if (share.axis == Axis::kRows) shape.rows = total;
    if (share.axis == Axis::kSlabs) {
        shape.slabs = total;
        shape.factors = nullptr;
    }
    return shape;
}

bool is_one_piece(const Share& share) {
    return share.axis == Axis::kWhole || (count_lines(share) == 1 && share.runs.size() == 1);
}

const uint8_t* bytes_of(const Share& share, const uint8_t* whole, std::vector<uint8_t>& copy) {
    if (share.axis == Axis::kWhole) return whole;
    const si_weight& weight = share.whole;
    const uint64_t lines = count_lines(share);
    const uint64_t line_bytes = weight_bytes(weight) / lines;
    const auto bytes = [&](uint32_t count) {
        if (share.axis == Axis::kColumns) return row_bytes(weight.type, count);
        return line_bytes / (share.axis == Axis::kRows ? weight.rows : weight.slabs) * count;
    };
    if (is_one_piece(share)) return whole + bytes(share.runs[0].first);
    copy.reserve(weight_bytes(shape_of(share)));
    for (uint64_t line = 0; line < lines; ++line) {
        for (const Run& run : share.runs) {
            const uint8_t* first = whole + line * line_bytes + bytes(run.first);
            copy.insert(copy.end(), first, first + bytes(run.count));
        }
    }
    return copy.data();
}

}  // namespace sparkinfer::split
