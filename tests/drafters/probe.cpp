// Runs single passes of a target's and a drafter's plans, for a test that knows what they must
// give.
//
//     drafter_probe TARGET DRAFTER [cuda [MODULE FOLDER]]
//
// Its first line has the drafter's most drafts, its mask token, and whether it drafts from the
// anchor. A request is: the model (0 for the target), the plan, the first position, how many rows
// to keep, how many of the last rows are outputs, the temperature, and two lists, each after its
// length: tokens and input. The reply has a line each for the tap, the logits and the tokens.
#include <iostream>
#include <limits>

#include "exec/executor.h"
#include "plan/lower.h"
#include "plan/lower_drafter.h"
#include "plan/passes.h"
#include "runtime/devices.h"

namespace sparkinfer {
namespace {

constexpr uint32_t kWideRows = 32, kCapacity = 96;

template <class T>
std::vector<T> read_list() {
    size_t count = 0;
    std::cin >> count;
    std::vector<T> list(count);
    for (T& item : list) std::cin >> item;
    return list;
}

template <class T>
void print_line(const std::vector<T>& list) {
    for (const T item : list) std::cout << item << ' ';
    std::cout << '\n';
}

class Probed {
public:
    Probed(const Device& device, const WeightTable& weights, std::vector<Plan> plans)
        : plans_(std::move(plans)) {
        for (Plan& plan : plans_) {
            PathVerdicts ignored;
            run_passes(
                plan,
                {weights.entries(), device.table->traits, kPathActivationMemo | kPathEpilogueQ8},
                ignored);
            views_.push_back(view_of(plan));
        }
        desc_.device = device.index;
        desc_.threads = 2;
        desc_.paths = SI_PATH_MOE_DEVICE_TILEMAP;
        desc_.capacity = kCapacity;
        desc_.weight_count = static_cast<uint32_t>(weights.entries().size());
        desc_.weights = weights.entries().data();
        desc_.plan_count = static_cast<uint32_t>(views_.size());
        desc_.plans = views_.data();
        model_.emplace(exec::Setup{device.table, desc_});
        sequence_ = model_->create_sequence();
    }

    void load(int32_t weight, const WeightTable& from, int32_t index) {
        model_->load_weight(weight, from.read(index).data(), false);
    }

    void answer() {
        uint32_t index = 0, position = 0, kept = 0, output_count = 0;
        si_sampler sampler = {7, 0, 1, 0, 1, 0, 0, 0, 0, 0};
        std::cin >> index >> position >> kept >> output_count >> sampler.temperature;
        std::vector<exec::Row> rows;
        for (const int32_t token : read_list<int32_t>()) {
            rows.push_back({sequence_.get(), position + static_cast<uint32_t>(rows.size()), token});
        }
        const std::vector<float> input = read_list<float>();
        const auto count = static_cast<uint32_t>(rows.size());
        std::vector<exec::Output> outputs;
        for (uint32_t row = count - output_count; row < count; ++row)
            outputs.push_back({row, sampler});

        const Plan& plan = plans_.at(index);
        const auto poisoned = [&](uint32_t row_count, int32_t value) {
            return std::vector(value != SI_NONE ? size_t{row_count} * plan.values[value].width : 0,
                               std::numeric_limits<float>::quiet_NaN());
        };
        std::vector<float> tap = poisoned(count, plan.tap);
        std::vector<float> logits =
            poisoned(output_count, outputs.empty() ? SI_NONE : plan.ops.back().sample.logits);
        std::vector<int32_t> tokens(output_count, SI_TOKEN_INVALID);
        if (input.size() != poisoned(count, plan.input).size()) {
            fail(SI_INVALID_ARGUMENT, "the input does not fit the plan");
        }

        if (position < sequence_->length()) sequence_->rewind(position);
        if (!input.empty()) {
            model_->write_value(index, plan.input, count, input.data());
        }
        model_->run({index, rows, outputs, tokens.data(), logits.data()});
        model_->wait();
        if (!tap.empty()) {
            model_->read_value(index, plan.tap, count, tap.data());
        }
        sequence_->commit(kept);
        print_line(tap);
        print_line(logits);
        print_line(tokens);
    }

private:
    std::vector<Plan> plans_;
    std::vector<si_plan> views_;
    si_model_desc desc_{};
    std::optional<exec::Executor> model_;
    std::unique_ptr<exec::Sequence> sequence_;
};

void serve(const std::vector<std::string>& arguments) {
    ModelDescription target = ModelSource(arguments.at(0)).describe();
    const DrafterDescription drafter = describe_drafter(ModelSource(arguments.at(1)), target);
    target.taps = drafter.taps;

    Settings settings;
    settings.backend = arguments.size() > 2 ? BackendKind::kCuda : BackendKind::kCpu;
    if (arguments.size() > 3) settings.module_directory = arguments[3];
    const Device device = choose_device(settings);
    const bool f16 = device.table->traits.wide_f16 != 0;
    Probed targets(device, target.weights,
                   {lower(target, SI_RUN_ROWS, f16), lower(target, kWideRows, f16)});
    Probed drafters(device, drafter.model.weights,
                    {lower_draft(drafter), lower_context(drafter, SI_RUN_ROWS, f16),
                     lower_context(drafter, kWideRows, f16)});
    for (int32_t i = 0; i < std::ssize(target.weights.entries()); ++i) {
        targets.load(i, target.weights, i);
    }
    for (int32_t i = 0; i < std::ssize(drafter.model.weights.entries()); ++i) {
        const auto loan = std::ranges::find(drafter.loans, i, &Loan::weight);
        loan != drafter.loans.end() ? drafters.load(i, target.weights, loan->lender)
                                    : drafters.load(i, drafter.model.weights, i);
    }

    std::cout.precision(9);
    std::cout << drafter.most_drafts() << ' ' << drafter.mask_token << ' '
              << drafter.drafts_from_anchor << '\n';
    // Reading flushes what was written.
    for (int model = 0; std::cin >> model;) (model == 0 ? targets : drafters).answer();
}

}  // namespace
}  // namespace sparkinfer

int main(int count, char** arguments) {
    try {
        sparkinfer::serve({arguments + 1, arguments + count});
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
