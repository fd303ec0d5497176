#include "chat/jinja/display.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "chat/jinja/strings.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace sparkinfer::jinja {
namespace {

// The shortest digits that read back as the same value, laid out as Python does.
std::string real_repr(double value) {
    if (std::isnan(value)) return "nan";
    const double size = std::abs(value);
    const bool plain = size == 0 || (size >= 1e-4 && size < 1e16);
    std::array<char, 40> buffer{};
    char* end = std::to_chars(buffer.data(), buffer.data() + buffer.size(), value,
                              plain ? std::chars_format::fixed : std::chars_format::scientific)
                    .ptr;
    std::string text(buffer.data(), end);
    if (plain && text.find('.') == std::string::npos) text += ".0";
    return text;
}

void write_escape(std::string& out, char letter, unsigned digits, char32_t code) {
    out += {'\\', letter};
    while (digits-- > 0) out += "0123456789abcdef"[(code >> (4 * digits)) & 0xFU];
}

// Writes `character` as a backslash and its letter, if it is among `characters`.
bool write_short_escape(std::string& out, char32_t character, std::u32string_view characters,
                        std::string_view letters) {
    const size_t index = characters.find(character);
    if (index != std::u32string_view::npos) out += {'\\', letters[index]};
    return index != std::u32string_view::npos;
}

void write_string_repr(const Text& text, Text& out) {
    const auto has = [&](char quote) { return text.view().find(quote) != std::string_view::npos; };
    const bool double_quoted = has('\'') && !has('"');
    const std::u32string_view escaped = double_quoted ? U"\\\n\r\t" : U"\\\n\r\t'";
    out.append(double_quoted ? "\"" : "'");
    out.append(map_characters(text, [escaped](char32_t character, std::string& part) {
        if (write_short_escape(part, character, escaped, "\\nrt'")) return;
        if (is_printable(character)) return append_code_point(part, character);
        if (character < 0x100) return write_escape(part, 'x', 2, character);
        if (character < 0x10000) return write_escape(part, 'u', 4, character);
        write_escape(part, 'U', 8, character);
    }));
    out.append(double_quoted ? "\"" : "'");
}

void write_repr(const Value& value, Text& out);

void write_items_repr(const Value& value, Text& out) {
    const bool tuple = value.is(Kind::kTuple);
    const List& items = value.as_list();
    out.append(tuple ? "(" : "[");
    for (const Value& item : items) {
        if (&item != &items.front()) out.append(", ");
        write_repr(item, out);
    }
    if (tuple && items.size() == 1) out.append(",");
    out.append(tuple ? ")" : "]");
}

void write_dict_repr(const Dict& dict, Text& out) {
    out.append("{");
    for (const auto& entry : dict.entries()) {
        if (&entry != &dict.entries().front()) out.append(", ");
        write_repr(entry.first, out);
        out.append(": ");
        write_repr(entry.second, out);
    }
    out.append("}");
}

void write_repr(const Value& value, Text& out) {
    switch (value.kind()) {
        case Kind::kUndefined: return out.append("Undefined");
        case Kind::kNone: return out.append("None");
        case Kind::kBool: return out.append(value.is_true() ? "True" : "False");
        case Kind::kInteger: return out.append(std::to_string(value.as_integer()));
        case Kind::kLongInteger: return out.append(value.long_digits());
        case Kind::kFloat: return out.append(real_repr(value.as_real()));
        case Kind::kString:
            if (value.is_markup()) out.append("Markup(");
            write_string_repr(value.as_text(), out);
            return out.append(value.is_markup() ? ")" : "");
        case Kind::kDict: return write_dict_repr(value.as_dict(), out);
        case Kind::kObject: return out.append(concat("<", value.type_name(), ">"));
        default: return write_items_repr(value, out);
    }
}

class JsonWriter {
public:
    JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

    void write(const Value& value, size_t level) {
        if (value.is_string()) return write_string(value.as_text());
        if (value.is(Kind::kDict)) return write_dict(value.as_dict(), level);
        if (!value.has_items()) return out_.append(scalar(value));
        const List& items = value.as_list();
        out_.append("[");
        for (const Value& item : items) {
            start_item(&item == &items.front(), level);
            write(item, level + 1);
        }
        if (!items.empty()) break_line(level);
        out_.append("]");
    }

private:
    static Text scalar(const Value& value) {
        value.require_defined();
        if (value.is(Kind::kNone)) return Text("null");
        if (value.is(Kind::kBool)) return Text(value.is_true() ? "true" : "false");
        if (!value.is_number()) raise("'", value.type_name(), "' is not JSON serializable");
        const double real = value.as_real();
        if (std::isnan(real)) return Text("NaN");
        if (std::isinf(real)) return Text(real < 0 ? "-Infinity" : "Infinity");
        return to_repr(value);
    }

    void write_string(const Text& text) {
        out_.append("\"");
        out_.append(map_characters(text, [this](char32_t character, std::string& part) {
            if (character >= 0x20 && (character < 0x7F || !style_.ascii_only)) {
                if (character == '"' || character == '\\') part += '\\';
                return append_code_point(part, character);
            }
            if (write_short_escape(part, character, U"\n\r\t\b\f", "nrtbf")) return;
            if (character < 0x10000) return write_escape(part, 'u', 4, character);
            write_escape(part, 'u', 4, 0xD800 + ((character - 0x10000) >> 10U));
            write_escape(part, 'u', 4, 0xDC00 + (character & 0x3FFU));
        }));
        out_.append("\"");
    }

    void write_dict(const Dict& dict, size_t level) {
        std::vector<const Dict::Entry*> entries;
        for (const auto& entry : dict.entries()) entries.push_back(&entry);
        if (style_.sort_keys) {
            std::ranges::stable_sort(entries, [](const Dict::Entry* a, const Dict::Entry* b) {
                return a->first.is_string() ? a->first.as_view() < b->first.as_view()
                                            : a->first.as_real() < b->first.as_real();
            });
        }
        out_.append("{");
        for (const Dict::Entry* entry : entries) {
            start_item(entry == entries.front(), level);
            write_string(entry->first.is_string() ? entry->first.as_text() : scalar(entry->first));
            out_.append(style_.key_separator);
            write(entry->second, level + 1);
        }
        if (!entries.empty()) break_line(level);
        out_.append("}");
    }

    void start_item(bool first, size_t level) {
        if (!first) out_.append(style_.item_separator);
        break_line(level + 1);
    }

    void break_line(size_t level) {
        if (!style_.indent) return;
        out_.append("\n");
        out_.append(repeat(*style_.indent, static_cast<int64_t>(level)));
    }

    const JsonStyle& style_;
    Text& out_;
};

}  // namespace

Text to_text(const Value& value) {
    if (value.is_string()) return value.as_text();
    return value.is_defined() ? to_repr(value) : Text();
}

Text to_repr(const Value& value) {
    Text out;
    write_repr(value, out);
    return out;
}

Text to_json(const Value& value, const JsonStyle& style) {
    Text out;
    JsonWriter(style, out).write(value, 0);
    return out;
}

}  // namespace sparkinfer::jinja
