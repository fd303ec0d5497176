#include "text/gguf_families.h"

#include "formats/name_list.h"
#include "platform/error.h"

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

// Mistral's rule, which starts a word at each capital that follows a small letter.
constexpr std::string_view kTekkenPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
// OpenAI's rule is like Mistral's, but keeps contractions with their words and groups digits.
constexpr std::string_view kGpt4oPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kSeedCoderPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}\r\n]+|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr Family kFamilies[] = {
    {"deepseek-coder",
     {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", "[\u0800-\u9fa5\uac00-\ud7ff]+", R"(\p{N})"}},
    {"glm4 glm5", {kLlama3Pattern}, true},
    {"gpt-2 phi-2 gigachat a.x-4.0 mellum exaone4 mpt olmo jais trillion granite-docling",
     {kGpt2Pattern}},
    {"gpt-4o", {kGpt4oPattern}},
    {"kimi-k2", {kKimiPattern}, true, false, {"[EOS]", "[EOT]", "<|end_of_msg|>"}},
    {"laguna",
     {R"([^\n]+|\n+)", kQwen2Pattern},
     false,
     true,
     {"\u3008|EOS|\u3009", "</assistant>"}},
    {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 jina-v5-nano lfm2",
     {kLlama3Pattern},
     true,
     true},
    {"minicpm5", {R"(\p{N}{1,3})", kLlama3Pattern}, true},
    {"qwen2 deepseek-r1-qwen kormo f2llmv2 domyn-edge megrez stablelm2 hunyuan solar-open grok-2",
     {kQwen2Pattern}},
    {"qwen35", {kQwen35Pattern}},
    {"seed-coder", {kSeedCoderPattern}},
    {"smaug-bpe dbrx", {kLlama3Pattern}},
    {"smollm starcoder refact command-r codeshell exaone minerva-7b mellum2",
     {R"(\p{N})", kGpt2Pattern}},
    {"tekken pixtral", {kTekkenPattern}, true, true},
};

// A control token whose id only one family's vocabulary gives it.
struct Landmark {
    std::string_view family;
    size_t id;
    std::string_view spelling;
};

constexpr Landmark kLandmarks[] = {
    {"laguna", 24, "</assistant>"},  {"llama-bpe", 128009, "<|eot_id|>"},
    {"qwen2", 151645, "<|im_end|>"}, {"qwen35", 248046, "<|im_end|>"},
    {"smollm", 3, "<repo_name>"},
};

std::string main_names() {
    std::string names;
    for (const Family& family : kFamilies) {
        names += concat(names.empty() ? "" : ", ", family.names.substr(0, family.names.find(' ')));
    }
    return names;
}

std::string_view recognise(std::span<const TokenSpec> tokens) {
    for (const Landmark& mark : kLandmarks) {
        if (mark.id < tokens.size() && tokens[mark.id].spelling == mark.spelling)
            return mark.family;
    }
    fail(
        SI_UNSUPPORTED, "the file names no pre-tokenizer in tokenizer.ggml.pre, and its ",
        "vocabulary is not a known one; convert the model again with a current converter, use its ",
        "Hugging Face folder, or set that key to the right one of ", main_names());
}

}  // namespace

const Family& find_family(std::string_view name, std::span<const TokenSpec> tokens) {
    if (name.empty() || name == "default") name = recognise(tokens);
    for (const Family& family : kFamilies) {
        if (is_listed(name, family.names)) return family;
    }
    fail(SI_UNSUPPORTED, "unknown pre-tokenizer \"", name,
         "\" in tokenizer.ggml.pre; supported: ", main_names(),
         " and their aliases; the model's Hugging Face folder needs no such name");
}

}  // namespace sparkinfer
