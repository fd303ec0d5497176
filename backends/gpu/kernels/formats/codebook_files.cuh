// The codebook types other than IQ1_S, as a file stores them. A block has 32 groups of 8 values.
// A group is one or two entries of a codebook, with signs. A weight is
// d * kUnit * (2 * multiple + 1) * level. Each type has:
//   index(block, n)        of its n-th entry
//   signs(block, group)    kSignBits of them; if there are seven, the eighth makes their count even
//   multiple(block, n)     of its n-th run of kScaleColumns
//   row_scale(block)       the bits of d
//   table()                its codebook, a word for each entry, in the form that kernels look up
#pragma once

#include "gpu/kernels/formats/codes.cuh"

namespace sparkinfer::gpu {

template <size_t kEntries>
struct alignas(16) Codebook {
    uint32_t words[kEntries];
};

// An entry of 8 values has the index of each one's level in a nibble.
template <size_t kEntries>
SI_LAYOUT Codebook<kEntries> level_nibbles(const uint16_t (&grid)[kEntries]) {
    Codebook<kEntries> book{};
    for (size_t i = 0; i < 8 * kEntries; ++i) {
        book.words[i / 8] |= (grid[i / 8] >> (i % 8 * 2) & 3U) << (i % 8 * 4);
    }
    return book;
}

// An entry of 4 values has each one's magnitude in a byte.
template <size_t kEntries>
SI_LAYOUT Codebook<kEntries> magnitude_bytes(const uint16_t (&grid)[kEntries],
                                             const int8_t (&levels)[8]) {
    Codebook<kEntries> book{};
    for (size_t i = 0; i < 4 * kEntries; ++i) {
        book.words[i / 4] |= static_cast<uint32_t>(levels[grid[i / 4] >> (i % 4 * 4) & 7])
                             << (i % 4 * 8);
    }
    return book;
}

SI_SHARED_TABLE auto kIq1Book = level_nibbles(codebooks::kIq1Grid);
SI_SHARED_TABLE auto kIq2XxsBook = level_nibbles(codebooks::kIq2XxsGrid);
SI_SHARED_TABLE auto kIq2XsBook = level_nibbles(codebooks::kIq2XsGrid);
SI_SHARED_TABLE auto kIq2SBook = level_nibbles(codebooks::kIq2SGrid);
SI_SHARED_TABLE auto kIq3XxsBook =
    magnitude_bytes(codebooks::kIq3XxsGrid, codebooks::kIq3XxsLevels);
SI_SHARED_TABLE auto kIq3SBook = magnitude_bytes(codebooks::kIq3SGrid, codebooks::kIq3SLevels);

SI_DEVICE_FN uint32_t file_nibble(const uint8_t* bytes, uint32_t index) {
    return bytes[index / 2] >> (index % 2 * 4) & 15;
}

// In the XXS types, four bytes hold the signs of four groups and then their multiple.
SI_DEVICE_FN uint32_t signs_in(const uint8_t* fields, uint32_t group) {
    return (file_half(fields) | file_half(fields + 2) << 16) >> (group % 4 * 7) & 127;
}

struct Iq2File {
    static constexpr uint32_t kGroupEntries = 1;
    static constexpr float kUnit = 0.125F;

    // A nibble's third bit is its sign.
    static SI_DEVICE_FN constexpr int level(uint32_t nibble) {
        return nibble % 4 < 3 ? codebooks::kIq2Levels[nibble % 4] * (nibble < 4 ? 1 : -1) : 0;
    }
    static SI_DEVICE_FN uint32_t row_scale(const uint8_t* block) { return file_half(block); }
};

struct Iq2XxsFile : Iq2File {
    static constexpr uint32_t kIndexBits = 8, kSignBits = 7, kScaleColumns = 32;

    static SI_DEVICE_FN const void* table() { return &kIq2XxsBook; }
    static SI_DEVICE_FN uint32_t index(const uint8_t* block, uint32_t n) {
        return block[2 + n / 4 * 8 + n % 4];
    }
    static SI_DEVICE_FN uint32_t signs(const uint8_t* block, uint32_t group) {
        return signs_in(block + 6 + group / 4 * 8, group);
    }
    static SI_DEVICE_FN uint32_t multiple(const uint8_t* block, uint32_t n) {
        return block[9 + 8 * n] >> 4;
    }
};

struct Iq2XsFile : Iq2File {
    static constexpr uint32_t kIndexBits = 9, kSignBits = 7, kScaleColumns = 16;

