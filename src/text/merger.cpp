#include "text/merger.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <string>

#include "platform/error.h"
#include "text/byte_alphabet.h"
#include "text/utf8.h"

namespace sparkinfer {
namespace {

constexpr int32_t kNone = -1;

uint64_t pair_key(int32_t left, int32_t right) {
    return (uint64_t{static_cast<uint32_t>(left)} << 32U) | static_cast<uint32_t>(right);
}

// `offset` may lie inside the character.
[[noreturn]] void fail_unspellable(std::string_view piece, size_t offset) {
    while (offset > 0 && is_continuation_byte(piece[offset])) --offset;
    std::array<char, sizeof("U+FFFFFFFF")> name{};
    std::snprintf(name.data(), name.size(), "U+%04X",
                  static_cast<unsigned>(next_code_point(piece, offset)));
    fail(SI_INVALID_ARGUMENT, "the model's vocabulary cannot spell the character ", name.data(),
         "; remove it from the text, or replace it");
}

}  // namespace

Merger::Merger(const Vocabulary& vocabulary, MergeRules rules)
    : vocabulary_(vocabulary), rules_(std::move(rules)) {
    const auto pairs = std::exchange(rules_.merges, {});
    merges_.reserve(pairs.size());
    std::string joined;
    for (size_t rank = 0; rank < pairs.size(); ++rank) {
        const auto& [left, right] = pairs[rank];
        const auto left_id = vocabulary.find(left);
        const auto right_id = vocabulary.find(right);
        const auto id = vocabulary.find_mergeable(joined.assign(left).append(right));
        if (!left_id || !right_id || !id) continue;
        merges_.emplace(pair_key(*left_id, *right_id), Merge{static_cast<float>(rank), *id});
    }

    byte_ids_.fill(kNone);
    if (rules_.byte_level) {
        for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
            const std::string spelling = to_byte_alphabet(std::string(1, static_cast<char>(byte)));
            byte_ids_[byte] = vocabulary.find_mergeable(spelling).value_or(kNone);
        }
    } else if (rules_.byte_fallback) {
        const auto tokens = vocabulary.tokens();
        for (size_t id = 0; id < tokens.size(); ++id) {
            if (tokens[id].kind != TokenKind::kByte) continue;
            if (const auto byte = parse_byte_token(tokens[id].spelling)) {
                byte_ids_[*byte] = static_cast<int32_t>(id);
            }
        }
    }
}

void Merger::start_symbols(std::string_view piece, std::vector<Symbol>& symbols) const {
    symbols.clear();
    for (size_t end = 0; end < piece.size();) {
        const size_t begin = end;
        int32_t id = kNone;
        if (rules_.byte_level) {
            id = byte_ids_[static_cast<uint8_t>(piece[end++])];
        } else {
            next_code_point(piece, end);
            id = vocabulary_.find_mergeable(piece.substr(begin, end - begin)).value_or(kNone);
        }
        const auto index = static_cast<int32_t>(symbols.size());
        symbols.push_back(
            {static_cast<uint32_t>(begin), static_cast<uint32_t>(end), id, index - 1, index + 1});
    }
    if (!symbols.empty()) symbols.back().next = kNone;
}

std::optional<Merger::Merge> Merger::find_merge(std::string_view piece, const Symbol& left,
                                                const Symbol& right) const {
    if (rules_.scores.empty()) {
        const auto found = merges_.find(pair_key(left.id, right.id));
        return found == merges_.end() ? std::nullopt : std::optional(found->second);
    }
    const auto id = vocabulary_.find_mergeable(piece.substr(left.begin, right.end - left.begin));
    if (!id) return {};
    return Merge{-rules_.scores[static_cast<size_t>(*id)], *id};
}

void Merger::merge_symbols(std::string_view piece, Scratch& scratch) const {
    auto& queue = scratch.queue;
    const auto symbol = [&](int32_t index) -> Symbol& {
        return scratch.symbols[static_cast<size_t>(index)];
    };
    const auto later = [](const Candidate& a, const Candidate& b) {
        return a.merge.cost != b.merge.cost ? a.merge.cost > b.merge.cost : a.left > b.left;
    };
    const auto offer = [&](int32_t left) {
        if (left == kNone || symbol(left).next == kNone) return;
        const Symbol& right = symbol(symbol(left).next);
        if (const auto merge = find_merge(piece, symbol(left), right)) {
            queue.push_back({*merge, left, right.end});
            std::push_heap(queue.begin(), queue.end(), later);
        }
    };
    for (size_t index = 0; index < scratch.symbols.size(); ++index) {
        offer(static_cast<int32_t>(index));
    }
    while (!queue.empty()) {
        std::pop_heap(queue.begin(), queue.end(), later);
        const Candidate best = queue.back();
        queue.pop_back();
        Symbol& left = symbol(best.left);
        if (left.begin == left.end || left.next == kNone) continue;
        Symbol& right = symbol(left.next);
        if (right.end != best.end) continue;
        left.id = best.merge.id;
        left.end = std::exchange(right.end, right.begin);
        left.next = right.next;
        if (left.next != kNone) symbol(left.next).previous = best.left;
        offer(left.previous);
        offer(best.left);
    }
}

bool Merger::append_bytes(std::string_view bytes, std::vector<int32_t>& ids) const {
    const auto id_of = [this](char byte) { return byte_ids_[static_cast<uint8_t>(byte)]; };
    if (std::ranges::any_of(bytes, [&](char byte) { return id_of(byte) == kNone; })) return false;
    for (const char byte : bytes) ids.push_back(id_of(byte));
    return true;
}

void Merger::encode(std::string_view piece, Scratch& scratch, std::vector<int32_t>& ids) const {
    if (rules_.whole_pieces) {
        const auto id = rules_.byte_level ? vocabulary_.find_mergeable(to_byte_alphabet(piece))
                                          : vocabulary_.find_mergeable(piece);
        if (id) return ids.push_back(*id);
    }
    start_symbols(piece, scratch.symbols);
    merge_symbols(piece, scratch);
    bool after_unknown = false;
    for (const Symbol& symbol : scratch.symbols) {
        if (symbol.begin == symbol.end) continue;
        bool unknown = false;
        if (symbol.id != kNone) {
            ids.push_back(symbol.id);
        } else {
            unknown = !append_bytes(piece.substr(symbol.begin, symbol.end - symbol.begin), ids);
        }
        if (unknown && !(rules_.fuse_unknown && after_unknown)) {
            if (!rules_.unknown) fail_unspellable(piece, symbol.begin);
            ids.push_back(*rules_.unknown);
        }
        after_unknown = unknown;
    }
}

}  // namespace sparkinfer
