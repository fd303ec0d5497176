#include "chat/constraint/constraint.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "chat/constraint/call_rules.h"
#include "chat/constraint/json_rules.h"
#include "chat/constraint/machine.h"
#include "chat/constraint/set_rule.h"
#include "chat/constraint/token_tables.h"
#include "chat/jinja/json_input.h"
#include "formats/name_list.h"

namespace sparkinfer::constraint {
namespace {

constexpr size_t kMaxSchemaBytes = size_t{4} << 20U;
constexpr size_t kKeptMasks = 16;

// With a token for each of these bytes, no text can get stuck halfway.
void require_single_bytes(const TokenTables& tables, const Grammar& grammar) {
    for (uint32_t byte = 0; byte < 256; ++byte) {
        const bool needed =
            grammar.needed_bytes()[byte] || (byte >= ' ' && byte <= 0xBF && byte != 0x7F);
        if (needed && !tables.single_bytes()[byte]) {
            fail(SI_UNSUPPORTED, "this model's replies cannot be constrained: its vocabulary has ",
                 "no token for the byte ", byte);
        }
    }
}

bool has_type(const jinja::Value& value, std::string_view name) {
    const jinja::Value* type = find_keyword(value, "type");
    return type && type->is_string() && type->as_view() == name;
}

void refuse_unread_fields(const jinja::Value& wrapper, std::string_view inner_key) {
    for (const auto& [key, value] : wrapper.as_dict().entries()) {
        const std::string_view name = key.as_view();
        if (name == inner_key || value.is_absent() ||
            is_listed(name, "type name title description strict id $* x-*"))
            continue;
        fail(SI_UNSUPPORTED, "the field \"", name, "\" beside \"", inner_key,
             "\" is not read; remove it");
    }
}

// OpenAI's clients put a schema in {"name", "schema"}, and that in a "response_format". A wrapper
// has no keywords of its own.
jinja::Value unwrapped(const jinja::Value& given) {
    const bool wants_object = has_type(given, "json_object");
    const bool is_format = wants_object || has_type(given, "json_schema");
    const auto is_keyword = [&](const jinja::Dict::Entry& entry) {
        const std::string_view name = entry.first.as_view();
        return name == "type" ? !is_format : keyword_named(name) != nullptr;
    };
    for (const std::string_view key : {"response_format", "json_schema", "schema"}) {
        const jinja::Value* inner = find_keyword(given, key);
        if (inner && std::ranges::none_of(given.as_dict().entries(), is_keyword)) {
            refuse_unread_fields(given, key);
            return unwrapped(*inner);
        }
    }
    return wants_object ? jinja::parse_json(R"({"type": "object"})", "a schema") : given;
}

}  // namespace

struct TokenIndex::Impl {
    Impl(Tokenizer source, uint32_t count) : tokenizer(std::move(source)), logit_count(count) {}

    const TokenTables& built_tables() {
        const std::lock_guard lock(mutex);
        if (!tables) tables.emplace(tokenizer, logit_count);
        return *tables;
    }

    const Tokenizer tokenizer;
    const uint32_t logit_count;
    std::mutex mutex;
    std::optional<TokenTables> tables;
};

TokenIndex::TokenIndex(Tokenizer tokenizer, uint32_t logit_count)
    : impl_(std::make_shared<Impl>(std::move(tokenizer), logit_count)) {}

size_t TokenIndex::mask_words() const {
    return words_for(impl_->logit_count);
}

// What a matcher shares with its copies.
struct Matcher::Program {
    Program(const TokenIndex& source, Grammar grammar, StateId rule)
        : index(source.impl_), tables(index->built_tables()), machine(std::move(grammar), rule) {
        require_single_bytes(tables, machine.grammar());
    }

