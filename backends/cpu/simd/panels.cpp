// Quantised weights times several inputs, with the arithmetic of strips.h.
//
// For each panel, tiles of strips by inputs keep their integer sums in registers through a group,
// so that a loaded weight serves four inputs and a loaded input two strips. The float sums change
// only once a group, and stay in the products. Meanwhile the next task's weights are requested.
#include "cpu/simd/panels.h"

#include "cpu/simd/simd_kernels.h"
#ifdef SI_SET_AVX512
#include "cpu/simd/amx.h"
#endif

namespace sparkinfer::cpu::SI_SIMD {
namespace {

constexpr size_t kTileInputs = 4;
template <int Bits>
constexpr size_t kTileStrips = 2 / kPlanes<Bits>;

// Requests memory in equal parts, since a burst would stall the arithmetic behind it.
class Readahead {
public:
    Readahead(const std::byte* data, size_t first, size_t bytes, size_t parts)
        : data_(data), next_(first), end_(first), part_bytes_((bytes + parts - 1) / parts) {}

    void request_part() {
        for (end_ += part_bytes_; next_ < end_; next_ += kCacheLine) prefetch<1>(data_, next_);
    }

private:
    const std::byte* data_;
    size_t next_, end_, part_bytes_;
};

// The panel's place in the job.
struct Stretch {
    size_t first_block, blocks, strips;
};

template <int Bits, size_t Columns, size_t Inputs>
[[gnu::flatten, gnu::noinline]] void multiply_tile(const Multiplication& job,
                                                   const Stretch& stretch, size_t first_strip,
                                                   size_t first_input) {
    constexpr size_t kStrips = kTileStrips<Bits>;
    const auto* weights =
        reinterpret_cast<const Operand<Bits, Columns>*>(job.scratch) + first_strip;
    float* products = job.products + first_input * kTileRows + first_strip * kLanes;
    const InputBlock* inputs[Inputs];
    SI_UNROLL
    for (size_t i = 0; i < Inputs; ++i) {
        inputs[i] =
            reinterpret_cast<const InputBlock*>(job.inputs[first_input + i]) + stretch.first_block;
    }
    for (size_t left = stretch.blocks; left != 0; --left) {
        SI_UNROLL
        for (size_t column = 0; column < kQ8Block; column += Columns, weights += kPanelStrips) {
            Words dots[kStrips][Inputs];
            const auto word = [&](size_t s, size_t plane, size_t j) {
                return weights[s].codes[plane * Columns / 4 + j];
            };
            dot_codes<Bits, Columns>(word, inputs, column, dots);
            Scales scales[kStrips];
            SI_UNROLL
            for (size_t s = 0; s < kStrips; ++s) scales[s] = {weights[s].scale, weights[s].offset};
            SI_UNROLL
            for (size_t i = 0; i < Inputs; ++i) {
                float* sums = products + i * kTileRows;
                Floats added[kStrips];
                SI_UNROLL
                for (size_t s = 0; s < kStrips; ++s) {
                    added[s] = add_group<Columns>(load(sums + s * kLanes), dots[s][i], scales[s],
                                                  *inputs[i], column);
                }
                SI_UNROLL
                for (size_t s = 0; s < kStrips; ++s) store(sums + s * kLanes, added[s]);
            }
        }
        SI_UNROLL
        for (const InputBlock*& input : inputs) ++input;
    }
}

template <int Bits, size_t Columns>
void multiply_panel(const Multiplication& job, const Stretch& stretch, size_t first_input,
                    Readahead& readahead) {
    constexpr size_t kInputBytes = kPanelColumns / kQ8Block * sizeof(InputBlock);
    const auto tiles = [&]<size_t Inputs>(size_t input) {
        for (size_t i = input + Inputs; i < smaller(input + 2 * Inputs, job.input_count); ++i) {
            prefetch<kInputBytes>(job.inputs[i], stretch.first_block * sizeof(InputBlock));
        }
        for (size_t strip = 0; strip < stretch.strips; strip += kTileStrips<Bits>) {
            readahead.request_part();
            multiply_tile<Bits, Columns, Inputs>(job, stretch, strip, input);
        }
    };
    cover<kTileInputs>(job.input_count, tiles, first_input);
}

template <int Bits, size_t Columns>
void multiply(const Multiplication& job, const PanelFormat& format) {
    constexpr size_t kRowsPerTile = kTileStrips<Bits> * kLanes;
    const size_t row_tiles = (job.rows + kRowsPerTile - 1) / kRowsPerTile;
    const size_t strips = row_tiles * kTileStrips<Bits>;
#ifdef SI_SET_AVX512
    const MatrixUnit unit(job, Columns);
    const size_t first_input = unit.inputs();
#else
    const size_t first_input = 0;
#endif
    const size_t input_tiles = (job.input_count - first_input + kTileInputs - 1) / kTileInputs;
    const size_t panels = (job.columns + kPanelColumns - 1) / kPanelColumns;
    const size_t bytes = job.rows * job.row_bytes;
    Readahead readahead(job.weights, bytes, bytes, panels * (strips + row_tiles * input_tiles));

    std::memset(job.products, 0, job.input_count * kTileRows * sizeof(float));
    for (size_t first = 0; first < job.columns; first += kPanelColumns) {
        const size_t count = smaller(kPanelColumns, job.columns - first);
        for (size_t strip = 0; strip < strips; ++strip) {
            readahead.request_part();
            format.fill(job, strip, first, count);
        }
        const Stretch stretch{first / kQ8Block, count / kQ8Block, strips};
#ifdef SI_SET_AVX512
        unit.multiply_panel(stretch.first_block, stretch.blocks);
#endif
        multiply_panel<Bits, Columns>(job, stretch, first_input, readahead);
    }
}

template <int Bits>
void multiply_with_bits(const Multiplication& job, const PanelFormat& format) {
    if constexpr (Bits < 8) {
        if (format.bits > Bits) return multiply_with_bits<operand_bits(Bits + 1)>(job, format);
    }
    if (format.group_columns == kQ8Block) return multiply<Bits, kQ8Block>(job, format);
    multiply<Bits, kQ8Block / 2>(job, format);
}

}  // namespace

void multiply_by_panels(const Multiplication& job, const PanelFormat& format) {
    multiply_with_bits<operand_bits(1)>(job, format);
}

size_t multiply_scratch_bytes(uint32_t /*columns*/) {
    return kPanelBytes;
}

}  // namespace sparkinfer::cpu::SI_SIMD
