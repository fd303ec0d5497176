// One row's routed experts, from MXFP4 weights and MXFP8 activations:
//     hidden[slot] = act(gate mx(x), up mx(x))
//     output = sum of weight * (down mx(hidden[slot]))
//
// The products are exact, on 8-bit matrix instructions: see PreparedTile.
//
// Every block routes for itself. In the first kernel it takes whole blocks of one slot's hidden
// values, and deals the columns to its warps, which round their share of x while the weights are on
// their way. In the second it takes a few strips of every slot, a warp each, and adds them in slot
// order. That kernel requests its weights while the first still runs.
#pragma once

#include "common/mxfp8.h"
#include "gpu/kernels/activations.cuh"
#include "gpu/kernels/narrow_sums.cuh"
#include "gpu/kernels/routing.cuh"

namespace sparkinfer::gpu {

// From each lane's share of rows g and g + 8, lanes with t < 2 get row g + 8t.
SI_DEVICE_FN float add_shares(float2 share) {
    const bool bottom = lane_index() % 2 != 0;
    const float sum = (bottom ? share.y : share.x) + shuffle_xor(bottom ? share.x : share.y, 1);
    return sum + shuffle_xor(sum, 2);
}

// The three signed bytes of a value's E4M3 code times 512.
SI_DEVICE_FN uint32_t mxfp8_digits(float value, uint32_t exponent) {
    value = value * mxfp8::inverse_scale(exponent) * 512;
    const float rounder = fmaxf(bits_float(float_bits(value) & 0x7f800000), 8) * 0x1.8p20F;
    const float rounded = (value + rounder) - rounder;
    return (float_bits(rounded + kRounder) - float_bits(kRounder) + 0x8080) ^ 0x8080;
}

// Weights' codes are doubled too. What is not finite must reach the results.
SI_DEVICE_FN float mxfp8_unit(float largest, uint32_t exponent) {
    return largest < INFINITY ? mxfp8::scale(exponent) / 1024 : NAN;
}

// A warp stores one block of activations, a value to a lane.
SI_DEVICE_FN void store_activations(PreparedTile& tile, uint32_t block, float value) {
    const float largest = bits_float(warp_max_unsigned(magnitude_bits(value)));
    const uint32_t exponent = mxfp8::activation_exponent(largest),
                   digits = mxfp8_digits(value, exponent), k = lane_index();
    SI_UNROLL
    for (uint32_t i = 0; i < 3; ++i) {
        tile.bytes[(block % 2 * 4 + i) * 4 + k / 2 % 4][block / 2]
                  [k / 16 * 4 + k % 2 * 2 + k / 8 % 2] = static_cast<uint8_t>(digits >> (8 * i));
    }
    if (k == 0) tile.units[block % 2][block / 2] = mxfp8_unit(largest, exponent);
}

// Twice the magnitudes of E2M1, and its sign bits. A shuffle hides that they are constants, or the
// compiler would load them anew for every use.
struct E2m1Words {
    uint32_t low_levels = shuffle_bits(0x03020100 + lane_index(), lane_index()) - lane_index(),
             signs = low_levels + (0x88888888 - 0x03020100);
    static constexpr uint32_t kHighLevels = 0x0c080604;
};

// A lane's share of a PreparedTile.
struct PreparedInput {
    uint32_t words[kTilePairs][2];
    float units[kTilePairs];

    static SI_DEVICE_FN PreparedInput load(const PreparedTile& tile) {
        const auto* bytes = reinterpret_cast<const uint4*>(tile.bytes[lane_index()]);
        const uint4 low = load_result(bytes), high = load_result(bytes + 1);
        const float4 four =
            load_result(reinterpret_cast<const float4*>(tile.units[lane_index() / 2 % 2]));
        return {{{low.x, low.y}, {low.z, low.w}, {high.x, high.y}, {high.z, high.w}},
                {four.x, four.y, four.z, four.w}};
    }

