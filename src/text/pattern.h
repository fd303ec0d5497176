// The regular expressions of tokenizers.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "text/byte_range.h"

namespace sparkinfer {

// Immutable, thread-safe and cheap to copy.
class Pattern {
public:
    // Syntax that PCRE2 lacks, or reads differently from Oniguruma, fails with SI_UNSUPPORTED.
    static Pattern regex(std::string_view source);
    static Pattern literal(std::string_view text);

    // The matches that are not empty, in order. Takes valid UTF-8, and fails if it is too much
    // work.
    [[nodiscard]] std::vector<ByteRange> find_all(std::string_view text) const;

private:
    Pattern(std::string_view source, unsigned options);

    std::shared_ptr<void> code_;
    size_t length_;
};

}  // namespace sparkinfer