    static SI_DEVICE_FN const void* table() { return &kIq2XsBook; }
    static SI_DEVICE_FN uint32_t index(const uint8_t* block, uint32_t n) {
        return file_half(block + 2 + 2 * n) & 511;
    }
    static SI_DEVICE_FN uint32_t signs(const uint8_t* block, uint32_t group) {
        return block[3 + 2 * group] >> 1;
    }
    static SI_DEVICE_FN uint32_t multiple(const uint8_t* block, uint32_t n) {
        return file_nibble(block + 66, n);
    }
};

struct Iq2SFile : Iq2File {
    static constexpr uint32_t kIndexBits = 10, kSignBits = 8, kScaleColumns = 16;

    static SI_DEVICE_FN const void* table() { return &kIq2SBook; }
    static SI_DEVICE_FN uint32_t index(const uint8_t* block, uint32_t n) {
        return block[2 + n] | (block[66 + n / 4] >> (n % 4 * 2) & 3) << 8;
    }
    static SI_DEVICE_FN uint32_t signs(const uint8_t* block, uint32_t group) {
        return block[34 + group];
    }
    static SI_DEVICE_FN uint32_t multiple(const uint8_t* block, uint32_t n) {
        return file_nibble(block + 74, n);
    }
};

// A group's one sign is that of the eighth which is added to its values.
struct Iq1MFile {
    static constexpr uint32_t kGroupEntries = 1, kIndexBits = 11, kSignBits = 1, kScaleColumns = 16;
    static constexpr float kUnit = 0.125F;

    static SI_DEVICE_FN constexpr int level(uint32_t nibble) {
        return 8 * (static_cast<int>(nibble % 4) - 1) + (nibble < 4 ? 1 : -1);
    }
    static SI_DEVICE_FN const void* table() { return &kIq1Book; }
    static SI_DEVICE_FN uint32_t index(const uint8_t* block, uint32_t n) {
        return block[n] | (file_nibble(block + 32, n) & 7) << 8;
    }
    static SI_DEVICE_FN uint32_t signs(const uint8_t* block, uint32_t group) {
        return file_nibble(block + 32, group) >> 3;
    }
    static SI_DEVICE_FN uint32_t multiple(const uint8_t* block, uint32_t n) {
        return file_half(block + 48 + n / 4 * 2) >> (n % 4 * 3) & 7;
    }
    static SI_DEVICE_FN uint32_t row_scale(const uint8_t* block) {
        return block[49] >> 4 | (block[51] & 0xf0) | block[53] >> 4 << 8 | block[55] >> 4 << 12;
    }
};

struct Iq3File {
    static constexpr uint32_t kGroupEntries = 2, kScaleColumns = 32;

    static SI_DEVICE_FN uint32_t row_scale(const uint8_t* block) { return file_half(block); }
};

struct Iq3XxsFile : Iq3File {
    static constexpr uint32_t kIndexBits = 8, kSignBits = 7;
    static constexpr float kUnit = 0.25F;
    static constexpr bool kHasOddLevels = false;

    static SI_DEVICE_FN const void* table() { return &kIq3XxsBook; }
    static SI_DEVICE_FN uint32_t index(const uint8_t* block, uint32_t n) { return block[2 + n]; }
    static SI_DEVICE_FN uint32_t signs(const uint8_t* block, uint32_t group) {
        return signs_in(block + 66 + group / 4 * 4, group);
    }
    static SI_DEVICE_FN uint32_t multiple(const uint8_t* block, uint32_t n) {
        return block[69 + 4 * n] >> 4;
    }
};

struct Iq3SFile : Iq3File {
    static constexpr uint32_t kIndexBits = 9, kSignBits = 8;
    static constexpr float kUnit = 1;
    static constexpr bool kHasOddLevels = true;

    static SI_DEVICE_FN const void* table() { return &kIq3SBook; }
    static SI_DEVICE_FN uint32_t index(const uint8_t* block, uint32_t n) {
        return block[2 + n] | (block[66 + n / 8] >> (n % 8) & 1) << 8;
    }
    static SI_DEVICE_FN uint32_t signs(const uint8_t* block, uint32_t group) {
        return block[74 + group];
    }
    static SI_DEVICE_FN uint32_t multiple(const uint8_t* block, uint32_t n) {
        return file_nibble(block + 106, n);
    }
};

}  // namespace sparkinfer::gpu
