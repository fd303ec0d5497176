// A string that knows which of its bytes came from the application.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/byte_range.h"

namespace sparkinfer::jinja {

// Always valid UTF-8. Its literal bytes are the application's, and never spell a control token.
class Text {
public:
    Text() = default;
    explicit Text(std::string_view bytes, bool literal = false) { append(bytes, literal); }

    [[nodiscard]] std::string_view view() const { return bytes_; }
    [[nodiscard]] size_t size() const { return bytes_.size(); }
    [[nodiscard]] bool empty() const { return bytes_.empty(); }
    [[nodiscard]] size_t memory() const { return size() + literal_.size() * sizeof(ByteRange); }
    // Ascending, and no two touch.
    [[nodiscard]] std::span<const ByteRange> literal() const { return literal_; }
    [[nodiscard]] bool is_literal(size_t offset) const;
    // The next offset at which is_literal changes, or else the size.
    [[nodiscard]] size_t next_boundary(size_t offset) const;

    void append(std::string_view bytes, bool literal = false);
    void append(const Text& other) { append(other, 0, other.size()); }
    void append(const Text& other, size_t begin, size_t end);
    [[nodiscard]] Text slice(size_t begin, size_t end) const;

private:
    [[nodiscard]] std::span<const ByteRange> literal_from(size_t offset) const;

    std::string bytes_;
    std::vector<ByteRange> literal_;
};

}  // namespace sparkinfer::jinja
