// What ids alone do not show. tests/e2e/test_text.py compares the ids with references.
#include "text/tokenizer.h"

#include <doctest/doctest.h>

#include <string>
#include <tuple>
#include <vector>

#include "formats/gguf.h"
#include "formats/writers.h"
#include "platform/scratch.h"
#include "text/byte_alphabet.h"
#include "text/tokenizer_spec.h"

using namespace sparkinfer;
using Ids = std::vector<int32_t>;

namespace {

enum : int32_t { kBos = 256, kImEnd, kThink, kHtmlTag, kNamedEnd, kPadding };

// A byte's id is its value.
Tokenizer byte_tokenizer() {
    TokenizerSpec spec;
    for (int byte = 0; byte < 256; ++byte) {
        spec.tokens.push_back(
            {to_byte_alphabet(std::string(1, static_cast<char>(byte))), TokenKind::kNormal});
    }
    spec.tokens.insert(spec.tokens.end(), {{"<b>", TokenKind::kControl},
                                           {"<|im_end|>", TokenKind::kAdded},
                                           {"<é>", TokenKind::kAdded},
                                           {"</s>", TokenKind::kNormal},
                                           {"<e>", TokenKind::kAdded},
                                           {"[PAD]", TokenKind::kUnused}});
    spec.rules.byte_level = true;
    spec.bos = kBos;
    spec.ends = {kNamedEnd};
    return Tokenizer(std::move(spec));
}

}  // namespace

TEST_CASE("a GGUF's family adds the end tokens and the BOS that its keys leave out") {
    using namespace testing;
    const auto read = [](const std::string& family) {
        std::string tokens;
        for (const char* token :
             {"a", "[EOS]", "[EOT]", "<|end_of_msg|>", "〈|EOS|〉", "</assistant>"}) {
            tokens += counted(token);
        }
        const GgufWriter writer = {{{"tokenizer.ggml.model", string_value("gpt2")},
                                    {"tokenizer.ggml.pre", string_value(family)},
                                    {"tokenizer.ggml.tokens", array_value(8, 6, tokens)},
                                    {"tokenizer.ggml.merges", array_value(8, 0, "")},
                                    {"tokenizer.ggml.bos_token_id", u32_value(4)}},
                                   {}};
        const Scratch folder;
        return Tokenizer::from_gguf(open_gguf(folder.write("model.gguf", writer.bytes())).metadata);
    };
    const Tokenizer kimi = read("kimi-k2");
    const Tokenizer laguna = read("laguna");
    for (int32_t id = 0; id < 6; ++id) {
        CHECK(kimi.is_end(id) == (id >= 1 && id <= 3));
        CHECK(laguna.is_end(id) == (id >= 4));
    }
    CHECK(kimi.encode("a", {.add_bos = true}) == Ids{0});
    CHECK(laguna.encode("a", {.add_bos = true}) == Ids{4, 0});
}

TEST_CASE("Gemma's turn tokens are control tokens, and its \"</s>\" is a tag of HTML") {
    for (const TokenKind kind : {TokenKind::kControl, TokenKind::kAdded, TokenKind::kNormal}) {
        TokenizerSpec spec;
        spec.tokens = {
            {"<start_of_turn>", kind}, {"<end_of_turn>", kind}, {"</s>", TokenKind::kAdded}};
        const Tokenizer tokenizer(std::move(spec));
        for (int32_t id = 0; id < 3; ++id) {
            CHECK(tokenizer.is_end(id) == (id == 1));
            CHECK(tokenizer.is_control(id) == (id != 2));
        }
    }
}

TEST_CASE("some spellings end a reply only beside those of their family") {
    const auto ends_of = [](std::initializer_list<const char*> spellings) {
        TokenizerSpec spec;
        for (const char* spelling : spellings) spec.tokens.push_back({spelling, TokenKind::kAdded});
        const Tokenizer tokenizer(std::move(spec));
        std::string ends;
        for (int32_t id = 0; id < int32_t(tokenizer.size()); ++id) {
            ends += tokenizer.is_end(id) ? 'E' : tokenizer.is_control(id) ? 'c' : '-';
        }
        return ends;
    };
    CHECK(ends_of({"<|end|>", "<|call|>", "<|user|>", "<|tool_response>", "<eos>"}) == "E----");
    CHECK(ends_of({"<|end|>", "<|call|>", "<|return|>"}) == "cEE");
    CHECK(ends_of({"<|turn>", "<turn|>", "<|tool_response>", "<eos>", "</s>"}) == "cEEE-");
    CHECK(ends_of({"<|user|>", "<|observation|>", "<|assistant|>"}) == "EE-");
    CHECK(ends_of({"<SPECIAL_11>", "<SPECIAL_12>"}) == "-E");
}

