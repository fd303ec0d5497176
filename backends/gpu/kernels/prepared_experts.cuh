// One row's routed experts, from MXFP4 weights and MXFP8 activations:
//     hidden[slot] = act(gate mx(x), up mx(x))      output = sum of weight * (down
//     mx(hidden[slot]))
//
// The products are exact. An E4M3 value times 512 is an integer of three signed bytes, so an 8-bit
// matrix instruction takes a block with each byte in a column of its own.
//
// Every block routes for itself. In the first kernel it takes a few strips of one slot, and deals
// the columns to its warps, which round their share of x while the weights are on their way. In the
// second it takes a few strips of every slot, a warp each, and adds them in slot order. That kernel
// requests its weights while the first still runs.
#pragma once

#include "common/mxfp8.h"
#include "gpu/kernels/activations.cuh"
#include "gpu/kernels/formats.cuh"
#include "gpu/kernels/routing.cuh"
#include "gpu/prepared_args.h"

namespace sparkinfer::gpu {

// 256 values in MXFP8, as operands. For a pair of blocks, column g has byte g % 4 of block g / 4.
class PreparedInput {
public:
    // Lane l has octet l.
    template <bool kActivation>
    SI_DEVICE_FN void set(const Octet& octet) {
        const float2(&pairs)[4] = octet.pairs;
        const float values[8] = {pairs[0].x, pairs[1].x, pairs[0].y, pairs[1].y,
                                 pairs[2].x, pairs[3].x, pairs[2].y, pairs[3].y};
        const float largest = bits_float(quad_magnitude_bits(values));
        const uint32_t exponent =
            kActivation ? mxfp8::activation_exponent(largest) : mxfp8::input_exponent(largest);
        uint32_t digits[8];
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            digits[i] = rounded_digits(values[i] * mxfp8::inverse_scale(exponent) * 512);
        }
        // Codes are doubled, and what is not finite must reach the results.
        const float unit = largest < INFINITY ? mxfp8::scale(exponent) / 1024 : NAN;
        const uint32_t g = lane_index() / 4, t = lane_index() % 4, selector = 0x40 + 0x11 * (g % 4);
        SI_UNROLL
        for (uint32_t pair = 0; pair < kTilePairs; ++pair) {
            const auto two = [&](uint32_t i) {
                const uint32_t holder = 8 * pair + g / 4 * 4 + t;
                const uint32_t first = shuffle_bits(digits[i], holder);
                return pick_bytes(first, shuffle_bits(digits[i + 1], holder), selector);
            };
            SI_UNROLL
            for (uint32_t i = 0; i < 2; ++i) {
                const uint32_t low = two(4 * i);
                words_[pair][i] = pick_bytes(low, two(4 * i + 2), 0x5410);
            }
            factors_[pair] = shuffle(unit, 8 * pair + t / 2 * 4) * (t % 2 != 0 ? 65536.0F : 1);
        }
    }

