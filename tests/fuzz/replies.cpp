// Targets for what shapes and reads a reply. They go below the API, which cannot script a model.
#include <algorithm>

#include "chat/reply_parser.h"
#include "chat/scripted.h"
#include "constraint/fixtures.h"
#include "fuzz/harness.h"
#include "text/utf8.h"

namespace fuzz {
namespace {

using namespace sparkinfer;

constexpr size_t kMostTokens = 48;

bool is_json(const std::string& text) {
    try {
        return !nlohmann::json::parse(text).is_discarded();
    } catch (const nlohmann::json::out_of_range&) {
        return true;  // well formed, with a number beyond a double
    } catch (const nlohmann::json::parse_error&) {
        return false;
    }
}

// Takes allowed tokens at random. The result is empty unless the text became whole.
std::string walk(constraint::Matcher matcher, uint32_t seed) {
    const fixtures::Model& model = fixtures::model();
    std::minstd_rand random(seed);
    std::vector<uint32_t> mask(model.index.mask_words());
    const auto allows = [&](uint32_t token) { return (mask[token / 32] >> token % 32 & 1) != 0; };
    std::string text;
    for (size_t i = 0; i < kMostTokens && !matcher.is_complete(); ++i) {
        matcher.fill_mask(mask);
        require(std::ranges::any_of(mask, std::identity()), "a mask allows some token");
        uint32_t token = random() % model.logit_count;
        require(constraint::Matcher(matcher).accept(static_cast<int32_t>(token)) == allows(token),
                "a token is taken just if its mask allows it");
        while (!allows(token)) token = (token + 1) % model.logit_count;
        require(matcher.accept(static_cast<int32_t>(token)), "an allowed token is taken");
        text += model.tokenizer.token_bytes(static_cast<int32_t>(token));
    }
    return matcher.is_complete() ? text : "";
}

Parts parse(const Prompt& prompt, const Tokenizer& vocabulary, std::string_view text, size_t step) {
    ReplyParser parser(prompt.format, vocabulary, {prompt.start, prompt.tools});
    Parts parts;
    for (size_t at = 0; at < text.size(); at += step) parts.add(parser.push(text.substr(at, step)));
    parts.add(parser.finish(true));
    parts.cut_short = parser.has_cut_call();
    return parts;
}

}  // namespace

// The first byte makes it a reply's schema or a tool's.
bool schema(Input input) {
    const uint8_t choices = input.byte();
    const std::string source = input.rest();
    const constraint::TokenIndex& index = fixtures::model().index;
    try {
        require_utf8(source, "the schema");
        if (choices % 8 < 4) {
            const std::string text = walk(constraint::Matcher::for_schema(index, source), choices);
            require(text.empty() || is_json(text), "a whole reply is JSON: " + text);
            return true;
        }
        const std::array forms = {fixtures::json_form(), fixtures::parameter_form(),
                                  fixtures::arg_key_form(), fixtures::control_token_form()};
        const std::array tools = {fixtures::tool("find", source)};
        walk(constraint::Matcher::for_call(index, tools, forms.at(choices % 4)), choices);
        return true;
    } catch (const Error& failure) {
        require(failure.status() != SI_INTERNAL, failure.what());
        return false;
    }
}

// A form of reply, the length of its pieces, and its text.
bool reply(Input input) {
    static const Tokenizer kVocabulary = byte_tokenizer(TokenKind::kUnused);
    static const std::vector<Prompt> kPrompts = [] {
        std::vector<Prompt> prompts;
        for (const Think think : {Think::kDefault, Think::kOff}) {
            for (const char* form : kForms) {
                const std::string source = template_of(form);
                prompts.push_back(build_prompt(kVocabulary, with_tools(kQuestion),
                                               {.think = think, .chat_template = source}));
            }
        }
        return prompts;
    }();
    const Prompt& prompt = kPrompts[input.byte() % kPrompts.size()];
    const size_t step = 1 + input.byte() % 16;
    const std::string text = Utf8Decoder().push(input.rest());
    const Parts whole = parse(prompt, kVocabulary, text, text.size());
    require(parse(prompt, kVocabulary, text, step) == whole, "pieces parse as the whole does");
    return !whole.calls.empty();
}

}  // namespace fuzz
