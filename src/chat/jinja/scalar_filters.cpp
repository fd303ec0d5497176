// The filters that take their subject as one string or number.
#include <charconv>
#include <cmath>
#include <optional>

#include "chat/jinja/access.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/display.h"
#include "chat/jinja/formatting.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/strings.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace sparkinfer::jinja {
namespace {

// A marked string stays marked through the filters that only reshape it.
Value like(const Value& subject, Text text) {
    return subject.is_markup() ? Value::markup(std::move(text)) : Value(std::move(text));
}

template <Text (*kChange)(const Text&)>
Value changed(const Value& subject, Call& call) {
    call.take_no_arguments();
    return like(subject, kChange(to_text(subject)));
}

Text title(const Text& text) {
    return capitalize_words(text, [](char32_t character) {
        return is_space(character) ||
               std::u32string_view(U"-({[<").find(character) != std::u32string_view::npos;
    });
}

Value string(const Value& subject, Call& call) {
    call.take_no_arguments();
    return like(subject, to_text(subject));
}

Value safe(const Value& subject, Call& call) {
    call.take_no_arguments();
    return Value::markup(to_text(subject));
}

Value escape(const Value& subject, Call& call) {
    call.take_no_arguments();
    return subject.is_markup() ? subject : Value::markup(escape_html(to_text(subject)));
}

Value trim(const Value& subject, Call& call) {
    call.context.spend(subject.weight());
    return like(subject, strip(to_text(subject), Side::kBoth, call.bind("chars")[0]));
}

Value center(const Value& subject, Call& call) {
    return pad(to_text(subject), call.bind("width")[0].integer_or(80), Text(" "), Side::kBoth);
}

Value replaced(const Value& subject, Call& call) {
    const auto [old, replacement, limit] = call.bind("old", "new", "count");
    call.context.spend(subject.weight());
    return replace(to_text(subject), to_text(old).view(), to_text(replacement),
                   limit.integer_or(-1), call.context);
}

Value format(const Value& subject, Call& call) {
    const Value values =
        call.named.size() > 0 ? Value(call.named) : Value(call.positional, Kind::kTuple);
    return percent_format(to_text(subject), values, call.context);
}

Text indentation(const Value& width, int64_t fallback) {
    return width.is_string() ? width.as_text() : repeat(Text(" "), width.integer_or(fallback));
}

Value indent(const Value& subject, Call& call) {
    const auto [width, first, blank] = call.bind("width", "first", "blank");
    const Text prefix = indentation(width, 4);
    Text text = subject.as_text();
    text.append("\n");
    const List lines = split_lines(text, false, call.context);
    Text result = first.is_true() ? prefix : Text();
    for (const Value& line : lines) {
        if (&line != &lines.front()) {
            result.append("\n");
            if (blank.is_true() || line.is_true()) result.append(prefix);
        }
        result.append(line.as_text());
    }
    return like(subject, std::move(result));
}

Value truncate(const Value& subject, Call& call) {
    const auto [length, cut_words, end, leeway] = call.bind("length", "killwords", "end", "leeway");
    const Text& text = subject.as_text();
    const Text ending = end.text_or("...");
    const auto ending_length = static_cast<int64_t>(count_code_points(ending.view()));
    const int64_t limit = length.integer_or(255);
    if (limit < ending_length || leeway.integer_or(5) < 0) raise("truncate() got a bad length");
    const auto offsets = character_offsets(text.view(), call.context);
    if (std::ssize(offsets) - 1 - limit <= leeway.integer_or(5)) return subject;
    size_t stop = offsets[static_cast<size_t>(limit - ending_length)];
    if (!cut_words.is_true()) stop = std::min(stop, text.view().substr(0, stop).rfind(' '));
    Text result = text.slice(0, stop);
    result.append(ending);
    return result;
}

Value wordcount(const Value& subject, Call& call) {
    call.take_no_arguments();
    call.context.spend(subject.weight());
    const Text text = to_text(subject);
    size_t words = 0;
    bool in_word = false;
    for (size_t offset = 0; offset < text.size();) {
        const char32_t character = next_code_point(text.view(), offset);
        const bool part = is_letter(character) || is_decimal_digit(character) || character == '_';
        if (part && !in_word) ++words;
        in_word = part;
    }
    return Value::count(words);
}

// Transformers replaces Jinja's own filter with json.dumps, and leaves non-ASCII text alone.
Value tojson(const Value& subject, Call& call) {
    const auto [ascii_only, width, separators, sort_keys] =
        call.bind("ensure_ascii", "indent", "separators", "sort_keys");
    JsonStyle style{ascii_only.is_true(), sort_keys.is_true(), {}, Text(", "), Text(": ")};
    if (!width.is_absent()) {
        style.indent = indentation(width, 0);
        style.item_separator = Text(",");
    }
    if (!separators.is_absent()) {
        if (separators.as_list().size() != 2) raise("tojson() needs two separators");
        style.item_separator = separators.as_list()[0].as_text();
        style.key_separator = separators.as_list()[1].as_text();
    }
    return to_json(subject, style);
}

Value fallback(const Value& subject, Call& call) {
    const auto [replacement, if_false] = call.bind("default_value", "boolean");
    if (subject.is_defined() && (subject.is_true() || !if_false.is_true())) return subject;
    return call.positional.empty() && !replacement.is_defined() ? Value(Text()) : replacement;
}

Value attr(const Value& subject, Call& call) {
    return get_member(subject, call.bind("name")[0].as_view(), call.context);
}

// `base` is for integers only.
template <class Number, class... Base>
std::optional<Number> parse_number(std::string_view text, Base... base) {
    const ByteRange range = stripped_range(text, Side::kBoth);
    const char* begin = text.data() + range.begin;
    const char* end = text.data() + range.end;
    if (begin != end && *begin == '+') ++begin;
    Number number{};
    const auto result = std::from_chars(begin, end, number, base...);
    return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

std::optional<double> to_real(const Value& subject) {
    subject.require_defined();
    if (subject.is_number()) return subject.as_real();
    return subject.is_string() ? parse_number<double>(subject.as_view()) : std::nullopt;
}

Value to_float(const Value& subject, Call& call) {
    const Value otherwise = call.bind("default")[0];
    if (const auto real = to_real(subject)) return Value::real(*real);
    return otherwise.is_defined() ? otherwise : Value::real(0);
}

Value to_int(const Value& subject, Call& call) {
    const auto [otherwise, base_value] = call.bind("default", "base");
    if (subject.is(Kind::kInteger) || subject.is(Kind::kLongInteger)) return subject;
    if (subject.is_string()) {
        const int64_t base = base_value.integer_or(10);
        if (base < 2 || base > 36) raise("int() needs a base from 2 to 36");
        std::string_view digits = subject.as_view();
        if (digits.starts_with(base == 16  ? "0x"
                               : base == 8 ? "0o"
                                           : "0b") &&
            (base == 16 || base == 8 || base == 2)) {
            digits.remove_prefix(2);
        }
        const auto integer = parse_number<int64_t>(digits, static_cast<int>(base));
        if (integer) return Value::integer(*integer);
    }
    const auto real = to_real(subject);
    if (!real || !std::isfinite(*real))
        return otherwise.is_defined() ? otherwise : Value::integer(0);
    if (std::abs(*real) >= 0x1p63) raise("int() of a number beyond 64 bits is not supported");
    return Value::integer(static_cast<int64_t>(*real));
}

Value absolute(const Value& subject, Call& call) {
    call.take_no_arguments();
    return std::signbit(subject.as_real()) ? negate(subject) : subject;
}

Value rounded(const Value& subject, Call& call) {
    const auto [precision, method_value] = call.bind("precision", "method");
    const int64_t digits = precision.integer_or(0);
    const Text method = method_value.text_or("common");
    const double value = subject.as_real();
    const double scale = std::pow(10.0, static_cast<double>(digits));
    if (method.view() == "ceil") return Value::real(std::ceil(value * scale) / scale);
    if (method.view() == "floor") return Value::real(std::floor(value * scale) / scale);
    if (method.view() != "common") raise("round() needs the method common, ceil or floor");
    if (digits < 0) raise("round() with a negative precision is not supported");
    if (!subject.is(Kind::kFloat)) return subject;
    // Going through decimal digits rounds the exact value, as Python does.
    return Value::real(parse_number<double>(format_real(value, 'f', digits)).value_or(value));
}

constexpr Builtin kFilters[] = {
    {"abs", absolute},
    {"attr", attr},
    {"capitalize", changed<capitalize>},
    {"center", center},
    {"d", fallback, false},
    {"default", fallback, false},
    {"e", escape},
    {"escape", escape},
    {"float", to_float},
    {"format", format},
    {"indent", indent},
    {"int", to_int},
    {"lower", changed<lower>},
    {"replace", replaced},
    {"round", rounded},
    {"safe", safe},
    {"string", string},
    {"title", changed<title>},
    {"tojson", tojson},
    {"trim", trim},
    {"truncate", truncate},
    {"upper", changed<upper>},
    {"wordcount", wordcount},
};

}  // namespace

std::span<const Builtin> scalar_filters() {
    return kFilters;
}

}  // namespace sparkinfer::jinja
