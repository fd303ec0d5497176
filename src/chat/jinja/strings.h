// Python's string algorithms. Every byte of a result keeps the origin of the one it came from.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/jinja/context.h"

namespace sparkinfer::jinja {

enum class Side : uint8_t { kLeft, kRight, kBoth };

// Python's str.isspace, which also has the four ASCII separators.
bool is_space(char32_t character);
bool is_cased(char32_t character);

// What remains without white space, or without `characters`, at the given ends.
ByteRange stripped_range(std::string_view text, Side side,
                         std::optional<std::string_view> characters = {});
// `characters` may be absent.
Text strip(const Text& text, Side side, const Value& characters);

// Where each character starts, and then the text's size.
std::vector<size_t> character_offsets(std::string_view text, Context& context);

// Pays for the worst case of looking for `needle`.
void spend_on_search(std::string_view text, std::string_view needle, Context& context);

// An absent separator means runs of white space. A negative limit means none.
List split(const Text& text, const Value& separator, int64_t limit, Side from, Context& context);
List split_lines(const Text& text, bool keep_ends, Context& context);
Text replace(const Text& text, std::string_view old, const Text& replacement, int64_t limit,
             Context& context);
Text repeat(const Text& text, int64_t count);
// `side` is where the filling goes.
Text pad(const Text& text, int64_t width, const Text& fill, Side side);

// `write` appends what one character becomes.
Text map_characters(const Text& text, const std::function<void(char32_t, std::string&)>& write);
Text upper(const Text& text);
Text lower(const Text& text);
// Lower case, but upper at the start and after each character that `ends_word`.
Text capitalize_words(const Text& text, bool (*ends_word)(char32_t));
Text capitalize(const Text& text);
Text escape_html(const Text& text);

}  // namespace sparkinfer::jinja
