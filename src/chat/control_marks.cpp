#include "chat/control_marks.h"

#include <algorithm>
#include <vector>

namespace sparkinfer {
namespace {

template <class Format>
auto markers_of(Format& format) {
    auto& call = format.call;
    std::vector markers = {
        &format.think_open, &format.think_close, &format.call_start,  &format.call_end,
        &format.json_open,  &format.json_close,  &call.call_open,     &call.name_close,
        &call.call_close,   &call.key_open,      &call.key_close,     &call.type_close,
        &call.value_close,  &format.answer_open, &format.inner_start, &format.inner_end,
        &format.id_open,    &format.header_end,  &format.text_open,   &call.string_quote};
    for (auto& frame : format.frames) markers.push_back(&frame);
    for (auto& start : format.part_starts) markers.push_back(&start);
    return markers;
}

std::string mark(std::string_view text, const Tokenizer& tokenizer) {
    std::string marked;
    for (const int32_t token : tokenizer.encode(text, {.parse_control = true})) {
        if (!tokenizer.is_control(token)) continue;
        const std::string_view spelling = tokenizer.token_bytes(token);
        const size_t begin = text.find(spelling);
        if (begin == std::string_view::npos) continue;  // an unknown token
        marked.append(text.substr(0, begin)).append(mark_control(spelling));
        text.remove_prefix(begin + spelling.size());
    }
    return marked.append(text);
}

}  // namespace

std::string mark_control(std::string_view spelling) {
    return kControlOpen + std::string(spelling) + kControlClose;
}

ReplyFormat mark_controls(ReplyFormat format, const Tokenizer& tokenizer) {
    for (std::string* marker : markers_of(format)) *marker = mark(*marker, tokenizer);
    return format;
}

bool uses_control(const ReplyFormat& marked, std::string_view spelling) {
    const std::string control = mark_control(spelling);
    return std::ranges::any_of(markers_of(marked), [&](const std::string* marker) {
        return marker->find(control) != std::string::npos;
    });
}

std::string spell_controls(std::string_view marked) {
    std::string text(marked);
    std::erase_if(text, [](char byte) { return byte == kControlOpen || byte == kControlClose; });
    return text;
}

std::string remove_controls(std::string_view marked) {
    std::string text;
    bool is_inside = false;
    for (const char byte : marked) {
        if (byte == kControlOpen || byte == kControlClose) {
            is_inside = byte == kControlOpen;
        } else if (!is_inside) {
            text += byte;
        }
    }
    return text;
}

}  // namespace sparkinfer
