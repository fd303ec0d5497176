#include "chat/jinja/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "chat/jinja/bounds.h"
#include "chat/jinja/strings.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace sparkinfer::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// Jinja reads every kind of line end as "\n", and drops the last one.
std::string with_plain_line_ends(std::string_view source) {
    std::string text;
    for (size_t i = 0; i < source.size(); ++i) {
        if (source.substr(i, 2) == "\r\n") ++i;
        text += source[i] == '\r' ? '\n' : source[i];
    }
    if (text.ends_with('\n')) text.pop_back();
    return text;
}

bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

class Lexer {
public:
    explicit Lexer(std::string_view source) : source_(source) {}

    std::vector<Token> run() {
        for (size_t open = 0; (open = find_tag()) != kNotFound;) {
            const char kind = source_[open + 1];
            take_data_and_opening(open);
            if (kind == '#') {
                skip_comment();
            } else if (const auto close = kind == '%' ? lone_word_end(at_, "raw") : std::nullopt) {
                take_raw(*close);
            } else {
                add(kind == '%' ? TokenType::kBlockBegin : TokenType::kOutputBegin, "");
                take_tag(kind == '%' ? "%}" : "}}");
            }
        }
        if (!rest().empty()) add(TokenType::kData, rest());
        move_to(source_.size());
        add(TokenType::kEnd, "");
        return std::move(tokens_);
    }

private:
    [[nodiscard]] std::string_view rest() const { return source_.substr(at_); }
    [[nodiscard]] char peek(size_t offset) const {
        return offset < source_.size() ? source_[offset] : '\0';
    }
    [[nodiscard]] bool has_sign(size_t offset) const {
        return peek(offset) == '-' || peek(offset) == '+';
    }
    [[nodiscard]] size_t after_space(size_t offset) const {
        return offset + stripped_range(source_.substr(offset), Side::kLeft).begin;
    }

    void add(TokenType type, std::string_view text) {
        tokens_.push_back({type, std::string(text), line_});
    }

    void move_to(size_t offset) {
        line_ += static_cast<size_t>(std::ranges::count(source_.substr(at_, offset - at_), '\n'));
        at_ = offset;
    }

    [[nodiscard]] size_t find_tag() const {
        size_t open = at_;
        while ((open = source_.find('{', open)) != kNotFound) {
            if (std::string_view("{%#").find(peek(open + 1)) != kNotFound) break;
            ++open;
        }
        return open;
    }

    void take_data_and_opening(size_t open) {
        std::string_view data = source_.substr(at_, open - at_);
        const size_t solid_end = stripped_range(data, Side::kRight).end;
        if (peek(open + 2) == '-') {
            data = data.substr(0, solid_end);
        } else if (peek(open + 2) != '+' && source_[open + 1] != '{') {
            const size_t line_start = data.rfind('\n') + 1;
            const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
            if (starts_line && solid_end <= line_start) data = data.substr(0, line_start);
        }
        if (!data.empty()) add(TokenType::kData, data);
        move_to(open + (has_sign(open + 2) ? 3 : 2));
    }

    // `close` is where the two closing characters, or the sign before them, start.
    void take_closing(size_t close, bool trims_line_end) {
        const size_t end = close + (has_sign(close) ? 3 : 2);
        if (peek(close) == '-') return move_to(after_space(end));
        move_to(trims_line_end && peek(close) != '+' && peek(end) == '\n' ? end + 1 : end);
    }

    [[nodiscard]] bool closes(size_t offset, std::string_view closing) const {
        return source_.substr(has_sign(offset) ? offset + 1 : offset).starts_with(closing);
    }

    void skip_comment() {
        const size_t close = source_.find("#}", at_);
        if (close == kNotFound) raise_at(line_, "the comment is never closed");
        take_closing(close > at_ && has_sign(close - 1) ? close - 1 : close, true);
    }

    // Where the tag closes, if it holds only `word` from `offset` on.
    [[nodiscard]] std::optional<size_t> lone_word_end(size_t offset, std::string_view word) const {
        offset = after_space(offset);
        if (!source_.substr(offset).starts_with(word)) return {};
        offset = after_space(offset + word.size());
        return closes(offset, "%}") ? std::optional(offset) : std::nullopt;
    }

    void take_raw(size_t close) {
        take_closing(close, false);
        for (size_t open = at_; (open = source_.find("{%", open)) != kNotFound; open += 2) {
            if (const auto end = lone_word_end(open + (has_sign(open + 2) ? 3 : 2), "endraw")) {
                take_data_and_opening(open);
                return take_closing(*end, true);
            }
        }
        raise_at(line_, "'raw' is never closed with 'endraw'");
    }