    // This lane's share of rows g and g + 8 of a tile's first pairs.
    SI_DEVICE_FN float2 dot(const uint8_t* tile, const uint8_t* scales, uint32_t pairs) const {
        const uint32_t lane = lane_index(), t = lane % 4;
        const int32_t second_place = t % 2 != 0 ? 0 : 256;
        uint32_t exponents[kTilePairs];
        SI_UNROLL
        for (uint32_t pair = 0; pair < kTilePairs; ++pair) {
            exponents[pair] = FormatMXFP4::scale_bytes(scales, lane / 4, pair);
        }
        float rows[2] = {};
        SI_UNROLL
        for (uint32_t pair = 0; pair < kTilePairs; ++pair) {
            if (pair >= pairs) break;
            PairCodes codes;
            FormatMXFP4::Codes::load(tile, lane, pair, codes);
            int32_t sums[4] = {};
            SI_UNROLL
            for (uint32_t block = 0; block < 2; ++block) {
                const bool mine = lane / 16 == block;
                mma_int8<true>(sums, codes[block], mine ? words_[pair][0] : 0,
                               mine ? words_[pair][1] : 0);
            }
            SI_UNROLL
            for (uint32_t half = 0; half < 2; ++half) {
                const float scale =
                    mxfp8::scale(pick_bytes(exponents[pair], 0, 0x4440 + 2 * half + t / 2));
                const int32_t sum = sums[2 * half] + second_place * sums[2 * half + 1];
                rows[half] = fmaf(static_cast<float>(sum) * scale, factors_[pair], rows[half]);
            }
        }
        return {rows[0], rows[1]};
    }

private:
    // Rounds to four significant bits and to an integer, and gives it in signed digits of base 256.
    static SI_DEVICE_FN uint32_t rounded_digits(float value) {
        const float rounder = fmaxf(bits_float(float_bits(value) & 0x7f800000), 8) * 0x1.8p20F;
        const float rounded = (value + rounder) - rounder;
        return (float_bits(rounded + kRounder) - float_bits(kRounder) + 0x8080) ^ 0x8080;
    }

    uint32_t words_[kTilePairs][2];
    float factors_[kTilePairs];
};

// A warp's tiles: every `step`-th column of them from `first`, each for `count` strips, which
// strip_at(index) gives. The sums for strip s end in the warp's partials[s].
template <class StripAt>
class PreparedStream {
public:
    SI_DEVICE_FN PreparedStream(const PreparedArgs& args, const Matrix& matrix, uint32_t first,
                                uint32_t step, uint32_t count, const StripAt& strip_at)
        : shared_(*shared_at<PreparedShared>(0)),
          matrix_(matrix),
          strip_at_(strip_at),
          first_(first),
          step_(step),
          count_(count),
          depth_(args.depth),
          next_column_(first) {
        SI_NO_UNROLL
        for (uint32_t slot = 0; slot < depth_; ++slot) request(slot);
        // A last tile that is partly padding is fetched without its scales, and may be fetched
        // late.
        if (const uint32_t last = matrix.strip_tiles - 1; pairs_of(last) < kTilePairs) {
            for (uint32_t strip = 0; strip < count && first <= last; ++strip) {
                prefetch_to_l2(tile_at(strip, last), pairs_of(last) * kPairBytes);
                prefetch_to_l2(tile_at(strip, last) + kCodeBytes, kTileBytes - kCodeBytes);
            }
        }
    }

