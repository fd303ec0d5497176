#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <string>

#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr size_t kBaseStackBytes = size_t{1} << 20U;
constexpr size_t kStackBytesPerByte = 64;

// The work that is left for one text: a step for each item of the pattern that is tried, and for
// each byte that matching moves. PCRE2's own limit starts anew at each match, and misses rescans.
class Budget {
public:
    // Real patterns rescan long runs of spaces or digits, so that is allowed up to a point.
    Budget(uint64_t text_bytes, uint64_t pattern_bytes)
        : left_((text_bytes + 1) * (kStepsPerByte + pattern_bytes) +
                std::min(text_bytes * text_bytes, kMostRescans / 4) * 4) {}

    static int spend(pcre2_callout_block* block, void* self) {
        Budget& budget = *static_cast<Budget*>(self);
        const auto [low, high] = std::minmax(budget.position_, block->current_position);
        const uint64_t steps = 1 + high - low;
        if (steps > budget.left_) return PCRE2_ERROR_MATCHLIMIT;
        budget.left_ -= steps;
        budget.position_ = block->current_position;
        return 0;
    }

private:
    static constexpr uint64_t kStepsPerByte = 256, kMostRescans = 200'000'000;

    uint64_t left_;
    PCRE2_SIZE position_ = 0;
};

template <class Object>
std::unique_ptr<Object, void (*)(Object*)> own(Object* object, void (*release)(Object*)) {
    if (object == nullptr) throw std::bad_alloc();
    return {object, release};
}

PCRE2_SPTR units(std::string_view text) {
    return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

std::string describe(int code) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(code, message.data(), message.size());
    return reinterpret_cast<const char*>(message.data());
}

// Tokenizers are trained with Unicode's White_Space for \s, whereas PCRE2's also has U+180E.
// They mean a script by \p{Han}, to which PCRE2 since 10.40 adds the punctuation used with it.
std::string translate(std::string_view source) {
    constexpr std::string_view kWhiteSpace = R"(\t-\r\x{85}\p{Z})";
    constexpr std::string_view kHan = R"(\p{Han})";
    constexpr bool kHasScriptExtensions = PCRE2_MAJOR > 10 || PCRE2_MINOR >= 40;
    std::string result;
    bool in_class = false;
    for (size_t i = 0; i < source.size(); ++i) {
        const std::string_view pair = source.substr(i, 2);
        if (pair == "\\s") {
            result += in_class ? concat(kWhiteSpace) : concat('[', kWhiteSpace, ']');
        } else if (pair == "\\S" && !in_class) {
            result += concat("[^", kWhiteSpace, ']');
        } else if (kHasScriptExtensions && source.substr(i).starts_with(kHan)) {
            result += R"(\p{sc=Han})";
            i += kHan.size() - 1;
        } else if (source[i] == '\\') {
            result += pair;
        } else if (in_class && (pair == "&&" || source[i] == '[')) {
            fail(SI_UNSUPPORTED, "the tokenizer's pattern ", source,
                 " nests or intersects character classes, which is not supported");
        } else {
            in_class = source[i] == '[' || (in_class && source[i] != ']');
            result += source[i];
        }
        if (source[i] == '\\') ++i;
    }
    return result;
}

}  // namespace

Pattern::Pattern(std::string_view source, unsigned options) : length_(source.size()) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code* code =
        pcre2_compile(units(source), source.size(), PCRE2_UTF | options, &error, &offset, nullptr);
    if (error == PCRE2_ERROR_HEAP_FAILED) throw std::bad_alloc();
    if (code == nullptr) {
        fail(SI_UNSUPPORTED, "cannot compile the tokenizer's pattern ", source, ": ",
             describe(error));
    }
    code_ = own(code, pcre2_code_free);
    // Where executable memory is refused, PCRE2 interprets the pattern, with the same matches.
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
}

Pattern Pattern::regex(std::string_view source) {
    return {translate(source),
            PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT};
}

Pattern Pattern::literal(std::string_view text) {
    return {text, PCRE2_LITERAL};
}

std::vector<ByteRange> Pattern::find_all(std::string_view text) const {
    const auto* code = static_cast<const pcre2_code*>(code_.get());
    const auto data = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const auto context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
    std::unique_ptr<pcre2_jit_stack, void (*)(pcre2_jit_stack*)> stack(nullptr, nullptr);
    const size_t stack_bytes = kBaseStackBytes + kStackBytesPerByte * text.size();
    Budget budget(text.size(), length_);
    pcre2_set_callout(context.get(), Budget::spend, &budget);
    pcre2_set_match_limit(context.get(), UINT32_MAX);
    pcre2_set_depth_limit(context.get(),
                          static_cast<uint32_t>(std::min<size_t>(stack_bytes, UINT32_MAX)));

    std::vector<ByteRange> matches;
    for (size_t offset = 0; offset < text.size();) {
        // Checking UTF-8 at every call would be quadratic.
        const int result =
            pcre2_match(code, units(text), text.size(), offset, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY,
                        data.get(), context.get());
        if (result == PCRE2_ERROR_NOMATCH) break;
        if (result == PCRE2_ERROR_JIT_STACKLIMIT && !stack) {
            stack = own(pcre2_jit_stack_create(kBaseStackBytes, stack_bytes, nullptr),
                        pcre2_jit_stack_free);
            pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
            continue;
        }
        if (result == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
        if (result < 0) {
            fail(SI_UNSUPPORTED,
                 "the tokenizer's pattern cannot split this text: ", describe(result));
        }
        const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
        matches.push_back({bounds[0], bounds[1]});
        offset = bounds[1];
    }
    return matches;
}

}  // namespace sparkinfer
