#include "text/tokenizer_json.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "platform/error.h"
#include "text/byte_alphabet.h"

namespace sparkinfer {
namespace {

using nlohmann::json;

// Ids index a table, so an absurd one must not decide its size.
constexpr uint64_t kMaxIdGap = 65536;
constexpr size_t kMaxSteps = 64;

[[noreturn]] void unsupported(std::string_view part, std::string_view name) {
    fail(SI_UNSUPPORTED, "the ", part, " \"", name, "\" is not supported");
}

bool flag(const json& object, std::string_view name, bool fallback = false) {
    const json& value = member(object, name);
    return value.is_null() ? fallback : value.get<bool>();
}

std::string text(const json& object, std::string_view name) {
    const json& value = member(object, name);
    if (!value.is_string()) fail(SI_BAD_MODEL, "\"", name, "\" is missing or is not a string");
    return value.get<std::string>();
}

uint64_t token_id(const json& id) {
    if (!id.is_number_unsigned()) fail(SI_BAD_MODEL, "a token's id is not a whole number from 0");
    return id.get<uint64_t>();
}

// The steps of a stage in order, with sequences flattened.
void collect_steps(const json& stage, std::string_view list, std::vector<const json*>& steps) {
    if (stage.is_null()) return;
    if (text(stage, "type") == "Sequence") {
        for (const json& step : member(stage, list)) collect_steps(step, list, steps);
        return;
    }
    if (steps.size() == kMaxSteps) fail(SI_BAD_MODEL, "there are over ", kMaxSteps, " ", list);
    steps.push_back(&stage);
}

std::vector<const json*> steps_of(const json& root, std::string_view stage, std::string_view list) {
    std::vector<const json*> steps;
    collect_steps(member(root, stage), list, steps);
    return steps;
}

Pattern read_pattern(const json& step) {
    const json& pattern = member(step, "pattern");
    return pattern.contains("String") ? Pattern::literal(text(pattern, "String"))
                                      : Pattern::regex(text(pattern, "Regex"));
}

NormalizerStep read_normalizer(const json& step) {
    const std::string type = text(step, "type");
    if (type == "NFC") return NormalForm::kNfc;
    if (type == "NFD") return NormalForm::kNfd;
    if (type == "NFKC") return NormalForm::kNfkc;
    if (type == "NFKD") return NormalForm::kNfkd;
    if (type == "Prepend") return Prepend{text(step, "prepend")};
    if (type == "Replace") return Replace{read_pattern(step), text(step, "content")};
    unsupported("normalizer", type);
}

SplitMode read_split_mode(const std::string& name) {
    if (name == "Isolated") return SplitMode::kIsolate;
    if (name == "Removed") return SplitMode::kRemove;
    if (name == "MergedWithPrevious") return SplitMode::kJoinPrevious;
    if (name == "MergedWithNext") return SplitMode::kJoinNext;
    if (name == "Contiguous") return SplitMode::kJoinDelimiters;
    unsupported("split behavior", name);
}

void read_metaspace(const json& step, TokenizerSpec& spec) {
    const std::string mark = text(step, "replacement");
    if (mark != kSpaceMark) unsupported("Metaspace replacement", mark);
    std::string scheme = step.contains("prepend_scheme") ? text(step, "prepend_scheme") : "always";
    if (!flag(step, "add_prefix_space", true)) scheme = "never";
    spec.pre_tokenizers.emplace_back(Replace{Pattern::literal(" "), mark});
    if (scheme == "always" || scheme == "first") {
        spec.pre_tokenizers.emplace_back(EnsurePrefix{mark, scheme == "first"});
        spec.adds_space = true;
    } else if (scheme != "never") {
        unsupported("Metaspace prepend_scheme", scheme);
    }
    if (flag(step, "split", true)) {
        spec.pre_tokenizers.emplace_back(Split{Pattern::literal(mark), SplitMode::kJoinNext});
    }
}

void read_pre_tokenizer(const json& step, TokenizerSpec& spec) {
    const std::string type = text(step, "type");
    auto& steps = spec.pre_tokenizers;
    if (spec.rules.byte_level) unsupported("pre-tokenizer", concat(type, " after ByteLevel"));
    if (type == "Split") {
        steps.emplace_back(Split{read_pattern(step), read_split_mode(text(step, "behavior")),
                                 flag(step, "invert")});
    } else if (type == "Digits") {
        steps.emplace_back(
            Split{Pattern::regex(flag(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)")});
    } else if (type == "ByteLevel") {
        spec.rules.byte_level = true;
        if (flag(step, "add_prefix_space")) steps.emplace_back(EnsurePrefix{" "});
        if (flag(step, "use_regex", true)) steps.emplace_back(Split{Pattern::regex(kGpt2Pattern)});
    } else if (type == "Metaspace") {
        read_metaspace(step, spec);
    } else {
        unsupported("pre-tokenizer", type);
    }
}

TokenSpec& token_at(uint64_t id, size_t expected_count, TokenizerSpec& spec) {
    if (id >= expected_count + kMaxIdGap) {
        fail(SI_BAD_MODEL, "the token id ", id, " is far beyond the ", expected_count, " tokens");
    }
    if (id >= spec.tokens.size()) spec.tokens.resize(id + 1);
    return spec.tokens[id];
}

void require_plain_bpe(const json& model) {
    // Old files have no type, and only BPE has merges.
    if (model.contains("type") || !model.contains("merges")) {
        const std::string type = text(model, "type");
        if (type != "BPE") unsupported("tokenizer model", type);
    }
    for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
        const json& value = member(model, option);
        const bool is_empty_text = value.is_string() && value.get_ref<const std::string&>().empty();
        if (!value.is_null() && value != 0 && !is_empty_text) unsupported("BPE option", option);
    }
}

void read_model(const json& model, BpeTables tables, TokenizerSpec& spec) {
    if (tables.vocabulary.empty()) fail(SI_BAD_MODEL, "model.vocab is missing or empty");
    MergeRules& rules = spec.rules;
    rules.merges = std::move(tables.merges);
    rules.whole_pieces = flag(model, "ignore_merges");
    rules.byte_fallback = flag(model, "byte_fallback");
    rules.fuse_unknown = flag(model, "fuse_unk");
    const bool has_unknown = !member(model, "unk_token").is_null();
    const std::string unknown = has_unknown ? text(model, "unk_token") : "";
    spec.tokens.reserve(tables.vocabulary.size());
    for (auto& [spelling, id] : tables.vocabulary) {
        if (has_unknown && spelling == unknown) rules.unknown = static_cast<int32_t>(id);
        const bool byte = rules.byte_fallback && parse_byte_token(spelling);
        token_at(id, tables.vocabulary.size(), spec) = {
            std::move(spelling), byte ? TokenKind::kByte : TokenKind::kNormal};
    }
}

// The only addition that a language model's template may make is one token at the start.
void read_post_processor(const json& step, TokenizerSpec& spec) {
    const std::string type = text(step, "type");
    if (type == "ByteLevel") return;  // it changes offsets, not ids
    if (type != "TemplateProcessing") unsupported("post-processor", type);
    bool first = true;
    for (const json& piece : member(step, "single")) {
        if (piece.contains("SpecialToken")) {
            const std::string name = text(member(piece, "SpecialToken"), "id");
            const json& ids = member(member(member(step, "special_tokens"), name), "ids");
            if (!first || spec.bos || ids.size() != 1) {
                unsupported("post-processor's added token", name);
            }
            const uint64_t id = token_id(ids.at(0));
            if (id >= spec.tokens.size()) fail(SI_BAD_MODEL, name, " has the unknown id ", id);
            spec.bos = static_cast<int32_t>(id);
        }
        first = false;
    }
}

// A token's bytes follow from the pre-tokenizer, which holds only for the decoders that undo it.
void require_plain_decoder(const json& step) {
    constexpr std::array kPlain = {"ByteLevel",    "Metaspace", "Replace",
                                   "ByteFallback", "Fuse",      "Strip"};
    const std::string type = text(step, "type");
    if (std::ranges::find(kPlain, type) == kPlain.end()) unsupported("decoder", type);
}

}  // namespace

const json& member(const json& object, std::string_view name) {
    static const json kMissing;
    const auto found = object.find(std::string(name));
    return found == object.end() ? kMissing : *found;
}

void read_added_token(const json& entry, uint64_t id, size_t expected_count, TokenizerSpec& spec) {
    if (flag(entry, "single_word")) unsupported("added-token option", "single_word");
    const bool special = flag(entry, "special");
    token_at(id, expected_count, spec) = {.spelling = text(entry, "content"),
                                          .kind = special ? TokenKind::kControl : TokenKind::kAdded,
                                          .strip_left = flag(entry, "lstrip"),
                                          .strip_right = flag(entry, "rstrip"),
                                          .normalized = flag(entry, "normalized", !special)};
}

TokenizerSpec read_tokenizer_json(const json& root, BpeTables tables) {
    TokenizerSpec spec;
    require_plain_bpe(member(root, "model"));
    read_model(member(root, "model"), std::move(tables), spec);
    const size_t model_tokens = spec.tokens.size();
    const json& added = member(root, "added_tokens");
    for (const json& entry : added) {
        read_added_token(entry, token_id(member(entry, "id")), model_tokens + added.size(), spec);
    }
    for (const json* step : steps_of(root, "normalizer", "normalizers")) {
        spec.normalizers.push_back(read_normalizer(*step));
        const auto* prepend = std::get_if<Prepend>(&spec.normalizers.back());
        if (prepend != nullptr && prepend->text == kSpaceMark) spec.adds_space = true;
    }
    for (const json* step : steps_of(root, "pre_tokenizer", "pretokenizers")) {
        read_pre_tokenizer(*step, spec);
    }
    for (const json* step : steps_of(root, "post_processor", "processors")) {
        read_post_processor(*step, spec);
    }
    for (const json* step : steps_of(root, "decoder", "decoders")) require_plain_decoder(*step);
    return spec;
}

}  // namespace sparkinfer
