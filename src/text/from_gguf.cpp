// Reads a tokenizer from GGUF metadata.
#include <algorithm>
#include <array>

#include "formats/gguf.h"
#include "platform/error.h"
#include "text/byte_alphabet.h"
#include "text/tokenizer.h"
#include "text/tokenizer_spec.h"
#include "text/utf8.h"

namespace sparkinfer {
namespace {

constexpr std::string_view kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// Moonshot's own rule. Its two long classes are the letters and marks that are not Han, less the
// lower-case ones in the first, and less the upper-case and title-case ones in the second.
constexpr std::string_view kKimiPattern =
    R"(\p{Han}+|[^\r\n\p{L}\p{N}]?)"
    R"([^\p{Han}\p{N}\p{P}\p{S}\p{Z}\p{C}\p{Ll}]*[^\p{Han}\p{N}\p{P}\p{S}\p{Z}\p{C}\p{Lu}\p{Lt}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[^\p{Han}\p{N}\p{P}\p{S}\p{Z}\p{C}\p{Ll}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// One value of tokenizer.ggml.pre.
struct Family {
    std::string_view name;
    std::array<std::string_view, 2> patterns;
    bool whole_pieces = false;
    bool adds_bos = false;                      // where the file does not say
    std::array<std::string_view, 3> ends = {};  // which the file need not name
};

constexpr std::array kFamilies = {
    Family{"gpt-2", {kGpt2Pattern}},
    Family{"kimi-k2", {kKimiPattern}, true, false, {"[EOS]", "[EOT]", "<|end_of_msg|>"}},
    Family{"laguna",
           {R"([^\n]+|\n+)", kQwen2Pattern},
           false,
           true,
           {"\u3008|EOS|\u3009", "</assistant>"}},
    Family{"llama-bpe", {kLlama3Pattern}, true, true},
    Family{"qwen2", {kQwen2Pattern}},
    Family{"qwen35", {kQwen35Pattern}},
    Family{"smollm", {R"(\p{N})", kGpt2Pattern}},
};

const Family& find_family(std::string_view name) {
    std::string known;
    for (const Family& family : kFamilies) {
        if (family.name == name) return family;
        known += concat(known.empty() ? "" : ", ", family.name);
    }
    fail(SI_UNSUPPORTED, "unknown pre-tokenizer \"", name,
         "\" in tokenizer.ggml.pre; supported: ", known);
}

void require_one_per_token(const GgufMetadata& metadata, std::string_view key, size_t tokens) {
    if (metadata.length(key) == tokens) return;
    fail(SI_BAD_MODEL, key, " has ", metadata.length(key), " entries for ", tokens, " tokens");
}

TokenKind kind_of(int64_t type, size_t id) {
    constexpr std::array kKinds = {TokenKind::kNormal, TokenKind::kControl, TokenKind::kControl,
                                   TokenKind::kAdded,  TokenKind::kUnused,  TokenKind::kByte};
    if (type < 1 || type > std::ssize(kKinds)) {
        fail(SI_BAD_MODEL, "tokenizer.ggml.token_type gives token ", id, " the unknown type ",
             type);
    }
    return kKinds[static_cast<size_t>(type - 1)];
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

std::optional<int32_t> read_id(const GgufMetadata& metadata, std::string_view name,
                               const TokenizerSpec& spec) {
    const std::string key = concat("tokenizer.ggml.", name, "_token_id");
    const int64_t id = metadata.integer(key, -1);
    if (id == -1 || id == UINT32_MAX) return {};  // writers use both for "none"
    if (id < 0 || id >= std::ssize(spec.tokens)) {
        fail(SI_BAD_MODEL, key, " is ", id, ", but there are ", spec.tokens.size(), " tokens");
    }
    return static_cast<int32_t>(id);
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
    spec.rules.whole_pieces = family.whole_pieces;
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

void read_sentencepiece(const GgufMetadata& metadata, TokenizerSpec& spec) {
    require_one_per_token(metadata, "tokenizer.ggml.scores", spec.tokens.size());
    spec.rules.scores = metadata.floats("tokenizer.ggml.scores");
    spec.rules.byte_fallback = true;
    spec.rules.unknown = read_id(metadata, "unknown", spec);
    spec.adds_space = metadata.boolean("tokenizer.ggml.add_space_prefix", true);
    if (spec.adds_space) spec.normalizers.emplace_back(Prepend{" "});
    spec.normalizers.emplace_back(Replace{Pattern::literal(" "), std::string(kSpaceMark)});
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
    if (model == "no_vocab") return Tokenizer(TokenizerSpec{});
    if (model != "gpt2" && model != "llama") {
        fail(SI_UNSUPPORTED, "unknown tokenizer \"", model,
             "\" in tokenizer.ggml.model; supported: gpt2, llama");
    }
    TokenizerSpec spec;
    spec.tokens = read_tokens(metadata);
    bool adds_bos = true;
    if (model == "gpt2") {
        const Family& family = find_family(metadata.string("tokenizer.ggml.pre"));
        read_bpe(metadata, family, spec);
        adds_bos = family.adds_bos;
    } else {
        read_sentencepiece(metadata, spec);
    }
    if (metadata.boolean("tokenizer.ggml.add_bos_token", adds_bos)) {
        spec.bos = read_id(metadata, "bos", spec);
    }
    for (const char* name : {"eos", "eot", "eom"}) {
        if (const auto id = read_id(metadata, name, spec)) spec.ends.push_back(*id);
    }
    spec.chat = read_chat_format(metadata, spec);
    return Tokenizer(std::move(spec));
}

}  // namespace sparkinfer
