// The form in which quantised weights meet 8-bit inputs.
//
// A lane is a weight row, and kLanes rows are a strip. A group is 16 or 32 of its columns with one
// scale: codes[j] holds columns 4j to 4j + 3 of every row, and meets the same four bytes of an
// input in every lane, so that no sum crosses lanes. A weight is scale * code + offset, and for
// each group
//     sum += input scale * (scale * (codes . input codes) + offset * the input codes' sum)
// The dot is an exact integer and every kernel takes groups in order. So a product has the same
// bits in any tile, at any width, and from either layout.
#pragma once

#include "blocks/blocks.h"
#include "cpu/interleave.h"
#include "cpu/kernels.h"
#include "cpu/simd/vector.h"

namespace sparkinfer::cpu::SI_SIMD {

constexpr uint32_t kEachByte = 0x01010101;
constexpr uint32_t kLowNibbles = 15 * kEachByte;

struct InputBlock {
    int8_t codes[kQ8Block];
    float scale;
    float sum, half_sums[2];  // of the codes
};

// Codes are unsigned.
template <size_t Columns>
struct Group {
    static constexpr size_t kLongestRun = 8;  // of words in one partial sum
    Words codes[Columns / 4];
    Floats scale, offset;

    SI_ALWAYS_INLINE Words code(size_t j) const { return codes[j]; }
};

// A block from each row of a strip, with its fields at their offsets in the file's block.
template <si_type Type>
struct StripBlock {
    static constexpr size_t kBytes = block_bytes(Type), kColumns = block_values(Type);
    static constexpr size_t kWords = kBytes / 4, kSpareBytes = kBytes % 4;
    static constexpr size_t kFirstWord = ends_with_spare(Type) ? 0 : kSpareBytes;

    const std::byte* words = nullptr;
    Floats scale{};  // from two spare bytes
    Words spare{};   // one spare byte, in the low bits and under others

    SI_ALWAYS_INLINE Words word(size_t offset) const {
        return load<Words>(words + (offset - kFirstWord) * kLanes);
    }
    // `count` bits from bit `first` of the field at `offset`. They lie within one word.
    SI_ALWAYS_INLINE Words bits(size_t offset, size_t first, uint32_t count) const {
        const size_t bit = 8 * (offset - kFirstWord) + first;
        return (word(kFirstWord + bit / 32 * 4) >> (bit % 32)) & ((1U << count) - 1);
    }
    // `count` bits from bit `from` of each of a word's bytes, moved to bit `to`.
    SI_ALWAYS_INLINE Words byte_bits(size_t offset, size_t from, uint32_t count,
                                     size_t to = 0) const {
        const Words moved = from < to ? word(offset) << (to - from) : word(offset) >> (from - to);
        return moved & (((1U << count) - 1) << to) * kEachByte;
    }
};

// Reads a strip's blocks from either layout. Those of the file's are interleaved on the way.
template <si_type Type>
class StripReader {
public:
    using Block = StripBlock<Type>;

    // Rows past the job's last repeat it.
    SI_ALWAYS_INLINE StripReader(const Multiplication& job, size_t first_row)
        : strip_(job.weights + first_row * job.row_bytes), interleaved_(job.interleaved) {
        if (interleaved_) return;
        SI_UNROLL
        for (size_t lane = 0; lane < kLanes; ++lane) {
            rows_[lane] = job.weights + smaller(first_row + lane, job.rows - 1) * job.row_bytes;
        }
    }

    // Where the block starts, if the strip is interleaved.
    SI_ALWAYS_INLINE const std::byte* place(size_t block) const {
        return strip_ + block * kLanes * Block::kBytes;
    }

    // The result lasts until the next call.
    SI_ALWAYS_INLINE void read(size_t block, Block& result) {
        if (interleaved_) {
            result.words = place(block);
            if constexpr (Block::kSpareBytes == 2) {
                result.scale = load_f16(result.words + Block::kWords * sizeof(Words));
            }
            return;
        }
        const size_t start = block * Block::kBytes;
        Words four[4];
        SI_UNROLL
        for (size_t word = 0; word < Block::kWords; word += 4) {
            const size_t first = smaller(word, Block::kWords - 4);
            gather_words(start + Block::kFirstWord + 4 * first, four);
            SI_UNROLL
            for (size_t i = 0; i < 4; ++i) {
                if (first + i >= word) words_[first + i] = four[i];
            }
        }
        result.words = reinterpret_cast<const std::byte*>(words_);
        if constexpr (Block::kSpareBytes != 0) {
            constexpr bool kLast = Block::kFirstWord == 0;
            gather_words(start + (kLast ? Block::kBytes - 16 : 0), four);
            result.spare = four[0];
            if (Block::kSpareBytes == 2) result.scale = low_f16(kLast ? four[3] >> 16 : four[0]);
        }
    }

private:
    SI_ALWAYS_INLINE void gather_words(size_t offset, Words (&four)[4]) const {
        SI_UNROLL
        for (size_t i = 0; i < 4; ++i) {
            four[i] = load_quads([&](size_t quad) { return rows_[4 * quad + i] + offset; });
        }
        transpose(four);
    }

