// Both delta rules (si_delta_rule, si_channel_delta), as the plain recurrence at every width.
//
// Three parallel parts: convolve and normalise, a few heads of one row per task; step through a
// sequence's rows, one strip of one head's state per task, as a state's rows are independent; then
// norm and gate, a row per task. A narrow pass logs its inputs, and keeping a prefix of it runs the
// first two parts again on the log, which gives the bits of a pass of that length.
#include <algorithm>
#include <cmath>
#include <utility>

#include "cpu/scalar_maths.h"
#include "cpu/steps/step.h"

namespace sparkinfer::cpu {
namespace {

constexpr uint32_t kHeadsPerTask = 8;
// State rows per task: they stay in the nearest cache from one token to the next.
constexpr uint32_t kStripRows = 32;
constexpr float kLengthEpsilon = 1e-6F;

// Either op, in the terms of the first.
struct Rule : si_delta_rule {
    // Only the channel form has these. Its `mixed` is the query alone.
    int32_t key = SI_NONE, value = SI_NONE;
    float decay_floor = 0;

    [[nodiscard]] bool by_channel() const { return key != SI_NONE; }
};

class DeltaRuleStep : public Step {
public:
    DeltaRuleStep(const Site& site, const Rule& rule)
        : Step(site),
          op_(rule),
          kernels_(choose_head_kernels(site, op_.head_size)),
          state_(site.state.part_of(site.op)),
          channels_(state_.channels()),
          narrow_(site.plan.is_wide == 0),
          size_(op_.head_size),
          decays_per_head_(op_.by_channel() ? size_ : 1),
          convolved_(shared.reserve<float>(size_t{site.max_rows} * channels_)),
          decays_(shared.reserve<float>(decays_per_head_ * op_.value_heads * site.max_rows)),
          results_(shared.reserve<float>(size_ * op_.value_heads * site.max_rows)) {}

    void run(const Pass& pass) override {
        const Inputs inputs{pass.value(op_.mixed), pass.value(op_.key), pass.value(op_.value),
                            pass.value(op_.alpha), pass.value(op_.beta)};
        advance(pass, inputs);
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t) {
            if (narrow_) log(pass, inputs, row, *pass.rows[row].run);
            finish(pass, row);
        });
    }

    void replay(const Pass& pass) override { advance(pass, logged(pass, pass.runs[0])); }

    [[nodiscard]] uint64_t bytes_read(uint32_t /*rows*/, uint32_t /*length*/) const override {
        const size_t taps_and_window = size_t{SI_CONV_TAPS + kConvolutionHistory} * channels_;
        return (op_.value_heads * size_ * size_ + taps_and_window) * sizeof(float);
    }

private:
    struct Inputs {
        Value mixed, key, value, alpha, beta;

        // `channel` counts through the first three.
        [[nodiscard]] const float* from_channel(size_t row, size_t channel) const {
            const Value* parts[] = {&mixed, &key, &value};
            return parts[channel / mixed.width]->floats(row) + channel % mixed.width;
        }
    };

    [[nodiscard]] Inputs logged(const Pass& pass, const si_run& run) const {
        float* next = pointer_to<float>(run.log + state_.log_offset);
        const auto view = [&](int32_t value) {
            const uint32_t width = pass.value(value).width;
            return Value{SI_VALUE_F32, width, 1, state_.log_row_bytes(SI_STATE_BY_HEAD),
                         reinterpret_cast<std::byte*>(std::exchange(next, next + width))};
        };
        return {view(op_.mixed), view(op_.key), view(op_.value), view(op_.alpha), view(op_.beta)};
    }

    // The last row is not needed: a prefix that has it is the whole pass.
    void log(const Pass& pass, const Inputs& inputs, uint32_t row, const si_run& run) const {
        const uint32_t index = row - run.first_row;
        if (index + 1 == run.rows) return;
        const Inputs target = logged(pass, run);
        for (const auto part :
             {&Inputs::mixed, &Inputs::key, &Inputs::value, &Inputs::alpha, &Inputs::beta}) {
            std::copy_n((inputs.*part).floats(row), (target.*part).width,
                        (target.*part).floats(index));
        }
    }

    void advance(const Pass& pass, const Inputs& inputs) const {
        const uint32_t heads = 2 * op_.key_heads + op_.value_heads;
        const uint32_t parts = divide_up(heads, kHeadsPerTask);
        pass.pool.run(pass.row_count * parts, [&](uint32_t task, uint32_t) {
            const uint32_t first = task % parts * kHeadsPerTask;
            for (uint32_t head = first; head < std::min(first + kHeadsPerTask, heads); ++head) {
                prepare(pass, inputs, task / parts, head);
            }
        });
        const uint32_t strips = divide_up(op_.head_size, kStripRows);
        const auto tasks = static_cast<uint32_t>(pass.runs.size()) * op_.value_heads * strips;
        pass.pool.run(tasks, [&](uint32_t task, uint32_t) {
            const uint32_t matrix = task / strips;
            recur(pass, inputs, pass.runs[matrix / op_.value_heads], matrix % op_.value_heads,
                  task % strips * kStripRows);
        });
    }

    [[nodiscard]] float* convolved(const Pass& pass, size_t row, size_t head) const {
        return convolved_.in(pass.shared_scratch) + row * channels_ + head * size_;
    }

