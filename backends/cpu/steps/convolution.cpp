// The causal convolution (see si_convolution). A task takes some channels through one sequence's
// rows. A narrow pass logs its inputs, and keeping a prefix of it needs only the last of those.
#include <algorithm>
#include <functional>

#include "cpu/scalar_maths.h"
#include "cpu/steps/step.h"

namespace sparkinfer::cpu {
namespace {

constexpr uint32_t kTaskChannels = 256;

class ConvolutionStep : public Step {
public:
    explicit ConvolutionStep(const Site& site)
        : Step(site),
          op_(site.op.convolution),
          state_(site.state.part_of(site.op)),
          channels_(state_.heads),
          narrow_(site.plan.is_wide == 0) {}

    void run(const Pass& pass) override {
        const uint32_t parts = divide_up(channels_, kTaskChannels);
        pass.pool.run(static_cast<uint32_t>(pass.runs.size()) * parts,
                      [&](uint32_t task, uint32_t) {
                          convolve(pass, pass.runs[task / parts], task % parts * kTaskChannels);
                      });
    }

    void replay(const Pass& pass) override {
        const si_run& run = pass.runs[0];
        for (uint32_t channel = 0; channel < channels_; ++channel) {
            for (uint32_t age = 0; age < kConvolutionHistory; ++age) {
                const uint32_t index = run.rows + age;
                history(run.next_state, channel)[age] =
                    index < kConvolutionHistory ? history(run.state, channel)[index]
                                                : logged(run, index - kConvolutionHistory)[channel];
            }
        }
    }

    [[nodiscard]] uint64_t bytes_read(uint32_t /*rows*/, uint32_t /*length*/) const override {
        return sizeof(float) * (SI_CONV_TAPS + kConvolutionHistory) * channels_;
    }

private:
    [[nodiscard]] float* history(si_address state, size_t channel) const {
        return pointer_to<float>(state + state_.offset) + channel * kConvolutionHistory;
    }
    [[nodiscard]] float* logged(const si_run& run, size_t index) const {
        return pointer_to<float>(run.log + state_.log_offset) + index * channels_;
    }

    void convolve(const Pass& pass, const si_run& run, uint32_t first) const {
        const uint32_t count = std::min(kTaskChannels, channels_ - first);
        const Value input = pass.value(op_.input), before = pass.value(op_.before),
                    after = pass.value(op_.after), output = pass.value(op_.output);
        // Laid out by tap, so that the loops over channels become vector code. The rows of `inputs`
        // take turns to be the newest.
        float taps[SI_CONV_TAPS][kTaskChannels], inputs[SI_CONV_TAPS][kTaskChannels];
        for (size_t i = 0; i < count; ++i) {
            for (size_t tap = 0; tap < SI_CONV_TAPS; ++tap) {
                taps[tap][i] = pass.vector(op_.taps)[(first + i) * SI_CONV_TAPS + tap];
                if (tap < kConvolutionHistory) inputs[tap][i] = history(run.state, first + i)[tap];
            }
        }
        const auto multiply = [&](float* values, const Value& by, uint32_t row) {
            if (by.data == nullptr) return;
            std::transform(values, values + count, by.floats(row) + first, values,
                           std::multiplies());
        };
        for (uint32_t index = 0; index < run.rows; ++index) {
            const uint32_t row = run.first_row + index;
            float* newest = inputs[(index + kConvolutionHistory) % SI_CONV_TAPS];
            std::copy_n(input.floats(row) + first, count, newest);
            multiply(newest, before, row);
            if (narrow_) std::copy_n(newest, count, logged(run, index) + first);

            float sums[kTaskChannels] = {};
            if (op_.bias != SI_NONE) std::copy_n(pass.vector(op_.bias) + first, count, sums);
            for (uint32_t tap = 0; tap < SI_CONV_TAPS; ++tap) {
                const float* values = inputs[(index + tap) % SI_CONV_TAPS];
                for (uint32_t i = 0; i < count; ++i) sums[i] += taps[tap][i] * values[i];
            }
            if (op_.activates != 0) pass.kernels.gate_by_sigmoid(sums, sums, count);
            multiply(sums, after, row);
            output.store(pass.kernels, output.at(row), first, count, sums);
        }
        for (uint32_t i = 0; i < count; ++i) {
            for (uint32_t age = 0; age < kConvolutionHistory; ++age) {
                history(run.next_state, first + i)[age] =
                    inputs[(run.rows + age) % SI_CONV_TAPS][i];
            }
        }
    }

    const si_convolution& op_;
    PlacedPart state_;
    uint32_t channels_;
    bool narrow_;
};

}  // namespace

std::unique_ptr<Step> compile_convolution(const Site& site) {
    return std::make_unique<ConvolutionStep>(site);
}

}  // namespace sparkinfer::cpu
