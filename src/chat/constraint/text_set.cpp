#include "chat/constraint/text_set.h"

#include <algorithm>
#include <map>

#include "text/utf8.h"

namespace sparkinfer::constraint {
namespace {

using Move = TextSet::Move;
using State = TextSet::State;

constexpr char32_t kFirstSurrogate = 0xD800, kLastSurrogate = 0xDFFF;

void append_move(std::vector<Move>& moves, Move move) {
    if (move.first > move.last) return;
    if (!moves.empty() && moves.back().next == move.next && moves.back().last + 1 == move.first) {
        moves.back().last = move.last;
    } else {
        moves.push_back(move);
    }
}

void drop_surrogates(State& state) {
    std::vector<Move> moves;
    for (const auto [first, last, next] : state.moves) {
        append_move(moves, {first, std::min<char32_t>(last, kFirstSurrogate - 1), next});
        append_move(moves, {std::max<char32_t>(first, kLastSurrogate + 1), last, next});
    }
    state.moves = std::move(moves);
}

void find_distances(std::vector<State>& states) {
    std::vector<std::vector<uint32_t>> sources(states.size());
    std::vector<uint32_t> reached;
    for (uint32_t id = 0; id < states.size(); ++id) {
        for (const Move& move : states[id].moves) sources[move.next].push_back(id);
        states[id].distance = states[id].ends ? 0 : kUnbounded;
        if (states[id].ends) reached.push_back(id);
    }
    for (size_t i = 0; i < reached.size(); ++i) {
        for (const uint32_t source : sources[reached[i]]) {
            if (states[source].distance != kUnbounded) continue;
            states[source].distance = states[reached[i]].distance + 1;
            reached.push_back(source);
        }
    }
}

// The characters at which some move of these places starts or stops applying.
std::vector<char32_t> find_cuts(std::span<const State> states, const TextSet::Places& places) {
    std::vector<char32_t> cuts;
    for (const uint32_t place : places) {
        for (const Move& move : states[place].moves)
            cuts.insert(cuts.end(), {move.first, static_cast<char32_t>(move.last + 1)});
    }
    std::ranges::sort(cuts);
    cuts.erase(std::ranges::unique(cuts).begin(), cuts.end());
    return cuts;
}

}  // namespace

const Move* move_from(std::span<const Move> moves, char32_t character) {
    const auto move = std::ranges::lower_bound(moves, character, {}, &Move::last);
    return move != moves.end() ? &*move : nullptr;
}

uint32_t append_states(std::vector<TextSet::State>& states, const TextSet& texts) {
    const auto first = static_cast<uint32_t>(states.size());
    for (const TextSet::State& state : texts.states()) {
        for (Move& move : states.emplace_back(state).moves) move.next += first;
    }
    if (texts.empty()) states.emplace_back();
    return first;
}

TextSet::TextSet(std::vector<State> states) {
    std::ranges::for_each(states, drop_surrogates);
    find_distances(states);
    if (states.empty() || states.front().distance == kUnbounded) return;
    std::vector<uint32_t> new_ids(states.size(), kNoState);
    for (uint32_t id = 0; id < states.size(); ++id) {
        if (states[id].distance == kUnbounded) continue;
        new_ids[id] = static_cast<uint32_t>(states_.size());
        states_.push_back(std::move(states[id]));
    }
    for (State& state : states_) {
        for (Move& move : state.moves) move.next = new_ids[move.next];
        std::erase_if(state.moves, [](const Move& move) { return move.next == kNoState; });
    }
}

TextSet TextSet::follow(std::span<const State> states, Places start, const Settle& settle,
                        WorkBudget& budget) {
    std::vector<State> result;
    std::map<std::pair<Places, bool>, uint32_t> ids;
    std::vector<const Places*> places_of;
    const auto id_of = [&](Places places) {
        const bool ends = settle(places, result.empty());
        std::ranges::sort(places);
        places.erase(std::ranges::unique(places).begin(), places.end());
        const auto [entry, is_new] =
            ids.try_emplace({std::move(places), ends}, static_cast<uint32_t>(result.size()));
        if (is_new) {
            budget.spend(kStepsPerRecord);
            result.push_back({{}, ends});
            places_of.push_back(&entry->first.first);
        }
        return entry->second;
    };
    id_of(std::move(start));
    for (uint32_t id = 0; id < result.size(); ++id) {
        const Places& places = *places_of[id];
        const std::vector<char32_t> cuts = find_cuts(states, places);
        budget.spend(cuts.size() * (1 + places.size() / 4));
        // The ranges of one class of characters all lead to the same places.
        std::map<Places, uint32_t> known;
        for (size_t i = 0; i + 1 < cuts.size(); ++i) {
            Places reached;
            for (const uint32_t place : places) {
                const Move* move = move_from(states[place].moves, cuts[i]);
                if (move && move->first <= cuts[i]) reached.push_back(move->next);
            }
            if (reached.empty()) continue;
            const auto [entry, is_new] = known.try_emplace(reached);
            if (is_new) entry->second = id_of(std::move(reached));
            append_move(result[id].moves, {cuts[i], cuts[i + 1] - 1, entry->second});
        }
    }
    return TextSet(std::move(result));
}

TextSet TextSet::everything() {
    return TextSet({State{{{0, kLastCharacter, 0}}, true}});
}

TextSet TextSet::of_length(Length length, WorkBudget& budget) {
    const uint32_t last = length.max == kUnbounded ? length.min : length.max;
    budget.spend(kStepsPerRecord * last);
    std::vector<State> states;
    for (uint32_t count = 0; count < last; ++count)
        states.push_back({{{0, kLastCharacter, count + 1}}, count >= length.min});
    states.push_back({{}, last >= length.min});
    if (length.max == kUnbounded) states.back().moves = {{0, kLastCharacter, last}};
    return TextSet(std::move(states));
}

// The texts are sorted, so each state's moves are added in ascending order.
TextSet TextSet::of(std::span<const std::string_view> texts, WorkBudget& budget) {
    std::vector<std::string_view> sorted(texts.begin(), texts.end());
    std::ranges::sort(sorted);
    std::vector<State> states(1);
    for (const std::string_view text : sorted) {
        budget.spend(1 + text.size());
        uint32_t id = 0;
        for (size_t offset = 0; offset < text.size();) {
            const char32_t character = next_code_point(text, offset);
            if (states[id].moves.empty() || states[id].moves.back().first != character) {
                states[id].moves.push_back(
                    {character, character, static_cast<uint32_t>(states.size())});
                states.emplace_back();
            }
            id = states[id].moves.back().next;
        }
        states[id].ends = true;
    }
    return TextSet(std::move(states));
}

TextSet TextSet::combined(const TextSet& other, bool (*keeps)(bool, bool),
                          WorkBudget& budget) const {
    std::vector<State> both;
    append_states(both, *this);
    const uint32_t second = append_states(both, other);
    const auto settle = [&](Places& places, bool /*is_start*/) {
        bool own_ends = false, other_ends = false;
        for (const uint32_t place : places)
            (place < second ? own_ends : other_ends) = both[place].ends;
        return keeps(own_ends, other_ends);
    };
    return follow(both, {0, second}, settle, budget);
}

TextSet TextSet::within(const TextSet& other, WorkBudget& budget) const {
    return combined(
        other, [](bool own, bool others) { return own && others; }, budget);
}

TextSet TextSet::with(const TextSet& other, WorkBudget& budget) const {
    return combined(
        other, [](bool own, bool others) { return own || others; }, budget);
}

TextSet TextSet::without(const TextSet& other, WorkBudget& budget) const {
    return combined(
        other, [](bool own, bool others) { return own && !others; }, budget);
}

bool TextSet::contains(std::string_view text) const {
    if (empty()) return false;
    uint32_t id = 0;
    for (size_t offset = 0; offset < text.size();) {
        const char32_t character = next_code_point(text, offset);
        const Move* move = move_from(states_[id].moves, character);
        if (!move || move->first > character) return false;
        id = move->next;
    }
    return states_[id].ends;
}

}  // namespace sparkinfer::constraint
