#include "chat/jinja/strings.h"

#include <algorithm>

#include "text/unicode.h"
#include "text/utf8.h"

namespace sparkinfer::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// Moves `offset` back over one character, and returns it.
char32_t previous_code_point(std::string_view text, size_t& offset) {
    do {
        --offset;
    } while (offset > 0 && is_continuation_byte(text[offset]));
    size_t start = offset;
    return next_code_point(text, start);
}

// Takes characters off one end of `range` while they satisfy `predicate`.
template <class Predicate>
ByteRange shrink(std::string_view text, ByteRange range, Side side, const Predicate& predicate) {
    size_t& edge = side == Side::kLeft ? range.begin : range.end;
    while (range.begin < range.end) {
        size_t moved = edge;
        const char32_t character =
            side == Side::kLeft ? next_code_point(text, moved) : previous_code_point(text, moved);
        if (!predicate(character)) break;
        edge = moved;
    }
    return range;
}

void add_part(List& parts, const Text& text, ByteRange range, Context& context) {
    require_item_count(parts.size() + 1);
    context.spend(kStepCost + range.end - range.begin);
    parts.emplace_back(text.slice(range.begin, range.end));
}

List split_on_space(const Text& text, int64_t limit, Side from, Context& context) {
    List parts;
    for (ByteRange rest{0, text.size()};; --limit) {
        rest = shrink(text.view(), rest, from, is_space);
        if (rest.begin == rest.end) return parts;
        const ByteRange after = shrink(text.view(), rest, from, [limit](char32_t character) {
            return limit == 0 || !is_space(character);
        });
        add_part(parts, text,
                 from == Side::kLeft ? ByteRange{rest.begin, after.begin}
                                     : ByteRange{after.end, rest.end},
                 context);
        rest = after;
    }
}

List split_on(const Text& text, std::string_view separator, int64_t limit, Side from,
              Context& context) {
    if (separator.empty()) raise("empty separator");
    spend_on_search(text.view(), separator, context);
    List parts;
    ByteRange rest{0, text.size()};
    for (; limit != 0; --limit) {
        const size_t found = from == Side::kLeft ? text.view().find(separator, rest.begin)
                                                 : text.view().substr(0, rest.end).rfind(separator);
        if (found == kNotFound) break;
        const ByteRange before{rest.begin, found};
        const ByteRange after{found + separator.size(), rest.end};
        add_part(parts, text, from == Side::kLeft ? before : after, context);
        rest = from == Side::kLeft ? after : before;
    }
    add_part(parts, text, rest, context);
    return parts;
}

bool is_line_break(char32_t character) {
    return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
           character == 0x85 || character == 0x2028 || character == 0x2029;
}

void write_upper(char32_t character, std::string& out) {
    if (character == U'ß') {
        out += "SS";
    } else {
        append_code_point(out, to_upper_case(character));
    }
}

void write_lower(char32_t character, std::string& out) {
    append_code_point(out, to_lower_case(character));
}

}  // namespace

bool is_space(char32_t character) {
    return is_white_space(character) || (character >= 0x1C && character <= 0x1F);
}

bool is_cased(char32_t character) {
    return is_upper_case(character) || is_lower_case(character);
}

ByteRange stripped_range(std::string_view text, Side side,
                         std::optional<std::string_view> characters) {
    std::vector<char32_t> set;
    for (size_t offset = 0; characters && offset < characters->size();) {
        set.push_back(next_code_point(*characters, offset));
    }
    std::ranges::sort(set);
    const auto strips = [&](char32_t character) {
        return characters ? std::ranges::binary_search(set, character) : is_space(character);
    };
    ByteRange range{0, text.size()};
    if (side != Side::kRight) range = shrink(text, range, Side::kLeft, strips);
    if (side != Side::kLeft) range = shrink(text, range, Side::kRight, strips);
    return range;
}

Text strip(const Text& text, Side side, const Value& characters) {
    const ByteRange range = characters.is_absent()
                                ? stripped_range(text.view(), side)
                                : stripped_range(text.view(), side, characters.as_view());
    return text.slice(range.begin, range.end);
}

std::vector<size_t> character_offsets(std::string_view text, Context& context) {
    context.spend(text.size() * sizeof(size_t));
    std::vector<size_t> offsets;
    offsets.reserve(text.size() + 1);
    for (size_t offset = 0; offset < text.size(); ++offset) {
        if (!is_continuation_byte(text[offset])) offsets.push_back(offset);
    }
    offsets.push_back(text.size());
    return offsets;
}

