#include "text/utf8.h"

#include <algorithm>
#include <cstdint>

#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

using Form = Utf8Sequence::Form;

}  // namespace

Utf8Sequence scan_utf8(std::string_view text, size_t offset) {
    const auto lead = static_cast<uint8_t>(text[offset]);
    if (lead < 0x80) return {Form::kWhole, 1};
    if (lead < 0xC2 || lead > 0xF4) return {Form::kIllFormed, 1};
    const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (size_t i = 1; i < length; ++i) {
        if (offset + i == text.size()) return {Form::kUnfinished, i};
        const auto byte = static_cast<uint8_t>(text[offset + i]);
        if (byte < low || byte > high) return {Form::kIllFormed, i};
        low = 0x80;
        high = 0xBF;
    }
    return {Form::kWhole, length};
}

size_t find_invalid_utf8(std::string_view text) {
    for (size_t offset = 0; offset < text.size();) {
        const Utf8Sequence sequence = scan_utf8(text, offset);
        if (sequence.form != Form::kWhole) return offset;
        offset += sequence.length;
    }
    return std::string_view::npos;
}

void require_utf8(std::string_view text, std::string_view what, si_status status) {
    const size_t offset = find_invalid_utf8(text);
    if (offset == std::string_view::npos) return;
    const bool utf16 = text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF");
    fail(status, what, " is not valid UTF-8 at byte ", offset,
         utf16 ? " (it looks like UTF-16; save it as UTF-8)" : "");
}

std::string_view without_bom(std::string_view text) {
    return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

char32_t next_code_point(std::string_view text, size_t& offset) {
    const auto lead = static_cast<uint8_t>(text[offset++]);
    if (lead < 0x80) return lead;
    char32_t code_point = lead & (lead < 0xE0 ? 0x1FU : lead < 0xF0 ? 0x0FU : 0x07U);
    while (offset < text.size() && is_continuation_byte(text[offset])) {
        code_point = (code_point << 6U) | (static_cast<uint8_t>(text[offset++]) & 0x3FU);
    }
    return code_point;
}

size_t count_code_points(std::string_view text) {
    return text.size() - static_cast<size_t>(std::ranges::count_if(text, is_continuation_byte));
}

void append_code_point(std::string& text, char32_t code_point) {
    if (code_point < 0x80) {
        text += static_cast<char>(code_point);
        return;
    }
    unsigned tail = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
    text += static_cast<char>((0xFF80U >> tail) | (code_point >> (6 * tail)));
    while (tail-- > 0) text += static_cast<char>(0x80U | ((code_point >> (6 * tail)) & 0x3FU));
}

std::string Utf8Decoder::push(std::string_view bytes) {
    pending_ += bytes;
    std::string whole;
    size_t offset = 0;
    while (offset < pending_.size()) {
        const Utf8Sequence sequence = scan_utf8(pending_, offset);
        if (sequence.form == Form::kUnfinished) break;
        if (sequence.form == Form::kWhole) {
            whole.append(pending_, offset, sequence.length);
        } else {
            whole += kReplacement;
        }
        offset += sequence.length;
    }
    pending_.erase(0, offset);
    return whole;
}

std::string Utf8Decoder::finish() {
    const bool unfinished = !pending_.empty();
    pending_.clear();
    return unfinished ? std::string(kReplacement) : std::string();
}

}  // namespace sparkinfer
