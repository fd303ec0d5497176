// Little-endian numbers and counted strings, one after another, as chat files hold them.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

namespace sparkinfer {

static_assert(std::endian::native == std::endian::little);

template <std::unsigned_integral Number>
void append_number(std::string& bytes, Number number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

inline void append_text(std::string& bytes, std::string_view text) {
    append_number(bytes, static_cast<uint32_t>(text.size()));
    bytes += text;
}

inline std::span<const std::byte> bytes_of(std::string_view text) {
    return std::as_bytes(std::span(text));
}

// A field beyond the end reads as zero or empty, and sets `has_overrun`.
class FieldReader {
public:
    explicit FieldReader(std::string_view bytes) : rest_(bytes) {}

    std::string_view take(size_t count) {
        if (count > rest_.size()) {
            has_overrun_ = true;
            return {};
        }
        const std::string_view taken = rest_.substr(0, count);
        rest_.remove_prefix(count);
        return taken;
    }

    template <std::unsigned_integral Number>
    Number number() {
        Number value = 0;
        const std::string_view taken = take(sizeof(value));
        if (!taken.empty()) std::memcpy(&value, taken.data(), taken.size());
        return value;
    }

    std::string text() { return std::string(take(number<uint32_t>())); }

    [[nodiscard]] bool has_overrun() const { return has_overrun_; }

private:
    std::string_view rest_;
    bool has_overrun_ = false;
};

}  // namespace sparkinfer
