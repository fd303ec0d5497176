// Y^T = W X^T for many vectors, on 16-bit matrix instructions. Tiles are widened in registers.
//
// A block takes 8 strips, two per warp, and up to 64 vectors: consecutive rows of a dense product,
// or half a tile of an expert's pairs. Vectors pass through shared memory, 256 columns at a time.
#pragma once

#include "gpu/kernels/formats.cuh"
#include "gpu/kernels/scaled_halves.cuh"

namespace sparkinfer::gpu {

// The vectors of one block.
struct VectorRun {
    const uint32_t* pairs;  // null for consecutive rows
    uint32_t slab, first, count;

    // Past the end it repeats the last vector, whose results are not stored twice.
    [[nodiscard]] SI_DEVICE_FN uint32_t at(uint32_t i) const {
        const uint32_t place = first + lesser(i, count - 1);
        return pairs != nullptr ? load_result(pairs + place) : place;
    }
};

SI_DEVICE_FN VectorRun dense_run(const WideMatmulArgs& args, uint32_t index, uint32_t size) {
    return {nullptr, 0, index * size, lesser(size, args.rows - index * size)};
}

SI_DEVICE_FN VectorRun vector_run(const WideMatmulArgs& args, uint32_t index, uint32_t size) {
    if (args.map.tile_count == nullptr) return dense_run(args, index, size);
    const uint32_t parts = kExpertTilePairs / size, skipped = index % parts * size;
    if (index / parts >= load_result(args.map.tile_count)) return {};
    const ExpertTile& tile = args.map.tiles[index / parts];
    const uint32_t count = load_result(&tile.count);
    return {args.map.pairs, load_result(&tile.expert), load_result(&tile.first) + skipped,
            lesser(size, count - lesser(count, skipped))};
}

SI_DEVICE_FN void store_product(const WideMatmulArgs& args, const VectorRun& run, uint32_t index,
                                uint32_t column, float value) {
    const uint32_t vector = run.at(index);
    if (column >= args.product.matrix.rows) return;
    if (args.product.bias != nullptr) value += args.product.bias_of(run.slab, column);
    if (args.gate.data != nullptr) {
        value = activate(args.activation, load_result(args.gate.at<float>(vector) + column), value);
    }
    if (args.residual.data != nullptr) {
        value += load_result(args.residual.at<float>(vector) + column);
    }
    if (args.output.kind == SI_VALUE_F16) {
        store_half(args.output, vector, column, value);
    } else {
        args.output.at<float>(vector)[column] = value;
    }
}

// Multiplies accumulators of 8 vectors each. Lane l has in scales[i] that of vector 32i + l.
template <uint32_t kGroups>
SI_DEVICE_FN void scale_sums(float (&sums)[kGroups][4], const float (&scales)[(kGroups + 3) / 4]) {
    SI_UNROLL
    for (uint32_t i = 0; i < 2 * kGroups; ++i) {
        const float scale = shuffle(scales[i / 8], i / 2 % 4 * 8 + lane_index() % 4 * 2 + i % 2);
        sums[i / 2][i % 2] *= scale;
        sums[i / 2][2 + i % 2] *= scale;
    }
}

// What multiplies the sums of the block's vector `index`. It lies in that vector's padding.
SI_DEVICE_FN float& staged_scale(uint32_t index) {
    return *shared_at<float>(index * kWideRowBytes + kTileColumns * 2);
}

// One accumulator: a strip by the 8 vectors from `first`.
template <class ScaleOf>
SI_DEVICE_FN void store_accumulator(const WideMatmulArgs& args, const VectorRun& run,
                                    uint32_t strip, uint32_t first, const float (&sums)[4],
                                    const ScaleOf& scale) {
    SI_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
        const uint32_t index = first + lane_index() % 4 * 2 + i % 2;
        if (index < run.count) {
            store_product(args, run, index, strip * kStripRows + lane_index() / 4 + i / 2 * 8,
                          sums[i] * scale(index));
        }
    }
}

