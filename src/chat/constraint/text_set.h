// Sets of strings, as deterministic automata over code points. Patterns, formats and the keys of
// objects all become these, so that they can be intersected and subtracted exactly.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "chat/constraint/grammar.h"
#include "chat/constraint/work_budget.h"

namespace sparkinfer::constraint {

constexpr char32_t kLastCharacter = 0x10FFFF;

class TextSet {
public:
    struct Move {
        char32_t first, last;
        uint32_t next;

        auto operator<=>(const Move& other) const = default;
    };

    struct State {
        std::vector<Move> moves;  // ascending and disjoint, within a set
        bool ends = false;
        uint32_t distance = kUnbounded;  // the fewest characters to an end
    };

    // States of an automaton that may be in several at once.
    using Places = std::vector<uint32_t>;
    // Adds the places that need no character, and says whether a text may end there.
    using Settle = std::function<bool(Places& places, bool is_start)>;

    // Texts start at the first state. Surrogates, and states that lead to no end, are dropped.
    explicit TextSet(std::vector<State> states = {});
    static TextSet follow(std::span<const State> states, Places start, const Settle& settle,
                          WorkBudget& budget);
    static TextSet everything();
    static TextSet of_length(Length length, WorkBudget& budget);
    static TextSet of(std::span<const std::string_view> texts, WorkBudget& budget);

    [[nodiscard]] TextSet within(const TextSet& other, WorkBudget& budget) const;
    [[nodiscard]] TextSet with(const TextSet& other, WorkBudget& budget) const;
    [[nodiscard]] TextSet without(const TextSet& other, WorkBudget& budget) const;

    [[nodiscard]] bool empty() const { return states_.empty(); }
    [[nodiscard]] bool has_text_within(uint32_t characters) const {
        return !empty() && states_.front().distance <= characters;
    }
    [[nodiscard]] bool contains(std::string_view text) const;
    [[nodiscard]] const std::vector<State>& states() const { return states_; }

private:
    [[nodiscard]] TextSet combined(const TextSet& other, bool (*keeps)(bool, bool),
                                   WorkBudget& budget) const;

    std::vector<State> states_;
};

// Null stands for every text.
using SharedTexts = std::shared_ptr<const TextSet>;

inline SharedTexts share(TextSet texts) {
    return std::make_shared<const TextSet>(std::move(texts));
}

// The first move that reaches up to `character`, which it need not include. Null if there is none.
const TextSet::Move* move_from(std::span<const TextSet::Move> moves, char32_t character);

// Appends the states, and gives the first one's index.
uint32_t append_states(std::vector<TextSet::State>& states, const TextSet& texts);

}  // namespace sparkinfer::constraint