    const std::shared_ptr<TokenIndex::Impl> index;
    const TokenTables& tables;
    std::mutex mutex;  // for all that follows
    Machine machine;
    // A pattern's loop stays at the same cursors, whose mask may take a long walk to make.
    std::list<std::pair<Cursors, std::vector<uint32_t>>> masks;  // the latest used first
};

struct Matcher::Position {
    Cursors cursors;
    WrittenItems items = {};
};

Matcher::Matcher(std::shared_ptr<Program> program)
    : program_(std::move(program)),
      position_(std::make_shared<const Position>(Position{program_->machine.start()})) {}

Matcher Matcher::for_schema(const TokenIndex& index, std::string_view schema_json,
                            std::string_view opening) {
    if (schema_json.size() > kMaxSchemaBytes) {
        fail(SI_UNSUPPORTED, "the schema is larger than ", kMaxSchemaBytes >> 20U, " MiB");
    }
    const jinja::Value schema = unwrapped(jinja::parse_json(schema_json, "the schema"));
    const Shapes shapes = read_shapes(SchemaDocument(schema, "the schema"));
    Grammar grammar;
    const StateId value = JsonRules(grammar, shapes).rule_for_choice(Shapes::kRoot);
    const StateId rule =
        add_opening(grammar, opening, index.impl_->tokenizer, add_leading_space(grammar, value));
    return Matcher(std::make_shared<Program>(index, std::move(grammar), rule));
}

Matcher Matcher::for_call(const TokenIndex& index, std::span<const Tool> tools,
                          const CallForm& form) {
    Grammar grammar;
    const StateId call = add_call_rule(grammar, tools, form, index.impl_->tokenizer);
    const StateId rule = add_leading_space(grammar, call);
    return Matcher(std::make_shared<Program>(index, std::move(grammar), rule));
}

Matcher Matcher::for_texts(const TokenIndex& index, const TextSet& texts, uint32_t padding,
                           std::string_view opening) {
    Grammar grammar;
    const StateId breaks = grammar.add_end();
    grammar.edge(breaks, {'\n', '\n', breaks, {.below = padding, .adds = 1}});
    const StateId text = add_set_rule(grammar, texts, kUnbounded, /*quoted=*/false);
    const StateId rule =
        add_opening(grammar, opening, index.impl_->tokenizer, grammar.add_call(breaks, text));
    return Matcher(std::make_shared<Program>(index, std::move(grammar), rule));
}

void Matcher::fill_mask(std::span<uint32_t> mask) const {
    if (mask.size() != words_for(program_->index->logit_count)) {
        fail(SI_INTERNAL, "a token mask of ", mask.size(), " words does not fit the vocabulary");
    }
    const std::lock_guard lock(program_->mutex);
    fill_grammar_mask(mask);
    if (program_->machine.grammar().has_unique_arrays()) forbid_repeated_items(mask);
}

void Matcher::forbid_repeated_items(std::span<uint32_t> mask) const {
    const Tokenizer& tokenizer = program_->index->tokenizer;
    Machine& machine = program_->machine;
    const size_t mark = machine.mark();
    for (const uint32_t id : program_->tables.list_suspects(position_->items, mask)) {
        const auto token = static_cast<int32_t>(id);
        if (tokenizer.is_control(token) || tokenizer.is_end(token)) continue;
        Position trial = *position_;
        trial.items.read(machine, trial.cursors, tokenizer.token_bytes(token));
        if (trial.cursors.empty()) mask[id / 32] &= ~(1U << (id % 32));
        machine.rewind(mark);
    }
}

void Matcher::fill_grammar_mask(std::span<uint32_t> mask) const {
    auto& masks = program_->masks;
    const auto known = std::ranges::find(
        masks, position_->cursors, [](const auto& entry) -> auto& { return entry.first; });
    if (known != masks.end()) {
        masks.splice(masks.begin(), masks, known);
        std::ranges::copy(known->second, mask.begin());
        return;
    }
    program_->tables.fill_mask(program_->machine, position_->cursors, mask);
    masks.emplace_front(position_->cursors, std::vector(mask.begin(), mask.end()));
    if (masks.size() > kKeptMasks) masks.pop_back();
}

template <class Read>
bool Matcher::advance(const Read& read) {
    const std::lock_guard lock(program_->mutex);
    Machine& machine = program_->machine;
    const size_t mark = machine.mark();
    Position next = *position_;
    read(machine, next);
    if (next.cursors.empty()) {
        machine.rewind(mark);
        return false;
    }
    position_ = std::make_shared<const Position>(std::move(next));
    return true;
}

bool Matcher::accept(int32_t token) {
    const Tokenizer& tokenizer = program_->index->tokenizer;
    if (token < 0 || static_cast<uint32_t>(token) >= program_->index->logit_count) return false;
    if (tokenizer.is_end(token)) return is_complete();
    if (tokenizer.is_control(token)) {
        return advance([&](Machine& machine, Position& next) {
            machine.step(position_->cursors, kFirstControlSymbol + static_cast<Symbol>(token),
                         next.cursors);
            next.items = {};
        });
    }
    const std::string_view bytes = tokenizer.token_bytes(token);
    return !bytes.empty() && accept_text(bytes);
}

bool Matcher::accept_text(std::string_view bytes) {
    return advance(
        [&](Machine& machine, Position& next) { next.items.read(machine, next.cursors, bytes); });
}

bool Matcher::is_complete() const {
    return program_->machine.is_complete(position_->cursors);
}

}  // namespace sparkinfer::constraint
