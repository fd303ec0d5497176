// A panel times 16 inputs at a time on AMX, with the arithmetic of strips.h and so the same bits.
//
// A group's codes already lie as a tile instruction's second operand wants them. Scales change with
// every group, so each group's 16 x 16 dots are stored, and scaled by vector instructions into sums
// that stay in registers for a strip. Tiles are not renamed and are slow to store, so products run
// several groups ahead of their scaling, and take turns in the tiles.
#include "cpu/simd/amx.h"

#include "cpu/simd/amx_instructions.h"

namespace sparkinfer::cpu::avx512 {
namespace {

constexpr size_t kInputs = 16;
// The first tile of each use: four for dots, and two for each operand.
constexpr int kDotTiles = 0, kStripTiles = 4, kInputTiles = 6, kTiles = 8;
// In groups: from the start of a product to its store, and to its scaling.
constexpr size_t kStoreLag = 1, kScalingLag = 3;

// The operand of ldtilecfg.
struct alignas(64) Configuration {
    uint8_t palette = 1, start_row = 0, reserved[14] = {};
    uint16_t row_bytes[16] = {};
    uint8_t rows[16] = {};

    void shape(int tile, size_t row_count, size_t bytes) {
        rows[tile] = static_cast<uint8_t>(row_count);
        row_bytes[tile] = static_cast<uint16_t>(bytes);
    }
};
static_assert(sizeof(Configuration) == 64);

using Dots = Words[kInputs];

// The dots of a panel: by tile of inputs, then by strip, then by group.
template <size_t Columns>
class DotStream {
public:
    static constexpr size_t kParts = kQ8Block / Columns;

    DotStream(const Group<Columns>* panel, size_t groups, const InputBlock* first_input,
              size_t inputs, ptrdiff_t stride)
        : panel_(panel),
          groups_(groups),
          count_(inputs / kInputs * kPanelStrips * groups),
          inputs_(reinterpret_cast<const std::byte*>(first_input)),
          stride_(stride) {
        while (begun_ < kScalingLag) advance();
    }

    SI_ALWAYS_INLINE const Dots& next() {
        advance();
        return stored_[(begun_ - 1 - kScalingLag) % kStored];
    }

private:
    static constexpr size_t kStored = 4;
    static_assert(kStored > kScalingLag - kStoreLag);

    template <size_t Turn>
    SI_ALWAYS_INLINE void take_turn() {
        if (begun_ < count_) {
            const auto* blocks = reinterpret_cast<const InputBlock*>(inputs_);
            load_tile<kInputTiles + Turn % 2>(
                blocks[group_ / kParts].codes + group_ % kParts * Columns, stride_);
            load_tile<kStripTiles + Turn % 2>(panel_[group_ * kPanelStrips + strip_].codes,
                                              sizeof(Words));
            zero_tile<kDotTiles + Turn>();
            multiply_tiles<kDotTiles + Turn, kInputTiles + Turn % 2, kStripTiles + Turn % 2>();
        }
        if (const size_t done = begun_ - kStoreLag; done < count_) {
            store_tile<kDotTiles + (Turn - kStoreLag) % 4>(stored_[done % kStored], sizeof(Words));
        }
    }

    SI_ALWAYS_INLINE void advance() {
        switch (begun_ % 4) {
            case 0: take_turn<0>(); break;
            case 1: take_turn<1>(); break;
            case 2: take_turn<2>(); break;
            default: take_turn<3>();
        }
        if (++begun_ >= count_ || ++group_ < groups_) return;
        group_ = 0;
        if (++strip_ < kPanelStrips) return;
        strip_ = 0;
        inputs_ += kInputs * stride_;
    }

    Dots stored_[kStored];
    const Group<Columns>* panel_;
    size_t groups_, count_;
    const std::byte* inputs_;
    ptrdiff_t stride_;
    size_t begun_ = 0, group_ = 0, strip_ = 0;
};

template <size_t Columns>
void multiply_inputs(const Multiplication& job, size_t inputs, ptrdiff_t stride, size_t first_block,
                     size_t blocks) {
    constexpr size_t kParts = DotStream<Columns>::kParts;
    const auto* panel = reinterpret_cast<const Group<Columns>*>(job.scratch);
    const auto blocks_of = [&](size_t input) {
        return reinterpret_cast<const InputBlock*>(job.inputs[input]) + first_block;
    };
    DotStream<Columns> stream(panel, blocks * kParts, blocks_of(0), inputs, stride);
    for (size_t first = 0; first < inputs; first += kInputs) {
        for (size_t strip = 0; strip < kPanelStrips; ++strip) {
            float* products = job.products + first * kTileRows + strip * kLanes;
            Floats sums[kInputs];
            SI_UNROLL
            for (size_t i = 0; i < kInputs; ++i) sums[i] = load(products + i * kTileRows);
            for (size_t group = 0; group < blocks * kParts; ++group) {
                // Each step requests one input of the next tile.
                const size_t later = first + kInputs + group * kPanelStrips + strip;
                if (later < inputs && group < kInputs / kPanelStrips) {
                    prefetch<kPanelColumns / kQ8Block * sizeof(InputBlock)>(
                        job.inputs[later], first_block * sizeof(InputBlock));
                }
                const Dots& dots = stream.next();
                const Group<Columns>& weights = panel[group * kPanelStrips + strip];
                const auto* block =
                    reinterpret_cast<const std::byte*>(blocks_of(first) + group / kParts);
                SI_UNROLL
                for (size_t i = 0; i < kInputs; ++i) {
                    sums[i] =
                        add_group<Columns>(sums[i], dots[i], weights,
                                           *reinterpret_cast<const InputBlock*>(block + i * stride),
                                           group % kParts * Columns);
                }
            }
            SI_UNROLL
            for (size_t i = 0; i < kInputs; ++i) store(products + i * kTileRows, sums[i]);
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
    for (int tile = 0; tile < kTiles; ++tile) {
        const bool is_strip = tile >= kStripTiles && tile < kInputTiles;
        configuration.shape(tile, is_strip ? group_columns / 4 : kInputs,
                            tile < kInputTiles ? sizeof(Words) : group_columns);
    }
    configure_tiles(&configuration);
}

// A thread that keeps its tiles has them saved at every switch, and its core sleeps less deeply.
MatrixUnit::~MatrixUnit() {
    if (inputs_ != 0) release_tiles();
}

void MatrixUnit::multiply_panel(size_t first_block, size_t blocks) const {
    if (inputs_ == 0) return;
    if (group_columns_ == kQ8Block) {
        multiply_inputs<kQ8Block>(job_, inputs_, stride_, first_block, blocks);
    } else {
        multiply_inputs<kQ8Block / 2>(job_, inputs_, stride_, first_block, blocks);
    }
}

}  // namespace sparkinfer::cpu::avx512
