#include "chat/call_literals.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>

#include "chat/blanks.h"
#include "chat/control_marks.h"
#include "text/utf8.h"

namespace sparkinfer {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kOpeners = "{[(", kClosers = "}])";

void append_escaped(std::string& json, std::string_view text) {
    constexpr std::string_view kHex = "0123456789abcdef";
    for (const char byte : spell_controls(text)) {
        const auto code = static_cast<uint8_t>(byte);
        if (code >= ' ' && byte != '"' && byte != '\\') {
            json += byte;
        } else {
            json.append("\\u00").append({kHex[code / 16U], kHex[code % 16U]});
        }
    }
}

// The code point of an escape such as "x41" or "u0041", and the escape's length.
std::optional<std::pair<uint32_t, size_t>> read_hex_escape(std::string_view text) {
    const size_t kind = text.empty() ? kNowhere : std::string_view("xuU").find(text.front());
    if (kind == kNowhere) return std::nullopt;
    const size_t length = 1 + (size_t{2} << kind);
    if (text.size() < length) return std::nullopt;
    uint32_t code = 0;
    const char* end = text.data() + length;
    if (std::from_chars(text.data() + 1, end, code, 16).ptr != end || code > 0x10FFFF) {
        return std::nullopt;
    }
    return std::pair(code, length);
}

// It only respells each piece, and leaves it to the JSON parser to check how they fit together.
class Rewriter {
public:
    Rewriter(std::string_view text, std::string_view raw_quote)
        : text_(text), raw_quote_(raw_quote) {}

    LiteralArguments run() {
        open('{');
        while (!closers_.empty() && !ends_in_string_) {
            text_ = trim_left(text_);
            if (text_.empty() || !read_piece()) return {};
        }
        return {std::move(json_), text_, ends_in_string_};
    }

private:
    // The arguments are an object whichever bracket they have, and a tuple is an array.
    void open(char json_bracket) {
        closers_ += kClosers[kOpeners.find(text_.front())];
        brackets_ += json_bracket;
        take_as(json_bracket);
    }

    bool close() {
        if (text_.front() != closers_.back()) return false;
        if (json_.ends_with(',')) json_.pop_back();
        take_as(brackets_.back() == '{' ? '}' : ']');
        closers_.pop_back();
        brackets_.pop_back();
        return true;
    }

    void take_as(char json_byte) {
        json_ += json_byte;
        text_.remove_prefix(1);
    }

    [[nodiscard]] char key_end() const { return closers_ == ")" ? '=' : ':'; }

    bool read_piece() {
        const char next = text_.front();
        if (kClosers.find(next) != kNowhere) return close();
        if (kOpeners.find(next) != kNowhere) {
            open(next == '{' ? '{' : '[');
        } else if (next == ',' || next == key_end()) {
            take_as(next == ',' ? ',' : ':');
        } else if (!raw_quote_.empty() && text_.starts_with(raw_quote_)) {
            read_raw_string();
        } else if (next == '"' || next == '\'') {
            read_escaped_string();
        } else {
            read_word();
        }
        return true;
    }

    void read_word() {
        const bool is_key = brackets_.back() == '{' && (json_.back() == '{' || json_.back() == ',');
        const std::string ends = is_key ? std::string{key_end(), ',', closers_.back()} : ",}])";
        const std::string_view word = trim(text_.substr(0, text_.find_first_of(ends)));
        text_.remove_prefix(word.size());
        if (is_key) return add_string(word);
        json_ += word == "True"    ? "true"
                 : word == "False" ? "false"
                 : word == "None"  ? "null"
                                   : word;
    }

    void add_string(std::string_view text) {
        append_escaped(json_ += '"', text);
        json_ += '"';
    }

    void read_raw_string() {
        text_.remove_prefix(raw_quote_.size());
        const size_t length = text_.find(raw_quote_);
        ends_in_string_ = length == kNowhere;
        if (ends_in_string_) return;
        add_string(text_.substr(0, length));
        text_.remove_prefix(length + raw_quote_.size());
    }

    // LFM2.5's template escapes nothing, so an apostrophe ends a string only where a value can end.
    [[nodiscard]] bool is_at_closing(std::string_view quote) const {
        if (!text_.starts_with(quote)) return false;
        return quote != "'" || trim_left(text_.substr(1)).substr(0, 1).find_first_of(",:=}])") == 0;
    }

    void read_escaped_string() {
        const bool is_triple = text_.starts_with(std::string(3, text_.front()));
        const std::string_view quote = text_.substr(0, is_triple ? 3 : 1);
        text_.remove_prefix(quote.size());
        json_ += '"';
        while (!text_.empty() && !is_at_closing(quote)) {
            const std::string_view byte = text_.substr(0, 1);
            text_.remove_prefix(1);
            if (byte != "\\" || !read_escape()) append_escaped(json_, byte);
        }
        ends_in_string_ = text_.empty();
        if (!ends_in_string_) text_.remove_prefix(quote.size());
        json_ += '"';
    }

    // False if no escape follows the backslash, which then stands for itself, as in Python.
    bool read_escape() {
        constexpr std::string_view kLetters = "\"'\\/abfnrtv", kMeanings = "\"'\\/\a\b\f\n\r\t\v";
        if (const auto hex = read_hex_escape(text_)) {
            const auto [code, length] = *hex;
            if (text_.front() == 'u') {
                // JSON's own escape, whose parser joins the halves of a surrogate pair.
                json_.append("\\").append(text_.substr(0, length));
            } else {
                std::string character;
                append_code_point(character, code);
                append_escaped(json_, character);
            }
            text_.remove_prefix(length);
            return true;
        }
        const size_t index = text_.empty() ? kNowhere : kLetters.find(text_.front());
        if (index == kNowhere) return false;
        append_escaped(json_, kMeanings.substr(index, 1));
        text_.remove_prefix(1);
        return true;
    }

    std::string_view text_;  // what is still to be read
    std::string_view raw_quote_;
    std::string json_;
    std::string closers_;   // for each open bracket, the one that closes it in the text
    std::string brackets_;  // and the one that opened it in the JSON
    bool ends_in_string_ = false;
};

}  // namespace

LiteralArguments read_literal_arguments(std::string_view text, const constraint::CallForm& form) {
    return Rewriter(text, form.string_quote).run();
}

}  // namespace sparkinfer
