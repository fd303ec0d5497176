#include "chat/constraint/set_rule.h"

#include <algorithm>
#include <bit>
#include <map>

namespace sparkinfer::constraint {
namespace {

using Move = TextSet::Move;
using Moves = std::vector<Move>;
using Edges = std::vector<Edge>;

constexpr char32_t kLastAscii = 0x7F;
// Runs are followed only this far, because few tokens are longer.
constexpr uint32_t kLongestRun = 32;

// Where a byte leads. Its guard passes only if the text can still be finished within its length.
struct Way {
    StateId next = kNoState;
    Guard guard = {};
};

void add_edge(Edges& edges, Symbol first, Symbol last, Way way) {
    if (way.next == kNoState || first > last) return;
    if (!edges.empty() &&
        edges.back() == Edge{edges.back().first, first - 1, way.next, way.guard}) {
        edges.back().last = last;
    } else {
        edges.push_back({first, last, way.next, way.guard});
    }
}

void add_edge(Edges& edges, char byte, Way way) {
    add_edge(edges, static_cast<uint8_t>(byte), static_cast<uint8_t>(byte), way);
}

// Groups whose characters all lead to one state.
struct Stride {
    CharacterGroups groups = 0;
    uint32_t next = kNoState;
};

// Most tokens are words, so the groups that go the way of lower-case letters are preferred.
Stride widest_stride(const Moves& moves, CharacterGroups usable) {
    std::map<uint32_t, CharacterGroups> by_next;
    for (size_t i = 0; i < kGroupStarts.size(); ++i) {
        const char32_t first = kGroupStarts[i];
        const char32_t last =
            i + 1 < kGroupStarts.size() ? kGroupStarts[i + 1] - 1 : kLastCharacter;
        const Move* move = move_from(moves, first);
        if (move && move->first <= first && move->last >= last)
            by_next[move->next] |= group_of(first) & usable;
    }
    const auto widest = std::ranges::max_element(by_next, {}, [](const auto& entry) {
        return std::pair(entry.second & group_of('z'), std::popcount(entry.second));
    });
    return widest != by_next.end() ? Stride{widest->second, widest->first} : Stride{};
}

class SetRule {
public:
    SetRule(Grammar& grammar, const TextSet& texts, uint32_t longest, bool quoted)
        : grammar_(grammar),
          states_(texts.states()),
          longest_(longest),
          quoted_(quoted),
          end_(grammar.add_end()) {}

    StateId add() {
        const CharacterGroups usable = quoted_ ? kPlainGroups | group_of('<') : ~CharacterGroups{0};
        for (const TextSet::State& state : states_) {
            grammar_.add_state();
            strides_.push_back(widest_stride(state.moves, usable));
        }
        for (uint32_t id = 0; id < states_.size(); ++id) {
            if (states_[id].distance <= longest_) fill_state(id);
        }
        return quoted_ ? grammar_.add_read('"', state_of(0)) : state_of(0);
    }

private:
    [[nodiscard]] StateId state_of(uint32_t id) const { return end_ + 1 + id; }

    void fill_state(uint32_t id) {
        const auto& [moves, ends, distance] = states_[id];
        State state;
        if (quoted_) {
            const Way escape = read_escape(moves);
            state.edges = {{'"', '"', ends ? end_ : kNoState},
                           {'\\', '\\', escape.next, escape.guard}};
        } else if (ends) {
            state.links = {{end_}};
        }
        Moves others;
        for (const auto [first, last, next] : moves) {
            add_edge(state.edges, std::max<Symbol>(first, quoted_ ? ' ' : 0),
                     std::min(last, kLastAscii), arrive(next));
            if (last > kLastAscii)
                others.push_back({std::max<char32_t>(first, kLastAscii + 1), last, next});
        }
        const auto [leads, is_new] = leads_.try_emplace(others);
        if (is_new) leads->second = read_leads(others);
        state.edges.insert(state.edges.end(), leads->second.begin(), leads->second.end());
        state.run = run_from(id);
        if (!ends) need_shortest_way(state.edges);
        grammar_[state_of(id)] = std::move(state);
    }

    [[nodiscard]] TextRun run_from(uint32_t id) const {
        TextRun run{strides_[id].groups, 0, longest_};
        while (run.groups != 0 && (run.groups & ~strides_[id].groups) == 0 &&
               run.length < kLongestRun) {
            const uint32_t next = strides_[id].next;
            const uint32_t limit = longest_ - std::min(longest_, states_[next].distance);
            run.count_limit = std::min(run.count_limit, limit);
            // Free text must stay in its state from the first character on.
            if (next == id && run.length == 0) return {run.groups, kUnbounded, limit};
            ++run.length;
            id = next;
        }
        return run;
    }

