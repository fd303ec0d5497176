// Plays the model in a reply. The templates say what a model would write.
#pragma once

#include <algorithm>

#include "chat/reply.h"
#include "chat/scripted.h"
#include "chat/transcript.h"
#include "platform/file.h"
#include "skip.h"

namespace sparkinfer {

using Json = nlohmann::ordered_json;
using Tokens = std::vector<int32_t>;

constexpr std::array kMarkerKinds = {TokenKind::kUnused, TokenKind::kAdded, TokenKind::kControl};

inline bool allows(TokenMask mask, int32_t token) {
    return mask.empty() || (mask[token / 32] >> (token % 32) & 1U) != 0;
}

class Script {
public:
    Script(std::string template_source, TokenKind markers)
        : tokenizer(byte_tokenizer(markers)), source_(std::move(template_source)) {}

    Prompt prompt_for(const Json& messages) {
        prompt_options.chat_template = source_;
        Prompt prompt = build_prompt(tokenizer, with_tools(messages.dump()), prompt_options);
        prompt.tools.front().is_strict = has_strict_tool;
        return prompt;
    }

    // Plays the model: it writes the script, and waits wherever a mask allows one other token
    // alone.
    Parts play(const Tokens& script) {
        Prompt prompt = prompt_for(asked);
        transcript = Transcript(prompt.messages_json, prompt.continued);
        Reply reply(std::move(prompt), options, {tokenizer, tokenizer.size()}, 10000);
        Parts parts;
        written.clear();
        for (size_t next = 0; reply.end_reason() == EndReason::kNone;) {
            const TokenMask mask = reply.job().steered ? reply.allowed_tokens() : TokenMask();
            Tokens allowed;
            for (int32_t token = 0; token < int32_t(tokenizer.size()); ++token) {
                if (allows(mask, token)) allowed.push_back(token);
            }
            const bool is_free = allows(mask, script.at(next));
            INFO("after ", tokenizer.decode(written));
            REQUIRE((is_free || allowed.size() == 1));
            written.push_back(is_free ? script[next++] : allowed.front());
            const std::vector<Event> events = reply.take({written.back()});
            parts.add(events);
            for (const Event& event : events) transcript.record(event);
        }
        transcript.keep_reply();
        end_reason = reply.end_reason();
        counts = reply.counts();
        parts.cut_short = reply.is_cut_short();
        return parts;
    }

    Parts play(const std::string& text) {
        return play(tokenizer.encode(text + "<|im_end|>", {.parse_control = true}));
    }

    // Whether the masks let a reply start with this text.
    bool may_write(const std::string& text) {
        Reply reply(prompt_for(asked), options, {tokenizer, tokenizer.size()}, 10000);
        for (const int32_t token : tokenizer.encode(text, {.parse_control = true})) {
            if (!allows(reply.allowed_tokens(), token)) return false;
            reply.take({token});
        }
        return true;
    }

    // What the template writes for this reply, through its end token.
    Tokens tokens_of(const Json& reply) {
        Json messages = Json::parse(kQuestion);
        const Tokens before = prompt_for(messages).tokens;
        messages.push_back(reply);
        const Tokens whole = prompt_for(messages).tokens;
        REQUIRE(std::ranges::mismatch(before, whole).in1 == before.end());
        const auto begin = whole.begin() + std::ssize(before);
        const auto is_end = [&](int32_t token) { return tokenizer.is_end(token); };
        return {begin, std::find_if(begin, whole.end(), is_end) + 1};
    }

    Tokenizer tokenizer;
    Json asked = Json::parse(kQuestion);
    PromptOptions prompt_options{.think = Think::kOn};
    ReplyOptions options;
    bool has_strict_tool = false;
    Tokens written;
    Transcript transcript;
    ReplyCounts counts;
    EndReason end_reason = EndReason::kNone;

private:
    std::string source_;
};

template <class Check>
void for_each_source(const std::vector<std::string>& forms,
                     const std::vector<std::string>& published, const Check& check) {
    std::vector<std::pair<std::string, std::string>> templates;
    SUBCASE("own templates") {
        for (const std::string& form : forms) templates.emplace_back(form, template_of(form));
    }
    SUBCASE("published templates") {
        const char* folder = std::getenv("SPARKINFER_PUBLIC_FILES");
        if (folder == nullptr) return skip_because("there are no public files");
        for (const std::string& name : published) {
            templates.emplace_back(name, read_file(join_path(folder, name + ".jinja")));
        }
    }
    for (const auto& named : templates) {
        for (const TokenKind markers : kMarkerKinds) {
            INFO(named.first, ", with markers of kind ", int(markers));
            Script script(named.second, markers);
            check(script);
        }
    }
}

template <class Check>
void for_each_template(const Check& check) {
    std::vector<std::string> forms(kForms.begin(), kForms.end());
    // These two do not write back a text that comes with calls, so they have tests of their own.
    for (const char* form : {"bare_keys", "channels"}) std::erase(forms, form);
    const std::vector<std::string> published = {"Qwen-Qwen3-0.6B",
                                                "Qwen3.5-4B",
                                                "poolside-Laguna-XS-2.1",
                                                "meta-llama-Llama-3.1-8B-Instruct",
                                                "Kimi-K3",
                                                "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"};
    for_each_source(forms, published, [&](Script& script) {
        check(script, script.prompt_for(Json::parse(kQuestion)).format.calls_are_bare);
    });
}

constexpr const char* kArguments =
    R"({"zip": "00501", "count": 12, "note": "é \"x\"\n<y>", "urgent": true, "size": {"cm": [1, 2.5]}})";

inline Json reply_of(const std::string& content, const std::vector<std::string>& calls) {
    Json reply = {{"role", "assistant"}, {"content", content}, {"reasoning_content", "Hm.\nSo."}};
    for (const std::string& name : calls) {
        const char* arguments = name == "post" ? kArguments : "{}";
        reply["tool_calls"].push_back({{"function", {{"name", name}, {"arguments", arguments}}}});
    }
    return reply;
}

}  // namespace sparkinfer
