#include "chat/constraint/token_tables.h"

#include <algorithm>
#include <bit>
#include <deque>

#include "text/utf8.h"

namespace sparkinfer::constraint {
namespace {

constexpr uint32_t kLargestTabledRoom = 32;

void allow(std::span<uint32_t> mask, uint32_t id) {
    mask[id / 32] |= 1U << (id % 32);
}

struct Character {
    CharacterGroups group;
    size_t size;
};

// The character may be cut off by the text's end.
Character first_character(std::string_view text) {
    const auto byte = static_cast<unsigned char>(text.front());
    if (byte < 0x80) return {group_of(byte), 1};
    const auto [form, length] = scan_utf8(text, 0);
    if (form == Utf8Sequence::Form::kIllFormed) return {kNoCharacter, 1};
    const LeadByte lead(byte);
    return {group_of(std::max(lead.base, lead.lowest)), length};
}

// Removes the plain characters that start `text`, and counts them.
uint32_t skip_plain(std::string_view& text) {
    uint32_t characters = 0;
    for (; !text.empty(); ++characters) {
        const auto [group, size] = first_character(text);
        if ((group & kPlainGroups) == 0) break;
        text.remove_prefix(size);
    }
    return characters;
}

struct Tail {
    CharacterGroups groups = 0;
    uint32_t characters = 0;
};

// Describes the text from each offset on.
void describe_tails(std::string_view text, std::vector<Tail>& tails) {
    tails.assign(text.size() + 1, {});
    for (size_t offset = text.size(); offset-- > 0;) {
        const auto [group, size] = first_character(text.substr(offset));
        tails[offset] = {group | tails[offset + size].groups, 1 + tails[offset + size].characters};
    }
}

bool takes_any_text(const Grammar& grammar, const Cursors& cursors, CharacterGroups groups,
                    uint32_t characters) {
    return std::ranges::any_of(cursors, [&](const Cursor& cursor) {
        const TextRun& run = grammar[cursor.state].run;
        return (groups & ~run.groups) == 0 && run.room(cursor.count) >= characters;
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
    std::vector<Tail> tails;
    for (const auto& [bytes, id] : entries) {
        leave_below(static_cast<size_t>(std::ranges::mismatch(bytes, latest).in1 - bytes.begin()));
        while (path.size() < bytes.size()) {
            const auto byte = static_cast<uint8_t>(bytes[path.size()]);
            path.push_back(static_cast<uint32_t>(nodes_.size()));
            nodes_.push_back({0, 0, static_cast<uint32_t>(path.size()), 0,
                              static_cast<uint32_t>(ids_.size()), byte});
        }
        ids_.push_back(id);
        describe_tails(bytes, tails);
        for (const uint32_t index : path) {
            Node& node = nodes_[index];
            node.groups |= tails[node.depth - 1].groups;
            node.reach = std::max(node.reach, tails[node.depth - 1].characters);
        }
        max_depth_ = std::max(max_depth_, bytes.size());
        latest = bytes;
    }
    leave_below(0);
    nodes_.push_back({0, 0, 0, 0, static_cast<uint32_t>(ids_.size()), 0});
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
        if (takes_any_text(machine.grammar(), parent.cursors, node.groups, node.reach)) {
            index = node.end;
        } else {
            Level& level = levels[node.depth];
            machine.rewind(parent.mark);
            machine.step(parent.cursors, node.byte, level.cursors);
            level.mark = machine.mark();
            index = level.cursors.empty() ? node.end : index + 1;
            if (level.cursors.empty()) continue;
        }
        for (uint32_t i = node.first_token, end = nodes_[index].first_token; i < end; ++i) {
            allow(mask, ids_[i]);
        }
    }
    machine.rewind(levels[0].mark);
}

void TokenTrie::list_beginnings(std::string_view text, std::vector<uint32_t>& ids) const {
    size_t index = 0;
    size_t end = nodes_.size() - 1;
    for (const char byte : text) {
        while (index < end && nodes_[index].byte != static_cast<uint8_t>(byte))
            index = nodes_[index].end;
        if (index >= end) return;
        ids.insert(ids.end(), ids_.begin() + nodes_[index].first_token,
                   ids_.begin() + nodes_[index + 1].first_token);
        end = nodes_[index++].end;
    }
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
        const auto has = [&](char byte) { return bytes.find(byte) != std::string_view::npos; };
        if (has('"')) with_quote_.push_back(id);
        if (has('"') && has(',')) with_quote_and_comma_.push_back(id);
        if (has('[') && has(',')) with_bracket_and_comma_.push_back(id);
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

std::vector<uint32_t> TokenTables::list_suspects(const WrittenItems& items,
                                                 std::span<const uint32_t> mask) const {
    std::vector<uint32_t> ids;
    if (!items.is_in_array()) {
        ids = with_bracket_and_comma_;
    } else if (items.is_in_string()) {
        const std::vector<std::string_view> rests = items.possible_repetitions();
        ids = rests.empty() ? with_quote_and_comma_ : with_quote_;
        for (const std::string_view rest : rests) all_.list_beginnings(rest, ids);
    } else {
        // Between strings, the grammar allows few tokens anyway.
        for (uint32_t word = 0; word < mask.size(); ++word) {
            for (uint32_t bits = mask[word]; bits != 0; bits &= bits - 1)
                ids.push_back(32 * word + static_cast<uint32_t>(std::countr_zero(bits)));
        }
    }
    std::erase_if(ids, [&](uint32_t id) { return (mask[id / 32] >> (id % 32) & 1U) == 0; });
    return ids;
}

void TokenTables::fill_mask(Machine& machine, const Cursors& cursors,
                            std::span<uint32_t> mask) const {
    Cursors in_text;
    Cursors others;
    uint32_t room = 0;
    for (const Cursor& cursor : cursors) {
        const TextRun& run = machine.grammar()[cursor.state].run;
        (run.is_free_text() ? in_text : others).push_back(cursor);
        if (run.is_free_text()) room = std::max(room, run.room(cursor.count));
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
