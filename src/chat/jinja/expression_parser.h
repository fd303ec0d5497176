// Jinja's expressions, by recursive descent.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chat/jinja/syntax.h"
#include "chat/jinja/token_stream.h"

namespace sparkinfer::jinja {

class ExpressionParser {
public:
    explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

    // A loop's items cannot be conditional, since its `if` is a filter.
    Expression expression(bool conditional = true);
    // One expression, or several with commas between them.
    Expression tuple(bool conditional = true);
    // What can be assigned to.
    Expression target();
    // Starts at the filter's name.
    Expression filter(Expression subject);

private:
    enum class Level : uint8_t { kComparison, kSum, kConcatenation, kProduct, kPower };

    [[nodiscard]] Expression finished(Expression node) const;
    [[nodiscard]] Expression wrap(Form form, Expression operand, std::string name = {}) const;
    [[nodiscard]] Expression constant(Value value) const;
    void require_shallow() const;
    bool take_list_end(std::string_view closing, bool first);

    Expression logical(Form form);
    Expression negation();
    std::optional<Operator> take_operator(Level level);
    Expression binary(Level level);
    Expression unary();
    Expression filters_and_tests(Expression subject);
    Expression test(Expression subject);
    Expression postfix(Expression subject);
    Expression subscript(Expression subject);
    Expression with_arguments(Expression call);
    Expression primary();
    Expression number();
    Expression bracketed();

    TokenStream& tokens_;
    size_t depth_ = 0;
};

}  // namespace sparkinfer::jinja
