// The recurrence of Mamba-2, row by row: see si_state_space.
//
// A block takes one head of one sequence, and eight lanes hold a row of its state in registers. Its
// inputs pass through shared memory 16 rows at a time, a row for each warp. A narrow pass first
// applies the committed rows of the log to the state, and at its end logs its own. The grid is
// heads by the rows of a narrow pass.
#pragma once

#include "gpu/kernels/maths.cuh"

namespace sparkinfer::gpu {

// A lane's share of one row of the state, which has `size` values.
class StateRow {
public:
    static constexpr uint32_t kRowLanes = 8;

    SI_DEVICE_FN StateRow(const float* from, uint32_t size) : size_(size) {
        for_each_quad([&](uint32_t i, uint32_t quad) { cells_[i] = element<float4>(from, quad); });
    }

    SI_DEVICE_FN void store(float* to) const {
        for_each_quad([&](uint32_t i, uint32_t quad) { element<float4>(to, quad) = cells_[i]; });
    }

    SI_DEVICE_FN void advance(float decay, float update, const float* b) {
        for_each_quad([&](uint32_t i, uint32_t quad) {
            const float4 four = element<float4>(b, quad), old = cells_[i] * decay;
            cells_[i] = {fmaf(update, four.x, old.x), fmaf(update, four.y, old.y),
                         fmaf(update, four.z, old.z), fmaf(update, four.w, old.w)};
        });
    }

    [[nodiscard]] SI_DEVICE_FN float times(const float* c) const {
        float sum = 0;
        for_each_quad(
            [&](uint32_t i, uint32_t quad) { sum += dot(cells_[i], element<float4>(c, quad)); });
        return lanes_sum<kRowLanes>(sum);
    }

private:
    static constexpr uint32_t kQuads = kMostSpaceSize / 4 / kRowLanes;

    template <class Visit>
    SI_DEVICE_FN void for_each_quad(const Visit& visit) const {
        SI_UNROLL
        for (uint32_t i = 0; i < kQuads; ++i) {
            if (4 * kRowLanes * i < size_) visit(i, i * kRowLanes + thread_index() % kRowLanes);
        }
    }

    uint32_t size_;
    float4 cells_[kQuads] = {};
};

// By a warp.
SI_DEVICE_FN void stage_row(const StateSpaceArgs& args, uint32_t row, StateSpaceRow& to) {
    const uint32_t head = block_index().x, lane = lane_index();
    const auto load = [&](uint32_t first, uint32_t size) {
        return load_result(args.mixed.at<float4>(row) + first / 4 + lesser(lane, size / 4 - 1));
    };
    const uint32_t first_b =
        args.heads * args.head_size + head / (args.heads / args.groups) * args.state_size;
    const float4 u = load(head * args.head_size, args.head_size),
                 b = load(first_b, args.state_size),
                 c = load(first_b + args.groups * args.state_size, args.state_size);
    const float step =
        softplus(load_result(args.time.at<float>(row) + head) + args.time_bias[head]);
    element<float4>(to.u, lane) = u;
    element<float4>(to.b, lane) = b;
    element<float4>(to.c, lane) = c;
    if (lane != 0) return;
    to.step = step;
    to.decay = fast_exp(args.decay_rate[head] * step);
}

SI_KERNEL(state_space, StateSpaceArgs, kStateSpaceThreads, 1) {
    constexpr uint32_t kStrip = kStateSpaceThreads / StateRow::kRowLanes;
    let_next_kernel_start();
    const PlainState& state = args.state;
    const Span& span = args.header.pass->spans[block_index().y];
    if (span.first_row != block_index().y) return wait_for_inputs(args.header);
    const uint32_t head = block_index().x, size = args.state_size, warp = warp_index();
    const auto logged = [&](uint32_t index) {
        return state.logged(span, index) + head * (size + args.head_size + 4);
    };
    StateSpaceRow* rows = shared_at<StateSpaceRow>(0);

    SI_NO_UNROLL
    for (uint32_t strip = 0; strip < args.head_size; strip += kStrip) {
        const uint32_t wanted = strip + thread_index() / StateRow::kRowLanes,
                       value = lesser(wanted, args.head_size - 1),
                       place = (head * args.head_size + value) * size;
        StateRow own(state.in(span.state) + place, size);
        for (uint32_t i = 0; i < span.committed_log_rows; ++i) {
            const float *b = logged(i), *u = b + size;
            own.advance(u[args.head_size + 1], u[args.head_size] * u[value], b);
        }
        if (span.committed_log_rows != 0 && wanted == value)
            own.store(state.in(span.state) + place);
        if (strip == 0) wait_for_inputs(args.header);

        SI_NO_UNROLL
        for (uint32_t done = 0; done < span.rows; done += SI_RUN_ROWS) {
            const uint32_t count = lesser<uint32_t>(SI_RUN_ROWS, span.rows - done),
                           first = span.first_row + done;
            sync_block();
            if (warp < count) stage_row(args, first + warp, rows[warp]);
            sync_block();
            for (uint32_t i = 0; i < count; ++i) {
                own.advance(rows[i].decay, rows[i].step * rows[i].u[value], rows[i].b);
                const float result = fmaf(args.skip[head], rows[i].u[value], own.times(rows[i].c));
                if (wanted == value && thread_index() % StateRow::kRowLanes == 0)
                    args.output.at<float>(first + i)[head * args.head_size + value] = result;
            }
        }
        if (state.wide != 0 && wanted == value) own.store(state.in(span.spare_state) + place);
    }

    if (state.wide != 0 || warp >= span.rows) return;
    const uint32_t lane = lane_index();
    const StateSpaceRow& row = rows[warp];
    float* entry = logged(warp);
    if (4 * lane < size) element<float4>(entry, lane) = element<float4>(row.b, lane);
    if (4 * lane < args.head_size)
        element<float4>(entry + size, lane) = element<float4>(row.u, lane);
    if (lane == 0) element<float2>(entry + size + args.head_size, 0) = {row.step, row.decay};
}

}  // namespace sparkinfer::gpu
