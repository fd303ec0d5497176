#include "chat/constraint/token_tables.h"

#include <algorithm>
#include <deque>

#include "text/utf8.h"

namespace sparkinfer::constraint {
namespace {

constexpr uint32_t kLargestTabledRoom = 32;

void allow(std::span<uint32_t> mask, uint32_t id) {
    mask[id / 32] |= 1U << (id % 32);
}

// The size of the plain character that starts `text`, or zero. It may be cut off by the text's end.
size_t plain_character_size(std::string_view text) {
    const auto lead = static_cast<unsigned char>(text.front());
    if (lead < 0x80) return is_plain_byte(lead) ? 1 : 0;
    if (lead < 0xC2 || lead > 0xF4) return 0;
    const size_t size = std::min<size_t>(lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4), text.size());
    if (size == 1) return 1;
    const auto second = static_cast<unsigned char>(text[1]);
    if ((lead == 0xE0 && second < 0xA0) || (lead == 0xED && second > 0x9F) ||
        (lead == 0xF0 && second < 0x90) || (lead == 0xF4 && second > 0x8F)) {
        return 0;
    }
    return std::ranges::all_of(text.substr(1, size - 1), is_continuation_byte) ? size : 0;
}

// Removes the plain characters that start `text`, and counts them.
uint32_t skip_plain(std::string_view& text) {
    uint32_t characters = 0;
    for (size_t size = 0; !text.empty() && (size = plain_character_size(text)) != 0; ++characters) {
        text.remove_prefix(size);
    }
    return characters;
}

// The offset from which the rest of `text` is plain.
size_t plain_tail_start(std::string_view text) {
    size_t start = 0;
    for (std::string_view rest = text; skip_plain(rest), !rest.empty();) {
        rest.remove_prefix(1);
        start = text.size() - rest.size();
    }
    return start;
}

bool has_room(const Machine& machine, const Cursors& cursors, uint32_t characters) {
    return std::ranges::any_of(cursors, [&](const Cursor& cursor) {
        return machine.room_of(cursor).value_or(0) >= characters;
    });
}

}  // namespace

TokenTrie::TokenTrie(std::vector<Entry> entries) {
    std::ranges::sort(entries, {}, &Entry::bytes);
    std::vector<uint32_t> path;  // the nodes of the latest token
    const auto leave_below = [&](size_t depth) {
        for (; path.size() > depth; path.pop_back()) {
            nodes_[path.back()].end = static_cast<uint32_t>(nodes_.size());
        }
    };
    std::string_view latest;
    for (const auto& [bytes, id] : entries) {
        leave_below(static_cast<size_t>(std::ranges::mismatch(bytes, latest).in1 - bytes.begin()));
        while (path.size() < bytes.size()) {
            const auto byte = static_cast<uint8_t>(bytes[path.size()]);
            path.push_back(static_cast<uint32_t>(nodes_.size()));
            nodes_.push_back({static_cast<uint32_t>(path.size()), 0,
                              static_cast<uint32_t>(ids_.size()), 0, byte});
        }
        ids_.push_back(id);
        const size_t plain_from = plain_tail_start(bytes);
        for (const uint32_t index : path) {
            Node& node = nodes_[index];
            const auto below = static_cast<uint32_t>(bytes.size()) - node.depth;
            node.plain_reach =
                node.depth < plain_from ? kUnbounded : std::max(node.plain_reach, below);
        }
        max_depth_ = std::max(max_depth_, bytes.size());
        latest = bytes;
    }
    leave_below(0);
    nodes_.push_back({0, 0, static_cast<uint32_t>(ids_.size()), 0, 0});
    nodes_.shrink_to_fit();
}