    // From the experts' input, of which lane l has octet l.
    static SI_DEVICE_FN PreparedInput of(const Octet& octet) {
        const float2(&pairs)[4] = octet.pairs;
        const float values[8] = {pairs[0].x, pairs[1].x, pairs[0].y, pairs[1].y,
                                 pairs[2].x, pairs[3].x, pairs[2].y, pairs[3].y};
        const float largest = bits_float(quad_magnitude_bits(values));
        const uint32_t exponent = mxfp8::input_exponent(largest), g = lane_index() / 4,
                       t = lane_index() % 4, selector = 0x40 + 0x11 * (g % 4);
        uint32_t digits[8];
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) digits[i] = mxfp8_digits(values[i], exponent);
        PreparedInput result;
        SI_UNROLL
        for (uint32_t pair = 0; pair < kTilePairs; ++pair) {
            const auto two = [&](uint32_t i) {
                const uint32_t holder = 8 * pair + g / 4 * 4 + t;
                const uint32_t first = shuffle_bits(digits[i], holder);
                return select_bytes(first, shuffle_bits(digits[i + 1], holder), selector);
            };
            SI_UNROLL
            for (uint32_t i = 0; i < 2; ++i) {
                const uint32_t low = two(4 * i);
                result.words[pair][i] = pick_bytes(low, two(4 * i + 2), 0x5410);
            }
            result.units[pair] = shuffle(mxfp8_unit(largest, exponent), 8 * pair + t / 2 * 4);
        }
        return result;
    }

    // This lane's share of rows g and g + 8 of a tile's first pairs. A code with its sign bit set
    // selects nothing from the table, so the positive and the negative weights are summed apart.
    template <uint32_t kPairs>
    SI_DEVICE_FN float2 dot(const E2m1Words& e2m1, const uint8_t* tile,
                            const uint8_t* scales) const {
        const uint32_t lane = lane_index(), t = lane % 4;
        const int32_t second_place = t % 2 != 0 ? 0 : 256;
        const uint4 four = element<uint4>(scales, lane / 4);
        const uint32_t exponents[kTilePairs] = {four.x, four.y, four.z, four.w};
        float rows[2] = {};
        SI_UNROLL
        for (uint32_t pair = 0; pair < kPairs; ++pair) {
            const uint4 packed = FormatMXFP4::Codes::nibbles(tile, lane, pair);
            const uint32_t nibbles[2][2] = {{packed.x, packed.y}, {packed.z, packed.w}};
            int32_t sums[2][4] = {};
            SI_UNROLL
            for (uint32_t i = 0; i < 4; ++i) {
                const uint32_t block = i / 2, negative = i % 2;
                uint32_t levels[4];
                SI_UNROLL
                for (uint32_t j = 0; j < 4; ++j) {
                    const uint32_t codes = nibbles[block][j / 2] ^ negative * e2m1.signs;
                    levels[j] = select_bytes(e2m1.low_levels, E2m1Words::kHighLevels,
                                             codes >> (j % 2 * 16));
                }
                const bool mine = lane / 16 == block;
                mma_int8<true>(sums[negative], levels, mine ? words[pair][0] : 0,
                               mine ? words[pair][1] : 0);
            }
            SI_UNROLL
            for (uint32_t half = 0; half < 2; ++half) {
                const auto of_column = [&](uint32_t i) {
                    return sums[0][2 * half + i] - sums[1][2 * half + i];
                };
                const uint32_t exponent =
                    select_bytes(exponents[pair], 0, 0x4440 + 2 * half + t / 2);
                const float scale = fmaxf(bits_float(exponent << 23), 0x1p-127F);
                rows[half] =
                    fmaf(static_cast<float>(of_column(0) + second_place * of_column(1)) * scale,
                         units[pair], rows[half]);
            }
        }
        const float place = t % 2 != 0 ? 65536 : 1;
        return {rows[0] * place, rows[1] * place};
    }
};

