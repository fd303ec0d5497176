#include "chat/constraint/machine.h"

#include <algorithm>

namespace sparkinfer::constraint {

Machine::Machine(Grammar grammar, StateId rule)
    : grammar_(std::move(grammar)),
      done_(grammar_.add_state()),
      start_(grammar_.add_call(rule, done_)) {}

Cursors Machine::start() {
    Cursors cursors;
    pending_ = {{start_}};
    follow_links(cursors);
    merge(cursors);
    return cursors;
}

void Machine::step(std::span<const Cursor> from, Symbol symbol, Cursors& to) {
    to.clear();
    pending_.clear();
    for (Cursor cursor : from) {
        const Edge* edge = grammar_[cursor.state].edge_for(symbol);
        if (!edge || edge->next == kNoState || !edge->guard.passes(cursor.count)) continue;
        cursor.state = edge->next;
        cursor.count += edge->guard.adds;
        pending_.push_back(cursor);
    }
    if (pending_.empty()) return;
    follow_links(to);
    if (to.size() > 1) merge(to);
}

bool Machine::is_complete(std::span<const Cursor> cursors) const {
    return std::ranges::find(cursors, done_, &Cursor::state) != cursors.end();
}

// Adds each cursor that the pending ones lead to, and that can read or is done.
void Machine::follow_links(Cursors& to) {
    while (!pending_.empty()) {
        const Cursor cursor = pending_.back();
        pending_.pop_back();
        const State& state = grammar_[cursor.state];
        if (!state.edges.empty() || cursor.state == done_) to.push_back(cursor);
        if (state.ends) {
            const auto callers = std::span(pool_).subspan(cursor.first_caller, cursor.caller_count);
            pending_.insert(pending_.end(), callers.begin(), callers.end());
        }
        for (const Link& link : state.links) {
            if (!link.guard.passes(cursor.count)) continue;
            Cursor next = cursor;
            next.state = link.next;
            next.count += link.guard.adds;
            if (link.callee != kNoState) {
                pool_.push_back(next);
                next = {link.callee, 0, static_cast<uint32_t>(pool_.size() - 1), 1};
            }
            pending_.push_back(next);
        }
    }
}

void Machine::merge(Cursors& cursors) {
    const auto make_set = [](Cursors& list, size_t first) {
        const auto begin = list.begin() + static_cast<ptrdiff_t>(first);
        std::sort(begin, list.end());
        list.erase(std::unique(begin, list.end()), list.end());
    };
    make_set(cursors, 0);
    size_t kept = 0;
    for (size_t begin = 0, end = 0; begin < cursors.size(); begin = end) {
        Cursor merged = cursors[begin];
        while (end < cursors.size() && cursors[end].state == merged.state &&
               cursors[end].count == merged.count) {
            ++end;
        }
        if (end - begin > 1) {
            merged.first_caller = static_cast<uint32_t>(pool_.size());
            for (const Cursor& cursor : std::span(cursors).subspan(begin, end - begin)) {
                for (uint32_t i = 0; i < cursor.caller_count; ++i) {
                    pool_.push_back(pool_[cursor.first_caller + i]);
                }
            }
            make_set(pool_, merged.first_caller);
            merged.caller_count = static_cast<uint32_t>(pool_.size()) - merged.first_caller;
        }
        cursors[kept++] = merged;
    }
    cursors.resize(kept);
}

}  // namespace sparkinfer::constraint
