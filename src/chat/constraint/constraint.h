// Keeps a reply to a JSON Schema, a set of texts or a call of a tool. docs/schemas.md says what is
// enforced.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "chat/jinja/value.h"
#include "text/tokenizer.h"

namespace sparkinfer::constraint {

class TextSet;

// A model's tokens, arranged for matching. Thread-safe, and copies share one index. It is built by
// the first Matcher that is made from it, so a model that is never constrained pays nothing.
class TokenIndex {
public:
    // `logit_count` may exceed the tokenizer's size; the ids between are never allowed.
    TokenIndex(Tokenizer tokenizer, uint32_t logit_count);

    [[nodiscard]] size_t mask_words() const;

private:
    friend class Matcher;
    struct Impl;
    std::shared_ptr<Impl> impl_;
};

enum class Literals : uint8_t {
    kNone,
    kPython,   // k=1, s="x", b=True
    kBareKeys  // b:true,k:1,s:x, with the keys sorted and each string between two `string_quote`
};

// How a template spells one call. Spellings of control tokens in these texts stand for the tokens.
//
//   call_open NAME name_close ARGUMENTS call_close
//
// ARGUMENTS is in the form's `literals` if it has any, and then the markers around it have its
// brackets. If not, it is a JSON object if `key_open` is empty, or else this for each argument:
//
//   key_open KEY key_close [TYPE type_close] VALUE value_close
//
// VALUE is a string's own text, or else JSON. A string never holds `value_close` less its outer
// white space. TYPE is there if `type_close` is not empty: string, number, boolean, null, object or
// array.
struct CallForm {
    std::string call_open;
    std::string name_close;
    std::string call_close;
    std::string key_open;
    std::string key_close;
    std::string type_close;
    std::string value_close;
    bool names_are_attributes = false;  // NAME and KEY have &amp; and &quot; for & and "
    bool names_are_words = false;       // NAME ends at a blank, a bracket or a quote
    Literals literals = Literals::kNone;
    std::string string_quote = {};
};

struct ReadSchema;

struct Tool {
    std::string name;
    jinja::Value parameters;  // a JSON Schema; undefined or none if the tool takes no arguments
    bool is_strict = false;   // its calls follow the schema even when no call is required
    // The schema as argument_types.cpp has read it, once that was needed.
    mutable std::shared_ptr<const ReadSchema> read_schema = {};
};

// One reply's place in its grammar. One thread at a time. A copy is cheap, and goes on by itself.
// A value or call may start with a little white space, which is no part of it.
class Matcher {
public:
    // All compile on the caller's thread. They fail with SI_INVALID_ARGUMENT for a schema that is
    // malformed or that nothing satisfies, and SI_UNSUPPORTED for one that cannot be enforced.
    // An `opening` comes before all else, and spellings of control tokens in it stand for those.
    static Matcher for_schema(const TokenIndex& index, std::string_view schema_json,
                              std::string_view opening = {});
    // Exactly one call, of any of `tools`.
    static Matcher for_call(const TokenIndex& index, std::span<const Tool> tools,
                            const CallForm& form);
    // One of `texts`, which is not empty, after at most `padding` line breaks.
    static Matcher for_texts(const TokenIndex& index, const TextSet& texts, uint32_t padding,
                             std::string_view opening = {});

    // Writes all mask_words() words. Bit `id % 32` of word `id / 32` is set if the token may come
    // next, and at least one is. End tokens are set only when the text is complete.
    void fill_mask(std::span<uint32_t> mask) const;
    // False, and no change, for a token that the mask lacks. An end token changes nothing.
    [[nodiscard]] bool accept(int32_t token);
    // The same for any bytes, as if ordinary tokens had spelled them.
    [[nodiscard]] bool accept_text(std::string_view bytes);
    // Whether the text so far is a whole value or call. A number may be whole and still go on.
    [[nodiscard]] bool is_complete() const;

private:
    struct Program;
    struct Position;

    explicit Matcher(std::shared_ptr<Program> program);
    void fill_grammar_mask(std::span<uint32_t> mask) const;
    void forbid_repeated_items(std::span<uint32_t> mask) const;
    template <class Read>
    bool advance(const Read& read);

    std::shared_ptr<Program> program_;
    std::shared_ptr<const Position> position_;
};

}  // namespace sparkinfer::constraint
