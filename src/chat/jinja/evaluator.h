// Computes expressions.
#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "chat/jinja/context.h"
#include "chat/jinja/syntax.h"

namespace sparkinfer::jinja {

// The variables of one block. Their names are views of the template or of its input.
struct Scope {
    std::shared_ptr<const Scope> parent;
    std::map<std::string_view, Value> variables = {};
};

constexpr std::string_view kCapturedName;  // no variable of a template can have this name

class Evaluator {
public:
    explicit Evaluator(Context& context) : context_(context) {}

    Value evaluate(const Expression& node, const Scope& scope);
    // `caller` is a call block's body, or undefined.
    Value call(const Expression& node, const Scope& scope, const Value& caller);
    void assign(const Expression& target, const Value& value, Scope& scope);

    // Pays for one step, and counts a level of recursion while the result lives.
    [[nodiscard]] Nesting enter(size_t line);
    // The line of the latest operation, for errors.
    [[nodiscard]] size_t line() const { return line_; }

private:
    Value look_up(std::string_view name, const Scope& scope);
    Value collection(const Expression& node, const Scope& scope);
    Value part(const Expression& node, const Scope& scope);
    Value filter_or_test(const Expression& node, const Scope& scope);
    Value chain(const Expression& node, const Scope& scope);
    Value choice(const Expression& node, const Scope& scope);
    void add_arguments(const Expression& node, const Scope& scope, Call& call);

    Context& context_;
    size_t line_ = 1;
    size_t depth_ = 0;
};

}  // namespace sparkinfer::jinja
