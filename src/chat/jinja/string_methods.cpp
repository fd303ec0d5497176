// The methods of Python's str.
#include <algorithm>

#include "chat/jinja/access.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/formatting.h"
#include "chat/jinja/strings.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace sparkinfer::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

template <Text (*kChange)(const Text&)>
Value changed(const Value& subject, Call& call) {
    call.take_no_arguments();
    return kChange(subject.as_text());
}

Text title(const Text& text) {
    return capitalize_words(text, [](char32_t character) { return !is_cased(character); });
}

template <Side kSide>
Value stripped(const Value& subject, Call& call) {
    return strip(subject.as_text(), kSide, call.bind("chars")[0]);
}

template <Side kSide>
Value padded(const Value& subject, Call& call) {
    const auto [width, fill] = call.bind("width", "fillchar");
    return pad(subject.as_text(), width.as_integer(), fill.text_or(" "), kSide);
}

Value zfill(const Value& subject, Call& call) {
    const Text& text = subject.as_text();
    const size_t sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
    const int64_t width = std::max<int64_t>(call.bind("width")[0].as_integer(), 0);
    Text result = text.slice(0, sign);
    result.append(pad(text.slice(sign, text.size()), width - static_cast<int64_t>(sign), Text("0"),
                      Side::kLeft));
    return result;
}

template <Side kFrom>
Value split_from(const Value& subject, Call& call) {
    const auto [separator, limit] = call.bind("sep", "maxsplit");
    return split(subject.as_text(), separator, limit.integer_or(-1), kFrom, call.context);
}

template <Side kFrom>
Value partition(const Value& subject, Call& call) {
    const Text& text = subject.as_text();
    const Value separator = call.bind("sep")[0].as_text();
    const List parts = split(text, separator, 1, kFrom, call.context);
    if (parts.size() == 1) {
        List whole(3, Text());
        whole[kFrom == Side::kLeft ? 0 : 2] = subject;
        return {std::move(whole), Kind::kTuple};
    }
    // The middle is cut from the subject, not copied from the argument, to keep its origin.
    const size_t begin = parts[0].as_text().size();
    return {List{parts[0], text.slice(begin, begin + separator.as_text().size()), parts[1]},
            Kind::kTuple};
}

// The part of the subject between a method's `start` and `end` arguments.
struct Window {
    Value needle;
    std::string_view text;
    size_t offset = 0;
};

Window window(const Value& subject, Call& call) {
    const auto [needle, start, end] = call.bind("sub", "start", "end");
    if (start.is_absent() && end.is_absent()) return {needle, subject.as_view()};
    const auto offsets = character_offsets(subject.as_view(), call.context);
    const int64_t size = std::ssize(offsets) - 1;
    const auto offset_of = [&](int64_t index) {
        return offsets[static_cast<size_t>(
            std::clamp<int64_t>(index < 0 ? index + size : index, 0, size))];
    };
    const size_t begin = offset_of(start.integer_or(0));
    const size_t stop = std::max(begin, offset_of(end.integer_or(size)));
    return {needle, subject.as_view().substr(begin, stop - begin), begin};
}

template <Side kSide>
Value has_affix(const Value& subject, Call& call) {
    const Window part = window(subject, call);
    const List affixes = part.needle.has_items() ? part.needle.as_list() : List{part.needle};
    call.context.spend(part.needle.weight());
    return Value::boolean(std::ranges::any_of(affixes, [&](const Value& affix) {
        return kSide == Side::kLeft ? part.text.starts_with(affix.as_view())
                                    : part.text.ends_with(affix.as_view());
    }));
}

template <Side kSide>
Value without_affix(const Value& subject, Call& call) {
    const Text& text = subject.as_text();
    const Value affix = call.bind("affix")[0];
    const size_t size = affix.as_text().size();
    if (kSide == Side::kLeft) {
        return text.view().starts_with(affix.as_view()) ? text.slice(size, text.size()) : text;
    }
    return text.view().ends_with(affix.as_view()) ? text.slice(0, text.size() - size) : text;
}