    const std::byte* strip_;
    bool interleaved_;
    const std::byte* rows_[kLanes] = {};
    Words words_[Block::kWords];
};

// A group as this instruction set multiplies it: see ByteCodes. A second plane of codes follows the
// first, and counts 16 times.
template <int Bits>
constexpr size_t kPlanes = Bits == 8 && kByteCodes == ByteCodes::kNibbles ? 2 : 1;
template <int Bits, size_t Columns>
using Operand = Group<kPlanes<Bits> * Columns>;

template <int Bits>
constexpr bool kFlips = Bits == 8 && kByteCodes == ByteCodes::kSigned;

// Word j of one plane of a group's operand.
template <int Bits, class Unpacked>
SI_ALWAYS_INLINE Words operand_word(const Unpacked& group, size_t plane, size_t j) {
    if constexpr (kPlanes<Bits> == 2) return (group.code(j) >> 4 * plane) & kLowNibbles;
    return group.code(j) ^ (kFlips<Bits> ? 128 * kEachByte : 0);
}

// The same for a word that is multiplied at once, of which levels.h has a cheaper form.
template <int Bits, size_t Columns>
SI_ALWAYS_INLINE Words streamed_word(const Group<Columns>& group, size_t plane, size_t j) {
    return operand_word<Bits>(group, plane, j);
}

struct Scales {
    Floats scale, offset;
};

template <int Bits, class Unpacked>
SI_ALWAYS_INLINE Scales operand_scales(const Unpacked& group) {
    return {group.scale, kFlips<Bits> ? group.offset + 128 * group.scale : group.offset};
}

// dots[s][i] = strip s's codes . those of inputs[i] from column `first_column` on
// word(s, plane, j) is called only when its result is due, so that few registers hold codes.
template <int Bits, size_t Columns, size_t LongestRun = 8, size_t Strips, size_t Inputs, class Word>
SI_ALWAYS_INLINE void dot_codes(const Word& word, const InputBlock* const (&inputs)[Inputs],
                                size_t first_column, Words (&dots)[Strips][Inputs]) {
    constexpr size_t kWords = Columns / 4,
                     kRun = smaller(smaller(kWords, LongestRun), words_per_partial(Bits));
    constexpr size_t kParts = kPlanes<Bits>;
    SI_UNROLL
    for (size_t first = 0; first < kWords; first += kRun) {
        Words partials[Strips * kParts][Inputs] = {};
        SI_UNROLL
        for (size_t step = 0; step < kRun; ++step) {
            SI_UNROLL
            for (size_t i = 0; i < Inputs; ++i) {
                SI_UNROLL
                for (size_t p = 0; p < Strips * kParts; ++p) {
                    partials[p][i] =
                        add_products(partials[p][i], word(p / kParts, p % kParts, first + step),
                                     inputs[i]->codes + first_column, first + step);
                }
            }
        }
        SI_UNROLL
        for (size_t p = 0; p < Strips * kParts; ++p) {
            SI_UNROLL
            for (size_t i = 0; i < Inputs; ++i) {
                const Words total = finish_partial(partials[p][i], p % kParts == 0 ? 1 : 16);
                Words& dot = dots[p / kParts][i];
                dot = first == 0 && p % kParts == 0 ? total : dot + total;
            }
        }
    }
}

template <size_t Columns, class Weights>
SI_ALWAYS_INLINE Floats add_group(Floats sum, Words dot, const Weights& weights,
                                  const InputBlock& input, size_t first_column) {
    const float code_sum = Columns == kQ8Block ? input.sum : input.half_sums[first_column / 16];
    return fma(fma(to_floats(dot), weights.scale, weights.offset * code_sum), splat(input.scale),
               sum);
}

}  // namespace sparkinfer::cpu::SI_SIMD
