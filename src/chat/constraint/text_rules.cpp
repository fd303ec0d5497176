#include "chat/constraint/text_rules.h"

namespace sparkinfer::constraint {
namespace {

StateId add_choice(Grammar& grammar, std::vector<Edge> edges) {
    const StateId state = grammar.add_state();
    grammar[state].edges = std::move(edges);
    return state;
}

// Lets `body` read any character from `lowest`, after the edges that it has.
void add_characters(Grammar& grammar, StateId body, Symbol lowest, Guard counted) {
    const auto add_range = [&](Symbol first, Symbol last, StateId next) {
        return add_choice(grammar, {{first, last, next}});
    };
    const StateId one_left = add_range(0x80, 0xBF, body);
    const StateId two_left = add_range(0x80, 0xBF, one_left);
    const StateId three_left = add_range(0x80, 0xBF, two_left);
    for (Edge edge :
         {Edge{lowest, 0x7F, body}, Edge{0xC2, 0xDF, one_left},
          Edge{0xE0, 0xE0, add_range(0xA0, 0xBF, one_left)},
          Edge{0xED, 0xED, add_range(0x80, 0x9F, one_left)}, Edge{0xE1, 0xEF, two_left},
          Edge{0xF0, 0xF0, add_range(0x90, 0xBF, two_left)}, Edge{0xF1, 0xF3, three_left},
          Edge{0xF4, 0xF4, add_range(0x80, 0x8F, two_left)}}) {
        edge.guard = counted;
        grammar.edge(body, edge);
    }
}

// What follows a backslash. Surrogates come only in pairs.
StateId add_escape(Grammar& grammar, StateId body) {
    const auto add_hex = [&](StateId next, std::vector<Edge> edges = {}) {
        edges.insert(edges.end(), {{'0', '9', next}, {'a', 'f', next}, {'A', 'F', next}});
        return add_choice(grammar, std::move(edges));
    };
    const StateId two_left = add_hex(add_hex(body));
    const StateId low_half = add_choice(grammar, {{'c', 'f', two_left}, {'C', 'F', two_left}});
    const StateId low = add_choice(grammar, {{'d', 'd', low_half}, {'D', 'D', low_half}});
    const StateId high = add_hex(add_hex(grammar.add_read('\\', grammar.add_read('u', low))));
    const StateId after_d = add_choice(
        grammar, {{'0', '7', two_left}, {'8', '9', high}, {'a', 'b', high}, {'A', 'B', high}});
    const StateId code = add_hex(add_hex(two_left), {{'d', 'd', after_d}, {'D', 'D', after_d}});
    const StateId escape = grammar.add_read('u', code);
    for (const char letter : std::string_view("\"\\/bfnrt")) {
        const Symbol symbol = static_cast<unsigned char>(letter);
        grammar.edge(escape, {symbol, symbol, body});
    }
    return escape;
}

void override_edge(State& state, Symbol symbol, StateId next, Guard guard) {
    state.edges.insert(state.edges.begin(), {symbol, symbol, next, guard});
}

// Each beginning of `text` leads to a copy of `body`, and the last of them bars the final byte.
void forbid(Grammar& grammar, StateId body, std::string_view text, Guard counted) {
    StateId state = body;
    for (size_t i = 0; i < text.size(); ++i) {
        const StateId next = i + 1 < text.size() ? grammar.add_state() : kNoState;
        override_edge(grammar[state], static_cast<unsigned char>(text[i]), next, counted);
        if (next == kNoState) break;
        grammar[next].edges = grammar[body].edges;
        grammar[next].links = grammar[body].links;
        state = next;
    }
}

StateId add_body(Grammar& grammar, Length length, bool quoted, std::string_view forbidden) {
    const Guard counted{.below = length.max, .adds = 1};
    const Guard long_enough{.at_least = length.min};
    const StateId body = grammar.add_state();
    const StateId end = grammar.add_end();
    if (quoted) {
        grammar.edge(body, {'"', '"', end, long_enough});
        grammar.edge(body, {'\\', '\\', add_escape(grammar, body), counted});
    } else {
        grammar.link(body, {end, kNoState, long_enough});
    }
    add_characters(grammar, body, quoted ? ' ' : 0, counted);
    forbid(grammar, body, forbidden, counted);
    grammar[body].run = {kPlainGroups, kUnbounded, length.max};
    return body;
}

}  // namespace

StateId add_string_rule(Grammar& grammar, Length length, std::string_view forbidden) {
    return grammar.add_read('"', add_body(grammar, length, true, forbidden));
}

StateId add_bare_text_rule(Grammar& grammar, Length length, std::string_view forbidden) {
    return add_body(grammar, length, false, forbidden);
}

}  // namespace sparkinfer::constraint
