// The products around latent attention, in which each head has a matrix of its own:
//     absorbed = [key_up q, the rest of q]      output = (value_up attended) * sigmoid(gate)
//
// A block takes one head, 32 rows and 128 outputs, a strip per warp. A row's arithmetic is the same
// among any other rows, so these serve every width.
#pragma once

#include "gpu/kernels/activations.cuh"
#include "gpu/kernels/formats.cuh"

namespace sparkinfer::gpu {

// load_four(row, quad) gives four halves of an input; whole warps call store(row, column, value).
template <class LoadFour, class Store>
SI_DEVICE_FN void multiply_by_head(const LatentArgs& args, const Matrix& matrix, float half_factor,
                                   const LoadFour& load_four, const Store& store) {
    HeadProductShared& shared = *shared_at<HeadProductShared>(0);
    const uint32_t lane = lane_index(), warp = uniform_warp_index(),
                   first_row = block_index().y * kHeadProductRows,
                   rows = lesser(kHeadProductRows, args.rows - first_row);
    const uint8_t* strip =
        matrix.strip(block_index().z * kHeadProductWarps + warp, block_index().x);
    if (first_row == 0) prefetch_to_l2(strip, matrix.strip_bytes());
    wait_for_inputs(args.header);
    for (uint32_t row = warp; row < rows; row += kHeadProductWarps) {
        for (uint32_t quad = lane; quad < matrix.columns / 4; quad += kLanes) {
            element<uint2>(shared.inputs[row], quad) = load_four(first_row + row, quad);
        }
    }
    sync_block();

    float sums[kHeadProductRows / 8][4] = {};
    SI_NO_UNROLL
    for (uint32_t column = 0; column < matrix.columns; column += kPairColumns) {
        uint32_t weights[4][4] = {};
        widen_run(matrix, strip, column / kPairColumns, half_factor, weights);
        SI_UNROLL
        for (uint32_t i = 0; i < 2 * kHeadProductRows / 8; ++i) {
            const uint32_t group = i / 2, block = i % 2;
            if (group * 8 >= rows) break;
            uint32_t inputs[4];
            load_matrices(inputs, shared.inputs[lesser(group * 8 + lane % 8, rows - 1)] + column +
                                      block * kBlock + lane / 8 * 8);
            mma_f16(sums[group], weights[2 * block], inputs[0], inputs[1]);
            mma_f16(sums[group], weights[2 * block + 1], inputs[2], inputs[3]);
        }
    }
    SI_UNROLL
    for (uint32_t i = 0; i < kHeadProductRows / 2; ++i) {
        shared.outputs[i / 4 * 8 + lane % 4 * 2 + i % 2]
                      [warp * kStripRows + lane / 4 + i / 2 % 2 * 8] = sums[i / 4][i % 4];
    }
    sync_block();
    for (uint32_t i = thread_index(); i < rows * kHeadProductOutputs; i += block_threads()) {
        const uint32_t row = i / kHeadProductOutputs, column = i % kHeadProductOutputs;
        store(first_row + row, block_index().z * kHeadProductOutputs + column,
              shared.outputs[row][column] * inverse_power_of_two(half_factor));
    }
}

SI_KERNEL(absorb_queries, LatentArgs, (kHeadProductWarps * kLanes), 2) {
    let_next_kernel_start();
    const uint32_t head = block_index().x;
    const auto query = [&](uint32_t row) {
        return args.query.at<float>(row) + head * (args.key_up.columns + kSharedKeySize);
    };
    multiply_by_head(
        args, args.key_up, args.key_half_factor,
        [&](uint32_t row, uint32_t quad) {
            return pack_quad(load_result(reinterpret_cast<const float4*>(query(row)) + quad));
        },
        [&](uint32_t row, uint32_t column, float value) {
            auto* absorbed = args.absorbed.at<uint16_t>(row * args.heads + head);
            absorbed[column] = static_cast<uint16_t>(pack_checked_halves(value, 0));
            if (column >= kSharedKeySize) return;
            absorbed[kLatentSize + column] = static_cast<uint16_t>(
                pack_checked_halves(load_result(query(row) + args.key_up.columns + column), 0));
        });
}

SI_KERNEL(expand_values, LatentArgs, (kHeadProductWarps * kLanes), 2) {
    let_next_kernel_start();
    const uint32_t head = block_index().x;
    multiply_by_head(
        args, args.value_up, args.value_half_factor,
        [&](uint32_t row, uint32_t quad) {
            return load_result(args.absorbed.at<uint2>(row * args.heads + head) + quad);
        },
        [&](uint32_t row, uint32_t column, float value) {
            column += head * args.value_up.rows;
            if (args.gate.data != nullptr) {
                value *= sigmoid(load_result(args.gate.at<float>(row) + column));
            }
            store_by_lane(args.output, row, column, value);
        });
}

}  // namespace sparkinfer::gpu
