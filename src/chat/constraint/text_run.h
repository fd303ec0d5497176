// Describes the runs of characters that a state is sure to read. With them, a mask can allow a
// whole branch of the vocabulary without reading its tokens one by one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace sparkinfer::constraint {

// Characters are sorted into groups that most patterns treat alike. A group starts at each of these
// code points. The first byte of a character decides its group.
constexpr std::u32string_view kGroupStarts = [] {
    using namespace std::string_view_literals;
    return U"\0\t\n\v\r\x0E !\"#$%&'()*+,-./0:;<=>?@AG[\\]^_`ag{|}~\x7F\x80\xC0\x100\x800\x1000"
           U"\x2000\x3000\x4000\x5000\xA000\xB000\xD000\xD800\xE000\x10000"sv;
}();

// A bit for each group.
using CharacterGroups = uint64_t;
static_assert(kGroupStarts.size() <= 64);

constexpr CharacterGroups group_of(char32_t character) {
    const auto* after = std::upper_bound(kGroupStarts.begin(), kGroupStarts.end(), character);
    return CharacterGroups{1} << static_cast<unsigned>(after - kGroupStarts.begin() - 1);
}

// No state takes a surrogate, so their group also stands for bytes that are no character.
constexpr CharacterGroups kNoCharacter = group_of(0xD800);

// Plain characters can neither end a string nor start an escape or a tag.
constexpr CharacterGroups kPlainGroups =
    (2 * group_of(0x10000) - group_of(' ')) &
    ~(group_of('"') | group_of('\\') | group_of('<') | kNoCharacter);

// What the first byte of a character beyond ASCII says about it.
struct LeadByte {
    uint32_t tail_bytes;
    char32_t base;    // the code point if the tail's bits are all zero
    char32_t lowest;  // A code point below this one must be written with fewer bytes.

    explicit constexpr LeadByte(uint32_t byte)
        : tail_bytes(byte < 0xE0 ? 1 : (byte < 0xF0 ? 2 : 3)),
          base((byte & (0x3FU >> tail_bytes)) << (6 * tail_bytes)),
          lowest(byte < 0xE0 ? 0x80 : (byte < 0xF0 ? 0x800 : 0x10000)) {}
};

// Any text of these groups can be read, if it has at most `length` characters and they do not take
// the counter beyond `count_limit`.
struct TextRun {
    CharacterGroups groups = 0;
    uint32_t length = 0;
    uint32_t count_limit = 0;

    [[nodiscard]] uint32_t room(uint32_t count) const {
        return std::min(length, count_limit - std::min(count, count_limit));
    }
    // Whether every plain character comes back to the same state.
    [[nodiscard]] bool is_free_text() const {
        return length == UINT32_MAX && (kPlainGroups & ~groups) == 0;
    }
};

}  // namespace sparkinfer::constraint
