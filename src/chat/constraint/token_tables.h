// A vocabulary, arranged to find quickly all the tokens that a grammar can read next.
#pragma once

#include <bitset>
#include <span>
#include <vector>

#include "chat/constraint/machine.h"
#include "chat/constraint/written_items.h"
#include "text/tokenizer.h"

namespace sparkinfer::constraint {

inline size_t words_for(uint32_t token_count) {
    return (size_t{token_count} + 31) / 32;
}

// Tokens by their bytes, so that a beginning that fails rules out all that share it.
class TokenTrie {
public:
    struct Entry {
        std::string_view bytes;
        uint32_t id;
    };

    TokenTrie() = default;
    explicit TokenTrie(std::vector<Entry> entries);

    // Sets the bit of each token that one of `from` can read.
    void allow_readable(Machine& machine, const Cursors& from, std::span<uint32_t> mask) const;
    // Appends the tokens that `text` starts with.
    void list_beginnings(std::string_view text, std::vector<uint32_t>& ids) const;

private:
    // In preorder, which keeps both a node's descendants and their tokens together.
    struct Node {
        CharacterGroups groups;  // of all the text from this byte on
        uint32_t reach;          // the most characters in that text
        uint32_t depth;
        uint32_t end;          // the first node that is not below this one
        uint32_t first_token;  // in `ids_`
        uint8_t byte;
    };

    std::vector<Node> nodes_;  // with one more at the end
    std::vector<uint32_t> ids_;
    size_t max_depth_ = 0;
};

class TokenTables {
public:
    TokenTables(const Tokenizer& tokenizer, uint32_t logit_count);

    void fill_mask(Machine& machine, const Cursors& cursors, std::span<uint32_t> mask) const;
    // The tokens of the mask that might repeat one of the items. They are few enough to try each.
    [[nodiscard]] std::vector<uint32_t> list_suspects(const WrittenItems& items,
                                                      std::span<const uint32_t> mask) const;
    // The bytes that are tokens by themselves.
    [[nodiscard]] const std::bitset<256>& single_bytes() const { return single_bytes_; }

private:
    struct LongToken {
        uint32_t characters;
        uint32_t id;
    };

    void write_plain_tokens(uint32_t room, std::span<uint32_t> mask) const;

    uint32_t logit_count_;
    TokenTrie all_;
    // In free text, a token that is plain throughout fits or not by its length alone.
    std::vector<std::vector<uint32_t>> plain_by_room_;
    std::vector<LongToken> long_plain_;  // too long for those masks; shortest first
    // The others, with a stand-in for each character of their plain beginnings.
    TokenTrie not_plain_;
    std::vector<uint32_t> ends_;
    // A token can reach a further item only with a comma, and from a string only with a quote too.
    std::vector<uint32_t> with_quote_, with_quote_and_comma_, with_bracket_and_comma_;
    std::bitset<256> single_bytes_;
};

}  // namespace sparkinfer::constraint
