#include "chat/constraint/regex.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "chat/constraint/regex_syntax.h"
#include "text/utf8.h"

namespace sparkinfer::constraint {
namespace {

using Kind = Expression::Kind;

// An automaton that may be in several states at once. It is built from the last part back, so all
// that follows a lookahead is known when that is reached.
class Matches {
public:
    explicit Matches(WorkBudget& budget) : budget_(budget) {
        states_[add_state()] = {{{0, kLastCharacter, kMatched}}, true};
    }

    TextSet anywhere(const Expression& whole) {
        const uint32_t start = add_jump(add(whole, kMatched));
        states_[start].moves = {{0, kLastCharacter, start}};
        return texts_from(start, true);
    }

private:
    static constexpr uint32_t kMatched = 0;

    enum class When : uint8_t { kAlways, kAtStart, kAfterStart, kAtEnd };

    // A move that reads nothing.
    struct Jump {
        uint32_t next;
        When when = When::kAlways;
    };

    uint32_t add_state() {
        budget_.spend(kStepsPerRecord);
        states_.emplace_back();
        jumps_.resize(states_.size());
        return static_cast<uint32_t>(states_.size() - 1);
    }

    uint32_t add_jumps(std::vector<Jump> jumps) {
        const uint32_t state = add_state();
        jumps_[state] = std::move(jumps);
        return state;
    }

    uint32_t add_jump(uint32_t next, When when = When::kAlways) {
        return add_jumps({{next, when}});
    }

    // Gives a state that matches `expression` and goes on at `next`.
    uint32_t add(const Expression& expression, uint32_t next) {
        budget_.spend(1 + expression.characters.size());
        switch (expression.kind) {
            case Kind::kCharacter: return add_character(expression.characters, next);
            case Kind::kSequence:
                for (const Expression& part : std::views::reverse(expression.parts))
                    next = add(part, next);
                return next;
            case Kind::kChoice: return add_choice(expression.parts, next);
            case Kind::kRepeat: return add_repeats(expression.parts[0], expression.repeats, next);
            case Kind::kStart: return add_jump(next, When::kAtStart);
            case Kind::kEnd: return add_jump(next, When::kAtEnd);
            default: return add_lookahead(expression, next);
        }
    }

    uint32_t add_character(const Characters& characters, uint32_t next) {
        const uint32_t state = add_state();
        for (const auto [first, last] : characters)
            states_[state].moves.push_back({first, last, next});
        return state;
    }

    uint32_t add_choice(const std::vector<Expression>& parts, uint32_t next) {
        std::vector<Jump> jumps;
        for (const Expression& part : parts) jumps.push_back({add(part, next)});
        return jumps.size() == 1 ? jumps[0].next : add_jumps(std::move(jumps));
    }

    uint32_t add_repeats(const Expression& part, Length repeats, uint32_t end) {
        uint32_t next = end;
        if (repeats.max == kUnbounded) {
            next = add_jump(end);
            ++open_loops_;
            const uint32_t body = add(part, next);
            --open_loops_;
            jumps_[next].push_back({body});
        } else {
            for (uint32_t i = repeats.min; i < repeats.max; ++i)
                next = add_jumps({{add(part, next)}, {end}});
        }
        for (uint32_t i = 0; i < repeats.min; ++i) next = add(part, next);
        return next;
    }

    // The rest of the text must suit both the lookahead and what follows it. A ^ in either makes
    // that depend on whether the text starts here.
    uint32_t add_lookahead(const Expression& lookahead, uint32_t next) {
        if (open_loops_ != 0) fail(SI_UNSUPPORTED, "it has a lookahead inside * or +");
        const uint32_t ahead = add(lookahead.parts[0], kMatched);
        std::vector<Jump> jumps;
        for (const bool is_start : {true, false}) {
            const TextSet rest = texts_from(next, is_start), seen = texts_from(ahead, is_start);
            const TextSet both = lookahead.kind == Kind::kLookahead ? rest.within(seen, budget_)
                                                                    : rest.without(seen, budget_);
            jumps.push_back(
                {append_states(states_, both), is_start ? When::kAtStart : When::kAfterStart});
            jumps_.resize(states_.size());
        }
        return add_jumps(std::move(jumps));
    }

    TextSet texts_from(uint32_t start, bool starts_text) {
        budget_.spend(states_.size() / 16);
        visits_.assign(2 * states_.size(), 0);
        const auto settle_places = [&](TextSet::Places& places, bool is_start) {
            return settle(places, is_start && starts_text);
        };
        return TextSet::follow(states_, {start}, settle_places, budget_);
    }

    // Beyond a $ no character can be read, but the text may still end.
    bool settle(TextSet::Places& places, bool is_start) {
        ++visit_;
        std::vector<std::pair<uint32_t, bool>> open;
        for (const uint32_t place : std::exchange(places, {})) open.emplace_back(place, false);
        bool ends = false;
        while (!open.empty()) {
            budget_.spend(1);
            const auto [state, is_at_end] = open.back();
            open.pop_back();
            if (std::exchange(visits_[2 * state + (is_at_end ? 1 : 0)], visit_) == visit_) continue;
            ends |= states_[state].ends;
            if (!is_at_end && !states_[state].moves.empty()) places.push_back(state);
            for (const auto [next, when] : jumps_[state]) {
                if (when != (is_start ? When::kAfterStart : When::kAtStart))
                    open.emplace_back(next, is_at_end || when == When::kAtEnd);
            }
        }
        // Once there is a match, the other readings no longer matter.
        if (std::ranges::find(places, kMatched) != places.end()) places = {kMatched};
        return ends;
    }

    WorkBudget& budget_;
    std::vector<TextSet::State> states_;
    std::vector<std::vector<Jump>> jumps_;
    uint32_t open_loops_ = 0;
    std::vector<uint32_t> visits_;  // for each state, before and beyond a $
    uint32_t visit_ = 0;
};

}  // namespace

TextSet texts_matching(std::string_view regex, WorkBudget& budget) {
    return Matches(budget).anywhere(parse_regex(regex, budget));
}

TextSet texts_matching_whole(std::string_view regex, WorkBudget& budget) {
    return Matches(budget).anywhere(
        {Kind::kSequence, {{Kind::kStart}, parse_regex(regex, budget), {Kind::kEnd}}});
}

TextSet texts_containing(std::string_view text, WorkBudget& budget) {
    Expression whole{Kind::kSequence};
    for (size_t offset = 0; offset < text.size();) {
        const char32_t character = next_code_point(text, offset);
        whole.parts.push_back({Kind::kCharacter, {}, {{character, character}}});
    }
    return Matches(budget).anywhere(whole);
}

}  // namespace sparkinfer::constraint
