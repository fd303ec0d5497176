#include "text/infill.h"

#include <algorithm>
#include <array>

#include "platform/error.h"

namespace sparkinfer {
namespace {

// The tokens that stand before each part. No file says in which order a model has learnt the parts,
// but each family has spellings of its own.
struct Layout {
    std::string_view prefix, suffix, middle;  // The middle may have none.
    std::string_view end = {};
    bool has_suffix_first = false;
};

constexpr std::array kLayouts = {
    // Qwen, CodeGemma and Granite 4.
    Layout{"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_separator|>"},
    // StarCoder and Granite 3.
    Layout{"<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<file_sep>"},
    // DeepSeek.
    Layout{"<\uFF5Cfim\u2581begin\uFF5C>", "<\uFF5Cfim\u2581hole\uFF5C>",
           "<\uFF5Cfim\u2581end\uFF5C>"},
    // Code Llama.
    Layout{"\u2581<PRE>", "\u2581<SUF>", "\u2581<MID>", "\u2581<EOT>"},
    // Seed-Coder.
    Layout{"<[fim-prefix]>", "<[fim-suffix]>", "<[fim-middle]>", "", true},
    // Codestral.
    Layout{"[PREFIX]", "[SUFFIX]", "", "", true}};

std::optional<int32_t> find_token(const Tokenizer& tokenizer, std::string_view spelling) {
    return spelling.empty() ? std::nullopt : tokenizer.find(spelling);
}

const Layout* find_layout(const Tokenizer& tokenizer) {
    const auto* layout = std::ranges::find_if(kLayouts, [&](const Layout& each) {
        return tokenizer.find(each.prefix) && tokenizer.find(each.suffix) &&
               (each.middle.empty() || tokenizer.find(each.middle));
    });
    return layout != kLayouts.end() ? layout : nullptr;
}

}  // namespace

bool has_infill_tokens(const Tokenizer& tokenizer) {
    return find_layout(tokenizer) != nullptr;
}

InfillPrompt encode_infill(const Tokenizer& tokenizer, std::string_view prefix,
                           std::string_view suffix) {
    const Layout* layout = find_layout(tokenizer);
    if (layout == nullptr) {
        fail(SI_UNSUPPORTED, "the model cannot fill in the middle, because its vocabulary has no ",
             "tokens for that, such as <|fim_prefix|>; send no suffix, or use a code model");
    }
    InfillPrompt prompt{.tokens = tokenizer.encode("", {.add_bos = true}), .ends = {}};
    const auto append = [&](std::string_view marker, std::string_view text, bool is_continuation) {
        if (const auto token = find_token(tokenizer, marker)) prompt.tokens.push_back(*token);
        const ByteRange whole{0, text.size()};
        const std::vector<int32_t> tokens =
            tokenizer.encode(text, {.literal = {&whole, 1}, .is_continuation = is_continuation});
        prompt.tokens.insert(prompt.tokens.end(), tokens.begin(), tokens.end());
    };
    if (layout->has_suffix_first) append(layout->suffix, suffix, true);
    append(layout->prefix, prefix, false);
    prompt.prefix_end = prompt.tokens.size();
    if (!layout->has_suffix_first) append(layout->suffix, suffix, true);
    append(layout->middle, "", true);

    for (const auto spelling : {layout->prefix, layout->suffix, layout->middle, layout->end}) {
        if (const auto token = find_token(tokenizer, spelling)) prompt.ends.push_back(*token);
    }
    return prompt;
}

}  // namespace sparkinfer
