// output = the sum in slot order of weight * (down[e] * mxfp8(act(gate[e] * x, up[e] * x))),
// with x = mxfp8(input). It is the reference for GPUs: MXFP8 values are kept as floats.
// Each row is routed and rounded, each slot runs its expert whole, and each row sums its slots.
#include <algorithm>
#include <cmath>

#include "common/mxfp8.h"
#include "cpu/steps/router.h"
#include "cpu/steps/slab_product.h"
#include "platform/error.h"

namespace sparkinfer::cpu {
namespace {

// `output` may be `input`.
void round_blocks(const float* input, size_t count, uint32_t (*exponent_of)(float), float* output) {
    for (size_t first = 0; first < count; first += mxfp8::kBlock) {
        const size_t end = first + mxfp8::kBlock;
        float largest = 0;
        for (size_t i = first; i < end; ++i) largest = std::max(largest, std::abs(input[i]));
        const uint32_t exponent = exponent_of(largest);
        for (size_t i = first; i < end; ++i) output[i] = mxfp8::rounded(input[i], exponent);
    }
}

class PreparedExpertsStep : public Step {
public:
    explicit PreparedExpertsStep(const Site& site)
        : Step(site),
          op_(site.op.prepared_experts),
          router_(site, op_.route, *this),
          gate_(site, op_.gate, *this),
          up_(site, op_.up, *this),
          down_(site, op_.down, *this),
          routes_(shared.reserve<Route>(size_t{site.max_rows} * op_.slots)),
          inputs_(shared.reserve<float>(size_t{site.max_rows} * gate_.columns())),
          results_(shared.reserve<float>(size_t{site.max_rows} * op_.slots * down_.rows())),
          gates_(per_worker.reserve<float>(gate_.rows())),
          hidden_(per_worker.reserve<float>(gate_.rows())) {
        kernel += " MXFP4 by MXFP8";
    }

    void run(const Pass& pass) override {
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t worker) {
            router_.route(pass, row, worker, routes(pass, row));
            round_blocks(pass.value(op_.input).floats(row), gate_.columns(), mxfp8::input_exponent,
                         input(pass, row));
        });
        pass.pool.run(pass.row_count * op_.slots, [&](uint32_t task, uint32_t worker) {
            run_expert(pass, task / op_.slots, task % op_.slots, worker);
        });
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t) { combine(pass, row); });
    }

    [[nodiscard]] uint64_t bytes_read(uint32_t rows, uint32_t /*length*/) const override {
        return (gate_.slab_bytes() + up_.slab_bytes() + down_.slab_bytes()) * rows * op_.slots;
    }

private:
    [[nodiscard]] std::span<Route> routes(const Pass& pass, size_t row) const {
        return {routes_.in(pass.shared_scratch) + row * op_.slots, op_.slots};
    }
    [[nodiscard]] float* input(const Pass& pass, size_t row) const {
        return inputs_.in(pass.shared_scratch) + row * gate_.columns();
    }
    [[nodiscard]] float* result(const Pass& pass, size_t row, size_t slot) const {
        return results_.in(pass.shared_scratch) + (row * op_.slots + slot) * down_.rows();
    }

    void run_expert(const Pass& pass, size_t row, size_t slot, uint32_t worker) const {
        const uint32_t expert = routes(pass, row)[slot].expert;
        const float* rounded = input(pass, row);
        float* gates = gates_.in(pass.scratch(worker));
        float* hidden = hidden_.in(pass.scratch(worker));
        gate_.multiply(pass, worker, expert, {&rounded, 1}, gates);
        up_.multiply(pass, worker, expert, {&rounded, 1}, hidden);
        pass.kernels.activate(hidden, gates, up_.rows(), op_.activation);
        round_blocks(hidden, up_.rows(), mxfp8::activation_exponent, hidden);
        rounded = hidden;
        down_.multiply(pass, worker, expert, {&rounded, 1}, result(pass, row, slot));
    }

    void combine(const Pass& pass, size_t row) const {
        float* output = pass.value(op_.output).floats(row);
        std::fill_n(output, down_.rows(), 0.0F);
        for (size_t slot = 0; slot < op_.slots; ++slot) {
            const float weight = routes(pass, row)[slot].weight;
            const float* values = result(pass, row, slot);
            for (size_t i = 0; i < down_.rows(); ++i) output[i] += weight * values[i];
        }
    }

    const si_prepared_experts& op_;
    Router router_;
    SlabProduct gate_, up_, down_;
    Region<Route> routes_;
    Region<float> inputs_, results_, gates_, hidden_;
};

}  // namespace

std::unique_ptr<Step> compile_prepared_experts(const Site& site) {
    const si_prepared_experts& op = site.op.prepared_experts;
    for (const int32_t index : {op.gate, op.up, op.down}) {
        const si_weight& weight = site.desc.weights[index];
        if (weight.type != SI_TYPE_MXFP4) {
            fail(SI_UNSUPPORTED, site.op.name, ": ", weight.name, " is not MXFP4");
        }
    }
    return std::make_unique<PreparedExpertsStep>(site);
}

}  // namespace sparkinfer::cpu
