#include "text/added_tokens.h"

#include "platform/error.h"
#include "text/markers.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace sparkinfer {
namespace {

// Cutting may walk a whole spelling from each byte of a text.
constexpr size_t kLongestSpelling = 1024;
constexpr size_t kMostNodes = size_t{1} << 22U;

size_t edge(size_t node, char byte) {
    return 256 * node + static_cast<uint8_t>(byte);
}

size_t skip_space_forward(std::string_view text, size_t offset) {
    for (size_t next = offset; next < text.size() && is_white_space(next_code_point(text, next));) {
        offset = next;
    }
    return offset;
}

size_t skip_space_back(std::string_view text, size_t offset, size_t floor) {
    while (offset > floor) {
        size_t start = offset - 1;
        while (is_continuation_byte(text[start])) --start;
        size_t end = start;
        if (!is_white_space(next_code_point(text, end))) break;
        offset = start;
    }
    return offset;
}

}  // namespace

void AddedTokens::add(std::string_view spelling, int32_t id, const TokenSpec& token,
                      bool needs_literal) {
    // A spelling that is not whole characters would leave half of one beside it.
    if (spelling.empty() || find_invalid_utf8(spelling) != std::string_view::npos) return;
    if (spelling.size() > kLongestSpelling) {
        fail(SI_BAD_MODEL, "added token ", id, " has ", spelling.size(),
             " bytes, above the limit of ", kLongestSpelling);
    }
    if (nodes_.size() > kMostNodes) {
        fail(SI_BAD_MODEL, "the added tokens have more than ", kMostNodes, " bytes between them");
    }
    first_bytes_.set(static_cast<uint8_t>(spelling.front()));
    size_t node = 0;
    for (const char byte : spelling) {
        const auto [child, inserted] = children_.emplace(edge(node, byte), nodes_.size());
        if (inserted) nodes_.emplace_back();
        node = child->second;
    }
    if (nodes_[node].id) return;
    nodes_[node] = {.id = id,
                    .control = token.kind == TokenKind::kControl,
                    .marker = is_marker(token.spelling),
                    .needs_literal = needs_literal,
                    .strip_left = token.strip_left,
                    .strip_right = token.strip_right};
}

// A control token or a marker must end by `literal_begin`.
AddedTokens::Match AddedTokens::longest_at(std::string_view text, size_t begin,
                                           size_t literal_begin,
                                           const EncodeOptions& options) const {
    Match longest;
    size_t node = 0;
    for (size_t end = begin; end < text.size();) {
        const auto child = children_.find(edge(node, text[end++]));
        if (child == children_.end()) break;
        node = child->second;
        const Node& token = nodes_[node];
        const bool stays_text = (token.control && !options.parse_control) ||
                                ((token.control || token.marker) && end > literal_begin) ||
                                (token.needs_literal && options.literal.empty());
        if (token.id && !stays_text) longest = {&token, end};
    }
    return longest;
}

std::vector<Segment> AddedTokens::cut(std::string_view text, const EncodeOptions& options) const {
    std::vector<Segment> segments;
    auto literal = options.literal;
    size_t done = 0;
    for (size_t begin = 0; begin < text.size(); ++begin) {
        if (begin < done || !first_bytes_[static_cast<uint8_t>(text[begin])]) continue;
        while (!literal.empty() && literal.front().end <= begin) literal = literal.subspan(1);
        const size_t next_literal = literal.empty() ? text.size() : literal.front().begin;
        const Match match = longest_at(text, begin, next_literal, options);
        if (match.node == nullptr) continue;
        const ByteRange range{
            match.node->strip_left ? skip_space_back(text, begin, done) : begin,
            match.node->strip_right ? skip_space_forward(text, match.end) : match.end};
        if (done < range.begin) segments.push_back({{done, range.begin}, {}});
        segments.push_back({range, match.node->id});
        done = range.end;
    }
    if (done < text.size()) segments.push_back({{done, text.size()}, {}});
    return segments;
}

}  // namespace sparkinfer
