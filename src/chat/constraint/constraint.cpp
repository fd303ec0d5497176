#include "chat/constraint/constraint.h"

#include <mutex>

#include "chat/constraint/call_rules.h"
#include "chat/constraint/json_rules.h"
#include "chat/constraint/machine.h"
#include "chat/constraint/token_tables.h"
#include "chat/jinja/json_input.h"

namespace sparkinfer::constraint {
namespace {

constexpr size_t kMaxSchemaBytes = size_t{4} << 20U;

// With a token for each of these bytes, no text can get stuck halfway.
void require_single_bytes(const TokenTables& tables, const Grammar& grammar) {
    for (uint32_t byte = 0; byte < 256; ++byte) {
        const bool needed =
            grammar.spelled_bytes()[byte] || (byte >= ' ' && byte <= 0xBF && byte != 0x7F);
        if (needed && !tables.single_bytes()[byte]) {
            fail(SI_UNSUPPORTED, "this model's replies cannot be constrained: its vocabulary has ",
                 "no token for the byte ", byte);
        }
    }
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
    std::mutex mutex;  // for the machine's pool of callers
    Machine machine;
};

struct Matcher::Position {
    Cursors cursors;
};

Matcher::Matcher(std::shared_ptr<Program> program)
    : program_(std::move(program)),
      position_(std::make_shared<const Position>(Position{program_->machine.start()})) {}

Matcher Matcher::for_schema(const TokenIndex& index, std::string_view schema_json) {
    if (schema_json.size() > kMaxSchemaBytes) {
        fail(SI_UNSUPPORTED, "the schema is larger than ", kMaxSchemaBytes >> 20U, " MiB");
    }
    const jinja::Value schema = jinja::parse_json(schema_json, "the schema");
    const Shapes shapes = read_shapes(SchemaDocument(schema, "the schema"));
    Grammar grammar;
    const StateId value = JsonRules(grammar, shapes).rule_for_choice(Shapes::kRoot);
    const StateId rule = add_leading_space(grammar, value);
    return Matcher(std::make_shared<Program>(index, std::move(grammar), rule));
}

Matcher Matcher::for_call(const TokenIndex& index, std::span<const Tool> tools,
                          const CallForm& form) {
    Grammar grammar;
    const StateId call = add_call_rule(grammar, tools, form, index.impl_->tokenizer);
    const StateId rule = add_leading_space(grammar, call);
    return Matcher(std::make_shared<Program>(index, std::move(grammar), rule));
}

void Matcher::fill_mask(std::span<uint32_t> mask) const {
    if (mask.size() != words_for(program_->index->logit_count)) {
        fail(SI_INTERNAL, "a token mask of ", mask.size(), " words does not fit the vocabulary");
    }
    const std::lock_guard lock(program_->mutex);
    program_->tables.fill_mask(program_->machine, position_->cursors, mask);
}

bool Matcher::accept(int32_t token) {
    const Tokenizer& tokenizer = program_->index->tokenizer;
    if (token < 0 || static_cast<uint32_t>(token) >= program_->index->logit_count) return false;
    if (tokenizer.is_end(token)) return is_complete();

    const std::lock_guard lock(program_->mutex);
    Machine& machine = program_->machine;
    const size_t mark = machine.mark();
    Cursors cursors;
    if (tokenizer.is_control(token)) {
        machine.step(position_->cursors, kFirstControlSymbol + static_cast<Symbol>(token), cursors);
    } else if (const std::string_view bytes = tokenizer.token_bytes(token); !bytes.empty()) {
        cursors = position_->cursors;
        Cursors next;
        for (const char byte : bytes) {
            machine.step(cursors, static_cast<unsigned char>(byte), next);
            cursors.swap(next);
        }
    }
    if (cursors.empty()) {
        machine.rewind(mark);
        return false;
    }
    position_ = std::make_shared<const Position>(Position{std::move(cursors)});
    return true;
}

bool Matcher::is_complete() const {
    return program_->machine.is_complete(position_->cursors);
}

}  // namespace sparkinfer::constraint
