#include "text/markers.h"

#include <algorithm>
#include <array>

#include "formats/name_list.h"

namespace sparkinfer {
namespace {

struct Brackets {
    std::string_view open, close;
};

constexpr std::array<Brackets, 4> kBrackets = {
    {{"<", ">"}, {"[", "]"}, {"\u3008", "\u3009"}, {"\u25C1", "\u25B7"}}};

// Gemma has these tags of HTML as added tokens, and was trained to read them in any text.
constexpr std::string_view kHtmlTags =
    "a> b> bbox> blockquote> body> caption> code> div> em> footer> h1> h2> h3> h4> h5> h6> html> "
    "i> iframe> img> li> s> span> strong> sub> sup> table> tbody> td> tfoot> th> thead> tr> u> ul>";

size_t length_within(std::string_view text, const Brackets& brackets) {
    bool has_name = false;  // A number in brackets, as in a citation, is a word.
    for (size_t at = brackets.open.size(); at < text.size(); ++at) {
        const std::string_view rest = text.substr(at);
        if (rest.starts_with(brackets.close)) return has_name ? at + brackets.close.size() : 0;
        if (rest.starts_with(brackets.open)) break;
        has_name = has_name || text[at] < '0' || text[at] > '9';
    }
    return 0;
}

size_t bracketed_length(std::string_view text) {
    for (const Brackets& brackets : kBrackets) {
        if (text.starts_with(brackets.open)) return length_within(text, brackets);
    }
    return 0;
}

}  // namespace

std::vector<std::string_view> find_bracketed_names(std::string_view text) {
    std::vector<std::string_view> names;
    for (const Brackets& brackets : kBrackets) {
        for (size_t at = text.find(brackets.open); at < text.size();
             at = text.find(brackets.open, at + 1)) {
            if (const size_t length = length_within(text.substr(at), brackets))
                names.push_back(text.substr(at, length));
        }
    }
    std::ranges::sort(names, {}, [](std::string_view name) { return name.data(); });
    return names;
}

bool is_marker(std::string_view spelling) {
    return !spelling.empty() && bracketed_length(spelling) == spelling.size() &&
           !is_listed(spelling.substr(spelling.starts_with("</") ? 2 : 1), kHtmlTags);
}

}  // namespace sparkinfer
