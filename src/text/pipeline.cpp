#include "text/pipeline.h"

namespace sparkinfer {
namespace {

std::string replace_all(const Replace& step, std::string_view text) {
    std::string result;
    size_t offset = 0;
    for (const ByteRange match : step.pattern.find_all(text)) {
        result += text.substr(offset, match.begin - offset);
        result += step.replacement;
        offset = match.end;
    }
    result += text.substr(offset);
    return result;
}

bool joins(SplitMode mode, bool left_is_delimiter, bool right_is_delimiter) {
    switch (mode) {
        case SplitMode::kJoinPrevious: return !left_is_delimiter && right_is_delimiter;
        case SplitMode::kJoinNext: return left_is_delimiter && !right_is_delimiter;
        case SplitMode::kJoinDelimiters: return left_is_delimiter == right_is_delimiter;
        default: return false;
    }
}

std::vector<ByteRange> split(const Split& step, std::string_view text) {
    std::vector<ByteRange> pieces;
    bool after_delimiter = false;
    const auto add = [&](ByteRange part, bool matched) {
        const bool delimiter = matched != step.invert;
        if (part.begin == part.end || (delimiter && step.mode == SplitMode::kRemove)) return;
        if (!pieces.empty() && joins(step.mode, after_delimiter, delimiter)) {
            pieces.back().end = part.end;
        } else {
            pieces.push_back(part);
        }
        after_delimiter = delimiter;
    };
    size_t offset = 0;
    for (const ByteRange match : step.pattern.find_all(text)) {
        add({offset, match.begin}, false);
        add(match, true);
        offset = match.end;
    }
    add({offset, text.size()}, false);
    return pieces;
}

}  // namespace

std::string apply_normalizers(std::span<const NormalizerStep> steps, std::string_view text) {
    std::string result(text);
    for (const NormalizerStep& step : steps) {
        if (const auto* form = std::get_if<NormalForm>(&step)) {
            result = normalize(result, *form);
        } else if (const auto* replace = std::get_if<Replace>(&step)) {
            result = replace_all(*replace, result);
        } else if (!result.empty()) {
            result.insert(0, std::get<Prepend>(step).text);
        }
    }
    return result;
}

void for_each_piece(std::span<const PreTokenizerStep> steps, std::string_view text, bool at_start,
                    const std::function<void(std::string_view)>& emit) {
    if (text.empty()) return;
    if (steps.empty()) return emit(text);
    const auto rest = steps.subspan(1);
    if (const auto* step = std::get_if<Split>(&steps.front())) {
        for (const ByteRange piece : split(*step, text)) {
            for_each_piece(rest, text.substr(piece.begin, piece.end - piece.begin),
                           at_start && piece.begin == 0, emit);
        }
    } else if (const auto* replace = std::get_if<Replace>(&steps.front())) {
        for_each_piece(rest, replace_all(*replace, text), at_start, emit);
    } else {
        const auto& prefix = std::get<EnsurePrefix>(steps.front());
        const bool wanted = (at_start || !prefix.first_only) && !text.starts_with(prefix.text);
        std::string piece(text);
        if (wanted) piece.insert(0, prefix.text);
        for_each_piece(rest, piece, at_start, emit);
    }
}

}  // namespace sparkinfer