void spend_on_search(std::string_view text, std::string_view needle, Context& context) {
    if (needle.size() > text.size()) return;
    context.spend(text.size() + (text.size() - needle.size()) * (needle.size() / kStepCost));
}

List split(const Text& text, const Value& separator, int64_t limit, Side from, Context& context) {
    limit = std::max<int64_t>(limit, -1);
    List parts = separator.is_absent() ? split_on_space(text, limit, from, context)
                                       : split_on(text, separator.as_view(), limit, from, context);
    if (from == Side::kRight) std::ranges::reverse(parts);
    return parts;
}

List split_lines(const Text& text, bool keep_ends, Context& context) {
    const std::string_view view = text.view();
    List lines;
    size_t begin = 0;
    for (size_t offset = 0; offset < view.size();) {
        const size_t end = offset;
        if (view.substr(offset).starts_with("\r\n")) ++offset;
        if (!is_line_break(next_code_point(view, offset))) continue;
        add_part(lines, text, {begin, keep_ends ? offset : end}, context);
        begin = offset;
    }
    if (begin < view.size()) add_part(lines, text, {begin, view.size()}, context);
    return lines;
}

Text replace(const Text& text, std::string_view old, const Text& replacement, int64_t limit,
             Context& context) {
    const std::string_view view = text.view();
    spend_on_search(view, old, context);
    Text result;
    size_t done = 0;
    limit = std::max<int64_t>(limit, -1);
    for (size_t from = 0; limit != 0; --limit) {
        const size_t found = view.find(old, from);
        if (found == kNotFound) break;
        result.append(text, done, found);
        result.append(replacement);
        from = done = found + old.size();
        // An empty string is found between each two characters.
        if (old.empty() && from == view.size()) break;
        if (old.empty()) next_code_point(view, from);
    }
    result.append(text, done, text.size());
    return result;
}

Text repeat(const Text& text, int64_t count) {
    Text result;
    if (text.empty() || count <= 0) return result;
    require_value_bytes(static_cast<size_t>(count));
    require_value_bytes(static_cast<size_t>(count) * text.size());
    for (; count > 0; --count) result.append(text);
    return result;
}

Text pad(const Text& text, int64_t width, const Text& fill, Side side) {
    if (count_code_points(fill.view()) != 1) raise("the fill must be one character");
    const auto length = static_cast<int64_t>(count_code_points(text.view()));
    if (width <= length) return text;
    const int64_t margin = width - length;
    int64_t left = side == Side::kLeft ? margin : 0;
    // Python puts the odd character on the left when the width is odd.
    if (side == Side::kBoth) left = margin / 2 + (margin % 2) * (width % 2);
    Text result = repeat(fill, left);
    result.append(text);
    result.append(repeat(fill, margin - left));
    return result;
}

Text map_characters(const Text& text, const std::function<void(char32_t, std::string&)>& write) {
    constexpr size_t kPieceBytes = 4096;  // The result's size is checked after each piece.
    Text result;
    std::string mapped;
    for (size_t offset = 0; offset < text.size();) {
        const bool literal = text.is_literal(offset);
        const size_t end = std::min(text.next_boundary(offset), offset + kPieceBytes);
        mapped.clear();
        while (offset < end) write(next_code_point(text.view(), offset), mapped);
        result.append(mapped, literal);
    }
    return result;
}

Text upper(const Text& text) {
    return map_characters(text, write_upper);
}

Text lower(const Text& text) {
    return map_characters(text, write_lower);
}

Text capitalize_words(const Text& text, bool (*ends_word)(char32_t)) {
    bool at_start = true;
    return map_characters(text, [&](char32_t character, std::string& out) {
        (at_start ? write_upper : write_lower)(character, out);
        at_start = ends_word(character);
    });
}

Text capitalize(const Text& text) {
    return capitalize_words(text, [](char32_t /*character*/) { return false; });
}

Text escape_html(const Text& text) {
    return map_characters(text, [](char32_t character, std::string& out) {
        switch (character) {
            case '&': out += "&amp;"; break;
            case '<': out += "&lt;"; break;
            case '>': out += "&gt;"; break;
            case '"': out += "&#34;"; break;
            case '\'': out += "&#39;"; break;
            default: append_code_point(out, character);
        }
    });
}

}  // namespace sparkinfer::jinja
