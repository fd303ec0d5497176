#include "chat/constraint/regex_syntax.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "text/pattern.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace sparkinfer::constraint {
namespace {

using Kind = Expression::Kind;

constexpr uint32_t kMaxGroupDepth = 32;
constexpr char32_t kLastCased = 0x1E943;

Characters tidied(Characters ranges) {
    std::ranges::sort(ranges, {}, &CharacterRange::first);
    Characters result;
    for (const CharacterRange range : ranges) {
        if (result.empty() || range.first > result.back().last + 1) result.push_back(range);
        result.back().last = std::max(result.back().last, range.last);
    }
    return result;
}

Characters inverted(const Characters& ranges) {
    Characters result;
    char32_t next = 0;
    for (const CharacterRange range : tidied(ranges)) {
        if (range.first > next) result.push_back({next, range.first - 1});
        next = range.last + 1;
    }
    if (next <= kLastCharacter) result.push_back({next, kLastCharacter});
    return result;
}

// The class that \d, \w or \s names.
Characters named_class(char32_t letter) {
    if (letter == 'd') return {{'0', '9'}};
    if (letter == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    return {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
            {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
            {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
}

// Scripts and properties such as Emoji, as PCRE2 knows them. Empty if it has no such name.
Characters characters_with_property(std::string_view name, WorkBudget& budget) {
    constexpr char32_t kFirstSurrogate = 0xD800, kLastSurrogate = 0xDFFF;
    budget.spend(kLastCharacter / 4);
    std::optional<Pattern> pattern;
    try {
        pattern = Pattern::regex(concat("\\p{", name, "}+"));
    } catch (const Error& error) {
        if (error.status() != SI_UNSUPPORTED) throw;
        return {};
    }
    std::string all;
    for (char32_t each = 0; each <= kLastCharacter; ++each) {
        if (each < kFirstSurrogate || each > kLastSurrogate) append_code_point(all, each);
    }
    Characters ranges;
    for (auto [offset, end] : pattern->find_all(all)) {
        const char32_t first = next_code_point(all, offset);
        CharacterRange& range = ranges.emplace_back(CharacterRange{first, first});
        while (offset < end) range.last = next_code_point(all, offset);
    }
    return ranges;
}

bool is_single(const Characters& ranges) {
    return ranges.size() == 1 && ranges.front().first == ranges.front().last;
}

class Parser {
public:
    Parser(std::string_view source, WorkBudget& budget) : rest_(source), budget_(budget) {}

    Expression read() {
        ignores_case_ = take("(?i)");
        Expression whole = read_choice(0);
        if (!rest_.empty()) reject("a ) that closes nothing");
        return whole;
    }

private:
    [[noreturn]] static void reject(const auto&... what) {
        fail(SI_INVALID_ARGUMENT, "it has ", what...);
    }
    [[noreturn]] static void decline(const auto&... what) {
        fail(SI_UNSUPPORTED, "it has ", what...);
    }

    bool take(std::string_view text) {
        if (!rest_.starts_with(text)) return false;
        rest_.remove_prefix(text.size());
        return true;
    }

    char32_t take_character() {
        if (rest_.empty()) reject("an unfinished class or escape at its end");
        size_t size = 0;
        const char32_t character = next_code_point(rest_, size);
        rest_.remove_prefix(size);
        return character;
    }

    std::string_view take_until(char close) {
        const size_t end = rest_.find(close);
        if (end == std::string_view::npos) reject("no ", close, " where one is needed");
        return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
    }

    std::optional<uint32_t> take_count() {
        uint64_t count = kUnbounded;  // stays so if the digits overflow
        const char* end = std::from_chars(rest_.data(), rest_.data() + rest_.size(), count).ptr;
        if (end == rest_.data()) return std::nullopt;
        rest_.remove_prefix(static_cast<size_t>(end - rest_.data()));
        return static_cast<uint32_t>(std::min<uint64_t>(count, kUnbounded));
    }

    Expression read_choice(uint32_t depth) {
        if (depth > kMaxGroupDepth) decline("groups more than ", kMaxGroupDepth, " deep");
        Expression choice{Kind::kChoice};
        do {
            budget_.spend(kStepsPerRecord);
            Expression& sequence = choice.parts.emplace_back(Expression{Kind::kSequence});
            while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')') {
                budget_.spend(kStepsPerRecord);
                if (read_repeats()) reject("a repetition of nothing");
                sequence.parts.push_back(with_repeats(read_atom(depth)));
            }
        } while (take("|"));
        return choice;
    }

    Expression with_repeats(Expression atom) {
        const std::optional<Length> repeats = read_repeats();
        if (!repeats) return atom;
        if (repeats->min > repeats->max) reject("a repetition whose counts are out of order");
        take("?");  // Laziness changes which match is found, but not whether there is one.
        Expression repeated{.kind = Kind::kRepeat, .repeats = *repeats};
        repeated.parts.push_back(std::move(atom));
        return repeated;
    }

    // A brace that opens no count is an ordinary character.
    std::optional<Length> read_repeats() {
        if (take("*")) return Length{};
        if (take("+")) return Length{1};
        if (take("?")) return Length{0, 1};
        const std::string_view start = rest_;
        if (!take("{")) return std::nullopt;
        const std::optional<uint32_t> min = take_count();
        const std::optional<uint32_t> max = take(",") ? take_count() : min;
        if ((min || max) && take("}")) {
            if (!min) decline("a count such as {,3}, which dialects read differently; write {0,3}");
            return Length{*min, max.value_or(kUnbounded)};
        }
        rest_ = start;
        return std::nullopt;
    }

    Expression read_atom(uint32_t depth) {
        if (take("^") || take("\\A")) return {Kind::kStart};
        if (take("$") || take("\\z") || take("\\Z")) return {Kind::kEnd};
        if (take("(")) return read_group(depth);
        if (take("[")) return {Kind::kCharacter, {}, read_class()};
        if (take("."))
            return {Kind::kCharacter, {}, inverted({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})};
        if (rest_.starts_with("\\b") || rest_.starts_with("\\B")) decline("a word boundary");
        return {Kind::kCharacter, {}, with_cases(read_item())};
    }

    Expression read_group(uint32_t depth) {
        Expression group{take("?=")   ? Kind::kLookahead
                         : take("?!") ? Kind::kNegativeLookahead
                                      : Kind::kSequence};
        if (take("?<=") || take("?<!")) decline("a lookbehind");
        if (take("?<") || take("?P<")) {
            take_until('>');
        } else if (!take("?:") && take("?")) {
            decline("a group with flags, or of an unknown kind");
        }
        group.parts.push_back(read_choice(depth + 1));
        if (!take(")")) reject("a ( that is never closed");
        return group;
    }

    Characters read_class() {
        const bool is_inverted = take("^");
        Characters ranges;
        while (!take("]")) {
            if (rest_.starts_with("[:")) decline("a POSIX class");
            Characters item = read_item();
            if (is_single(item) && !rest_.starts_with("-]") && take("-")) {
                const Characters last = read_item();
                if (!is_single(last)) {
                    item.push_back({'-', '-'});
                    item.insert(item.end(), last.begin(), last.end());
                } else if ((item.front().last = last.front().first) < item.front().first) {
                    reject("a range of characters that is out of order");
                }
            }
            budget_.spend(item.size());
            ranges.insert(ranges.end(), item.begin(), item.end());
        }
        ranges = with_cases(std::move(ranges));
        return is_inverted ? inverted(ranges) : ranges;
    }

    // A character or an escape.
    Characters read_item() {
        char32_t character = take_character();
        if (character != '\\') return {{character, character}};
        character = take_character();
        if (std::u32string_view(U"dwspDWSP").find(character) == std::u32string_view::npos) {
            character = read_escaped(character);
            return {{character, character}};
        }
        const char32_t letter = to_lower_case(character);
        const Characters ranges = letter == 'p' ? read_category() : named_class(letter);
        return letter == character ? ranges : inverted(ranges);
    }

    char32_t read_escaped(char32_t letter) {
        if (const size_t at = std::u32string_view(U"btnvfr").find(letter); at < 6)
            return static_cast<char32_t>('\b' + at);
        if (letter == '0' && (rest_.empty() || rest_.front() < '0' || rest_.front() > '9'))
            return 0;
        if (letter == 'x') return read_hex(2);
        if (letter == 'u') {
            const char32_t code = read_hex(4);
            if (code >> 10U != 0xD800 >> 10U || !take("\\u")) return code;
            const char32_t low = read_hex(4);
            if (low >> 10U != 0xDC00 >> 10U) decline("half of a surrogate pair");
            return 0x10000 + ((code & 0x3FFU) << 10U) + (low & 0x3FFU);
        }
        if (letter >= 0x80 || !(is_letter(letter) || is_decimal_digit(letter))) return letter;
        decline(is_letter(letter) ? "the escape \\" : "the back reference \\",
                static_cast<char>(letter));
    }

    char32_t read_hex(size_t size) {
        const std::string_view digits =
            take("{")
                ? take_until('}')
                : std::exchange(rest_, rest_.substr(std::min(size, rest_.size()))).substr(0, size);
        uint32_t code = UINT32_MAX;
        const char* end = digits.data() + digits.size();
        if (std::from_chars(digits.data(), end, code, 16).ptr != end || code > kLastCharacter)
            reject("an escape that is no character's code");
        return code;
    }

    Characters read_category() {
        if (!take("{")) reject("\\p without braces");
        const std::string_view name = take_until('}');
        budget_.spend(kLastCharacter / 16);
        Characters ranges;
        for (char32_t each = 0; each <= kLastCharacter && !name.empty(); ++each) {
            if (!general_category(each).starts_with(name)) continue;
            if (ranges.empty() || ranges.back().last + 1 != each) ranges.push_back({each, each});
            ranges.back().last = each;
        }
        if (ranges.empty()) ranges = characters_with_property(name, budget_);
        if (ranges.empty()) decline("\\p{", name, "}, which is no known category or property");
        return ranges;
    }

    Characters with_cases(Characters ranges) {
        for (size_t i = ignores_case_ ? ranges.size() : 0; i-- > 0;) {
            const CharacterRange range = ranges[i];
            budget_.spend((range.last - range.first) / 64);
            for (char32_t each = range.first; each <= std::min(range.last, kLastCased); ++each) {
                for (const char32_t other : {to_lower_case(each), to_upper_case(each)}) {
                    // The Kelvin sign and the like do not match ASCII letters.
                    if (other != each && (other < 0x80) == (each < 0x80))
                        ranges.push_back({other, other});
                }
            }
        }
        return tidied(std::move(ranges));
    }

    std::string_view rest_;
    WorkBudget& budget_;
    bool ignores_case_ = false;
};

}  // namespace

Expression parse_regex(std::string_view source, WorkBudget& budget) {
    return Parser(source, budget).read();
}

}  // namespace sparkinfer::constraint