template <Side kFrom, bool kRequired>
Value find(const Value& subject, Call& call) {
    const Window part = window(subject, call);
    const std::string_view needle = part.needle.as_view();
    spend_on_search(part.text, needle, call.context);
    const size_t found = kFrom == Side::kLeft ? part.text.find(needle) : part.text.rfind(needle);
    if (found != kNotFound) {
        return Value::count(count_code_points(subject.as_view().substr(0, part.offset + found)));
    }
    if (kRequired) raise("substring not found");
    return Value::integer(-1);
}

Value count(const Value& subject, Call& call) {
    const Window part = window(subject, call);
    const std::string_view needle = part.needle.as_view();
    if (needle.empty()) return Value::count(count_code_points(part.text) + 1);
    spend_on_search(part.text, needle, call.context);
    size_t total = 0;
    for (size_t at = 0; (at = part.text.find(needle, at)) != kNotFound; at += needle.size())
        ++total;
    return Value::count(total);
}

size_t count_where(std::string_view text, bool (*predicate)(char32_t)) {
    size_t total = 0;
    for (size_t offset = 0; offset < text.size();) {
        if (predicate(next_code_point(text, offset))) ++total;
    }
    return total;
}

template <bool (*kPredicate)(char32_t)>
Value is_all(const Value& subject, Call& call) {
    call.take_no_arguments();
    const std::string_view text = subject.as_view();
    return Value::boolean(!text.empty() &&
                          count_where(text, kPredicate) == count_code_points(text));
}

template <bool (*kCase)(char32_t)>
Value is_case(const Value& subject, Call& call) {
    call.take_no_arguments();
    const size_t total = count_where(subject.as_view(), kCase);
    return Value::boolean(total > 0 && total == count_where(subject.as_view(), is_cased));
}

bool is_letter_or_digit(char32_t character) {
    return is_letter(character) || is_decimal_digit(character);
}

Value join(const Value& subject, Call& call) {
    const Value items = iterate(call.bind("iterable")[0], call.context);
    Text result;
    for (const Value& item : items.as_list()) {
        if (&item != &items.as_list().front()) result.append(subject.as_text());
        result.append(item.as_text());
    }
    return result;
}

Value replaced(const Value& subject, Call& call) {
    const auto [old, replacement, limit] = call.bind("old", "new", "count");
    return replace(subject.as_text(), old.as_view(), replacement.as_text(), limit.integer_or(-1),
                   call.context);
}

Value splitlines(const Value& subject, Call& call) {
    return split_lines(subject.as_text(), call.bind("keepends")[0].is_true(), call.context);
}

Value format(const Value& subject, Call& call) {
    return brace_format(subject.as_text(), call);
}

constexpr Builtin kMethods[] = {
    {"capitalize", changed<capitalize>},
    {"center", padded<Side::kBoth>},
    {"count", count},
    {"endswith", has_affix<Side::kRight>, false},
    {"find", find<Side::kLeft, false>},
    {"format", format},
    {"index", find<Side::kLeft, true>},
    {"isalnum", is_all<is_letter_or_digit>},
    {"isalpha", is_all<is_letter>},
    {"isdecimal", is_all<is_decimal_digit>},
    {"isdigit", is_all<is_decimal_digit>},
    {"islower", is_case<is_lower_case>},
    {"isspace", is_all<is_space>},
    {"isupper", is_case<is_upper_case>},
    {"join", join},
    {"ljust", padded<Side::kRight>},
    {"lower", changed<lower>},
    {"lstrip", stripped<Side::kLeft>},
    {"partition", partition<Side::kLeft>},
    {"removeprefix", without_affix<Side::kLeft>},
    {"removesuffix", without_affix<Side::kRight>},
    {"replace", replaced},
    {"rfind", find<Side::kRight, false>},
    {"rindex", find<Side::kRight, true>},
    {"rjust", padded<Side::kLeft>},
    {"rpartition", partition<Side::kRight>},
    {"rsplit", split_from<Side::kRight>},
    {"rstrip", stripped<Side::kRight>},
    {"split", split_from<Side::kLeft>},
    {"splitlines", splitlines},
    {"startswith", has_affix<Side::kLeft>, false},
    {"strip", stripped<Side::kBoth>},
    {"title", changed<title>},
    {"upper", changed<upper>},
    {"zfill", zfill},
};

}  // namespace

std::span<const Builtin> string_methods() {
    return kMethods;
}

}  // namespace sparkinfer::jinja