    // `octet` is the lane's of the first column.
    template <bool kActivation>
    SI_DEVICE_FN void multiply(const float* input, Octet octet, uint32_t trigger) {
        const uint32_t lane = lane_index();
        uint32_t slot = 0, parity = 0;
        SI_NO_UNROLL
        for (uint32_t column = first_; column < matrix_.strip_tiles; column += step_) {
            PreparedInput prepared;
            prepared.set<kActivation>(octet);
            octet = load_octet(input, matrix_.columns, (column + step_) * kLanes + lane);
            const uint32_t pairs = pairs_of(column);
            SI_NO_UNROLL
            for (uint32_t strip = 0; strip < count_; ++strip) {
                if (!kActivation && strip == trigger) let_next_kernel_start();
                wait_for_fetch(shared_.barriers[warp_] + slot, parity);
                const uint8_t* tile = ring(slot);
                const float2 share = prepared.dot(
                    tile, (pairs < kTilePairs ? tile_at(strip, column) : tile) + kCodeBytes, pairs);
                const float top = lanes_sum<4>(share.x), bottom = lanes_sum<4>(share.y);
                float& partial = shared_.partials[warp_][strip][lane / 4 + lane % 2 * 8];
                if (lane % 4 < 2)
                    partial = (column == first_ ? 0 : partial) + (lane % 2 != 0 ? bottom : top);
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
                              kCodeBytes = FormatMXFP4::Codes::kBytes,
                              kPairBytes = kCodeBytes / kTilePairs;

    [[nodiscard]] SI_DEVICE_FN uint32_t pairs_of(uint32_t column) const {
        return lesser(kTilePairs, matrix_.columns / kPairColumns - column * kTilePairs);
    }
    [[nodiscard]] SI_DEVICE_FN const uint8_t* tile_at(uint32_t strip, uint32_t column) const {
        return strip_at_(strip) + column * kTileBytes;
    }
    [[nodiscard]] SI_DEVICE_FN uint8_t* ring(uint32_t slot) const {
        return shared_memory() + sizeof(PreparedShared) + (warp_ * depth_ + slot) * kTileBytes;
    }

    SI_DEVICE_FN void request(uint32_t slot) {
        if (next_column_ >= matrix_.strip_tiles) return;
        const uint32_t pairs = pairs_of(next_column_);
        fetch<true>(shared_.barriers[warp_] + slot, ring(slot), tile_at(next_strip_, next_column_),
                    pairs < kTilePairs ? pairs * kPairBytes : kTileBytes);
        if (++next_strip_ < count_) return;
        next_strip_ = 0;
        next_column_ += step_;
    }

    PreparedShared& shared_;
    const Matrix& matrix_;
    const StripAt& strip_at_;
    const uint32_t first_, step_, count_, depth_, warp_ = uniform_warp_index();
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
    if (slot >= args.routing.routes.width) return keep_place(7000);

    const float* input = args.input.at<float>(args.row);
    const Octet octet = load_octet(input, args.input.width, thread_index());
    prepare_routes<false>(args, shared);
    const uint32_t expert = shared.routes[slot].expert;
    const uint8_t *gate = args.gate.strip(first_strip, expert),
                  *up = args.up.strip(first_strip, expert);
    const auto strip_at = [&](uint32_t index) {
        return (index % 2 != 0 ? up : gate) + index / 2 * args.gate.strip_bytes();
    };
    PreparedStream stream(args, args.gate, warp, kNarrowWarps, 2 * strips, strip_at);
    if (args.trigger == 99) let_next_kernel_start();
    stream.template multiply<false>(input, octet, args.trigger);
    let_next_kernel_start();
    sync_block();

    const uint32_t strip = thread_index() / kStripRows, local = thread_index() % kStripRows;
    if (strip >= strips) return;
    float sums[2] = {};
    SI_UNROLL
    for (uint32_t i = 0; i < 2 * kNarrowWarps; ++i) {
        if (i / 2 < args.gate.strip_tiles)
            sums[i % 2] += shared.partials[i / 2][2 * strip + i % 2][local];
    }
    args.hidden.at<float>(slot)[first_strip * kStripRows + thread_index()] =
        activate(args.activation, sums[0], sums[1]);
}

SI_KERNEL(prepared_expert_down, PreparedArgs, kNarrowThreads, 2) {
    let_next_kernel_start();
    const uint32_t slot = uniform_warp_index(), slots = args.routing.routes.width,
                   first_strip = block_index().x * args.block_strips;
    if (first_strip >= args.down.strips) return wait_for_inputs(args.header);
    const uint32_t strips = lesser(args.block_strips, args.down.strips - first_strip);
    PreparedShared& shared = open_prepared_block();
    prepare_routes<true>(args, shared);
    const uint8_t* down =
        args.down.strip(first_strip, shared.routes[lesser(slot, slots - 1)].expert);
    const auto strip_at = [&](uint32_t index) { return down + index * args.down.strip_bytes(); };
    PreparedStream stream(args, args.down, slot < slots ? 0 : args.down.strip_tiles, 1, strips,
                          strip_at);
    wait_for_inputs(args.header);
    const float* hidden = args.hidden.at<float>(lesser(slot, slots - 1));
    stream.template multiply<true>(hidden, load_octet(hidden, args.hidden.width, lane_index()), 0);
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
