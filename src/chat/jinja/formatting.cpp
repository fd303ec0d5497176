#include "chat/jinja/formatting.h"

#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "chat/jinja/display.h"
#include "chat/jinja/strings.h"
#include "text/utf8.h"

namespace sparkinfer::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr int64_t kMaxPrecision = 400;

struct Field {
    Text fill{" "};
    std::optional<Side> fill_side;
    bool plus = false;
    bool zeros = false;
    int64_t width = 0;
    int64_t precision = -1;
    char type = 's';
};

bool take(std::string_view& spec, char character) {
    if (!spec.starts_with(character)) return false;
    spec.remove_prefix(1);
    return true;
}

int64_t take_number(std::string_view& spec) {
    uint32_t number = 0;
    const char* end = std::from_chars(spec.data(), spec.data() + spec.size(), number).ptr;
    spec.remove_prefix(static_cast<size_t>(end - spec.data()));
    return number;
}

void take_sizes(std::string_view& spec, Field& field) {
    field.width = take_number(spec);
    if (take(spec, '.')) field.precision = take_number(spec);
}

std::string format_integer(int64_t value, int base) {
    std::array<char, 66> buffer{};
    return {buffer.data(),
            std::to_chars(buffer.data(), buffer.data() + buffer.size(), value, base).ptr};
}

Text format_number(const Value& value, const Field& field) {
    switch (field.type) {
        case 'n': return to_repr(value);  // Python's default for a number
        case 'd':
        case 'i':
            return Text(value.is(Kind::kFloat) ? format_real(std::trunc(value.as_real()), 'f', 0)
                                               : format_integer(value.as_integer(), 10));
        case 'b': return Text(format_integer(value.as_integer(), 2));
        case 'o': return Text(format_integer(value.as_integer(), 8));
        case 'x': return Text(format_integer(value.as_integer(), 16));
        case 'X': return upper(Text(format_integer(value.as_integer(), 16)));
        case 'e':
        case 'f':
        case 'g':
            return Text(format_real(value.as_real(), field.type,
                                    field.precision < 0 ? 6 : field.precision));
        default: raise("the format type '", field.type, "' is not supported");
    }
}

Text format_field(const Value& value, const Field& field, Context& context) {
    context.spend(value.weight());
    if (field.type == 's' || field.type == 'r') {
        Text text = field.type == 's' ? to_text(value) : to_repr(value);
        if (field.precision >= 0) {
            const auto offsets = character_offsets(text.view(), context);
            text = text.slice(
                0, offsets[std::min(static_cast<size_t>(field.precision), offsets.size() - 1)]);
        }
        return pad(text, field.width, field.fill, field.fill_side.value_or(Side::kRight));
    }
    const Text number = format_number(value, field);
    const bool negative = number.view().starts_with('-');
    Text text(negative ? "-" : field.plus ? "+" : "");
    const Text digits = number.slice(negative ? 1 : 0, number.size());
    const bool zeros = field.zeros && field.fill_side != Side::kRight;
    text.append(
        pad(digits, zeros ? field.width - std::ssize(text.view()) : 0, Text("0"), Side::kLeft));
    return pad(text, field.width, field.fill, field.fill_side.value_or(Side::kLeft));
}

// Reads from after the '%' and its key, through the type.
Field take_percent_field(std::string_view& spec) {
    Field field;
    field.fill_side = Side::kLeft;
    while (true) {
        if (take(spec, '-')) {
            field.fill_side = Side::kRight;
        } else if (take(spec, '+')) {
            field.plus = true;
        } else if (take(spec, '0')) {
            field.zeros = true;
        } else {
            break;
        }
    }
    take_sizes(spec, field);
    if (spec.empty() || static_cast<uint8_t>(spec.front()) >= 0x80) raise("incomplete format");
    field.type = spec.front();
    spec.remove_prefix(1);
    return field;
}

