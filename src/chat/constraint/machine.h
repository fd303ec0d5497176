// Runs a grammar, following every reading of the text at once.
#pragma once

#include <span>
#include <vector>

#include "chat/constraint/grammar.h"

namespace sparkinfer::constraint {

// One reading. Those that differ only in their callers are kept as one, with a set of callers, so
// nested alternatives add up and do not multiply.
struct Cursor {
    StateId state;
    uint32_t count = 0;
    uint32_t first_caller = 0;  // in the machine's pool
    uint32_t caller_count = 0;

    auto operator<=>(const Cursor& other) const = default;
};

using Cursors = std::vector<Cursor>;

class Machine {
public:
    Machine(Grammar grammar, StateId rule);

    [[nodiscard]] const Grammar& grammar() const { return grammar_; }

    Cursors start();
    // Fills `to`, which is left empty if no cursor can read the symbol.
    void step(std::span<const Cursor> from, Symbol symbol, Cursors& to);
    [[nodiscard]] bool is_complete(std::span<const Cursor> cursors) const;

    // Rewinding frees the callers of all cursors that were made since the mark.
    [[nodiscard]] size_t mark() const { return pool_.size(); }
    void rewind(size_t mark) { pool_.resize(mark); }

private:
    void follow_links(Cursors& to);
    void merge(Cursors& cursors);

    Grammar grammar_;
    StateId done_;
    StateId start_;
    Cursors pool_;
    Cursors pending_;
};

}  // namespace sparkinfer::constraint
