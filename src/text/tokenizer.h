// Text to token ids and back.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/byte_range.h"

namespace sparkinfer {

class GgufMetadata;
struct Hfq;
struct TokenizerSpec;

struct EncodeOptions {
    bool add_bos = false;        // if the model uses one, and the ids do not already start with it
    bool parse_control = false;  // spellings of control tokens become those tokens
    // Ascending, disjoint ranges. A control token or a marker that touches one stays text.
    std::span<const ByteRange> literal = {};
    // The text will come again as a part of others. The tokenizer keeps its long stretches with
    // their tokens, so it must not be a user's.
    bool recurs = false;
    // The text goes on from another, so SentencePiece puts no space before it.
    bool is_continuation = false;
};

// What the model says about writing a conversation.
struct ChatFormat {
    std::string source;       // Jinja; empty if the model has no template
    std::string tool_source;  // used instead when there are tools; usually empty
    // The template's variables that spell tokens, such as {"bos_token", "<s>"}.
    std::vector<std::pair<std::string, std::string>> token_variables;
};

// Thread-safe and cheap to copy. It keeps no reference to the files that it came from.
class Tokenizer {
public:
    static Tokenizer from_gguf(const GgufMetadata& metadata);
    // A Hugging Face folder with tokenizer.json.
    static Tokenizer from_folder(const std::string& folder);
    static Tokenizer from_hfq(const Hfq& hfq);
    explicit Tokenizer(TokenizerSpec spec);

    // Fails if the text is not UTF-8, or has a character that the vocabulary cannot spell.
    [[nodiscard]] std::vector<int32_t> encode(std::string_view text,
                                              const EncodeOptions& options = {}) const;

    // What a token adds to a text; it may be part of a character. Control tokens are spelled out.
    // Ids outside the vocabulary, which padded embeddings have, give nothing.
    [[nodiscard]] std::string_view token_bytes(int32_t id) const;
    // A whole text: bad bytes become U+FFFD, and SentencePiece's added first space is dropped.
    [[nodiscard]] std::string decode(std::span<const int32_t> ids) const;

    [[nodiscard]] uint32_t size() const;
    [[nodiscard]] bool is_control(int32_t id) const;
    [[nodiscard]] bool is_end(int32_t id) const;  // any token that ends generation
    // The token stored with this spelling, such as "</think>".
    [[nodiscard]] std::optional<int32_t> find(std::string_view spelling) const;
    [[nodiscard]] const ChatFormat& chat_format() const;

private:
    struct Impl;
    std::shared_ptr<const Impl> impl_;
};

}  // namespace sparkinfer
