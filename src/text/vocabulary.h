// The tokens: their spellings, kinds and bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer_spec.h"

namespace sparkinfer {

class Vocabulary {
public:
    Vocabulary(std::vector<TokenSpec> tokens, std::span<const int32_t> ends, bool byte_level);

    [[nodiscard]] std::span<const TokenSpec> tokens() const { return tokens_; }
    // These three take any id.
    [[nodiscard]] TokenKind kind(int32_t id) const;
    [[nodiscard]] std::string_view bytes(int32_t id) const;
    [[nodiscard]] bool is_end(int32_t id) const;

    [[nodiscard]] std::optional<int32_t> find(std::string_view spelling) const;
    // Only tokens that ordinary text may be merged into.
    [[nodiscard]] std::optional<int32_t> find_mergeable(std::string_view spelling) const;

private:
    [[nodiscard]] bool has(int32_t id) const {
        return id >= 0 && static_cast<size_t>(id) < tokens_.size();
    }
    [[nodiscard]] size_t slot_of(std::string_view spelling) const;
    void mark_ends(std::span<const int32_t> ends);

    std::vector<TokenSpec> tokens_;
    std::vector<int32_t> slots_;  // ids by the hash of their spelling, probed linearly
    std::string bytes_;
    std::vector<size_t> byte_offsets_;
    std::vector<int32_t> ends_;  // ascending
};

}  // namespace sparkinfer
