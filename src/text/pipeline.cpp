#include "text/pipeline.h"

#include "platform/error.h"

namespace sparkinfer {
namespace {

// The bytes that a list of steps may make of a text. Without a bound, each could multiply it.
class Allowance {
public:
    Allowance(size_t steps, std::string_view text)
        : left_((steps + 1) * kMostGrowth * (text.size() + 16)) {}

    void require(size_t bytes) const {
        if (bytes <= left_) return;
        fail(SI_UNSUPPORTED, "the tokenizer's steps make this text grow more than ", kMostGrowth,
             " times");
    }

    void spend(size_t bytes) {
        require(bytes);
        left_ -= bytes;
    }

private:
    static constexpr size_t kMostGrowth = 16;  // NFKD's is 11
    size_t left_;
};

std::string replace_all(const Replace& step, std::string_view text, const Allowance& allowance) {
    std::string result;
    size_t offset = 0;
    for (const ByteRange match : step.pattern.find_all(text)) {
        result += text.substr(offset, match.begin - offset);
        result += step.replacement;
        allowance.require(result.size());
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

void run_steps(std::span<const PreTokenizerStep> steps, std::string_view text, bool at_start,
               const std::function<void(std::string_view)>& emit, Allowance& allowance) {
    if (text.empty()) return;
    allowance.spend(text.size());
    if (steps.empty()) return emit(text);
    const auto rest = steps.subspan(1);
    if (const auto* step = std::get_if<Split>(&steps.front())) {
        for (const ByteRange piece : split(*step, text)) {
            run_steps(rest, text.substr(piece.begin, piece.end - piece.begin),
                      at_start && piece.begin == 0, emit, allowance);
        }
    } else if (const auto* replace = std::get_if<Replace>(&steps.front())) {
        run_steps(rest, replace_all(*replace, text, allowance), at_start, emit, allowance);
    } else {
        const auto& prefix = std::get<EnsurePrefix>(steps.front());
        const bool wanted = (at_start || !prefix.first_only) && !text.starts_with(prefix.text);
        std::string piece(text);
        if (wanted) piece.insert(0, prefix.text);
        run_steps(rest, piece, at_start, emit, allowance);
    }
}

}  // namespace

std::string apply_normalizers(std::span<const NormalizerStep> steps, std::string_view text,
                              bool is_continuation) {
    Allowance allowance(steps.size(), text);
    std::string result(text);
    for (const NormalizerStep& step : steps) {
        if (const auto* form = std::get_if<NormalForm>(&step)) {
            result = normalize(result, *form);
        } else if (const auto* replace = std::get_if<Replace>(&step)) {
            result = replace_all(*replace, result, allowance);
        } else if (!result.empty() && !is_continuation) {
            result.insert(0, std::get<Prepend>(step).text);
        }
        allowance.spend(result.size());
    }
    return result;
}

void for_each_piece(std::span<const PreTokenizerStep> steps, std::string_view text, bool at_start,
                    const std::function<void(std::string_view)>& emit) {
    Allowance allowance(steps.size(), text);
    run_steps(steps, text, at_start, emit, allowance);
}

}  // namespace sparkinfer