// A warp's tiles: every kStep-th column of them from `first`, each for `count` strips, which
// strip_at(index) gives. The sums for strip s end in the warp's partials[s]. With kHalves, the last
// column may be half a tile, whose padding is not read.
template <uint32_t kStep, bool kHalves, class StripAt>
class PreparedStream {
public:
    SI_DEVICE_FN PreparedStream(const PreparedArgs& args, const Matrix& matrix, uint32_t first,
                                uint32_t count, const StripAt& strip_at)
        : shared_(*shared_at<PreparedShared>(0)),
          strip_at_(strip_at),
          first_(first),
          end_(matrix.strip_tiles),
          whole_(matrix.columns / kTileColumns),
          count_(count),
          depth_(args.depth),
          next_column_(first) {
        SI_NO_UNROLL
        for (uint32_t slot = 0; slot < depth_; ++slot) request(slot);
        if (!is_half(end_ - 1) || first >= end_) return;
        prefetch_to_l2(tile_at(count - 1, whole_), kCodeBytes / 2);
        if (const uint32_t strip = lane_index() / 8, piece = lane_index() % 8; strip < count) {
            copy_16_async(half_scales(strip) + 16 * piece,
                          tile_at(strip, whole_) + kCodeBytes + 16 * piece);
        }
        wait_for_copies();
        sync_warp();
    }

    template <class InputAt>
    SI_DEVICE_FN void multiply(const InputAt& input_at) {
        const uint32_t lane = lane_index();
        uint32_t slot = 0, parity = 0;
        SI_NO_UNROLL
        for (uint32_t column = first_; column < end_; column += kStep) {
            const PreparedInput input = input_at(column);
            SI_NO_UNROLL
            for (uint32_t strip = 0; strip < count_; ++strip) {
                wait_for_fetch(shared_.barriers[warp_] + slot, parity);
                const uint8_t* tile = ring(slot);
                const float sum =
                    add_shares(is_half(column) ? input.dot<2>(e2m1_, tile, half_scales(strip))
                                               : input.dot<4>(e2m1_, tile, tile + kCodeBytes));
                float& partial = shared_.partials[warp_][strip][lane / 4 + lane % 2 * 8];
                if (lane % 4 < 2) partial = (column == first_ ? 0 : partial) + sum;
                sync_warp();
                request(slot);
                if (++slot == depth_) {
                    slot = 0;
                    parity ^= 1;
                }
            }
        }
    }

private:
    static constexpr uint32_t kTileBytes = FormatMXFP4::kTileBytes,
                              kCodeBytes = FormatMXFP4::Codes::kBytes;

    [[nodiscard]] SI_DEVICE_FN bool is_half(uint32_t column) const {
        return kHalves && column == whole_;
    }
    [[nodiscard]] SI_DEVICE_FN const uint8_t* tile_at(uint32_t strip, uint32_t column) const {
        return strip_at_(strip) + column * kTileBytes;
    }
    [[nodiscard]] SI_DEVICE_FN uint8_t* ring(uint32_t slot) const {
        return shared_memory() + sizeof(PreparedShared) + (warp_ * depth_ + slot) * kTileBytes;
    }
    [[nodiscard]] SI_DEVICE_FN uint8_t* half_scales(uint32_t strip) const {
        return reinterpret_cast<uint8_t*>(shared_.partials[warp_][kMostDownStrips + 2 * strip]);
    }

    SI_DEVICE_FN void request(uint32_t slot) {
        if (next_column_ >= end_) return;
        fetch<true>(shared_.barriers[warp_] + slot, ring(slot), tile_at(next_strip_, next_column_),
                    is_half(next_column_) ? kCodeBytes / 2 : kTileBytes);
        if (++next_strip_ < count_) return;
        next_strip_ = 0;
        next_column_ += kStep;
    }

    PreparedShared& shared_;
    const StripAt& strip_at_;
    const uint32_t first_, end_, whole_, count_, depth_, warp_ = uniform_warp_index();
    const E2m1Words e2m1_;
    uint32_t next_column_, next_strip_ = 0;
};

SI_DEVICE_FN PreparedShared& open_prepared_block() {
    PreparedShared& shared = *shared_at<PreparedShared>(0);
    if (lane_index() < kPreparedDepth) init_fetch(shared.barriers[warp_index()] + lane_index());
    return shared;
}

// Fills shared.routes, and frees the rings' room.
template <bool kWeighs>
SI_DEVICE_FN void prepare_routes(const PreparedArgs& args, PreparedShared& shared) {
    RoutingShared& routing = *shared_at<RoutingShared>(sizeof(PreparedShared));
    choose_experts<kNarrowThreads>(args.routing, args.row, routing);
    if (warp_index() == 0) {
        if (kWeighs) weigh_routes(args.routing, args.row, routing);
        if (lane_index() < kMaxSlots) shared.routes[lane_index()] = routing.routes[lane_index()];
    }
    order_before_fetch();
    sync_block();
}

