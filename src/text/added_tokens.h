// Cuts the tokens that are never merged out of a text.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/byte_range.h"
#include "text/tokenizer.h"
#include "text/tokenizer_spec.h"

namespace sparkinfer {

struct Segment {
    ByteRange range;
    std::optional<int32_t> id;  // none for the text between tokens
};

class AddedTokens {
public:
    // `spelling` is the token as it appears in the texts that will be cut.
    // With `needs_literal`, it is looked for only in a text that has literal ranges.
    void add(std::string_view spelling, int32_t id, const TokenSpec& token,
             bool needs_literal = false);

    // Takes the leftmost spelling that `options` allows, and the longest one there.
    [[nodiscard]] std::vector<Segment> cut(std::string_view text,
                                           const EncodeOptions& options) const;

private:
    struct Node {
        std::optional<int32_t> id;
        bool control = false;
        bool marker = false;
        bool needs_literal = false;
        bool strip_left = false;
        bool strip_right = false;
    };
    struct Match {
        const Node* node = nullptr;
        size_t end = 0;
    };

    [[nodiscard]] Match longest_at(std::string_view text, size_t begin, size_t literal_begin,
                                   const EncodeOptions& options) const;

    std::vector<Node> nodes_{1};                   // a trie, with its root first
    std::unordered_map<size_t, size_t> children_;  // by 256 * node + byte
    std::bitset<256> first_bytes_;
};

}  // namespace sparkinfer
