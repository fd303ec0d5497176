#include "chat/jinja/text.h"

#include <algorithm>

#include "chat/jinja/bounds.h"

namespace sparkinfer::jinja {

std::span<const ByteRange> Text::literal_from(size_t offset) const {
    return {std::ranges::upper_bound(literal_, offset, {}, &ByteRange::end), literal_.end()};
}

bool Text::is_literal(size_t offset) const {
    const auto ranges = literal_from(offset);
    return !ranges.empty() && ranges.front().begin <= offset;
}

size_t Text::next_boundary(size_t offset) const {
    const auto ranges = literal_from(offset);
    if (ranges.empty()) return size();
    return ranges.front().begin <= offset ? ranges.front().end : ranges.front().begin;
}

void Text::append(std::string_view bytes, bool literal) {
    if (bytes.empty()) return;
    require_value_bytes(memory() + bytes.size());
    if (literal) {
        if (literal_.empty() || literal_.back().end != size()) literal_.push_back({size(), size()});
        literal_.back().end += bytes.size();
    }
    bytes_ += bytes;
}

void Text::append(const Text& other, size_t begin, size_t end) {
    const auto copy_up_to = [&](size_t stop, bool literal) {
        append(other.view().substr(begin, stop - begin), literal);
        begin = stop;
    };
    for (const ByteRange range : other.literal_from(begin)) {
        if (range.begin >= end) break;
        copy_up_to(std::max(range.begin, begin), false);
        copy_up_to(std::min(range.end, end), true);
    }
    copy_up_to(end, false);
}

Text Text::slice(size_t begin, size_t end) const {
    Text part;
    part.append(*this, begin, end);
    return part;
}

}  // namespace sparkinfer::jinja
