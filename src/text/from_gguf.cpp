// Reads a tokenizer from GGUF metadata.
#include <algorithm>
#include <array>

#include "formats/gguf.h"
#include "formats/name_list.h"
#include "platform/error.h"
#include "text/byte_alphabet.h"
#include "text/gguf_families.h"
#include "text/tokenizer.h"
#include "text/tokenizer_spec.h"
#include "text/utf8.h"

namespace sparkinfer {
namespace {

// Entries beyond the last token are padding.
void require_one_per_token(const GgufMetadata& metadata, std::string_view key, size_t tokens) {
    if (metadata.length(key) >= tokens) return;
    fail(SI_BAD_MODEL, key, " has ", metadata.length(key), " entries for ", tokens, " tokens");
}

TokenKind kind_of(int64_t type, size_t id) {
    // Type 0 is "undefined", which merges make like any other token.
    constexpr std::array kKinds = {TokenKind::kNormal,  TokenKind::kNormal, TokenKind::kControl,
                                   TokenKind::kControl, TokenKind::kAdded,  TokenKind::kUnused,
                                   TokenKind::kByte};
    if (type < 0 || type >= std::ssize(kKinds)) {
        fail(SI_BAD_MODEL, "tokenizer.ggml.token_type gives token ", id, " the unknown type ",
             type);
    }
    return kKinds[static_cast<size_t>(type)];
}

std::vector<TokenSpec> read_tokens(const GgufMetadata& metadata) {
    constexpr std::string_view kTypes = "tokenizer.ggml.token_type";
    const auto spellings = metadata.strings("tokenizer.ggml.tokens");
    std::vector<int64_t> types(spellings.size(), 1);
    if (metadata.has(kTypes)) {
        require_one_per_token(metadata, kTypes, spellings.size());
        types = metadata.integers(kTypes);
    }
    std::vector<TokenSpec> tokens;
    tokens.reserve(spellings.size());
    for (size_t id = 0; id < spellings.size(); ++id) {
        tokens.push_back({std::string(spellings[id]), kind_of(types[id], id)});
    }
    return tokens;
}

// A SentencePiece file need not name its first three tokens.
int64_t usual_id(std::string_view name, const TokenizerSpec& spec) {
    constexpr std::pair<std::string_view, std::string_view> kFirst[] = {
        {"unknown", "<unk>"}, {"bos", "<s>"}, {"eos", "</s>"}};
    if (spec.rules.byte_level) return -1;
    for (size_t id = 0; id < std::min(std::size(kFirst), spec.tokens.size()); ++id) {
        if (kFirst[id].first == name && kFirst[id].second == spec.tokens[id].spelling) {
            return static_cast<int64_t>(id);
        }
    }
    return -1;
}

// Converters copy ids from configs that name tokens which the vocabulary lacks, for padding above
// all. That is an error only for a token that the text `needs`.
std::optional<int32_t> read_id(const GgufMetadata& metadata, std::string_view name,
                               const TokenizerSpec& spec, bool needs = false) {
    const std::string key = concat("tokenizer.ggml.", name, "_token_id");
    const int64_t id = metadata.integer(key, usual_id(name, spec));
    if (id >= 0 && id < std::ssize(spec.tokens)) return static_cast<int32_t>(id);
    if (!needs || id == -1 || id == UINT32_MAX) return {};  // writers use both for "none"
    fail(SI_BAD_MODEL, key, " is ", id, ", but there are ", spec.tokens.size(), " tokens");
}

void read_ends(const GgufMetadata& metadata, TokenizerSpec& spec) {
    for (const std::string_view name : {"eos", "eot", "eom"}) {
        if (const auto id = read_id(metadata, name, spec, name == "eos")) spec.ends.push_back(*id);
    }
    // Ollama lists them all.
    constexpr std::string_view kAll = "tokenizer.ggml.eos_token_ids";
    if (!metadata.has(kAll)) return;
    for (const int64_t id : metadata.integers(kAll)) {
        if (id >= 0 && id < std::ssize(spec.tokens)) spec.ends.push_back(static_cast<int32_t>(id));
    }
}

void refuse_other_options(const GgufMetadata& metadata) {
    for (const std::string_view option :
         {"normalizer.lowercase", "normalizer.strip_accents", "dna_auto_tags", "suppress_tokens"}) {
        const std::string key = concat("tokenizer.ggml.", option);
        if (metadata.is_array(key) ? metadata.length(key) > 0 : metadata.boolean(key, false)) {
            fail(SI_UNSUPPORTED, "the tokenizer's option ", key, " is not supported");
        }
    }
}

void read_merges(const GgufMetadata& metadata, TokenizerSpec& spec) {
    const auto merges = metadata.strings("tokenizer.ggml.merges");
    spec.rules.merges.reserve(merges.size());
    for (const std::string_view merge : merges) {
        const size_t space = merge.find(' ', 1);
        if (space == std::string_view::npos) {
            fail(SI_BAD_MODEL, "entry ", spec.rules.merges.size(),
                 " of tokenizer.ggml.merges is not a pair");
        }
        spec.rules.merges.emplace_back(merge.substr(0, space), merge.substr(space + 1));
    }
}

void read_bpe(const GgufMetadata& metadata, const Family& family, TokenizerSpec& spec) {
    for (const std::string_view pattern : family.patterns) {
        if (!pattern.empty()) spec.pre_tokenizers.emplace_back(Split{Pattern::regex(pattern)});
    }
    for (const std::string_view end : family.ends) {
        const auto token = std::ranges::find(spec.tokens, end, &TokenSpec::spelling);
        if (end.empty() || token == spec.tokens.end()) continue;
        spec.ends.push_back(static_cast<int32_t>(token - spec.tokens.begin()));
    }
    spec.rules.byte_level = true;
    // The converter gives SmolLM3 a family that always merges, unlike its own tokenizer.
    spec.rules.whole_pieces =
        family.whole_pieces || metadata.string("general.architecture", "") == "smollm3";
    read_merges(metadata, spec);
}

void use_characters(const GgufMetadata& metadata, bool adds_space, TokenizerSpec& spec) {
    spec.rules.byte_fallback = true;
    spec.rules.unknown = read_id(metadata, "unknown", spec);
    spec.adds_space = metadata.boolean("tokenizer.ggml.add_space_prefix", adds_space);
    if (spec.adds_space) spec.normalizers.emplace_back(Prepend{" "});
    spec.normalizers.emplace_back(Replace{Pattern::literal(" "), std::string(kSpaceMark)});
}

void read_sentencepiece(const GgufMetadata& metadata, TokenizerSpec& spec) {
    require_one_per_token(metadata, "tokenizer.ggml.scores", spec.tokens.size());
    spec.rules.scores = metadata.floats("tokenizer.ggml.scores");
    spec.rules.scores.resize(spec.tokens.size());
    use_characters(metadata, /*adds_space=*/true, spec);
}

// Gemma 4 merges characters by rank, and the scores in its files are all the same.
void read_gemma4(const GgufMetadata& metadata, TokenizerSpec& spec) {
    read_merges(metadata, spec);
    use_characters(metadata, /*adds_space=*/false, spec);
    // The converter gives the markers of thinking and calls as added tokens, for its own parser.
    for (TokenSpec& token : spec.tokens) {
        if (token.kind == TokenKind::kAdded && is_listed(token.spelling, "<|* *|>")) {
            token.kind = TokenKind::kControl;
        }
    }
}

// Phi-3's markers take the white space after them, which GGUF has no way to say.
void strip_after_markers(TokenizerSpec& spec) {
    for (TokenSpec& token : spec.tokens) {
        token.strip_right =
            (token.kind == TokenKind::kControl || token.kind == TokenKind::kAdded) &&
            !is_listed(token.spelling, "<unk> <s> <|endoftext|>");
    }
}

ChatFormat read_chat_format(const GgufMetadata& metadata, const TokenizerSpec& spec) {
    ChatFormat chat;
    chat.source = metadata.string("tokenizer.chat_template", "");
    chat.tool_source = metadata.string("tokenizer.chat_template.tool_use", "");
    for (const auto& [name, variable] :
         {std::pair{"bos", "bos_token"}, std::pair{"eos", "eos_token"},
          std::pair{"unknown", "unk_token"}, std::pair{"padding", "pad_token"}}) {
        if (const auto id = read_id(metadata, name, spec)) {
            const std::string& spelling = spec.tokens[static_cast<size_t>(*id)].spelling;
            require_utf8(spelling, concat("the model's ", variable), SI_BAD_MODEL);
            chat.token_variables.emplace_back(variable, spelling);
        }
    }
    return chat;
}

}  // namespace

Tokenizer Tokenizer::from_gguf(const GgufMetadata& metadata) {
    const std::string_view model = metadata.string("tokenizer.ggml.model");
    if (model == "no_vocab" || model == "none") return Tokenizer(TokenizerSpec{});
    if (!is_listed(model, "gemma4 gpt2 llama")) {
        fail(SI_UNSUPPORTED, "unknown tokenizer \"", model,
             "\" in tokenizer.ggml.model; supported: gemma4, gpt2, llama");
    }
    refuse_other_options(metadata);
    TokenizerSpec spec;
    spec.tokens = read_tokens(metadata);
    if (metadata.boolean("tokenizer.ggml.normalizer.nfc", false)) {
        spec.normalizers.emplace_back(NormalForm::kNfc);
    }
    bool adds_bos = true;
    if (model == "gpt2") {
        const Family& family = find_family(metadata.string("tokenizer.ggml.pre", ""), spec.tokens);
        read_bpe(metadata, family, spec);
        adds_bos = family.adds_bos;
    } else if (model == "gemma4") {
        read_gemma4(metadata, spec);
    } else {
        read_sentencepiece(metadata, spec);
        if (metadata.string("general.architecture", "") == "phi3") strip_after_markers(spec);
    }
    // Gemma 4 needs its BOS token, and some of its files say otherwise.
    if (model == "gemma4" || metadata.boolean("tokenizer.ggml.add_bos_token", adds_bos)) {
        spec.bos = read_id(metadata, "bos", spec, true);
    }
    read_ends(metadata, spec);
    spec.chat = read_chat_format(metadata, spec);
    return Tokenizer(std::move(spec));
}

}  // namespace sparkinfer
