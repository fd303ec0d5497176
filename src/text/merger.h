// Merges the symbols of one piece of text into tokens, for BPE and for SentencePiece.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/tokenizer_spec.h"
#include "text/vocabulary.h"

namespace sparkinfer {

class Merger {
    struct Symbol {
        uint32_t begin;
        uint32_t end;  // equal to `begin` once merged into its left neighbour
        int32_t id;
        int32_t previous;
        int32_t next;
    };
    struct Merge {
        float cost;
        int32_t id;
    };
    struct Candidate {
        Merge merge;
        int32_t left;
        uint32_t end;  // of the right symbol; a different end means that the pair is gone
    };

public:
    // Memory that one thread reuses from piece to piece.
    struct Scratch {
        std::vector<Symbol> symbols;
        std::vector<Candidate> queue;
    };

    // `vocabulary` must outlive the merger.
    Merger(const Vocabulary& vocabulary, MergeRules rules);

    // Appends the piece's tokens, in time n log n. Fails if a character has no token, not even the
    // unknown one.
    void encode(std::string_view piece, Scratch& scratch, std::vector<int32_t>& ids) const;

private:
    void start_symbols(std::string_view piece, std::vector<Symbol>& symbols) const;
    [[nodiscard]] std::optional<Merge> find_merge(std::string_view piece, const Symbol& left,
                                                  const Symbol& right) const;
    void merge_symbols(std::string_view piece, Scratch& scratch) const;
    bool append_bytes(std::string_view bytes, std::vector<int32_t>& ids) const;

    const Vocabulary& vocabulary_;
    MergeRules rules_;
    std::unordered_map<uint64_t, Merge> merges_;
    std::array<int32_t, 256> byte_ids_{};
};

}  // namespace sparkinfer
