// The recurrence of Mamba-2 (see si_state_space), row by row at every width. A task takes one head
// of one sequence. A narrow pass logs what changes the state, and keeping a prefix of it takes the
// same steps again from the log.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/scalar_maths.h"
#include "cpu/steps/step.h"

namespace sparkinfer::cpu {
namespace {

class StateSpaceStep : public Step {
public:
    explicit StateSpaceStep(const Site& site)
        : Step(site),
          op_(site.op.state_space),
          kernels_(choose_head_kernels(site, std::gcd(op_.head_size, op_.state_size))),
          state_(site.state.part_of(site.op)),
          narrow_(site.plan.is_wide == 0),
          ignored_(per_worker.reserve<float>(op_.head_size)) {}

    void run(const Pass& pass) override {
        pass.pool.run(static_cast<uint32_t>(pass.runs.size()) * op_.heads,
                      [&](uint32_t task, uint32_t) {
                          recur(pass, pass.runs[task / op_.heads], task % op_.heads);
                      });
    }

    void replay(const Pass& pass) override {
        const si_run& run = pass.runs[0];
        pass.pool.run(op_.heads, [&](uint32_t head, uint32_t worker) {
            for (uint32_t index = 0; index < run.rows; ++index) {
                const float *b = logged(run, index, head), *u = b + op_.state_size;
                advance(run, index, head, {b, u, u[op_.head_size], u[op_.head_size + 1]}, b,
                        ignored_.in(pass.scratch(worker)));
            }
        });
    }

    [[nodiscard]] uint64_t bytes_read(uint32_t /*rows*/, uint32_t /*length*/) const override {
        return state_.bytes;
    }

private:
    struct Change {
        const float *b, *u;
        float step, decay;
    };

    [[nodiscard]] float* logged(const si_run& run, size_t index, size_t head) const {
        return pointer_to<float>(run.log + state_.log_offset) +
               (index * op_.heads + head) * state_.logged;
    }

    void advance(const si_run& run, uint32_t index, size_t head, const Change& change,
                 const float* c, float* output) const {
        const auto matrix = [&](si_address state) {
            return pointer_to<float>(state + state_.offset) + head * state_.size;
        };
        kernels_.update_delta({.from = matrix(index == 0 ? run.state : run.next_state),
                               .to = matrix(run.next_state),
                               .rows = op_.head_size,
                               .size = op_.state_size,
                               .query = c,
                               .key = change.b,
                               .value = change.u,
                               .decay = change.decay,
                               .strength = change.step,
                               .decays = nullptr,
                               .output = output,
                               .only_adds = true});
    }

    void recur(const Pass& pass, const si_run& run, size_t head) const {
        const size_t size = op_.head_size, group = head / (op_.heads / op_.groups);
        const float skip = pass.vector(op_.skip)[head];
        for (uint32_t index = 0; index < run.rows; ++index) {
            const uint32_t row = run.first_row + index;
            const float* mixed = pass.value(op_.mixed).floats(row);
            const float step =
                softplus(pass.value(op_.time).floats(row)[head] + pass.vector(op_.time_bias)[head]);
            const Change change{mixed + op_.heads * size + group * op_.state_size,
                                mixed + head * size, step,
                                std::exp(pass.vector(op_.decay_rate)[head] * step)};
            float* output = pass.value(op_.output).floats(row) + head * size;
            advance(run, index, head, change, change.b + size_t{op_.groups} * op_.state_size,
                    output);
            for (size_t i = 0; i < size; ++i) output[i] += skip * change.u[i];
            // The last row is not needed: a prefix that has it is the whole pass.
            if (!narrow_ || index + 1 == run.rows) continue;
            float* end = std::copy_n(change.b, op_.state_size, logged(run, index, head));
            end = std::copy_n(change.u, size, end);
            end[0] = change.step;
            end[1] = change.decay;
        }
    }

    const si_state_space& op_;
    const Kernels& kernels_;
    PlacedPart state_;
    bool narrow_;
    Region<float> ignored_;
};

}  // namespace

std::unique_ptr<Step> compile_state_space(const Site& site) {
    return std::make_unique<StateSpaceStep>(site);
}

}  // namespace sparkinfer::cpu
