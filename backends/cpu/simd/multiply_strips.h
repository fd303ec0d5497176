// A block format's products with 8-bit inputs, with the arithmetic of strips.h. A few inputs meet
// each group as it is unpacked, in registers, while the strip streams in. More share panels.
//
// A format is made from a StripBlock, and has group(index), whose codes have kBits bits.
#pragma once

#include "cpu/simd/panels.h"

namespace sparkinfer::cpu::SI_SIMD {

template <si_type Type, int Bits, size_t GroupColumns, size_t StreamInputs = 1>
struct Format {
    static constexpr si_type kType = Type;
    static constexpr int kBits = Bits;
    static constexpr size_t kGroupColumns = GroupColumns;
    // Each count up to this has its own copy of the format's code, so only common ones get many.
    static constexpr size_t kStreamInputs = StreamInputs;
    static constexpr size_t kGroups = StripBlock<Type>::kColumns / GroupColumns;
    using Unpacked = Group<GroupColumns>;
    using Source = StripBlock<Type>;
};

// Beyond the next page, where the hardware's own prefetcher stops.
constexpr size_t kPrefetchBytes = 4096;

// Requests a group's share of a block's bytes, from `address` on.
template <class Codec>
SI_ALWAYS_INLINE void prefetch_share(uintptr_t address, size_t group) {
    constexpr size_t kLines = (kLanes * Codec::Source::kBytes + kCacheLine - 1) / kCacheLine;
    SI_UNROLL
    for (size_t line = group * kLines / Codec::kGroups;
         line < (group + 1) * kLines / Codec::kGroups; ++line) {
        prefetch_line(address + line * kCacheLine);
    }
}

// `Columns` is the column count, or 0 for the job's.
template <class Codec, size_t Columns, size_t Inputs>
[[gnu::flatten]] void multiply_streaming(const Multiplication& job) {
    using Source = typename Codec::Source;
    constexpr size_t kGroupColumns = Codec::kGroupColumns;
    const size_t blocks = (Columns != 0 ? Columns : job.columns) / Source::kColumns;
    // The file's rows are read side by side, but fetched ahead in the order of their addresses.
    const size_t ahead = kPrefetchBytes + (job.interleaved ? 0 : kLanes * job.row_bytes);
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
            SI_UNROLL
            for (size_t group = 0; group < Codec::kGroups; ++group) {
                prefetch_share<Codec>(reinterpret_cast<uintptr_t>(reader.place(block)) + ahead,
                                      group);
                Operand<Codec::kBits, kGroupColumns> weights;
                make_operand<Codec::kBits>(codec.group(group), weights);
                const size_t column = group * kGroupColumns % kQ8Block;
                Words dots[1][Inputs];
                dot_codes<Codec::kBits, kGroupColumns>(&weights, inputs, column, dots);
                SI_UNROLL
                for (size_t i = 0; i < Inputs; ++i) {
                    sums[i] =
                        add_group<kGroupColumns>(sums[i], dots[0][i], weights, *inputs[i], column);
                    if (column + kGroupColumns == kQ8Block) ++inputs[i];
                }
            }
        }
        SI_UNROLL
        for (size_t i = 0; i < Inputs; ++i) store(job.products + i * kTileRows + row, sums[i]);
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
        typename Codec::Source source;
        reader.read(block, source);
        const Codec codec(source);
        SI_UNROLL
        for (size_t group = 0; group < Codec::kGroups; ++group, operand += kPanelStrips) {
            make_operand<Codec::kBits>(codec.group(group), *operand);
        }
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
