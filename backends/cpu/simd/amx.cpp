// A panel times 16 inputs at a time on AMX, with the arithmetic of strips.h and so the same bits.
//
// A group's codes already lie as a tile instruction's second operand wants them. Scales change with
// every group, so each group's 16 x 32 dots are stored and scaled by vector instructions, while the
// tiles work on the next group.
#include "cpu/simd/amx.h"

#include "cpu/simd/amx_instructions.h"

namespace sparkinfer::cpu::avx512 {
namespace {

constexpr size_t kInputs = 16;
static_assert(kPanelStrips == 2);
enum Tile { kFirstDots, kSecondDots, kFirstStrip, kSecondStrip, kInputCodes };

// The operand of ldtilecfg.
struct alignas(64) Configuration {
    uint8_t palette = 1, start_row = 0, reserved[14] = {};
    uint16_t row_bytes[16] = {};
    uint8_t rows[16] = {};

    void shape(Tile tile, size_t row_count, size_t bytes) {
        rows[tile] = static_cast<uint8_t>(row_count);
        row_bytes[tile] = static_cast<uint16_t>(bytes);
    }
};
static_assert(sizeof(Configuration) == 64);

using Dots = Words[kInputs][kPanelStrips];

template <size_t Columns>
SI_ALWAYS_INLINE void dot_group(const Group<Columns>* strips, const int8_t* codes, ptrdiff_t stride,
                                Dots& dots) {
    load_tile<kInputCodes>(codes, stride);
    load_tile<kFirstStrip>(strips[0].codes, sizeof(Words));
    load_tile<kSecondStrip>(strips[1].codes, sizeof(Words));
    zero_tile<kFirstDots>();
    zero_tile<kSecondDots>();
    multiply_tiles<kFirstDots, kInputCodes, kFirstStrip>();
    multiply_tiles<kSecondDots, kInputCodes, kSecondStrip>();
    store_tile<kFirstDots>(&dots[0][0], sizeof dots[0]);
    store_tile<kSecondDots>(&dots[0][1], sizeof dots[0]);
}

template <size_t Columns>
void multiply_inputs(const Multiplication& job, size_t first_input, ptrdiff_t stride,
                     size_t first_block, size_t blocks) {
    constexpr size_t kParts = kQ8Block / Columns;
    const auto* panel = reinterpret_cast<const Group<Columns>*>(job.scratch);
    const auto block_of = [&](size_t input, size_t group) -> const InputBlock& {
        return reinterpret_cast<const InputBlock*>(
            job.inputs[first_input + input])[first_block + group / kParts];
    };
    Dots dots[2];
    const auto start = [&](size_t group) {
        dot_group(panel + group * kPanelStrips, block_of(0, group).codes + group % kParts * Columns,
                  stride, dots[group % 2]);
    };
    start(0);
    for (size_t group = 0; group < blocks * kParts; ++group) {
        if (group + 1 < blocks * kParts) start(group + 1);
        float* sums = job.products + first_input * kTileRows;
        for (size_t input = 0; input < kInputs; ++input) {
            const InputBlock& block = block_of(input, group);
            SI_UNROLL
            for (size_t s = 0; s < kPanelStrips; ++s, sums += kLanes) {
                store(sums, add_group<Columns>(load(sums), dots[group % 2][input][s],
                                               panel[group * kPanelStrips + s], block,
                                               group % kParts * Columns));
            }
        }
    }
}

}  // namespace

MatrixUnit::MatrixUnit(const Multiplication& job, size_t group_columns)
    : job_(job), group_columns_(group_columns) {
    if (!job.use_amx || job.input_count < kInputs) return;
    stride_ = job.inputs[1] - job.inputs[0];
    size_t even = 2;
    while (even < job.input_count && job.inputs[even] - job.inputs[even - 1] == stride_) ++even;
    inputs_ = even / kInputs * kInputs;
    if (inputs_ == 0) return;
    Configuration configuration;
    configuration.shape(kFirstDots, kInputs, sizeof(Words));
    configuration.shape(kSecondDots, kInputs, sizeof(Words));
    configuration.shape(kFirstStrip, group_columns / 4, sizeof(Words));
    configuration.shape(kSecondStrip, group_columns / 4, sizeof(Words));
    configuration.shape(kInputCodes, kInputs, group_columns);
    configure_tiles(&configuration);
}

// A thread that keeps its tiles has them saved at every switch, and its core sleeps less deeply.
MatrixUnit::~MatrixUnit() {
    if (inputs_ != 0) release_tiles();
}

void MatrixUnit::multiply_panel(size_t first_block, size_t blocks) const {
    for (size_t input = 0; input < inputs_; input += kInputs) {
        if (group_columns_ == kQ8Block) {
            multiply_inputs<kQ8Block>(job_, input, stride_, first_block, blocks);
        } else {
            multiply_inputs<kQ8Block / 2>(job_, input, stride_, first_block, blocks);
        }
    }
}

}  // namespace sparkinfer::cpu::avx512
