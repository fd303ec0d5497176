#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "platform/error.h"
#include "text/utf8.h"

namespace sparkinfer {
namespace {

utf8proc_category_t category(char32_t code_point) {
    return utf8proc_category(static_cast<int32_t>(code_point));
}

int combining_class(int32_t code_point) {
    return utf8proc_get_property(code_point)->combining_class;
}

// utf8proc_decompose orders marks by swapping neighbours, which is quadratic in a run of them.
std::vector<int32_t> decompose(std::string_view text, utf8proc_option_t options) {
    std::vector<int32_t> code_points;
    code_points.reserve(text.size());
    std::array<int32_t, 32> parts{};  // the longest decomposition has 18
    for (size_t offset = 0; offset < text.size();) {
        const auto count =
            utf8proc_decompose_char(static_cast<int32_t>(next_code_point(text, offset)),
                                    parts.data(), parts.size(), options, nullptr);
        if (count < 0) fail(SI_INTERNAL, "cannot normalise text: ", utf8proc_errmsg(count));
        code_points.insert(code_points.end(), parts.begin(), parts.begin() + count);
    }
    const auto is_mark = [](int32_t code_point) { return combining_class(code_point) != 0; };
    for (auto end = code_points.begin(); end != code_points.end();) {
        const auto begin = std::find_if(end, code_points.end(), is_mark);
        end = std::find_if_not(begin, code_points.end(), is_mark);
        if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, combining_class);
    }
    return code_points;
}

}  // namespace

std::string normalize(std::string_view text, NormalForm form) {
    if (std::ranges::all_of(text, [](char byte) { return static_cast<uint8_t>(byte) < 0x80; })) {
        return std::string(text);
    }
    const bool compose = form == NormalForm::kNfc || form == NormalForm::kNfkc;
    const bool compatible = form == NormalForm::kNfkc || form == NormalForm::kNfkd;
    const auto options =
        static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (compatible ? UTF8PROC_COMPAT : 0) |
                                       (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
    std::vector<int32_t> code_points = decompose(text, options);
    const auto count = utf8proc_normalize_utf32(
        code_points.data(), static_cast<utf8proc_ssize_t>(code_points.size()), options);
    if (count < 0) fail(SI_INTERNAL, "cannot normalise text: ", utf8proc_errmsg(count));
    code_points.resize(static_cast<size_t>(count));
    std::string result;
    result.reserve(text.size());
    for (const int32_t code_point : code_points) {
        append_code_point(result, static_cast<char32_t>(code_point));
    }
    return result;
}

std::string_view general_category(char32_t code_point) {
    return utf8proc_category_string(static_cast<int32_t>(code_point));
}

bool is_white_space(char32_t code_point) {
    if (code_point < 0x80) return code_point == ' ' || (code_point >= '\t' && code_point <= '\r');
    const auto kind = category(code_point);
    return code_point == 0x85 || (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t code_point) {
    const auto kind = category(code_point);
    return kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_LO;
}

bool is_decimal_digit(char32_t code_point) {
    return category(code_point) == UTF8PROC_CATEGORY_ND;
}

bool is_upper_case(char32_t code_point) {
    return category(code_point) == UTF8PROC_CATEGORY_LU;
}

bool is_lower_case(char32_t code_point) {
    return category(code_point) == UTF8PROC_CATEGORY_LL;
}

bool is_printable(char32_t code_point) {
    const auto kind = category(code_point);
    return code_point == ' ' || (kind != UTF8PROC_CATEGORY_CN && kind < UTF8PROC_CATEGORY_ZS);
}

char32_t to_upper_case(char32_t code_point) {
    return static_cast<char32_t>(utf8proc_toupper(static_cast<int32_t>(code_point)));
}

char32_t to_lower_case(char32_t code_point) {
    return static_cast<char32_t>(utf8proc_tolower(static_cast<int32_t>(code_point)));
}

}  // namespace sparkinfer
