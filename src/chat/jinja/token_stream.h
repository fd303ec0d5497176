// The parser's view of the tokens.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "chat/jinja/bounds.h"
#include "chat/jinja/lexer.h"

namespace sparkinfer::jinja {

class TokenStream {
public:
    explicit TokenStream(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

    [[nodiscard]] const Token& peek(size_t ahead = 0) const {
        return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
    }
    [[nodiscard]] bool at(TokenType type) const { return peek().type == type; }
    // `word` is a name or a symbol.
    [[nodiscard]] bool at(std::string_view word, size_t ahead = 0) const {
        const Token& token = peek(ahead);
        return (token.type == TokenType::kName || token.type == TokenType::kSymbol) &&
               token.text == word;
    }
    [[nodiscard]] size_t line() const { return peek().line; }
    [[nodiscard]] size_t position() const { return position_; }

    const Token& next() {
        const Token& token = peek();
        ++position_;
        return token;
    }

    bool take(std::string_view word) {
        if (!at(word)) return false;
        next();
        return true;
    }

    void expect(std::string_view word) {
        if (!take(word)) unexpected(concat("'", word, "'"));
    }

    const std::string& expect(TokenType type, std::string_view what) {
        if (!at(type)) unexpected(what);
        return next().text;
    }

    [[noreturn]] void unexpected(std::string_view wanted) const {
        raise_at(line(), "expected ", wanted, ", got ",
                 at(TokenType::kString) ? "a string" : concat("'", peek().text, "'"));
    }

    [[nodiscard]] bool mentions_since(size_t start, std::string_view name) const {
        return std::any_of(&tokens_[start], &peek(), [name](const Token& token) {
            return token.type == TokenType::kName && token.text == name;
        });
    }

private:
    std::vector<Token> tokens_;
    size_t position_ = 0;
};

}  // namespace sparkinfer::jinja
