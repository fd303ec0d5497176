// Automata over bytes that can call one another. Each call has a counter, for lengths.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "chat/constraint/text_run.h"

namespace sparkinfer::constraint {

using StateId = uint32_t;
constexpr StateId kNoState = UINT32_MAX;
constexpr uint32_t kUnbounded = UINT32_MAX;

// A byte, or a control token.
using Symbol = uint32_t;
constexpr Symbol kFirstControlSymbol = 256;

// Bounds on the number of a string's characters, or of an array's items.
struct Length {
    uint32_t min = 0;
    uint32_t max = kUnbounded;

    [[nodiscard]] bool contains(size_t count) const { return count >= min && count <= max; }
    auto operator<=>(const Length& other) const = default;
};

// What a move needs of the counter, and adds to it.
struct Guard {
    uint32_t at_least = 0;
    uint32_t below = kUnbounded;
    uint32_t adds = 0;

    [[nodiscard]] bool passes(uint32_t count) const { return count >= at_least && count < below; }
    auto operator<=>(const Guard& other) const = default;
};

struct Edge {
    Symbol first;
    Symbol last;
    StateId next;  // kNoState forbids the symbols
    Guard guard = {};

    auto operator<=>(const Edge& other) const = default;
};

// A move that reads nothing itself.
struct Link {
    StateId next;
    StateId callee = kNoState;  // runs first, if there is one
    Guard guard = {};
};

struct State {
    std::vector<Edge> edges;  // the first that has the symbol decides
    std::vector<Link> links;
    bool ends = false;                // the call may return here
    bool is_in_unique_array = false;  // between its brackets: see written_items.h
    TextRun run = {};

    [[nodiscard]] const Edge* edge_for(Symbol symbol) const {
        for (const Edge& edge : edges) {
            if (symbol >= edge.first && symbol <= edge.last) return &edge;
        }
        return nullptr;
    }
};

// Builders see to it that whatever can be started can be finished, and that every loop reads.
class Grammar {
public:
    // Invalidates references to states.
    StateId add_state();
    StateId add_end();
    // A state that runs `callee` and goes on at `next`.
    StateId add_call(StateId callee, StateId next);
    // A state that reads `symbol` and goes on at `next`.
    StateId add_read(Symbol symbol, StateId next, Guard guard = {});

    // Both give the state after the text. Texts that start at one state share their beginnings.
    StateId extend(StateId from, Symbol symbol);
    StateId extend(StateId from, std::string_view text);

    void link(StateId from, Link link) { states_[from].links.push_back(link); }
    void edge(StateId from, Edge edge) { states_[from].edges.push_back(edge); }

    State& operator[](StateId id) { return states_[id]; }
    const State& operator[](StateId id) const { return states_[id]; }
    [[nodiscard]] size_t size() const { return states_.size(); }
    // Marks the states from `first` on.
    void mark_unique_array(StateId first);
    [[nodiscard]] bool has_unique_arrays() const { return has_unique_arrays_; }
    // The vocabulary needs a token for each of these bytes. They include all that `extend` is
    // given.
    void need_byte(Symbol byte) { needed_bytes_.set(byte); }
    [[nodiscard]] const std::bitset<256>& needed_bytes() const { return needed_bytes_; }

private:
    std::vector<State> states_;
    std::bitset<256> needed_bytes_;
    bool has_unique_arrays_ = false;
};

}  // namespace sparkinfer::constraint
