// The gated delta rule, row by row, with its convolution and gated norm in the same launch.
//
// With decay a, strength b, and unit q and k:
//     u = b (v - a S k)      o = a S q + u (k . q)      S' = a S + u k^T
// With a decay for each key channel, S is first multiplied by those, and a is 1.
// Both products read the old state, so a pass's last row needs no update. It is logged, and the
// next pass replays the committed rows and stores the state while it waits for its inputs.
//
// A block takes one value head of one sequence. A thread holds 2 values by 16 keys of S.
#pragma once

#include "gpu/kernels/activations.cuh"
#include "gpu/kernels/conv_window.cuh"

namespace sparkinfer::gpu {

constexpr float kDeltaQueryScale = 0.08838834765F;  // 1 / sqrt(128)
static_assert(kDeltaSize == 128);

// These two are for the rule with a decay for each key channel.
SI_DEVICE_FN float channel_decay(const DeltaRuleArgs& args, float rate, float alpha) {
    return fast_exp(args.decay_floor != 0 ? args.decay_floor * sigmoid(-rate * alpha)
                                          : rate * softplus(alpha));
}
SI_DEVICE_FN float inverse_length(const DeltaRuleArgs& args, float squares) {
    return fast_rsqrt(fmaxf(squares, args.epsilon * args.epsilon));
}

// Where channel `local` of a value head's q, k and v lies in `mixed`.
SI_DEVICE_FN uint32_t mixed_channel(uint32_t key_heads, uint32_t head, uint32_t local) {
    const uint32_t part = local / kDeltaSize;
    return (part * key_heads + (part < 2 ? head % key_heads : head)) * kDeltaSize +
           local % kDeltaSize;
}

class DeltaMatrix {
public:
    static constexpr uint32_t kRowLanes = 8;

    static SI_DEVICE_FN uint32_t first_value() { return thread_index() / kRowLanes * 2; }

    SI_DEVICE_FN void load(const DeltaState& state) {
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            cells_[i / 4][i % 4] = load_once(
                reinterpret_cast<const float4*>(state.matrix[first_value() + i / 4]) + quad(i % 4));
        }
    }

    SI_DEVICE_FN void store(DeltaState& state) const {
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            store_once(&element<float4>(state.matrix[first_value() + i / 4], quad(i % 4)),
                       cells_[i / 4][i % 4]);
        }
    }

    // This thread's two values of S x.
    SI_DEVICE_FN float2 times(const float* vector) const {
        float sums[2][2] = {};
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            const float4 x = element<float4>(vector, quad(i / 2)), cell = cells_[i % 2][i / 2];
            float(&sum)[2] = sums[i % 2];
            sum[0] = fmaf(cell.z, x.z, fmaf(cell.x, x.x, sum[0]));
            sum[1] = fmaf(cell.w, x.w, fmaf(cell.y, x.y, sum[1]));
        }
        return {lanes_sum<kRowLanes>(sums[0][0] + sums[0][1]),
                lanes_sum<kRowLanes>(sums[1][0] + sums[1][1])};
    }

    SI_DEVICE_FN void decay(const float* by_key) {
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            cells_[i % 2][i / 2] = cells_[i % 2][i / 2] * element<float4>(by_key, quad(i / 2));
        }
    }

    SI_DEVICE_FN void update(float decay, float2 updates, const float* key) {
        SI_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
            const float4 k = element<float4>(key, quad(i / 2));
            const float u = i % 2 == 0 ? updates.x : updates.y;
            float4& cell = cells_[i % 2][i / 2];
            cell = {fmaf(u, k.x, decay * cell.x), fmaf(u, k.y, decay * cell.y),
                    fmaf(u, k.z, decay * cell.z), fmaf(u, k.w, decay * cell.w)};
        }
    }

private:
    static SI_DEVICE_FN uint32_t quad(uint32_t i) {
        return i * kRowLanes + thread_index() % kRowLanes;
    }

    float4 cells_[2][4];
};