    // `head` counts the q heads, then the k heads, then the v heads.
    void prepare(const Pass& pass, const Inputs& inputs, uint32_t row, uint32_t head) const {
        const si_run& run = *pass.rows[row].run;
        const size_t channel = head * size_;
        const auto window = [&](si_address state, size_t index) {
            return pointer_to<float>(state + state_.offset) + index * channels_ + channel;
        };
        const float* history[SI_CONV_TAPS];
        for (uint32_t tap = 0; tap < SI_CONV_TAPS; ++tap) {
            const uint32_t index = row - run.first_row + tap;
            history[tap] =
                index < kConvolutionHistory
                    ? window(run.state, index)
                    : inputs.from_channel(run.first_row + index - kConvolutionHistory, channel);
        }
        if (row + 1 == run.first_row + run.rows) {
            for (uint32_t i = 0; i < kConvolutionHistory; ++i) {
                std::copy_n(history[i + 1], size_, window(run.next_state, i));
            }
        }
        float* values = convolved(pass, row, head);
        kernels_.convolve(pass.vector(op_.conv) + channel * SI_CONV_TAPS, history, op_.head_size,
                          values);
        if (head < 2 * op_.key_heads) {
            const float squares = kernels_.sum_of_squares(values, op_.head_size);
            float scale = 1 / (op_.by_channel() ? std::max(std::sqrt(squares), op_.epsilon)
                                                : std::sqrt(squares + kLengthEpsilon));
            if (head < op_.key_heads) scale /= std::sqrt(static_cast<float>(size_));
            for (size_t i = 0; i < size_; ++i) values[i] *= scale;
            return;
        }
        find_decays(pass, inputs.alpha, row, head - 2 * op_.key_heads);
    }

    [[nodiscard]] float* decays(const Pass& pass, size_t row, size_t head) const {
        return decays_.in(pass.shared_scratch) + (row * op_.value_heads + head) * decays_per_head_;
    }

    void find_decays(const Pass& pass, const Value& alpha, size_t row, size_t head) const {
        const float rate = pass.vector(op_.decay_rate)[head];
        const size_t first = head * decays_per_head_;
        for (size_t i = 0; i < decays_per_head_; ++i) {
            const float time =
                alpha.floats(row)[first + i] + pass.vector(op_.decay_bias)[first + i];
            decays(pass, row, head)[i] =
                std::exp(op_.decay_floor != 0 ? op_.decay_floor * sigmoid(-rate * time)
                                              : rate * softplus(time));
        }
    }

    void recur(const Pass& pass, const Inputs& inputs, const si_run& run, uint32_t head,
               uint32_t first) const {
        const size_t offset = kConvolutionHistory * channels_ + (head * size_ + first) * size_;
        const float* from = pointer_to<float>(run.state + state_.offset) + offset;
        float* to = pointer_to<float>(run.next_state + state_.offset) + offset;
        const uint32_t key_head = head % op_.key_heads;
        for (size_t row = run.first_row; row < run.first_row + run.rows; ++row, from = to) {
            const size_t index = row * op_.value_heads + head;
            const float* fades = decays(pass, row, head);
            kernels_.update_delta({
                .from = from,
                .to = to,
                .rows = std::min(kStripRows, op_.head_size - first),
                .size = op_.head_size,
                .query = convolved(pass, row, key_head),
                .key = convolved(pass, row, op_.key_heads + key_head),
                .value = convolved(pass, row, 2 * op_.key_heads + head) + first,
                .decay = *fades,
                .strength = sigmoid(inputs.beta.floats(row)[head]),
                .decays = op_.by_channel() ? fades : nullptr,
                .output = results_.in(pass.shared_scratch) + index * size_ + first,
            });
        }
    }

    void finish(const Pass& pass, size_t row) const {
        const Value output = pass.value(op_.output);
        float* result = results_.in(pass.shared_scratch) + row * output.width;
        for (size_t first = 0; first < output.width; first += size_) {
            normalise(kernels_, result + first, pass.vector(op_.norm), op_.head_size, op_.epsilon,
                      result + first);
        }
        const float* gates = pass.value(op_.gate).floats(row);
        if (op_.by_channel()) {
            kernels_.gate_by_sigmoid(result, gates, output.width);
        } else {
            kernels_.activate(result, gates, output.width, {});
        }
        output.store(pass.kernels, output.at(row), 0, output.width, result);
    }

    Rule op_;
    const Kernels& kernels_;
    PlacedPart state_;
    size_t channels_;
    bool narrow_;
    size_t size_, decays_per_head_;
    Region<float> convolved_, decays_, results_;
};

}  // namespace

std::unique_ptr<Step> compile_delta_rule(const Site& site) {
    return std::make_unique<DeltaRuleStep>(site, Rule{site.op.delta_rule});
}

std::unique_ptr<Step> compile_channel_delta(const Site& site) {
    const si_channel_delta& op = site.op.channel_delta;
    const Rule rule = {{op.query, op.gate, op.alpha, op.beta, op.conv, op.decay_rate, op.decay_bias,
                        op.norm, op.output, op.state, op.heads, op.heads, op.head_size, op.epsilon},
                       op.key,
                       op.value,
                       op.decay_floor};
    return std::make_unique<DeltaRuleStep>(site, rule);
}

}  // namespace sparkinfer::cpu
