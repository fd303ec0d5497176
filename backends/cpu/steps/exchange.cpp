// Hands values to the peer and takes others back (see si_exchange). Rows of values are padded, so
// the peer works on dense copies in scratch.
#include <algorithm>
#include <array>
#include <vector>

#include "common/peer.h"
#include "cpu/steps/step.h"

namespace sparkinfer::cpu {
namespace {

class ExchangeStep : public Step {
public:
    explicit ExchangeStep(const Site& site) : Step(site), plan_(site.plan), op_(site.op.exchange) {
        const auto reserve = [&](int32_t value) {
            return shared.reserve<float>(size_t{site.max_rows} * plan_.values[value].width);
        };
        for (uint32_t i = 0; i < op_.input_count; ++i) inputs_.push_back(reserve(op_.inputs[i]));
        for (uint32_t i = 0; i < op_.output_count; ++i) outputs_.push_back(reserve(op_.outputs[i]));
        kernel = "host";
        reason = "another device or rank computes it";
    }

    void run(const Pass& pass) override {
        std::array<float*, SI_MAX_EXCHANGED> inputs{}, outputs{};
        for (uint32_t i = 0; i < op_.input_count; ++i) {
            inputs[i] = inputs_[i].in(pass.shared_scratch);
            const Value value = pass.value(op_.inputs[i]);
            for (size_t row = 0; row < pass.row_count; ++row) {
                std::copy_n(value.floats(row), value.width, inputs[i] + row * value.width);
            }
        }
        for (uint32_t i = 0; i < op_.output_count; ++i) {
            outputs[i] = outputs_[i].in(pass.shared_scratch);
        }
        call_peer({&plan_, &op_, pass.row_count, inputs.data(), outputs.data(), nullptr});
        for (uint32_t i = 0; i < op_.output_count; ++i) {
            const Value value = pass.value(op_.outputs[i]);
            for (size_t row = 0; row < pass.row_count; ++row) {
                std::copy_n(outputs[i] + row * value.width, value.width, value.floats(row));
            }
        }
    }

private:
    const si_plan& plan_;
    const si_exchange& op_;
    std::vector<Region<float>> inputs_, outputs_;
};

}  // namespace

std::unique_ptr<Step> compile_exchange(const Site& site) {
    return std::make_unique<ExchangeStep>(site);
}

}  // namespace sparkinfer::cpu