    void take_tag(std::string_view closing) {
        const size_t first_line = line_;
        int braces = 0;  // inside a mapping, "}}" closes two of them
        while (true) {
            move_to(after_space(at_));
            if (rest().empty())
                raise_at(first_line, "the tag is never closed with '", closing, "'");
            if (braces <= 0 && closes(at_, closing)) break;
            if (peek(at_) == '{') ++braces;
            if (peek(at_) == '}') --braces;
            take_token();
        }
        add(TokenType::kTagEnd, closing);
        take_closing(at_, closing == "%}");
    }

    void take_token() {
        if (peek(at_) == '"' || peek(at_) == '\'') return take_string();
        if (is_digit(peek(at_))) return take_number();
        if (const size_t end = name_end(at_); end > at_) return take_until(end, TokenType::kName);
        for (const std::string_view pair : {"//", "**", "==", "!=", ">=", "<="}) {
            if (rest().starts_with(pair)) return take_until(at_ + 2, TokenType::kSymbol);
        }
        size_t end = at_;
        next_code_point(source_, end);
        if (std::string_view("+-*/%~[](){}<>=.:|,").find(peek(at_)) == kNotFound) {
            raise_at(line_, "unexpected character '", source_.substr(at_, end - at_), "'");
        }
        take_until(end, TokenType::kSymbol);
    }

    void take_until(size_t end, TokenType type) {
        add(type, source_.substr(at_, end - at_));
        move_to(end);
    }

    [[nodiscard]] size_t name_end(size_t offset) const {
        for (size_t next = offset; next < source_.size(); offset = next) {
            const char32_t character = next_code_point(source_, next);
            if (character != '_' && !is_letter(character) && !is_decimal_digit(character)) break;
        }
        return offset;
    }

    [[nodiscard]] size_t digits_end(size_t offset) const {
        while (is_digit(peek(offset)) || (peek(offset) == '_' && is_digit(peek(offset + 1))))
            ++offset;
        return offset;
    }

    void take_number() {
        if (rest().starts_with("0x") || rest().starts_with("0o") || rest().starts_with("0b")) {
            return take_until(name_end(at_), TokenType::kInteger);
        }
        const size_t whole_end = digits_end(at_);
        size_t end = whole_end;
        if (source_[at_ - 1] != '.') {  // "items.0.1" has two indices
            if (peek(end) == '.' && is_digit(peek(end + 1))) end = digits_end(end + 1);
            const size_t exponent = end + (has_sign(end + 1) ? 2 : 1);
            if ((peek(end) == 'e' || peek(end) == 'E') && is_digit(peek(exponent))) {
                end = digits_end(exponent);
            }
        }
        take_until(end, end == whole_end ? TokenType::kInteger : TokenType::kFloat);
    }

    void take_string() {
        std::string text;
        size_t end = at_ + 1;
        while (end < source_.size() && source_[end] != source_[at_]) {
            if (source_[end] == '\\' && end + 1 < source_.size()) {
                end = read_escape(end + 1, text);
            } else {
                text += source_[end++];
            }
        }
        if (end == source_.size()) raise_at(line_, "the string is never closed");
        add(TokenType::kString, text);
        move_to(end + 1);
    }

    // Starts after the backslash, and returns where the escape ends.
    size_t read_escape(size_t offset, std::string& text) const {
        const char letter = source_[offset];
        if (letter == '\n') return offset + 1;
        if (const size_t index = std::string_view("ntr\\'\"abfv").find(letter);
            index != kNotFound) {
            text += "\n\t\r\\'\"\a\b\f\v"[index];
            return offset + 1;
        }
        const bool octal = letter >= '0' && letter <= '7';
        const size_t length = octal           ? 3
                              : letter == 'x' ? 2
                              : letter == 'u' ? 4
                              : letter == 'U' ? 8
                                              : 0;
        if (length == 0) {
            text += '\\';
            return offset;
        }
        const std::string_view digits = source_.substr(octal ? offset : offset + 1, length);
        uint32_t code = 0;
        const char* end =
            std::from_chars(digits.data(), digits.data() + digits.size(), code, octal ? 8 : 16).ptr;
        if ((!octal && end != digits.data() + length) || code > 0x10FFFF ||
            (code >= 0xD800 && code <= 0xDFFF)) {
            raise_at(line_, "a \\", letter, " escape does not name a character");
        }
        append_code_point(text, code);
        return static_cast<size_t>(end - source_.data());
    }

    std::string_view source_;
    size_t at_ = 0;
    size_t line_ = 1;
    std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source) {
    const std::string text = with_plain_line_ends(source);
    return Lexer(text).run();
}

}  // namespace sparkinfer::jinja