Field parse_brace_field(const Text& whole_spec, const Value& value) {
    constexpr std::string_view kAlignments = "><^";  // in the order of Side
    std::string_view spec = whole_spec.view();
    Field field;
    size_t fill_end = 0;
    if (!spec.empty()) next_code_point(spec, fill_end);
    if (fill_end < spec.size() && kAlignments.find(spec[fill_end]) != kNotFound) {
        field.fill = whole_spec.slice(0, fill_end);
        spec.remove_prefix(fill_end);
    }
    if (!spec.empty() && kAlignments.find(spec.front()) != kNotFound) {
        field.fill_side = static_cast<Side>(kAlignments.find(spec.front()));
        spec.remove_prefix(1);
    }
    field.plus = take(spec, '+');
    field.zeros = take(spec, '0');
    take_sizes(spec, field);
    if (spec.size() > 1) raise("the format '", whole_spec.view(), "' is not supported");
    if (!spec.empty()) {
        field.type = spec.front();
    } else if (value.is_number()) {
        field.type = field.precision < 0 ? 'n' : 'g';
    }
    return field;
}

const Value& brace_argument(std::string_view name, size_t& next, const Call& call) {
    std::string_view rest = name;
    const size_t index = name.empty() ? next++ : static_cast<size_t>(take_number(rest));
    const Value* value = call.named.find(name);
    if (rest.empty() && index < call.positional.size()) value = &call.positional[index];
    if (value == nullptr) raise("format() has no argument for {", name, "}");
    return *value;
}

// `inside` is what stands between the braces: name!conversion:spec.
Text format_braces(const Text& inside, size_t& next, const Call& call) {
    const size_t colon = std::min(inside.view().find(':'), inside.size());
    std::string_view name = inside.view().substr(0, colon);
    const bool as_repr = name.ends_with("!r");
    const bool converted = as_repr || name.ends_with("!s");
    if (converted) name.remove_suffix(2);
    Value value = brace_argument(name, next, call);
    if (converted) value = as_repr ? to_repr(value) : to_text(value);
    const Text spec = inside.slice(std::min(colon + 1, inside.size()), inside.size());
    return format_field(value, parse_brace_field(spec, value), call.context);
}

}  // namespace

std::string format_real(double value, char type, int64_t precision) {
    if (precision > kMaxPrecision) raise("a precision of ", precision, " is too large");
    const auto format = type == 'f'   ? std::chars_format::fixed
                        : type == 'e' ? std::chars_format::scientific
                                      : std::chars_format::general;
    std::array<char, 2 * kMaxPrecision> buffer{};
    return {buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value,
                                         format, static_cast<int>(precision))
                               .ptr};
}

Text percent_format(const Text& format, const Value& values, Context& context) {
    const List positional = values.is(Kind::kTuple) ? values.as_list() : List{values};
    Text result;
    size_t next = 0;
    size_t done = 0;
    for (size_t mark = 0; (mark = format.view().find('%', done)) != kNotFound;) {
        context.spend(kStepCost);
        result.append(format, done, mark);
        std::string_view spec = format.view().substr(mark + 1);
        if (take(spec, '%')) {
            result.append(format, mark, mark + 1);
        } else {
            const Value* value = nullptr;
            if (take(spec, '(') && spec.find(')') != kNotFound) {
                value = values.as_dict().find(spec.substr(0, spec.find(')')));
                spec.remove_prefix(spec.find(')') + 1);
            } else if (next < positional.size()) {
                value = &positional[next++];
            }
            if (value == nullptr) raise("not enough arguments for the format string");
            result.append(format_field(*value, take_percent_field(spec), context));
        }
        done = format.size() - spec.size();
    }
    if (next < positional.size() && !values.is(Kind::kDict)) {
        raise("too many arguments for the format string");
    }
    result.append(format, done, format.size());
    return result;
}

Text brace_format(const Text& format, const Call& call) {
    const std::string_view view = format.view();
    Text result;
    size_t next = 0;
    size_t done = 0;
    for (size_t mark = 0; (mark = view.find_first_of("{}", done)) != kNotFound;) {
        call.context.spend(kStepCost);
        if (mark + 1 < view.size() && view[mark + 1] == view[mark]) {
            result.append(format, done, mark + 1);
            done = mark + 2;
            continue;
        }
        const size_t close = view.find('}', mark);
        if (close == mark || close == kNotFound) raise("a single brace in the format string");
        result.append(format, done, mark);
        result.append(format_braces(format.slice(mark + 1, close), next, call));
        done = close + 1;
    }
    result.append(format, done, format.size());
    return result;
}

}  // namespace sparkinfer::jinja