// A warp's sums for two strips by the block's vectors.
class WarpSums {
public:
    // `vectors` points at the 64 columns that `weights` has.
    SI_DEVICE_FN void add(const uint32_t (&weights)[2][4][4], const uint8_t* vectors,
                          uint32_t count) {
        const uint32_t lane = lane_index();
        SI_UNROLL
        for (uint32_t group = 0; group < kWideVectors / 8; ++group) {
            if (group * 8 >= count) break;
            SI_UNROLL
            for (uint32_t block = 0; block < 2; ++block) {
                uint32_t inputs[4];
                load_matrices(inputs, vectors + (group * 8 + lane % 8) * kWideRowBytes +
                                          (block * kBlock + lane / 8 * 8) * 2);
                SI_UNROLL
                for (uint32_t i = 0; i < 4; ++i) {
                    mma_f16(sums_[i % 2][group], weights[i % 2][2 * block + i / 2],
                            inputs[i / 2 * 2], inputs[i / 2 * 2 + 1]);
                }
            }
        }
    }

    SI_DEVICE_FN void store(const WideMatmulArgs& args, const VectorRun& run,
                            uint32_t first_strip) const {
        SI_UNROLL
        for (uint32_t i = 0; i < 2 * kWideVectors / 8; ++i) {
            store_accumulator(args, run, first_strip + i % 2, i / 2 * 8, sums_[i % 2][i / 2],
                              [](uint32_t index) { return staged_scale(index); });
        }
    }

private:
    float sums_[2][kWideVectors / 8][4] = {};
};

template <class Format, class Sums>
SI_DEVICE_FN void multiply_columns(const Matrix& matrix, float half_factor,
                                   const uint8_t* const (&strips)[2], uint32_t first_column,
                                   const uint8_t* vectors, uint32_t count, Sums& sums) {
    const uint32_t lane = unhoisted(lane_index());
    SI_NO_UNROLL
    for (uint32_t local = 0; local < kTileColumns && first_column + local < matrix.columns;
         local += kPairColumns) {
        const uint32_t column = first_column + local;
        uint32_t weights[2][4][4];
        SI_UNROLL
        for (uint32_t i = 0; i < 2; ++i) {
            half_fragments<Format>(strips[i] + column / Format::kColumns * Format::kTileBytes,
                                   stored_codebook<Format>(), lane,
                                   column % Format::kColumns / kPairColumns, half_factor,
                                   weights[i]);
        }
        sums.add(weights, vectors + local * 2, count);
    }
}

template <class Sums>
SI_DEVICE_FN void run_wide_matmul(const WideMatmulArgs& args) {
    const Turn turn(args.header, args.follows);
    const Matrix& matrix = args.product.matrix;
    const VectorRun run = vector_run(args, block_index().y, kWideVectors);
    if (run.count == 0) return;
    const uint32_t lane = lane_index(),
                   first_strip = block_index().x * kWideStrips + 2 * warp_index();
    const uint8_t* const strips[2] = {
        matrix.strip(lesser(first_strip, matrix.strips - 1), run.slab),
        matrix.strip(lesser(first_strip + 1, matrix.strips - 1), run.slab)};

    const uint32_t my_input = run.at(lane * kWideWarps + warp_index()) / args.pairs_per_input;
    const auto buffer = [](uint32_t column) {
        return shared_memory() + column / kTileColumns % kCopyStages * kWideStageBytes;
    };
    const auto stage = [&](uint32_t column) {
        for (uint32_t i = warp_index(); i < round_up(run.count, 8); i += kWideWarps) {
            copy_16_async(buffer(column) + i * kWideRowBytes + lane * 16,
                          args.product.input.at(shuffle_bits(my_input, i / kWideWarps)) +
                              column * 2 + lane * 16);
        }
    };
    Sums sums;
    if (kCopyStages > 1) stage(0);
    if (const uint32_t index = lane * kWideWarps + warp_index(); index < kWideVectors) {
        staged_scale(index) = load_result(scale_of(args.product.input, my_input)) *
                              inverse_power_of_two(args.half_factor);
    }
    for (uint32_t column = 0; column < matrix.columns; column += kTileColumns) {
        if (kCopyStages == 1) {
            sync_block();
            stage(column);
        }
        wait_for_copies();
        sync_block();
        if (kCopyStages > 1 && column + kTileColumns < matrix.columns) stage(column + kTileColumns);
        with_format(matrix.type, [&]<class Format>(Format) {
            if constexpr (!std::is_same_v<Format, FormatF32>) {
                multiply_columns<Format>(matrix, args.half_factor, strips, column, buffer(column),
                                         run.count, sums);
            }
        });
    }
    sums.store(args, run, first_strip);
}

}  // namespace sparkinfer::gpu