// The grid is value heads by rows; the block of a span's first row takes the whole span.
// kAhead loads the next row's inputs early, which takes more registers.
template <bool kByChannel, bool kAhead>
SI_DEVICE_FN void run_delta_step(const DeltaRuleArgs& args) {
    let_next_kernel_start();
    const Span& span = args.header.pass->spans[block_index().y];
    if (span.first_row != block_index().y) return;
    if (block_index().x >= args.value_heads) return wait_for_inputs(args.header);
    DeltaShared& shared = *shared_at<DeltaShared>(0);
    const uint32_t head = block_index().x, thread = thread_index(),
                   value = DeltaMatrix::first_value();
    DeltaLogRow* log = span.log + (args.first_head + head) * SI_RUN_ROWS;

    // q and k of one channel go to neighbouring lanes, which can then multiply them.
    const bool convolves = thread < kDeltaChannels;
    const uint32_t local = thread < 2 * kDeltaSize ? thread % 2 * kDeltaSize + thread / 2 : thread;
    const uint32_t channel = mixed_channel(args.key_heads, head, local);
    // Each thread that does not convolve has a key channel and an output.
    const uint32_t own = head * kDeltaSize + thread % kDeltaSize;
    DeltaMatrix matrix;
    ConvWindow window{};
    const auto store = [&](DeltaState& to) {
        matrix.store(to);
        if (!convolves) return;
        to.window[0][local] = window.older;
        to.window[1][local] = window.old;
        to.window[2][local] = window.last;
    };
    DeltaState& state = span.state[args.first_head + head];
    matrix.load(state);
    if (convolves) {
        window = {state.window[0][local], state.window[1][local], state.window[2][local]};
    }
    // Threads have other constants by role: taps, the norm's weight, or the decay's two.
    float4 constants{};
    if (convolves) {
        constants = element<float4>(args.conv, channel);
    } else {
        constants = {args.norm[thread - kDeltaChannels], args.decay_rate[head],
                     args.decay_bias[kByChannel ? own : head], 0};
    }
    const uint32_t replayed = span.committed_log_rows, rows = span.rows;
    for (uint32_t i = 0; i < replayed; ++i) {
        if (kByChannel) matrix.decay(log[i].decays);
        matrix.update(kByChannel ? 1 : log[i].decays[0], element<float2>(log[i].update, value / 2),
                      log[i].key);
        if (convolves) window.push(log[i].mixed[local]);
    }
    if (replayed != 0) store(state);
    sync_block();
    wait_for_inputs(args.header);

    // A thread's inputs are its channel, or its gate with alpha and beta.
    const auto inputs_of = [&](uint32_t row) -> float4 {
        if (convolves) {
            const Vectors& part = args.parts[kByChannel ? local / kDeltaSize : 0];
            return {load_result(part.at<float>(row) +
                                (kByChannel ? head * kDeltaSize + local % kDeltaSize : channel)),
                    0, 0, 0};
        }
        return {load_result(args.gate.at<float>(row) + own),
                load_result(args.alpha.at<float>(row) + (kByChannel ? own : head)),
                load_result(args.beta.at<float>(row) + head), 0};
    };
    float4 next = kAhead ? inputs_of(block_index().y) : float4{};
    for (uint32_t row = block_index().y; row < block_index().y + rows; ++row, ++log) {
        const float4 inputs = kAhead ? next : inputs_of(row);
        if (kAhead && row + 1 < block_index().y + rows) next = inputs_of(row + 1);
        const float gate = inputs.x, alpha = inputs.y, beta = inputs.z;
        if (convolves) {
            const float mixed = inputs.x, activated = window.activate(constants, mixed);
            window.push(mixed);
            shared.activated[local] = activated;
            log->mixed[local] = mixed;
            if (thread < 2 * kDeltaSize) {
                if (thread % 2 != 0) log->key[thread / 2] = activated;
                float square = activated * activated, cross = activated * shuffle_xor(activated, 1);
                SI_UNROLL
                for (uint32_t mask = 2; mask < kLanes; mask *= 2) {
                    square += shuffle_xor(square, mask);
                    cross += shuffle_xor(cross, mask);
                }
                if (lane_index() < 3) {
                    shared.sums[lane_index()][warp_index()] = lane_index() < 2 ? square : cross;
                }
            }
        } else if (kByChannel) {
            log->decays[thread % kDeltaSize] = shared.decays[thread % kDeltaSize] =
                channel_decay(args, constants.y, alpha + constants.z);
            if (thread == kDeltaChannels) shared.strength = sigmoid(beta);
        } else if (thread == kDeltaChannels) {
            shared.decays[0] = fast_exp(constants.y * softplus(alpha + constants.z));
            shared.strength = sigmoid(beta);
        }
        sync_block();

        const auto total = [&](uint32_t which) {
            const float4 a = element<float4>(shared.sums[which], 0),
                         b = element<float4>(shared.sums[which], 1);
            return ((a.x + a.y) + (a.z + a.w)) + ((b.x + b.y) + (b.z + b.w));
        };
        const float query_factor = kByChannel ? inverse_length(args, total(0)) * kDeltaQueryScale
                                              : fast_rsqrt((total(0) + 1e-6F) * kDeltaSize),
                    key_factor =
                        kByChannel ? inverse_length(args, total(1)) : fast_rsqrt(total(1) + 1e-6F);
        const float overlap = total(2), decay = kByChannel ? 1 : shared.decays[0],
                    strength = shared.strength * key_factor;
        const float* key = shared.activated + kDeltaSize;
        if (kByChannel) matrix.decay(shared.decays);
        const float2 recalled = matrix.times(key), read = matrix.times(shared.activated);
        const float2 target = element<float2>(shared.activated + 2 * kDeltaSize, value / 2);
        // The key's factor is folded into the update, so that the raw key can be logged.
        const float2 updates = {strength * fmaf(-decay * key_factor, recalled.x, target.x),
                                strength * fmaf(-decay * key_factor, recalled.y, target.y)};
        if (thread % DeltaMatrix::kRowLanes == 0) {
            element<float2>(shared.read_out, value / 2) = {
                query_factor * fmaf(updates.x, overlap, decay * read.x),
                query_factor * fmaf(updates.y, overlap, decay * read.y)};
            element<float2>(log->update, value / 2) = updates;
            if (!kByChannel && thread == 0) log->decays[0] = decay;
        }
        if (row + 1 < block_index().y + rows) matrix.update(decay, updates, key);
        sync_block();

        if (convolves) continue;
        const float4 four = element<float4>(shared.read_out, lane_index());
        const float squares = lanes_sum(dot(four, four));
        const uint32_t index = thread - kDeltaChannels;
        const float normed =
            shared.read_out[index] * fast_rsqrt(squares / kDeltaSize + args.epsilon) * constants.x;
        store_by_lane(args.output.kind, args.output.at(row), own,
                      normed * (kByChannel ? sigmoid(gate) : silu(gate)));
    }
}

// Two blocks of delta_step fit on a processor, and delta_steps is quicker for a run of several
// rows.
SI_KERNEL(delta_step, DeltaRuleArgs, kDeltaThreads, 2) {
    run_delta_step<false, false>(args);
}
SI_KERNEL(channel_delta_step, DeltaRuleArgs, kDeltaThreads, 1) {
    run_delta_step<true, true>(args);
}
SI_KERNEL(delta_steps, DeltaRuleArgs, kDeltaThreads, 1) {
    run_delta_step<false, true>(args);
}

}  // namespace sparkinfer::gpu
