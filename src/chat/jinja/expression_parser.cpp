#include "chat/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

namespace sparkinfer::jinja {

// A long chain of filters or attributes is deep without nesting any brackets.
Expression ExpressionParser::finished(Expression node) const {
    for (const Expression& operand : node.operands) {
        node.height = std::max(node.height, operand.height + 1);
    }
    if (node.height > kMaxEvaluationDepth) raise_at(tokens_.line(), "the expression is too long");
    return node;
}

Expression ExpressionParser::wrap(Form form, Expression operand, std::string name) const {
    Expression node{.form = form, .line = tokens_.line(), .name = std::move(name)};
    node.operands.push_back(std::move(operand));
    return finished(std::move(node));
}

Expression ExpressionParser::constant(Value value) const {
    return {.line = tokens_.line(), .constant = std::move(value)};
}

void ExpressionParser::require_shallow() const {
    if (depth_ > kMaxSyntaxDepth) raise_at(tokens_.line(), "the expression is nested too deeply");
}

// Takes the comma before an item, or the end of the list, which may follow a comma.
bool ExpressionParser::take_list_end(std::string_view closing, bool first) {
    if (tokens_.take(closing)) return true;
    if (!first && !tokens_.take(",")) tokens_.unexpected(concat("',' or '", closing, "'"));
    return tokens_.take(closing);
}

Expression ExpressionParser::expression(bool conditional) {
    const Nesting nesting(depth_);
    require_shallow();
    Expression value = logical(Form::kOr);
    while (conditional && tokens_.take("if")) {
        Expression choice = wrap(Form::kConditional, logical(Form::kOr));
        choice.operands.push_back(std::move(value));
        if (tokens_.take("else")) choice.operands.push_back(expression());
        value = finished(std::move(choice));
    }
    return value;
}

Expression ExpressionParser::tuple(bool conditional) {
    Expression first = expression(conditional);
    if (!tokens_.at(",")) return first;
    Expression items = wrap(Form::kTuple, std::move(first));
    while (tokens_.take(",") && !tokens_.at(")") && !tokens_.at(TokenType::kTagEnd)) {
        items.operands.push_back(expression(conditional));
    }
    return finished(std::move(items));
}

Expression ExpressionParser::target() {
    const Nesting nesting(depth_);
    require_shallow();
    Expression targets{Form::kTuple, tokens_.line()};
    do {
        if (tokens_.take("(")) {
            targets.operands.push_back(target());
            tokens_.expect(")");
            continue;
        }
        Expression name{.form = Form::kName,
                        .line = tokens_.line(),
                        .name = tokens_.expect(TokenType::kName, "a name")};
        if (tokens_.take(".")) {
            name =
                wrap(Form::kAttribute, std::move(name), tokens_.expect(TokenType::kName, "a name"));
        }
        targets.operands.push_back(std::move(name));
    } while (tokens_.take(","));
    return targets.operands.size() == 1 ? std::move(targets.operands[0]) : std::move(targets);
}

Expression ExpressionParser::logical(Form form) {
    Expression chain{form, tokens_.line()};
    do {
        chain.operands.push_back(form == Form::kOr ? logical(Form::kAnd) : negation());
    } while (tokens_.take(form == Form::kOr ? "or" : "and"));
    return chain.operands.size() == 1 ? std::move(chain.operands[0]) : finished(std::move(chain));
}

Expression ExpressionParser::negation() {
    if (!tokens_.take("not")) return binary(Level::kComparison);
    const Nesting nesting(depth_);
    require_shallow();
    return wrap(Form::kNot, negation());
}

std::optional<Operator> ExpressionParser::take_operator(Level level) {
    struct Spelling {
        std::string_view word;
        Level level;
        Operator op;
    };
    static constexpr Spelling kSpellings[] = {{"==", Level::kComparison, Operator::kEqual},
                                              {"!=", Level::kComparison, Operator::kNotEqual},
                                              {"<", Level::kComparison, Operator::kLess},
                                              {"<=", Level::kComparison, Operator::kLessEqual},
                                              {">", Level::kComparison, Operator::kGreater},
                                              {">=", Level::kComparison, Operator::kGreaterEqual},
                                              {"in", Level::kComparison, Operator::kIn},
                                              {"+", Level::kSum, Operator::kAdd},
                                              {"-", Level::kSum, Operator::kSubtract},
                                              {"~", Level::kConcatenation, Operator::kConcatenate},
                                              {"*", Level::kProduct, Operator::kMultiply},
                                              {"/", Level::kProduct, Operator::kDivide},
                                              {"//", Level::kProduct, Operator::kFloorDivide},
                                              {"%", Level::kProduct, Operator::kModulo},
                                              {"**", Level::kPower, Operator::kPower}};
    if (level == Level::kComparison && tokens_.at("in", 1) && tokens_.take("not")) {
        tokens_.next();
        return Operator::kNotIn;
    }
    for (const Spelling& spelling : kSpellings) {
        if (spelling.level == level && tokens_.take(spelling.word)) return spelling.op;
    }
    return {};
}

Expression ExpressionParser::binary(Level level) {
    Expression chain{level == Level::kComparison ? Form::kComparison : Form::kArithmetic,
                     tokens_.line()};
    while (true) {
        chain.operands.push_back(level == Level::kPower
                                     ? filters_and_tests(unary())
                                     : binary(static_cast<Level>(static_cast<int>(level) + 1)));
        const auto op = take_operator(level);
        if (!op) break;
        chain.operators.push_back(*op);
    }
    return chain.operators.empty() ? std::move(chain.operands[0]) : finished(std::move(chain));
}

Expression ExpressionParser::unary() {
    if (!tokens_.at("-") && !tokens_.at("+")) return postfix(primary());
    const Nesting nesting(depth_);
    require_shallow();
    return tokens_.next().text == "-" ? wrap(Form::kNegate, unary()) : unary();
}

Expression ExpressionParser::filters_and_tests(Expression subject) {
    while (true) {
        if (tokens_.take("|")) {
            subject = filter(std::move(subject));
        } else if (tokens_.take("is")) {
            subject = tokens_.take("not") ? wrap(Form::kNot, test(std::move(subject)))
                                          : test(std::move(subject));
        } else {
            return subject;
        }
    }
}

Expression ExpressionParser::filter(Expression subject) {
    Expression node = wrap(Form::kFilter, std::move(subject),
                           tokens_.expect(TokenType::kName, "a filter's name"));
    return tokens_.take("(") ? with_arguments(std::move(node)) : std::move(node);
}

Expression ExpressionParser::test(Expression subject) {
    Expression node =
        wrap(Form::kTest, std::move(subject), tokens_.expect(TokenType::kName, "a test's name"));
    if (tokens_.take("(")) return with_arguments(std::move(node));
    // One argument may follow without brackets.
    const TokenType type = tokens_.peek().type;
    const bool keyword =
        tokens_.at("and") || tokens_.at("or") || tokens_.at("if") || tokens_.at("else");
    if ((type >= TokenType::kName && type <= TokenType::kFloat && !keyword) || tokens_.at("[") ||
        tokens_.at("{")) {
        node.operands.push_back(postfix(primary()));
    }
    return finished(std::move(node));
}

Expression ExpressionParser::postfix(Expression subject) {
    while (true) {
        if (tokens_.take("(")) {
            subject = with_arguments(wrap(Form::kCall, std::move(subject)));
        } else if (tokens_.take("[")) {
            subject = subscript(std::move(subject));
        } else if (!tokens_.take(".")) {
            return subject;
        } else if (tokens_.at(TokenType::kInteger)) {
            subject = wrap(Form::kItem, std::move(subject));
            subject.operands.push_back(number());
        } else {
            subject = wrap(Form::kAttribute, std::move(subject),
                           tokens_.expect(TokenType::kName, "an attribute's name"));
        }
    }
}

Expression ExpressionParser::subscript(Expression subject) {
    Expression node = wrap(Form::kItem, std::move(subject));
    const auto bound = [this] {
        return tokens_.at(":") || tokens_.at("]") ? constant(Value::none()) : expression();
    };
    node.operands.push_back(tokens_.at(":") ? bound() : tuple());
    if (tokens_.take(":")) {
        node.form = Form::kSlice;
        node.operands.push_back(bound());
        node.operands.push_back(tokens_.take(":") ? bound() : constant(Value::none()));
    }
    tokens_.expect("]");
    return finished(std::move(node));
}

// Starts after the opening bracket.
Expression ExpressionParser::with_arguments(Expression call) {
    for (bool first = true; !take_list_end(")", first); first = false) {
        if (tokens_.take("*")) {
            call.operands.push_back(wrap(Form::kSpread, expression()));
        } else if (tokens_.take("**")) {
            call.operands.push_back(wrap(Form::kSpreadNamed, expression()));
        } else if (tokens_.at(TokenType::kName) && tokens_.at("=", 1)) {
            const std::string& name = tokens_.next().text;
            tokens_.next();
            call.operands.push_back(wrap(Form::kKeyword, expression(), name));
        } else {
            call.operands.push_back(expression());
        }
    }
    return finished(std::move(call));
}

Expression ExpressionParser::primary() {
    if (tokens_.at(TokenType::kInteger) || tokens_.at(TokenType::kFloat)) return number();
    if (tokens_.at(TokenType::kString)) {
        Text text;
        while (tokens_.at(TokenType::kString)) text.append(tokens_.next().text);
        return constant(std::move(text));
    }
    if (tokens_.take("true") || tokens_.take("True")) return constant(Value::boolean(true));
    if (tokens_.take("false") || tokens_.take("False")) return constant(Value::boolean(false));
    if (tokens_.take("none") || tokens_.take("None")) return constant(Value::none());
    if (!tokens_.at(TokenType::kName)) return bracketed();
    return {.form = Form::kName, .line = tokens_.line(), .name = tokens_.next().text};
}

Expression ExpressionParser::number() {
    const Token& token = tokens_.next();
    std::string digits = token.text;
    std::erase(digits, '_');
    const char* end = digits.data() + digits.size();
    if (token.type == TokenType::kFloat) {
        double real = 0;
        if (std::from_chars(digits.data(), end, real).ec == std::errc()) {
            return constant(Value::real(real));
        }
    } else {
        const int base = digits.starts_with("0x")   ? 16
                         : digits.starts_with("0o") ? 8
                         : digits.starts_with("0b") ? 2
                                                    : 10;
        int64_t integer = 0;
        const auto result = std::from_chars(&digits[base == 10 ? 0 : 2], end, integer, base);
        if (result.ec == std::errc() && result.ptr == end) return constant(Value::integer(integer));
    }
    raise_at(token.line, "the number ", token.text, " is malformed or too large");
}

Expression ExpressionParser::bracketed() {
    Expression node{Form::kTuple, tokens_.line()};
    if (tokens_.take("(")) {
        if (!tokens_.at(")")) node = tuple();
        tokens_.expect(")");
        return node;
    }
    const bool list = tokens_.take("[");
    if (!list && !tokens_.take("{")) tokens_.unexpected("an expression");
    node.form = list ? Form::kList : Form::kDict;
    while (!take_list_end(list ? "]" : "}", node.operands.empty())) {
        node.operands.push_back(expression());
        if (list) continue;
        tokens_.expect(":");
        node.operands.push_back(expression());
    }
    return finished(std::move(node));
}

}  // namespace sparkinfer::jinja
