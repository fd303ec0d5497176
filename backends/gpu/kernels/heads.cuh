// What narrow and wide attention share: a head's norm, rotation and gate, the cache's sheets, and
// the weights of splits.
#pragma once

#include "gpu/kernels/activations.cuh"

namespace sparkinfer::gpu {

constexpr uint32_t kPieceBytes = kSheetKeys * 16;  // 8 dimensions of a sheet, as halves

// The scaled cos and sin of pair `index` at a position.
SI_DEVICE_FN float2 rope_rotation(const Attention& attention, uint32_t position, uint32_t index) {
    const float2 turn = rotation_at(position, attention.frequencies[index]);
    return {turn.x * attention.rope_scale, turn.y * attention.rope_scale};
}

SI_DEVICE_FN const float* query_head(const Attention& attention, uint32_t row, uint32_t head) {
    return attention.query.at<float>(row) +
           head * attention.head_size * (attention.gated != 0 ? 2 : 1);
}

// One head of q, k or v in a warp: lane l has the run of dimensions from 8l, or zeros.
struct Head {
    float values[8] = {};

    static SI_DEVICE_FN bool inside(const Attention& attention) {
        return lane_index() * 8 < attention.head_size;
    }

    SI_DEVICE_FN void load(const Attention& attention, const float* source) {
        if (!inside(attention)) return;
        const auto* quads = reinterpret_cast<const float4*>(source) + 2 * lane_index();
        const float4 low = load_result(quads), high = load_result(quads + 1);
        *this = {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }

    [[nodiscard]] SI_DEVICE_FN float squares() const {
        float sum = 0;
        SI_UNROLL
        for (const float value : values) sum = fmaf(value, value, sum);
        return lanes_sum(sum);
    }

    SI_DEVICE_FN void normalise(const Attention& attention, const float* weights) {
        normalise(attention, weights, squares());
    }

    SI_DEVICE_FN void normalise(const Attention& attention, const float* weights, float sum) {
        const float factor = fast_rsqrt(
            fmaf(sum, fast_reciprocal(static_cast<float>(attention.head_size)), attention.epsilon));
        if (!inside(attention)) return;
        const float4 low = element<float4>(weights, 2 * lane_index()),
                     high = element<float4>(weights, 2 * lane_index() + 1);
        const float eight[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) values[i] *= factor * eight[i];
    }

    SI_DEVICE_FN void rotate(const Attention& attention, const float2* rotations) {
        const uint32_t lane = lane_index(), half = attention.rope_size / 2;
        float rotated[8];
        if (attention.neox != 0) {
            // A partner lies in another lane, at the same place in its run.
            const bool second = lane * 8 >= half;
            const float2* mine = rotations + lesser(lane * 8 - (second ? half : 0), half - 8);
            SI_UNROLL
            for (uint32_t i = 0; i < 8; ++i) {
                const float partner =
                    shuffle(values[i], second ? lane - half / 8 : lane + half / 8);
                rotated[i] = fmaf(second ? partner : -partner, mine[i].y, values[i] * mine[i].x);
            }
        } else {
            const float2* mine = rotations + lesser(lane * 4, half - 4);
            SI_UNROLL
            for (uint32_t i = 0; i < 8; ++i) {
                rotated[i] = fmaf(i % 2 != 0 ? values[i ^ 1] : -values[i ^ 1], mine[i / 2].y,
                                  values[i] * mine[i / 2].x);
            }
        }
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            values[i] = lane * 8 < attention.rope_size ? rotated[i] : values[i];
        }
    }

    // As halves, in runs that are `stride` runs apart.
    SI_DEVICE_FN void store_halves(const Attention& attention, void* to, uint32_t stride) const {
        if (!inside(attention)) return;
        element<uint4>(to, lane_index() * stride) = {
            pack_checked_halves(values[0], values[1]), pack_checked_halves(values[2], values[3]),
            pack_checked_halves(values[4], values[5]), pack_checked_halves(values[6], values[7])};
    }

    // Rounds the values as the cache does, and stores them in one half of a sheet unless it is
    // null. They are the second part of a large head if `first_run` is not 0.
    SI_DEVICE_FN void append(const Attention& attention, uint8_t* half_sheet, uint32_t key,
                             uint32_t first_run = 0) {
        if (attention.cache.type == SI_KV_F16) {
            if (half_sheet != nullptr) {
                store_halves(attention, half_sheet + first_run * kPieceBytes + key * 16,
                             kSheetKeys);
            }
            return;
        }
        const BlockScale block = block_scale(quad_magnitude_bits(values));
        const uint32_t scale =
                           pack_halves(block.scale <= kLargestCacheScale ? block.scale : NAN, 0),
                       run = first_run + lane_index();
        uint32_t codes[2] = {};
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            const int32_t code = round_to_int(values[i] * block.inverse);
            values[i] = static_cast<float>(code) * unpack_halves(scale).x;
            codes[i / 4] |= (static_cast<uint32_t>(code) & 255) << (i % 4 * 8);
        }
        if (half_sheet == nullptr || !inside(attention)) return;
        element<uint2>(half_sheet, run * kSheetKeys + key) = {codes[0], codes[1]};
        if (run % 4 == 0) {
            element<uint16_t>(half_sheet + kSheetKeys * attention.head_size,
                              run / 4 * kSheetKeys + key) = static_cast<uint16_t>(scale);
        }
    }
};