TEST_CASE("end tokens are known by id or by spelling, and are control tokens") {
    const Tokenizer tokenizer = byte_tokenizer();
    for (int32_t id = -1; id <= kPadding + 1; ++id) {
        CHECK(tokenizer.is_end(id) == (id == kImEnd || id == kNamedEnd));
        CHECK(tokenizer.is_control(id) == (id == kBos || id == kImEnd || id == kNamedEnd));
    }
}

TEST_CASE("a token's bytes") {
    const Tokenizer tokenizer = byte_tokenizer();
    CHECK(std::string(tokenizer.token_bytes(0xE9)) == "\xE9");
    CHECK(std::string(tokenizer.token_bytes(kThink)) == "<é>");
    for (const int32_t id : Ids{-1, kPadding, kPadding + 1, INT32_MAX}) {
        CHECK(tokenizer.token_bytes(id).empty());
    }
    CHECK(tokenizer.decode(Ids{kBos, ' ', 0xC3, 0xA9, 0xC3}) == "<b> é�");
    CHECK(tokenizer.find("<é>") == kThink);
    CHECK_FALSE(tokenizer.find("[PAD]"));
}

TEST_CASE("control tokens are parsed on request, outside literal ranges") {
    const Tokenizer tokenizer = byte_tokenizer();
    CHECK(tokenizer.encode("<b><é>") == Ids{'<', 'b', '>', kThink});
    const auto encode = [&](std::vector<ByteRange> literal) {
        return tokenizer.encode("<b><b><b>", {.parse_control = true, .literal = literal});
    };
    CHECK(encode({}) == Ids{kBos, kBos, kBos});
    CHECK(encode({{3, 6}}) == Ids{kBos, '<', 'b', '>', kBos});
    CHECK(encode({{2, 3}, {7, 8}}) == Ids{'<', 'b', '>', kBos, '<', 'b', '>'});
}

TEST_CASE("in a literal range a marker stays text, and an added word does not") {
    for (const bool normalized : {false, true}) {
        TokenizerSpec spec;
        for (const char* spelling : {"<", "k", ">", "[", "]", "<k", "1"}) {
            spec.tokens.push_back({spelling, TokenKind::kNormal});
        }
        for (const char* spelling : {"<k>", "[k]", "kk", "[1]"}) {
            spec.tokens.push_back(
                {.spelling = spelling, .kind = TokenKind::kAdded, .normalized = normalized});
        }
        spec.rules.merges = {{"<", "k"}, {"<k", ">"}};
        const Tokenizer tokenizer(std::move(spec));
        const std::string text = "<k><k>[k]kk[1][k]";
        const std::vector<ByteRange> literal = {{3, 14}};
        CHECK(tokenizer.encode(text) == Ids{7, 7, 8, 9, 10, 8});
        CHECK(tokenizer.encode(text, {.literal = literal}) == Ids{7, 5, 2, 3, 1, 4, 9, 10, 8});
    }
}

TEST_CASE("a character without a token is the unknown token, or else an error") {
    for (const bool byte_level : {false, true}) {
        TokenizerSpec spec;
        spec.tokens = {{"a", TokenKind::kNormal},
                       {to_byte_alphabet("\xC3"), TokenKind::kNormal},
                       {"<unk>", TokenKind::kControl}};
        spec.rules.byte_level = byte_level;
        CHECK_THROWS_WITH(std::ignore = Tokenizer(spec).encode("aéa"),
                          doctest::Contains("cannot spell the character U+00E9"));
        spec.rules.unknown = 2;
        CHECK(Tokenizer(spec).encode("aba") == Ids{0, 2, 0});
    }
}

TEST_CASE("BOS is added once") {
    const Tokenizer tokenizer = byte_tokenizer();
    const EncodeOptions options{.add_bos = true, .parse_control = true};
    CHECK(tokenizer.encode("", options) == Ids{kBos});
    CHECK(tokenizer.encode("a", options) == Ids{kBos, 'a'});
    CHECK(tokenizer.encode("<b>a", options) == Ids{kBos, 'a'});
}

TEST_CASE("SentencePiece merges by score, but never into a control token") {
    TokenizerSpec spec;
    for (const char* spelling : {"▁", "a", "b", "▁a", "ab", "ba", "<0xC3>", "<0xA9>"}) {
        spec.tokens.push_back(
            {spelling, spelling[0] == '<' ? TokenKind::kByte : TokenKind::kNormal});
    }
    spec.tokens[5].kind = TokenKind::kControl;
    spec.rules.scores = {0, 0, 0, -2, -1, 0, 0, 0};
    spec.rules.byte_fallback = true;
    spec.normalizers = {Prepend{" "}, Replace{Pattern::literal(" "), "▁"}};
    spec.adds_space = true;
    const Tokenizer tokenizer(std::move(spec));
    const Ids ids{0, 4, 0, 2, 1, 6, 7, 3};
    CHECK(tokenizer.encode("ab baé a") == ids);
    CHECK(tokenizer.decode(ids) == "ab baé a");
}