void TokenTrie::allow_readable(Machine& machine, const Cursors& from,
                               std::span<uint32_t> mask) const {
    if (from.empty()) return;
    struct Level {
        Cursors cursors;
        size_t mark = 0;
    };
    std::vector<Level> levels(max_depth_ + 1);
    levels[0] = {from, machine.mark()};
    for (size_t index = 0; index + 1 < nodes_.size();) {
        const Node& node = nodes_[index];
        const Level& parent = levels[node.depth - 1];
        Level& level = levels[node.depth];
        machine.rewind(parent.mark);
        machine.step(parent.cursors, node.byte, level.cursors);
        if (level.cursors.empty()) {
            index = node.end;
            continue;
        }
        level.mark = machine.mark();
        const bool takes_all =
            node.plain_reach != kUnbounded && has_room(machine, level.cursors, node.plain_reach);
        index = takes_all ? node.end : index + 1;
        for (uint32_t i = node.first_token, end = nodes_[index].first_token; i < end; ++i) {
            allow(mask, ids_[i]);
        }
    }
    machine.rewind(levels[0].mark);
}

TokenTables::TokenTables(const Tokenizer& tokenizer, uint32_t logit_count)
    : logit_count_(logit_count),
      plain_by_room_(kLargestTabledRoom + 1, std::vector<uint32_t>(words_for(logit_count))) {
    std::vector<TokenTrie::Entry> all;
    std::vector<TokenTrie::Entry> not_plain;
    std::deque<std::string> stand_ins;
    for (uint32_t id = 0; id < std::min(tokenizer.size(), logit_count); ++id) {
        const auto token = static_cast<int32_t>(id);
        const std::string_view bytes = tokenizer.token_bytes(token);
        if (tokenizer.is_end(token)) ends_.push_back(id);
        if (tokenizer.is_end(token) || tokenizer.is_control(token) || bytes.empty()) continue;
        all.push_back({bytes, id});
        if (bytes.size() == 1) single_bytes_.set(static_cast<unsigned char>(bytes[0]));
        std::string_view rest = bytes;
        const uint32_t characters = skip_plain(rest);
        if (!rest.empty()) {
            not_plain.push_back({stand_ins.emplace_back(characters, 'a').append(rest), id});
        } else if (characters <= kLargestTabledRoom) {
            allow(plain_by_room_[characters], id);
        } else {
            long_plain_.push_back({characters, id});
        }
    }
    for (uint32_t room = 1; room <= kLargestTabledRoom; ++room) {
        std::vector<uint32_t>& tokens = plain_by_room_[room];
        std::ranges::transform(tokens, plain_by_room_[room - 1], tokens.begin(), std::bit_or{});
    }
    std::ranges::sort(long_plain_, {}, &LongToken::characters);
    all_ = TokenTrie(std::move(all));
    not_plain_ = TokenTrie(std::move(not_plain));
}

void TokenTables::write_plain_tokens(uint32_t room, std::span<uint32_t> mask) const {
    std::ranges::copy(plain_by_room_[std::min(room, kLargestTabledRoom)], mask.begin());
    for (const LongToken& token : long_plain_) {
        if (token.characters > room) break;
        allow(mask, token.id);
    }
}

void TokenTables::fill_mask(Machine& machine, const Cursors& cursors,
                            std::span<uint32_t> mask) const {
    Cursors in_text;
    Cursors others;
    uint32_t room = 0;
    for (const Cursor& cursor : cursors) {
        const auto own_room = machine.room_of(cursor);
        (own_room ? in_text : others).push_back(cursor);
        room = std::max(room, own_room.value_or(0));
    }
    write_plain_tokens(room, mask);
    not_plain_.allow_readable(machine, in_text, mask);
    all_.allow_readable(machine, others, mask);

    for (const Cursor& cursor : others) {
        for (const Edge& edge : machine.grammar()[cursor.state].edges) {
            if (edge.first < kFirstControlSymbol) continue;
            const uint32_t id = edge.first - kFirstControlSymbol;
            if (id < logit_count_) allow(mask, id);
        }
    }
    if (!machine.is_complete(cursors)) return;
    for (const uint32_t id : ends_) allow(mask, id);
}

}  // namespace sparkinfer::constraint
