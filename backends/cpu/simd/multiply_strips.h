// A block format's products with 8-bit inputs, with the arithmetic of strips.h. A few inputs meet
// each group as it is unpacked, in registers, while the strip streams in. More share panels.
//
// A format is made from a StripBlock, and has group(index): a Group or a NibbleGroup, whose codes
// have kBits bits.
#pragma once

#include "cpu/simd/panels.h"

namespace sparkinfer::cpu::SI_SIMD {

// For a format whose unrolled code is long: with narrower vectors, panels serve more inputs better.
constexpr size_t kFewStreamInputs = kLanes == 16 ? 4 : 2;

template <si_type Type, int Bits, size_t GroupColumns, size_t StreamInputs = 1>
struct Format {
    static constexpr si_type kType = Type;
    static constexpr int kBits = Bits;
    static constexpr size_t kGroupColumns = GroupColumns;
    // Each count up to this has its own copy of the format's code, so only common ones get many.
    static constexpr size_t kStreamInputs = StreamInputs;
    // Whether group(index) needs a constant index, so that the loop over a block is unrolled.
    static constexpr bool kUnrolls = true;
    static constexpr size_t kGroups = StripBlock<Type>::kColumns / GroupColumns;
    using Unpacked = Group<GroupColumns>;
    using Source = StripBlock<Type>;
};

// Several blocks of a strip, as a block's bytes are needed at once. With a third of this, one core
// read up to 30% slower.
constexpr size_t kPrefetchBytes = 12288;

// Calls step(i) for each 32 columns of a block.
template <class Codec, class Step>
SI_ALWAYS_INLINE void for_each_step(const Step& step) {
    constexpr size_t kSteps = Codec::Source::kColumns / kQ8Block;
    if constexpr (Codec::kUnrolls) {
        SI_UNROLL
        for (size_t i = 0; i < kSteps; ++i) step(i);
    } else {
        SI_NO_UNROLL
        for (size_t i = 0; i < kSteps; ++i) step(i);
    }
}

// `Columns` is the column count, or 0 for the job's.
template <class Codec, size_t Columns, size_t Inputs>
[[gnu::flatten]] void multiply_streaming(const Multiplication& job) {
    using Source = typename Codec::Source;
    constexpr size_t kGroupColumns = Codec::kGroupColumns;
    constexpr size_t kStepBytes = kLanes * Source::kBytes * kQ8Block / Source::kColumns;
    const size_t blocks = (Columns != 0 ? Columns : job.columns) / Source::kColumns;
    // The file's rows are read side by side, but fetched ahead in the order of their addresses.
    const size_t ahead =
        job.interleaved ? kPrefetchBytes : kPrefetchBytes / 3 + kLanes * job.row_bytes;
    for (size_t row = 0; row < job.rows; row += kLanes) {
        StripReader<Codec::kType> reader(job, row);
        const InputBlock* inputs[Inputs];
        SI_UNROLL
        for (size_t i = 0; i < Inputs; ++i) {
            inputs[i] = reinterpret_cast<const InputBlock*>(job.inputs[i]);
        }
        Floats sums[Inputs] = {};
        for (size_t block = 0; block < blocks; ++block) {
            Source source;
            reader.read(block, source);
            const Codec codec(source);
            for_each_step<Codec>([&](size_t step) {
                prefetch<kStepBytes>(reader.place(block), ahead + step * kStepBytes);
                SI_UNROLL
                for (size_t column = 0; column < kQ8Block; column += kGroupColumns) {
                    const auto group =
                        codec.group(step * (kQ8Block / kGroupColumns) + column / kGroupColumns);
                    const auto word = [&](size_t /*strip*/, size_t plane, size_t j) {
                        return streamed_word<Codec::kBits>(group, plane, j);
                    };
                    Words dots[1][Inputs];
                    dot_codes<Codec::kBits, kGroupColumns, decltype(group)::kLongestRun>(
                        word, inputs, column, dots);
                    const Scales scales = operand_scales<Codec::kBits>(group);
                    SI_UNROLL
                    for (size_t i = 0; i < Inputs; ++i) {
                        sums[i] = add_group<kGroupColumns>(sums[i], dots[0][i], scales, *inputs[i],
                                                           column);
                    }
                }
                SI_UNROLL
                for (const InputBlock*& input : inputs) ++input;
            });
        }
        SI_UNROLL
        for (size_t i = 0; i < Inputs; ++i) store(job.products + i * kTileRows + row, sums[i]);
    }
}

template <int Bits, size_t Columns, class Unpacked>
SI_ALWAYS_INLINE void make_operand(const Unpacked& group, Operand<Bits, Columns>& operand) {
    constexpr size_t kWords = Columns / 4;
    SI_UNROLL
    for (size_t j = 0; j < kPlanes<Bits> * kWords; ++j) {
        operand.codes[j] = operand_word<Bits>(group, j / kWords, j % kWords);
    }
    const Scales scales = operand_scales<Bits>(group);
    operand.scale = scales.scale;
    operand.offset = scales.offset;
}

template <class Codec>
[[gnu::flatten]] void fill_panel(const Multiplication& job, size_t strip, size_t first,
                                 size_t count) {
    constexpr size_t kColumns = Codec::Source::kColumns;
    auto* operand =
        reinterpret_cast<Operand<Codec::kBits, Codec::kGroupColumns>*>(job.scratch) + strip;
    StripReader<Codec::kType> reader(job, strip * kLanes);
    for (size_t block = first / kColumns; block < (first + count) / kColumns; ++block) {
        typename Codec::Source source;
        reader.read(block, source);
        const Codec codec(source);
        for_each_step<Codec>([&](size_t step) {
            constexpr size_t kGroups = kQ8Block / Codec::kGroupColumns;
            SI_UNROLL
            for (size_t group = 0; group < kGroups; ++group, operand += kPanelStrips) {
                make_operand<Codec::kBits, Codec::kGroupColumns>(
                    codec.group(step * kGroups + group), *operand);
            }
        });
    }
}

template <class Codec, size_t Columns = 0, size_t Inputs = 1>
void multiply_strips(const Multiplication& job) {
    if (job.input_count == Inputs) return multiply_streaming<Codec, Columns, Inputs>(job);
    if constexpr (Inputs < Codec::kStreamInputs) return multiply_strips<Codec, 0, Inputs + 1>(job);
    multiply_by_panels(job, {Codec::kBits, Codec::kGroupColumns, fill_panel<Codec>});
}

// 16 bytes with columns 0 to 15 in their low nibbles, and 16 to 31 in their high ones.
template <class Source>
SI_ALWAYS_INLINE void split_nibbles(const Source& source, size_t offset, Words (&codes)[8]) {
    SI_UNROLL
    for (size_t j = 0; j < 8; ++j) codes[j] = source.byte_bits(offset + j % 4 * 4, j / 4 * 4, 4);
}

// Moves bit b of the low nibble to bit `To` of byte b.
template <uint32_t To>
SI_ALWAYS_INLINE Words spread_nibble(Words nibble) {
    return ((nibble & 15) * (0x00204081U << To)) & (kEachByte << To);
}

}  // namespace sparkinfer::cpu::SI_SIMD
