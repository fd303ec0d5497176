// A vocabulary of awkward tokens, and the forms in which the supported templates spell calls.
#pragma once

#include <random>
#include <set>
#include <string>

#include "chat/constraint/constraint.h"
#include "chat/jinja/json_input.h"
#include "platform/error.h"
#include "text/byte_alphabet.h"
#include "text/tokenizer_spec.h"

namespace fixtures {

using namespace sparkinfer;
using namespace sparkinfer::constraint;

constexpr int32_t kEnd = 256;

// A byte's id is its value. Longer tokens cross quotes, escapes, tags and characters.
inline Tokenizer awkward_tokenizer() {
    TokenizerSpec spec;
    spec.rules.byte_level = true;
    const auto add = [&](const std::string& bytes) {
        spec.tokens.push_back({to_byte_alphabet(bytes), TokenKind::kNormal});
    };
    for (int byte = 0; byte < 256; ++byte) add(std::string(1, static_cast<char>(byte)));
    for (const char* control : {"<|im_end|>", "<|open|>", "<|close|>", "<|sep|>"}) {
        spec.tokens.push_back({control, TokenKind::kControl});
    }
    for (const char* added : {"<tool_call>", "</tool_call>", "</arg_value>"}) {
        spec.tokens.push_back({added, TokenKind::kAdded});
    }
    spec.tokens.push_back({"[PAD]", TokenKind::kUnused});

    const std::vector<std::string> pieces = {
        "\"",       "\"",        "\"",       "\\",       "\\n",      "\\u",      "00e9",
        "d83d",     "\\uDE00",   "a",        "b",        "name",     "n",        ":",
        ",",        "{",         "}",        "[",        "]",        " ",        "  ",
        "\n",       "\t",        "0",        "1",        "25",       "-",        ".",
        "e",        "true",      "null",     "<",        "</",       "/",        "parameter",
        ">",        "arg_value", "é",        "語",       "😀",        "\xC3",     "\xA9",
        "\xE8\xAA", "\xF0\x9F",  "\x98\x80", "\xED\xA0", "\xE0\x80", "\xF4\x90", "\x7F"};
    std::mt19937 random(1);
    std::set<std::string> tokens = {"</parameter>", "/parameter>", "\n</parameter>\n"};
    for (const size_t size : {31, 32, 33, 40, 41}) tokens.emplace(size, 'a');
    while (tokens.size() < 1500) {
        std::string token;
        for (size_t i = 2 + random() % 3; i > 0; --i) token += pieces[random() % pieces.size()];
        tokens.insert(token);
    }
    for (const std::string& token : tokens) add(token);
    return Tokenizer(std::move(spec));
}

struct Model {
    Tokenizer tokenizer = awkward_tokenizer();
    uint32_t logit_count = tokenizer.size() + 41;
    TokenIndex index{tokenizer, logit_count};

    // Whether `text` is a whole reply. It goes in as single bytes and special tokens.
    [[nodiscard]] bool takes(Matcher matcher, std::string_view text) const {
        while (!text.empty()) {
            const auto special = text.starts_with("<|")
                                     ? tokenizer.find(text.substr(0, text.find('>') + 1))
                                     : std::nullopt;
            const int32_t token = special.value_or(static_cast<unsigned char>(text.front()));
            if (!matcher.accept(token)) return false;
            text.remove_prefix(tokenizer.token_bytes(token).size());
        }
        return matcher.is_complete();
    }
};

inline const Model& model() {
    static const Model kModel;
    return kModel;
}

template <class Action>
std::string error_of(const Action& action) {
    try {
        action();
    } catch (const Error& error) {
        const char* kind = error.status() == SI_UNSUPPORTED        ? "unsupported: "
                           : error.status() == SI_INVALID_ARGUMENT ? "invalid: "
                                                                   : "another status: ";
        return concat(kind, error.what());
    }
    return "no error";
}

inline Tool tool(std::string name, std::string_view schema) {
    return {std::move(name), jinja::parse_json(schema, "a test's schema")};
}

inline std::vector<Tool> example_tools() {
    return {tool("find", R"({"type": "object", "required": ["zip"], "properties": {
                "zip": {"type": "string", "minLength": 2, "maxLength": 40},
                "unit": {"enum": ["km", null]},
                "days": {"type": "integer", "maximum": 7},
                "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 2}}})"),
            {"find&go", {}}};
}

inline CallForm json_form() {
    CallForm form;
    form.call_open = "<tool_call>\n{\"name\": \"";
    form.name_close = "\", \"arguments\": ";
    form.call_close = "}\n</tool_call>";
    return form;
}

inline CallForm parameter_form() {
    return {"<tool_call>\n<function=", ">\n", "</function>\n</tool_call>", "<parameter=", ">\n", "",
            "\n</parameter>\n"};
}

inline CallForm arg_key_form() {
    return {"<tool_call>",   "\n", "</tool_call>", "<arg_key>", "</arg_key>\n<arg_value>", "",
            "</arg_value>\n"};
}

inline CallForm control_token_form() {
    return {"<|open|>call tool=\"",     "\"<|sep|>",  "<|close|>call<|sep|>",
            "<|open|>argument key=\"",  "\" type=\"", "\"<|sep|>",
            "<|close|>argument<|sep|>", true};
}

}  // namespace fixtures
