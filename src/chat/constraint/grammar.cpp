#include "chat/constraint/grammar.h"

#include "platform/error.h"

namespace sparkinfer::constraint {
namespace {

constexpr size_t kMaxStates = 500'000;

}  // namespace

StateId Grammar::add_state() {
    if (states_.size() == kMaxStates) {
        fail(SI_UNSUPPORTED, "the schema is too large: its grammar has more than ", kMaxStates,
             " states");
    }
    states_.emplace_back();
    return static_cast<StateId>(states_.size() - 1);
}

StateId Grammar::add_end() {
    const StateId state = add_state();
    states_[state].ends = true;
    return state;
}

StateId Grammar::add_call(StateId callee, StateId next) {
    const StateId state = add_state();
    link(state, {next, callee});
    return state;
}

StateId Grammar::add_read(Symbol symbol, StateId next, Guard guard) {
    const StateId state = add_state();
    edge(state, {symbol, symbol, next, guard});
    return state;
}

StateId Grammar::extend(StateId from, Symbol symbol) {
    if (const Edge* known = states_[from].edge_for(symbol)) return known->next;
    if (symbol < kFirstControlSymbol) need_byte(symbol);
    const StateId next = add_state();
    edge(from, {symbol, symbol, next});
    return next;
}

StateId Grammar::extend(StateId from, std::string_view text) {
    for (const char byte : text) from = extend(from, static_cast<unsigned char>(byte));
    return from;
}

void Grammar::mark_unique_array(StateId first) {
    for (StateId id = first; id < states_.size(); ++id) states_[id].is_in_unique_array = true;
    has_unique_arrays_ = true;
}

}  // namespace sparkinfer::constraint
