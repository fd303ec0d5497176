// Reads a tokenizer, its end tokens and its chat template from a Hugging Face folder or HFQ file.
#include <algorithm>
#include <charconv>

#include "formats/hfq.h"
#include "formats/json_file.h"
#include "formats/json_tree.h"
#include "platform/error.h"
#include "platform/file.h"
#include "text/bpe_tables.h"
#include "text/tokenizer.h"
#include "text/tokenizer_json.h"
#include "text/tokenizer_spec.h"

namespace sparkinfer {
namespace {

using nlohmann::json;

// Puts the file's path before what goes wrong with its contents.
template <class Read>
void read_naming(const std::string& path, const Read& read) {
    try {
        read();
    } catch (const json::exception& error) {
        const std::string_view message = error.what();
        fail(SI_BAD_MODEL, path, ": ", message.substr(message.find("] ") + 2));
    } catch (const Error& error) {
        fail(error.status(), path, ": ", error.what());
    }
}

void read_if_present(const std::string& folder, std::string_view name,
                     void (*read)(const json&, TokenizerSpec&), TokenizerSpec& spec) {
    const std::string path = join_path(folder, name);
    if (!is_file(path)) return;
    const JsonTree root = read_json_object(path);
    read_naming(path, [&] { read(*root, spec); });
}

// One template, or a list of named ones.
void read_templates(const json& config, TokenizerSpec& spec) {
    const json& templates = member(config, "chat_template");
    if (!templates.is_array()) {
        if (!templates.is_null()) spec.chat.source = templates.get<std::string>();
        return;
    }
    for (const json& entry : templates) {
        const auto name = member(entry, "name").get<std::string>();
        auto source = member(entry, "template").get<std::string>();
        if (name == "default") {
            spec.chat.source = std::move(source);
        } else if (name == "tool_use") {
            spec.chat.tool_source = std::move(source);
        }
    }
}

void read_token_variables(const json& config, TokenizerSpec& spec) {
    auto& variables = spec.chat.token_variables;
    for (const char* name : {"bos_token", "eos_token", "unk_token", "pad_token", "sep_token",
                             "cls_token", "mask_token"}) {
        const json& token = member(config, name);
        const json& content = token.is_object() ? member(token, "content") : token;
        if (content.is_null()) continue;
        std::erase_if(variables, [&](const auto& variable) { return variable.first == name; });
        variables.emplace_back(name, content.get<std::string>());
    }
}

// The configuration may add tokens that tokenizer.json lacks.
void read_extra_tokens(const json& config, TokenizerSpec& spec) {
    const json& added = member(config, "added_tokens_decoder");
    const size_t known = spec.tokens.size();
    for (const auto& entry : added.items()) {
        const std::string& key = entry.key();
        uint64_t id = 0;
        if (std::from_chars(key.data(), key.data() + key.size(), id).ec != std::errc()) {
            fail(SI_BAD_MODEL, "added_tokens_decoder has the key \"", key, "\", not a token id");
        }
        if (id >= known || spec.tokens[id].kind == TokenKind::kUnused) {
            read_added_token(entry.value(), id, known + added.size(), spec);
        }
    }
}

void read_tokenizer_config(const json& config, TokenizerSpec& spec) {
    read_extra_tokens(config, spec);
    read_token_variables(config, spec);
    read_templates(config, spec);
}

int32_t read_id(const json& id, const char* key, size_t limit) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= limit) {
        fail(SI_BAD_MODEL, key, " is not a token id below ", limit);
    }
    return id.get<int32_t>();
}

// A model may have more logits than its tokenizer has tokens, and some writers use -1 for "none".
void read_end_ids(const json& config, TokenizerSpec& spec) {
    for (const json* section : {&config, &member(config, "text_config")}) {
        // Iterating visits a lone number once, and null never.
        for (const json& id : member(*section, "eos_token_id")) {
            if (id != -1) spec.ends.push_back(read_id(id, "eos_token_id", INT32_MAX));
        }
    }
}

void add_named_end(TokenizerSpec& spec) {
    for (const auto& [name, spelling] : spec.chat.token_variables) {
        if (name != "eos_token") continue;
        const auto token = std::ranges::find(spec.tokens, spelling, &TokenSpec::spelling);
        if (token != spec.tokens.end()) {
            spec.ends.push_back(static_cast<int32_t>(token - spec.tokens.begin()));
        }
    }
}

TokenizerSpec read_tokenizer_file(std::span<const uint8_t> bytes, const std::string& path) {
    BpeTables tables;
    const JsonTree root = parse_tokenizer_file(bytes, path, tables);
    TokenizerSpec spec;
    read_naming(path, [&] { spec = read_tokenizer_json(*root, std::move(tables)); });
    return spec;
}

}  // namespace

Tokenizer Tokenizer::from_folder(const std::string& folder) {
    const std::string path = join_path(folder, "tokenizer.json");
    if (!is_file(path)) fail(SI_BAD_MODEL, folder, " has no tokenizer.json");
    TokenizerSpec spec = read_tokenizer_file(read_text_file(path).bytes, path);

    // Where two files give the same thing, the later one wins.
    read_if_present(folder, "special_tokens_map.json", read_token_variables, spec);
    read_if_present(folder, "chat_template.json", read_templates, spec);
    read_if_present(folder, "tokenizer_config.json", read_tokenizer_config, spec);
    for (const auto& [name, source] :
         {std::pair{"chat_template.jinja", &spec.chat.source},
          std::pair{"additional_chat_templates/tool_use.jinja", &spec.chat.tool_source}}) {
        if (!is_file(join_path(folder, name))) continue;
        const HeldBytes file = read_text_file(join_path(folder, name));
        source->assign(file.bytes.begin(), file.bytes.end());
    }

    read_if_present(folder, "config.json", read_end_ids, spec);
    read_if_present(folder, "generation_config.json", read_end_ids, spec);
    add_named_end(spec);
    return Tokenizer(std::move(spec));
}

Tokenizer Tokenizer::from_hfq(const Hfq& hfq) {
    const std::string& path = hfq.file->path();
    const json& stored = member(*hfq.metadata, "tokenizer");
    if (!stored.is_string())
        fail(SI_BAD_MODEL, "'", path, "': the metadata has no 'tokenizer' string");
    const auto& text = stored.get_ref<const std::string&>();
    TokenizerSpec spec = read_tokenizer_file(
        {reinterpret_cast<const uint8_t*>(text.data()), text.size()}, path + " (tokenizer)");
    read_naming(path, [&] {
        const json& generation = member(*hfq.metadata, "generation_config");
        read_tokenizer_config(member(*hfq.metadata, "tokenizer_config"), spec);
        read_end_ids(member(*hfq.metadata, "config"), spec);
        read_end_ids(generation, spec);
        const json& bos = member(generation, "bos_token_id");
        if (spec.bos && !bos.is_null()) spec.bos = read_id(bos, "bos_token_id", spec.tokens.size());
    });
    add_named_end(spec);
    return Tokenizer(std::move(spec));
}

}  // namespace sparkinfer
