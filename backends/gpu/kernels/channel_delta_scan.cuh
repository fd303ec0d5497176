// The delta rule with a decay a for each key channel, for a wide pass. With unit q and k:
//     S = S diag(a)      S += b (v - S k) k^T      output = rms(S q, norm) * sigmoid(gate)
//
// A block takes one head and holds S as delta_step does. Rows go 16 at a time: a warp convolves
// each, then all threads step through them without meeting, and then a warp finishes each.
#pragma once

#include "gpu/kernels/delta_step.cuh"

namespace sparkinfer::gpu {

class ChannelDeltaScan {
public:
    SI_DEVICE_FN explicit ChannelDeltaScan(const DeltaRuleArgs& args)
        : args_(args),
          span_(args.header.pass->spans[0]),
          shared_(*shared_at<ChannelScanShared>(0)),
          head_(block_index().x),
          quad_(head_ * kLanes + lane_index()),
          state_(span_.state[args.first_head + head_]) {}

    SI_DEVICE_FN void run() const {
        const uint32_t warp = uniform_warp_index();
        wait_for_inputs(args_.header);
        DeltaMatrix matrix;
        matrix.load(state_);
        for (uint32_t first = 0; first < span_.rows; first += kChannelScanRows) {
            const uint32_t count = lesser(kChannelScanRows, span_.rows - first);
            if (warp < count) prepare(first + warp, shared_.rows[warp]);
            sync_block();
            SI_NO_UNROLL
            for (uint32_t i = 0; i < count; ++i) step(matrix, shared_.rows[i]);
            sync_block();
            if (warp < count) finish(first + warp, shared_.rows[warp]);
        }
        DeltaState& next = span_.spare_state[args_.first_head + head_];
        matrix.store(next);
        if (warp < 3 * kPast) {
            const auto row = static_cast<int32_t>(span_.rows + warp % kPast) - kPast;
            element<float4>(next.window[warp % kPast], warp / kPast * kLanes + lane_index()) =
                input(warp / kPast, row);
        }
    }

private:
    static constexpr int32_t kPast = SI_CONV_TAPS - 1;

    // Four channels of q, k or v. Rows before the pass come from the state's window.
    [[nodiscard]] SI_DEVICE_FN float4 input(uint32_t part, int32_t row) const {
        return load_result(row >= 0 ? args_.parts[part].at<const float4>(row) + quad_
                                    : reinterpret_cast<const float4*>(state_.window[kPast + row]) +
                                          part * kLanes + lane_index());
    }

    [[nodiscard]] SI_DEVICE_FN float4 convolved(uint32_t part, int32_t row) const {
        const float4 older = input(part, row - 3), old = input(part, row - 2),
                     last = input(part, row - 1), now = input(part, row);
        const auto taps = [&](uint32_t channel) {
            return element<float4>(
                args_.conv, 4 * (part * args_.value_heads * kLanes + unhoisted(quad_)) + channel);
        };
        return {unhoisted(ConvWindow{older.x, old.x, last.x}.activate(taps(0), now.x)),
                unhoisted(ConvWindow{older.y, old.y, last.y}.activate(taps(1), now.y)),
                unhoisted(ConvWindow{older.z, old.z, last.z}.activate(taps(2), now.z)),
                unhoisted(ConvWindow{older.w, old.w, last.w}.activate(taps(3), now.w))};
    }

    SI_DEVICE_FN void prepare(uint32_t row, ChannelScanRow& to) const {
        const uint32_t lane = lane_index();
        const float4 alpha = load_result(args_.alpha.at<float4>(row) + quad_) +
                             element<float4>(args_.decay_bias, quad_);
        const float beta = load_result(args_.beta.at<float>(row) + head_),
                    rate = args_.decay_rate[head_];
        const float4 query = convolved(0, static_cast<int32_t>(row)),
                     key = convolved(1, static_cast<int32_t>(row));
        element<float4>(to.value, lane) = convolved(2, static_cast<int32_t>(row));
        element<float4>(to.query, lane) =
            query * (inverse_length(args_, lanes_sum(dot(query, query))) * kDeltaQueryScale);
        element<float4>(to.key, lane) = key * inverse_length(args_, lanes_sum(dot(key, key)));
        element<float4>(to.decays, lane) = {
            channel_decay(args_, rate, alpha.x), channel_decay(args_, rate, alpha.y),
            channel_decay(args_, rate, alpha.z), channel_decay(args_, rate, alpha.w)};
        if (lane == 0) to.strength = sigmoid(beta);
    }

    static SI_DEVICE_FN void step(DeltaMatrix& matrix, ChannelScanRow& row) {
        const uint32_t pair = DeltaMatrix::first_value() / 2;
        matrix.decay(row.decays);
        const float2 recalled = matrix.times(row.key), target = element<float2>(row.value, pair);
        matrix.update(
            1, {row.strength * (target.x - recalled.x), row.strength * (target.y - recalled.y)},
            row.key);
        const float2 read = matrix.times(row.query);
        if (thread_index() % DeltaMatrix::kRowLanes == 0)
            element<float2>(row.read_out, pair) = read;
    }

    SI_DEVICE_FN void finish(uint32_t row, const ChannelScanRow& from) const {
        const float4 gate = load_result(args_.gate.at<float4>(row) + quad_),
                     read = element<float4>(from.read_out, lane_index());
        const float factor = fast_rsqrt(lanes_sum(dot(read, read)) / kDeltaSize + args_.epsilon);
        store_quad(args_.output, row, quad_,
                   read * factor * element<float4>(args_.norm, lane_index()) *
                       float4{sigmoid(gate.x), sigmoid(gate.y), sigmoid(gate.z), sigmoid(gate.w)});
    }

    const DeltaRuleArgs& args_;
    const Span& span_;
    ChannelScanShared& shared_;
    uint32_t head_, quad_;
    const DeltaState& state_;
};

SI_KERNEL(channel_delta_scan, DeltaRuleArgs, kDeltaThreads, 1) {
    let_next_kernel_start();
    ChannelDeltaScan(args).run();
}

}  // namespace sparkinfer::gpu
