// Cuts a template into tokens, with trim_blocks and lstrip_blocks on.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sparkinfer::jinja {

enum class TokenType : uint8_t {
    kData,
    kOutputBegin,
    kBlockBegin,
    kTagEnd,
    kName,
    kString,  // with its escapes resolved
    kInteger,
    kFloat,
    kSymbol,
    kEnd
};

struct Token {
    TokenType type;
    std::string text;
    size_t line;
};

// The last token is kEnd. Takes valid UTF-8.
std::vector<Token> lex(std::string_view source);

}  // namespace sparkinfer::jinja
