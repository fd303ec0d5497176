#include "chat/jinja/parser.h"

#include <algorithm>
#include <initializer_list>

#include "chat/jinja/expression_parser.h"

namespace sparkinfer::jinja {
namespace {

class Parser {
public:
    explicit Parser(std::string_view source) : tokens_(lex(source)), expressions_(tokens_) {}

    Body run() { return body({}, 1); }

private:
    void end_tag() { tokens_.expect(TokenType::kTagEnd, "the end of the tag"); }

    // Stops at the name of a tag that is one of `ends`; with none, at the end of the template.
    Body body(std::initializer_list<std::string_view> ends, size_t first_line) {
        const Nesting nesting(depth_);
        if (depth_ > kMaxSyntaxDepth) raise_at(first_line, "blocks are nested too deeply");
        Body statements;
        while (!tokens_.at(TokenType::kEnd)) {
            const Token& token = tokens_.next();
            Statement statement{Action::kOutput, token.line};
            if (token.type == TokenType::kData) {
                statement.expressions.push_back({.line = token.line, .constant = Text(token.text)});
                statements.push_back(std::move(statement));
                continue;
            }
            if (token.type == TokenType::kOutputBegin) {
                statement.expressions.push_back(expressions_.tuple());
            } else if (std::ranges::any_of(ends, [this](auto end) { return tokens_.at(end); })) {
                return statements;
            } else {
                block(statement);
            }
            end_tag();
            statements.push_back(std::move(statement));
        }
        if (ends.size() > 0)
            raise_at(first_line, "the block is never closed with '", *ends.begin(), "'");
        return statements;
    }

    // Ends the opening tag, reads a body, and returns the name of the tag after it.
    std::string_view add_body(Statement& statement, std::initializer_list<std::string_view> ends) {
        tokens_.take(":");
        end_tag();
        statement.bodies.push_back(body(ends, statement.line));
        return tokens_.next().text;
    }

    // For a body that `break` and `continue` cannot leave.
    void add_closed_body(Statement& statement, std::string_view end) {
        const bool outer = std::exchange(in_loop_, false);
        const size_t start = tokens_.position();
        add_body(statement, {end});
        statement.uses_varargs = tokens_.mentions_since(start, "varargs");
        statement.uses_kwargs = tokens_.mentions_since(start, "kwargs");
        in_loop_ = outer;
    }

    void block(Statement& statement) {
        const std::string& name = tokens_.expect(TokenType::kName, "the name of a tag");
        if (name == "if") return if_block(statement);
        if (name == "for") return for_block(statement);
        if (name == "set") return set_block(statement);
        if (name == "macro") return macro_block(statement);
        if (name == "call") return call_block(statement);
        if (name == "filter") return filter_block(statement);
        if (name == "with") return with_block(statement);
        // Transformers marks the assistant's text with this tag, which adds nothing to the output.
        if (name == "generation") {
            statement.action = Action::kWith;
            return add_closed_body(statement, "endgeneration");
        }
        if (name != "break" && name != "continue") {
            raise_at(statement.line, "unknown or misplaced tag '", name, "'");
        }
        if (!in_loop_) raise_at(statement.line, "'", name, "' is outside a loop");
        statement.action = name == "break" ? Action::kBreak : Action::kContinue;
    }

    void if_block(Statement& statement) {
        statement.action = Action::kIf;
        std::string_view end;
        do {
            statement.expressions.push_back(expressions_.tuple());
            end = add_body(statement, {"endif", "elif", "else"});
        } while (end == "elif");
        if (end == "else") add_body(statement, {"endif"});
    }

    void for_block(Statement& statement) {
        statement.action = Action::kFor;
        statement.expressions.push_back(expressions_.target());
        tokens_.expect("in");
        statement.expressions.push_back(expressions_.tuple(false));
        if (tokens_.take("if")) statement.expressions.push_back(expressions_.expression());
        statement.recursive = tokens_.take("recursive");
        const bool outer = std::exchange(in_loop_, true);
        const std::string_view end = add_body(statement, {"endfor", "else"});
        in_loop_ = outer;
        if (end == "else") add_body(statement, {"endfor"});
    }

    Expression filtered_capture(bool needs_filter) {
        Expression value{Form::kCaptured, tokens_.line()};
        if (needs_filter) value = expressions_.filter(std::move(value));
        while (tokens_.take("|")) value = expressions_.filter(std::move(value));
        return value;
    }

    void set_block(Statement& statement) {
        statement.action = Action::kSet;
        statement.expressions.push_back(expressions_.target());
        if (tokens_.take("=")) return statement.expressions.push_back(expressions_.tuple());
        statement.expressions.push_back(filtered_capture(false));
        add_closed_body(statement, "endset");
    }

    void filter_block(Statement& statement) {
        statement.action = Action::kFilter;
        statement.expressions.push_back(filtered_capture(true));
        add_closed_body(statement, "endfilter");
    }

    void with_block(Statement& statement) {
        statement.action = Action::kWith;
        while (!tokens_.at(TokenType::kTagEnd)) {
            if (!statement.expressions.empty()) tokens_.expect(",");
            statement.expressions.push_back(expressions_.target());
            tokens_.expect("=");
            statement.expressions.push_back(expressions_.expression());
        }
        add_body(statement, {"endwith"});
    }

    void add_parameters(Statement& statement) {
        tokens_.expect("(");
        while (!tokens_.at(")")) {
            Expression parameter{.form = Form::kName,
                                 .line = tokens_.line(),
                                 .name = tokens_.expect(TokenType::kName, "a parameter's name")};
            if (tokens_.take("=")) {
                parameter.form = Form::kKeyword;
                parameter.operands.push_back(expressions_.expression());
            }
            statement.expressions.push_back(std::move(parameter));
            if (!tokens_.take(",")) break;
        }
        tokens_.expect(")");
    }

    void macro_block(Statement& statement) {
        statement.action = Action::kMacro;
        statement.name = tokens_.expect(TokenType::kName, "the macro's name");
        add_parameters(statement);
        add_closed_body(statement, "endmacro");
    }

    void call_block(Statement& statement) {
        statement.action = Action::kCall;
        statement.name = "caller";
        statement.expressions.emplace_back();
        if (tokens_.at("(")) add_parameters(statement);
        statement.expressions[0] = expressions_.expression();
        if (statement.expressions[0].form != Form::kCall)
            raise_at(statement.line, "expected a call");
        add_closed_body(statement, "endcall");
    }

    TokenStream tokens_;
    ExpressionParser expressions_;
    size_t depth_ = 0;
    bool in_loop_ = false;
};

}  // namespace

Body parse(std::string_view source) {
    return Parser(source).run();
}

}  // namespace sparkinfer::jinja
