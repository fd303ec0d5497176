#include "text/tokenizer.h"

#include "platform/error.h"
#include "text/added_tokens.h"
#include "text/known_stretches.h"
#include "text/markers.h"
#include "text/merger.h"
#include "text/pipeline.h"
#include "text/tokenizer_spec.h"
#include "text/utf8.h"
#include "text/vocabulary.h"

namespace sparkinfer {
namespace {

// The merger's offsets have 32 bits.
constexpr size_t kMaxTextBytes = size_t{1} << 30U;

void require_short(std::string_view text) {
    if (text.size() <= kMaxTextBytes) return;
    fail(SI_INVALID_ARGUMENT, "the text has ", text.size(), " bytes; the tokenizer takes at most ",
         kMaxTextBytes);
}

std::string_view slice(std::string_view text, ByteRange range) {
    return text.substr(range.begin, range.end - range.begin);
}

}  // namespace

struct Tokenizer::Impl {
    explicit Impl(TokenizerSpec source)
        : spec(std::move(source)),
          vocabulary(std::move(spec.tokens), spec.ends, spec.rules.byte_level),
          merger(vocabulary, std::move(spec.rules)) {
        int32_t id = 0;
        for (const TokenSpec& token : vocabulary.tokens()) {
            if (token.kind == TokenKind::kAdded || token.kind == TokenKind::kControl)
                add(token, id);
            ++id;
        }
    }

    // Literal ranges refer to the raw text. So control tokens are always cut from that, and markers
    // are whenever there are such ranges.
    void add(const TokenSpec& token, int32_t id) {
        if (!token.normalized || token.kind == TokenKind::kControl) {
            return raw_tokens.add(token.spelling, id, token);
        }
        if (is_marker(token.spelling)) raw_tokens.add(token.spelling, id, token, true);
        normalized_tokens.add(apply_normalizers(spec.normalizers, token.spelling), id, token);
    }

    void encode_between_tokens(const KnownStretches::Stretch& raw, Merger::Scratch& scratch,
                               std::vector<int32_t>& ids) const {
        const std::string text = apply_normalizers(spec.normalizers, raw.text, raw.is_continuation);
        const auto merge = [&](std::string_view piece) {
            require_short(piece);
            merger.encode(piece, scratch, ids);
        };
        const ByteRange whole{0, text.size()};
        const EncodeOptions options{.literal = {&whole, raw.has_literal ? 1U : 0U}};
        for (const Segment& segment : normalized_tokens.cut(text, options)) {
            if (segment.id) {
                ids.push_back(*segment.id);
            } else {
                for_each_piece(spec.pre_tokenizers, slice(text, segment.range),
                               raw.starts_text && segment.range.begin == 0, merge);
            }
        }
    }

    TokenizerSpec spec;  // less its tokens and rules, which move to the next two
    Vocabulary vocabulary;
    Merger merger;
    AddedTokens raw_tokens;
    AddedTokens normalized_tokens;
    mutable KnownStretches known;
};

Tokenizer::Tokenizer(TokenizerSpec spec) : impl_(std::make_shared<const Impl>(std::move(spec))) {}

std::vector<int32_t> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
    if (size() == 0)
        fail(SI_UNSUPPORTED, "the model has no vocabulary, so it takes token ids only");
    require_short(text);
    require_utf8(text, "the text");
    std::vector<int32_t> ids;
    Merger::Scratch scratch;
    for (const Segment& segment : impl_->raw_tokens.cut(text, options)) {
        if (segment.id) {
            ids.push_back(*segment.id);
            continue;
        }
        const bool is_first = segment.range.begin == 0;
        const KnownStretches::Stretch stretch{
            .text = slice(text, segment.range),
            .starts_text = is_first && !options.is_continuation,
            .has_literal = !options.literal.empty(),
            .is_continuation = is_first && options.is_continuation};
        if (impl_->known.recall(stretch, ids)) continue;
        const size_t first = ids.size();
        impl_->encode_between_tokens(stretch, scratch, ids);
        if (options.recurs) impl_->known.remember(stretch, std::span(ids).subspan(first));
    }
    const auto bos = impl_->spec.bos;
    if (options.add_bos && bos && (ids.empty() || ids.front() != *bos)) {
        ids.insert(ids.begin(), *bos);
    }
    return ids;
}

std::string_view Tokenizer::token_bytes(int32_t id) const {
    return impl_->vocabulary.bytes(id);
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
    Utf8Decoder decoder;
    std::string text;
    bool drop_space = impl_->spec.adds_space;
    for (const int32_t id : ids) {
        std::string_view bytes = token_bytes(id);
        if (!is_control(id) && std::exchange(drop_space, false) && bytes.starts_with(' ')) {
            bytes.remove_prefix(1);
        }
        text += decoder.push(bytes);
    }
    return text + decoder.finish();
}

uint32_t Tokenizer::size() const {
    return static_cast<uint32_t>(impl_->vocabulary.tokens().size());
}

bool Tokenizer::is_control(int32_t id) const {
    return impl_->vocabulary.kind(id) == TokenKind::kControl;
}

bool Tokenizer::is_end(int32_t id) const {
    return impl_->vocabulary.is_end(id);
}

std::optional<int32_t> Tokenizer::find(std::string_view spelling) const {
    return impl_->vocabulary.find(spelling);
}

const ChatFormat& Tokenizer::chat_format() const {
    return impl_->spec.chat;
}

}  // namespace sparkinfer