SI_KERNEL(prepared_expert_up, PreparedArgs, kNarrowThreads, 2) {
    PreparedShared& shared = open_prepared_block();
    const uint32_t warp = uniform_warp_index(), slot = block_index().x / args.slot_blocks,
                   first_strip = block_index().x % args.slot_blocks * args.block_strips,
                   strips = lesser(args.block_strips, args.gate.strips - first_strip);
    if (warp == 0) prefetch_bias(args.routing);
    wait_for_inputs(args.header);
    if (slot >= args.routing.routes.width) return keep_place(5000);

    const float* input = args.input.at<float>(args.row);
    const Octet octet = load_octet(input, args.input.width, thread_index());
    prepare_routes<false>(args, shared);
    const uint32_t expert = shuffle_bits(shared.routes[slot].expert, 0);
    const uint8_t *gate = args.gate.strip(first_strip, expert),
                  *up = args.up.strip(first_strip, expert);
    const auto strip_at = [&](uint32_t index) {
        return (index % 2 != 0 ? up : gate) + index / 2 * args.gate.strip_bytes();
    };
    PreparedStream<kNarrowWarps, false, decltype(strip_at)> stream(args, args.gate, warp,
                                                                   2 * strips, strip_at);
    let_next_kernel_start();
    stream.multiply([&](uint32_t column) {
        return PreparedInput::of(
            column == warp ? octet
                           : load_octet(input, args.input.width, column * kLanes + lane_index()));
    });
    sync_block();

    const uint32_t strip = thread_index() / kStripRows, local = thread_index() % kStripRows;
    if (strip >= strips) return;
    float sums[2] = {};
    SI_UNROLL
    for (uint32_t i = 0; i < 2 * kNarrowWarps; ++i) {
        if (i / 2 < args.gate.strip_tiles)
            sums[i % 2] += shared.partials[i / 2][2 * strip + i % 2][local];
    }
    const uint32_t block = first_strip / 2 + warp;
    store_activations(args.hidden[slot * args.down.strip_tiles + block / 8], block % 8,
                      activate(args.activation, sums[0], sums[1]));
}

SI_KERNEL(prepared_expert_down, PreparedArgs, kNarrowThreads, 2) {
    let_next_kernel_start();
    const uint32_t slot = uniform_warp_index(), slots = args.routing.routes.width,
                   first_strip = block_index().x * args.block_strips;
    if (first_strip >= args.down.strips) return wait_for_inputs(args.header);
    const uint32_t strips = lesser(args.block_strips, args.down.strips - first_strip);
    PreparedShared& shared = open_prepared_block();
    prepare_routes<true>(args, shared);
    const uint8_t* down = args.down.strip(
        first_strip, shuffle_bits(shared.routes[lesser(slot, slots - 1)].expert, 0));
    const auto strip_at = [&](uint32_t index) { return down + index * args.down.strip_bytes(); };
    PreparedStream<1, true, decltype(strip_at)> stream(
        args, args.down, slot < slots ? 0 : args.down.strip_tiles, strips, strip_at);
    const PreparedTile* hidden = args.hidden + lesser(slot, slots - 1) * args.down.strip_tiles;
    wait_for_inputs(args.header);
    stream.multiply([&](uint32_t column) { return PreparedInput::load(hidden[column]); });
    sync_block();

    const uint32_t strip = thread_index() / kStripRows,
                   column = first_strip * kStripRows + thread_index();
    if (strip >= strips || column >= args.down.rows) return;
    float sum = 0;
    SI_UNROLL
    for (uint32_t i = 0; i < kMaxSlots; ++i) {
        if (i < slots)
            sum = fmaf(shared.routes[i].weight,
                       shared.partials[i][strip][thread_index() % kStripRows], sum);
    }
    args.output.at<float>(args.row)[column] = sum;
}

}  // namespace sparkinfer::gpu