    // Some vocabularies lack tokens for control characters and for the first bytes of rare ones.
    // One byte on the shortest way to the end must have a token, or a reply could get stuck here.
    void need_shortest_way(const Edges& edges) {
        const auto room = [](const Edge& edge) {
            return edge.next == kNoState ? 0 : edge.guard.below;
        };
        const auto best = std::ranges::max_element(edges, {}, room);
        if (best != edges.end())
            grammar_.need_byte(std::clamp<Symbol>(' ', best->first, best->last));
    }

    // Without a limit nothing is counted, so a loop comes back to the very same cursor.
    [[nodiscard]] Way arrive(uint32_t id) const {
        if (longest_ == kUnbounded) return {state_of(id)};
        const uint32_t distance = states_[id].distance;
        if (distance >= longest_) return {};
        return {state_of(id), {.below = longest_ - distance, .adds = 1}};
    }

    // A state in the middle of a character.
    Way branch(Edges edges) {
        if (edges.empty()) return {};
        const uint32_t below = std::ranges::max(edges, {}, [](const Edge& edge) {
                                   return edge.guard.below;
                               }).guard.below;
        const auto [entry, is_new] = branches_.try_emplace(std::move(edges));
        if (is_new) grammar_[entry->second = grammar_.add_state()].edges = entry->first;
        return {entry->second, {.below = below}};
    }

    Way branch(char byte, Way way) {
        Edges edges;
        add_edge(edges, byte, way);
        return branch(std::move(edges));
    }

    Way read_escape(const Moves& moves) {
        constexpr std::string_view kShort = "\"\\\b\f\n\r\t", kLetters = "\"\\bfnrt";
        Edges letters, high_digits;
        for (size_t i = 0; i < kShort.size(); ++i)
            add_edge(letters, kLetters[i], read_tail(moves, static_cast<char32_t>(kShort[i]), 0));
        for (const char32_t high : {0, 1}) {
            Edges low_digits;
            for (char32_t low = 0; low < 16; ++low) {
                if (kShort.find(static_cast<char>(16 * high + low)) == std::string_view::npos)
                    add_edge(low_digits, "0123456789abcdef"[low],
                             read_tail(moves, 16 * high + low, 0));
            }
            add_edge(high_digits, "01"[high], branch(std::move(low_digits)));
        }
        add_edge(letters, 'u', branch('0', branch('0', branch(std::move(high_digits)))));
        return branch(std::move(letters));
    }

    Edges read_leads(const Moves& moves) {
        Edges edges;
        for (Symbol lead = 0xC2; lead <= 0xF4 && !moves.empty(); ++lead) {
            const auto [bytes, base, lowest] = LeadByte(lead);
            add_edge(edges, lead, lead, read_tail(moves, base, bytes, lowest));
        }
        return edges;
    }

    // Reads the last `bytes` bytes of a character whose earlier ones give `base`. A character below
    // `lowest` has a shorter form.
    Way read_tail(const Moves& moves, char32_t base, uint32_t bytes, char32_t lowest = 0) {
        const char32_t size = 1U << (6 * bytes), last = base + size - 1;
        const Move* move = move_from(moves, base);
        if (last < lowest || !move || move->first > last) return {};
        if (bytes == 0) return arrive(move->next);
        const Symbol run = base >= lowest && move->first <= base && move->last >= last ? 64 : 1;
        Edges edges;
        for (Symbol byte = 0; byte < 64; byte += run) {
            add_edge(edges, 0x80 + byte, 0x80 + byte + run - 1,
                     read_tail(moves, base + byte * (size / 64), bytes - 1, lowest));
        }
        return branch(std::move(edges));
    }

    Grammar& grammar_;
    const std::vector<TextSet::State>& states_;
    uint32_t longest_;
    bool quoted_;
    StateId end_;  // The set's own states follow it.
    std::vector<Stride> strides_;
    std::map<Edges, StateId> branches_;
    std::map<Moves, Edges> leads_;
};

}  // namespace

StateId add_set_rule(Grammar& grammar, const TextSet& texts, uint32_t longest, bool quoted) {
    return SetRule(grammar, texts, longest, quoted).add();
}

}  // namespace sparkinfer::constraint
