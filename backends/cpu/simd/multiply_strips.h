// A block format's products with 8-bit inputs, with the arithmetic of strips.h. One input meets
// each group as it is unpacked, in registers, while the strip streams in. More inputs share panels.
//
// A format is made from a StripBlock, and has group(index), whose codes have kBits bits.
#pragma once

#include "cpu/simd/panels.h"

namespace sparkinfer::cpu::SI_SIMD {

template <si_type Type, int Bits, size_t GroupColumns>
struct Format {
    static constexpr si_type kType = Type;
    static constexpr int kBits = Bits;
    static constexpr size_t kGroupColumns = GroupColumns;
    static constexpr size_t kGroups = StripBlock<Type>::kColumns / GroupColumns;
    using Unpacked = Group<GroupColumns>;
    using Source = StripBlock<Type>;
};

// Beyond the next page, where the hardware's own prefetcher stops.
constexpr size_t kPrefetchBytes = 4096;

// `Columns` is the column count, or 0 for the job's.
template <class Codec, size_t Columns>
[[gnu::flatten]] void multiply_streaming(const Multiplication& job) {
    using Source = typename Codec::Source;
    constexpr size_t kGroupColumns = Codec::kGroupColumns;
    const size_t blocks = (Columns != 0 ? Columns : job.columns) / Source::kColumns;
    // The file's rows are read side by side, but fetched ahead in the order of their addresses.
    const size_t ahead = kPrefetchBytes + (job.interleaved ? 0 : kLanes * job.row_bytes);
    for (size_t row = 0; row < job.rows; row += kLanes) {
        StripReader<Codec::kType> reader(job, row);
        const auto* input = reinterpret_cast<const InputBlock*>(job.inputs[0]);
        Floats sum{};
        for (size_t block = 0; block < blocks; ++block, input += Source::kColumns / kQ8Block) {
            const Codec codec(reader.read(block));
            SI_UNROLL
            for (size_t group = 0; group < Codec::kGroups; ++group) {
                constexpr size_t kLines = (kLanes * Source::kBytes + kCacheLine - 1) / kCacheLine;
                SI_UNROLL
                for (size_t line = group * kLines / Codec::kGroups;
                     line < (group + 1) * kLines / Codec::kGroups; ++line) {
                    prefetch<1>(reader.place(block) + line * kCacheLine, ahead);
                }
                Operand<Codec::kBits, kGroupColumns> weights;
                make_operand<Codec::kBits>(codec.group(group), weights);
                const InputBlock* inputs[] = {input + group * kGroupColumns / kQ8Block};
                const size_t column = group * kGroupColumns % kQ8Block;
                Words dots[1][1];
                dot_codes<Codec::kBits, kGroupColumns>(&weights, inputs, column, dots);
                sum = add_group<kGroupColumns>(sum, dots[0][0], weights, *inputs[0], column);
            }
        }
        store(job.products + row, sum);
    }
}

template <class Codec>
[[gnu::flatten]] void fill_panel(const Multiplication& job, size_t strip, size_t first,
                                 size_t count) {
    constexpr size_t kColumns = Codec::Source::kColumns;
    auto* operand =
        reinterpret_cast<Operand<Codec::kBits, Codec::kGroupColumns>*>(job.scratch) + strip;
    StripReader<Codec::kType> reader(job, strip * kLanes);
    for (size_t block = first / kColumns; block < (first + count) / kColumns; ++block) {
        const Codec codec(reader.read(block));
        SI_UNROLL
        for (size_t group = 0; group < Codec::kGroups; ++group, operand += kPanelStrips) {
            make_operand<Codec::kBits>(codec.group(group), *operand);
        }
    }
}

template <class Codec, size_t Columns = 0>
void multiply_strips(const Multiplication& job) {
    if (job.input_count == 1) return multiply_streaming<Codec, Columns>(job);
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