// A run of 8 dimensions of one key in half of a Q8 sheet. Runs are numbered as in the F16 layout.
struct Q8Run {
    uint2 codes;
    uint32_t scale;

    // `load` reads from the address that it is given.
    template <class Load>
    static SI_DEVICE_FN Q8Run of(const uint8_t* half_sheet, uint32_t head_size, uint32_t run,
                                 const Load& load) {
        const auto* scales = reinterpret_cast<const uint16_t*>(half_sheet + kSheetKeys * head_size);
        return {load(reinterpret_cast<const uint2*>(half_sheet) + run),
                load(scales + run / 64 * kSheetKeys + run % kSheetKeys)};
    }
    static SI_DEVICE_FN Q8Run cached(const uint8_t* half_sheet, uint32_t head_size, uint32_t run) {
        return of(half_sheet, head_size, run, [](const auto* from) { return load_result(from); });
    }

    [[nodiscard]] SI_DEVICE_FN uint4 halves() const {
        const auto widen = [&](uint32_t word, uint32_t selector) {
            const uint32_t code =
                fma_halves(pick_bytes(word ^ 0x80808080, 0x64, selector), 0x3c003c00, 0xe480e480);
            return fma_halves(code, both_halves(scale, 0), 0);
        };
        return {widen(codes.x, 0x4140), widen(codes.x, 0x4342), widen(codes.y, 0x4140),
                widen(codes.y, 0x4342)};
    }
};

// A warp widens half of a Q8 sheet in the cache to the F16 layout.
SI_DEVICE_FN void widen_half_sheet(const uint8_t* from, uint8_t* to, uint32_t head_size) {
    constexpr uint32_t kBatch = 8;
    const uint32_t runs = head_size / 8 * kSheetKeys;
    for (uint32_t first = lane_index(); first < runs; first += kBatch * kLanes) {
        Q8Run batch[kBatch];
        SI_UNROLL
        for (uint32_t i = 0; i < kBatch; ++i) {
            batch[i] = Q8Run::cached(from, head_size, lesser(first + i * kLanes, runs - 1));
        }
        SI_UNROLL
        for (uint32_t i = 0; i < kBatch; ++i) {
            if (first + i * kLanes < runs)
                element<uint4>(to, first + i * kLanes) = batch[i].halves();
        }
    }
}

SI_DEVICE_FN float score_factor(const Attention& attention) {
    return kLog2E * fast_rsqrt(static_cast<float>(attention.head_size));
}

// A head's sum of weights with that of its sink, if it has one. `largest` is the score, as a power
// of two, to which the weights are relative.
SI_DEVICE_FN float with_sink(const Attention& attention, uint32_t head, float largest,
                             float total) {
    if (attention.sinks == nullptr) return total;
    return total + fast_exp2(fmaf(attention.sinks[head], kLog2E, -largest));
}

// The first key that a query sees.
SI_DEVICE_FN uint32_t first_key(const Attention& attention, uint32_t position) {
    return position + 1 - lesser(position + 1, attention.window);
}

// A result's gate, which follows its query or is a value of its own.
SI_DEVICE_FN float load_gate(const Attention& attention, uint32_t row, uint32_t head,
                             uint32_t dimension) {
    if (attention.gated != 0) {
        return load_result(query_head(attention, row, head) + attention.head_size + dimension);
    }
    if (attention.gate.data == nullptr) return 0;
    const bool by_head = attention.gate.width == attention.heads;
    return load_result(attention.gate.at<float>(row) +
                       (by_head ? head : head * attention.head_size + dimension));
}

// What multiplies the result: the sigmoid of the first kind of gate, or the softplus of the second.
SI_DEVICE_FN float gate_factor(const Attention& attention, float gate) {
    if (attention.gate.data != nullptr) [[unlikely]]
        return softplus(gate);
    return attention.gated != 0 ? sigmoid(gate) : 1;
}

// A warp's view of the splits of one query, each of which has left its largest score and its sum of
// weights.
class SplitWeights {
public:
    SI_DEVICE_FN SplitWeights(const float* statistics, uint32_t first, uint32_t splits) {
        static_assert(kMaxSplits == 2 * kLanes);
        float2 mine[2];
        SI_UNROLL
        for (uint32_t i = 0; i < 2; ++i) {
            const uint32_t split = i * kLanes + lane_index();
            mine[i] = split < splits
                          ? load_result(reinterpret_cast<const float2*>(statistics) + first + split)
                          : float2{-INFINITY, 0};
        }
        largest = lanes_max(fmaxf(mine[0].x, mine[1].x));
        low_ = fast_exp2(mine[0].x - largest);
        high_ = fast_exp2(mine[1].x - largest);
        total = lanes_sum(fmaf(low_, mine[0].y, high_ * mine[1].y));
    }

    [[nodiscard]] SI_DEVICE_FN float of(uint32_t split) const {
        return shuffle(split < kLanes ? low_ : high_, split % kLanes);
    }

    float largest, total;

private:
    float low_, high_;
};

}  // namespace sparkinfer::gpu
