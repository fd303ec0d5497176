#include "chat/constraint/web_tokens.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "chat/constraint/regex.h"
#include "chat/constraint/string_formats.h"

namespace sparkinfer::constraint {
namespace {

// The digits of base64url, in the order of their values.
constexpr std::string_view kDigits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
// Some readers decode a header as plain base64, which has only these digits in common.
constexpr std::string_view kHeaderDigits = kDigits.substr(0, 62);

constexpr std::string_view kString = R"("([ !#-\[\]-~]|\\["\\/])*")";

std::string list_of(std::string_view item) {
    return concat('(', item, "(,", item, ")*)?");
}

// It names its algorithm, and may have a type and a key's id, in any order.
std::string header_json() {
    const std::string other = concat(R"(("typ":"JWT"|"kid":)", kString, ')');
    const std::string_view algorithm = R"re("alg":"([HRPE]S(256|384|512)|EdDSA)")re";
    return concat("\\{(", other, ",)*", algorithm, "(,", other, ")*\\}");
}

// Each claim is a plain value, or a list of strings.
std::string claims_json() {
    const std::string value =
        concat('(', kString, R"(|-?(0|[1-9]\d*)|true|false|null|\[)", list_of(kString), R"(\]))");
    return concat(R"(\{)", list_of(concat(kString, ':', value)), R"(\})");
}

// Appends states that read the unpadded base64url of an ASCII text in `texts`, and then a dot,
// which leads to the first state after them.
void append_part(std::vector<TextSet::State>& states, const TextSet& texts, std::string_view digits,
                 WorkBudget& budget) {
    // A state of `texts`, and the count and the value of the bits that do not yet make a byte.
    using Place = std::tuple<uint32_t, uint32_t, uint32_t>;
    const auto first = static_cast<uint32_t>(states.size());
    std::vector<Place> places = {{0, 0, 0}};
    std::map<Place, uint32_t> ids = {{places.front(), first}};
    std::vector<uint32_t> ends;
    for (uint32_t id = first; id < first + places.size(); ++id) {
        budget.spend(kStepsPerRecord + digits.size());
        const auto [text_state, held_count, held_bits] = places[id - first];
        const TextSet::State& decoded = texts.states()[text_state];
        std::vector<TextSet::Move>& moves = states.emplace_back().moves;
        if (decoded.ends && held_count < 6 && held_bits == 0) ends.push_back(id);
        for (uint32_t value = 0; value < digits.size(); ++value) {
            uint32_t next = text_state, count = held_count + 6, bits = held_bits << 6 | value;
            if (count >= 8) {
                count -= 8;
                const TextSet::Move* move = move_from(decoded.moves, bits >> count);
                if (!move || move->first > bits >> count) continue;
                next = move->next;
                bits &= (1U << count) - 1;
            }
            const auto [entry, is_new] =
                ids.try_emplace({next, count, bits}, first + static_cast<uint32_t>(places.size()));
            if (is_new) places.push_back(entry->first);
            const auto digit = static_cast<char32_t>(digits[value]);
            moves.push_back({digit, digit, entry->second});
        }
    }
    for (const uint32_t id : ends)
        states[id].moves.push_back({'.', '.', static_cast<uint32_t>(states.size())});
    for (TextSet::State& state : std::span(states).subspan(first)) std::ranges::sort(state.moves);
}

}  // namespace

TextSet web_tokens(WorkBudget& budget) {
    std::vector<TextSet::State> states;
    append_part(states, texts_matching_whole(header_json(), budget), kHeaderDigits, budget);
    append_part(states, texts_matching_whole(claims_json(), budget), kDigits, budget);
    append_states(states,
                  texts_matching_whole("(?=.)" + base64(R"([\w-])", Padding::kAbsent), budget));
    return TextSet(std::move(states));
}

}  // namespace sparkinfer::constraint
