// The delta rule's convolution, a channel per lane, and its update, four state rows at a time so
// that they share the key, the query and the sums across lanes.
#include "cpu/simd/simd_kernels.h"

namespace sparkinfer::cpu::SI_SIMD {

void convolve(const float* taps, const float* const* inputs, uint32_t count, float* output) {
    static_assert(SI_CONV_TAPS == 4, "a channel's taps are one quad");
    for (size_t first = 0; first < count; first += kLanes) {
        Words by_tap[4];
        SI_UNROLL
        for (size_t i = 0; i < 4; ++i) {
            by_tap[i] = load_quads(
                [&](size_t quad) { return taps + (first + 4 * quad + i) * SI_CONV_TAPS; });
        }
        transpose(by_tap);
        Floats sum{};
        SI_UNROLL
        for (size_t t = 0; t < 4; ++t)
            sum = fma(reinterpret_cast<Floats>(by_tap[t]), load(inputs[t] + first), sum);
        store(output + first, sum * sigmoid(sum));
    }
}

namespace {

// A pass's first token finds the state in memory, and requests ahead the rows that it will write
// and those of the next task.
template <bool ByColumn, bool FirstToken>
void update_rows(const DeltaUpdate& job) {
    constexpr size_t kRows = 4, kStepBytes = kRows * sizeof(Floats);
    const size_t size = job.size;
    const size_t task_bytes = job.rows * size * sizeof(float);
    const float* key = job.key;
    const float* query = job.query;
    const float* decays = job.decays;
    const float decay = ByColumn ? 1 : job.decay;
    // The corrections wait in `output`. With two sweeps, no row waits for its own sum across lanes.
    for (size_t row = 0; row < job.rows; row += kRows) {
        const float* from = job.from + row * size;
        Floats sums[kRows] = {};
        for (size_t i = 0; i < (job.only_adds ? 0 : size); i += kLanes) {
            if constexpr (FirstToken) prefetch<kStepBytes>(job.to + row * size + kRows * i, 0);
            const Floats keys = ByColumn ? load(key + i) * load(decays + i) : load(key + i);
            SI_UNROLL
            for (size_t r = 0; r < kRows; ++r)
                sums[r] = fma(load(from + r * size + i), keys, sums[r]);
        }
        const FloatQuad predictions = decay * sum_lanes(sums[0], sums[1], sums[2], sums[3]);
        store(job.output + row, job.strength * (load<FloatQuad>(job.value + row) - predictions));
    }
    for (size_t row = 0; row < job.rows; row += kRows) {
        const float* from = job.from + row * size;
        float* to = job.to + row * size;
        Floats corrections[kRows];
        SI_UNROLL
        for (size_t r = 0; r < kRows; ++r) corrections[r] = splat(job.output[row + r]);
        Floats sums[kRows] = {};
        for (size_t i = 0; i < size; i += kLanes) {
            if constexpr (FirstToken) prefetch<kStepBytes>(from + kRows * i, task_bytes);
            const Floats keys = load(key + i);
            const Floats queries = load(query + i);
            const Floats fades = ByColumn ? load(decays + i) : splat(decay);
            SI_UNROLL
            for (size_t r = 0; r < kRows; ++r) {
                const Floats state = fma(corrections[r], keys, fades * load(from + r * size + i));
                store(to + r * size + i, state);
                sums[r] = fma(state, queries, sums[r]);
            }
        }
        store(job.output + row, sum_lanes(sums[0], sums[1], sums[2], sums[3]));
    }
}

}  // namespace

void update_delta(const DeltaUpdate& job) {
    const bool first = job.from != job.to;
    if (job.decays != nullptr)
        return first ? update_rows<true, true>(job) : update_rows<true, false>(job);
    return first ? update_rows<false, true>(job) : update_rows<false, false>(job);
}

}  // namespace sparkinfer::cpu::SI_SIMD
