#include "runtime/placement.h"

#include <algorithm>

#include "plan/lower.h"
#include "plan/lower_drafter.h"
#include "runtime/device_model.h"
#include "runtime/drafting/tap_drafter.h"
#include "runtime/prepared_path.h"

namespace sparkinfer {
namespace {

constexpr uint32_t kDefaultContext = 8192;

uint32_t context_length(const ModelDescription& model, const Settings& settings) {
    if (settings.context_length == 0) return std::min(model.trained_context, kDefaultContext);
    if (settings.context_length > model.trained_context) {
        settings.log(LogLevel::kWarning,
                     concat("the context of ", settings.context_length, " tokens exceeds the ",
                            model.trained_context, " that the model was trained for"));
    }
    return settings.context_length;
}

}  // namespace

Placement::Placement(const ModelDescription& model, const DraftWeights& drafter,
                     const Device& device, const Settings& settings)
    : paths_(settings.paths), cache_directory_(settings.cache_directory) {
    target_.desc = {
        .device = device.index,
        .threads = settings.threads,
        .kernels = settings.kernels,
        .kv_type = settings.kv_type,
        .paths = settings.paths & ~(kPathEpilogueQ8 | kPathActivationMemo),
        .capacity = context_length(model, settings),
        .weight_count = static_cast<uint32_t>(model.weights.entries().size()),
        .plan_count = 0,
        .weights = model.weights.entries().data(),
        .plans = nullptr,
        .companion = {},
        .cache_directory = cache_directory_.empty() ? nullptr : cache_directory_.c_str()};
    if ((paths_ & SI_PATH_MOE_PREPARED_A8W4) != 0) {
        prepared_objection_ =
            settings.draft != DraftKind::kNone
                ? "there is a drafter, and it would read the experts once for each row"
                : prepared_experts_objection(model, *device.table, desc());
        if (!prepared_objection_.empty())
            target_.desc.paths &= ~uint64_t{SI_PATH_MOE_PREPARED_A8W4};
    }
    describe_companion(drafter);
    const bool budget_binds =
        settings.memory_budget != 0 && settings.memory_budget <= device.free_bytes;
    const uint64_t limit = budget_binds ? settings.memory_budget : device.free_bytes;
    const uint32_t preferred = std::min(device.table->traits.max_rows, desc().capacity);

    uint32_t widest = preferred;
    make_plans(model, drafter, *device.table, widest);
    while (device_bytes(1) > limit && widest > SI_NARROW_ROWS) {
        widest /= 2;
        make_plans(model, drafter, *device.table, widest);
    }
    if (device_bytes(1) > limit) {
        fail(SI_OUT_OF_MEMORY, "too little memory: the model ",
             drafter_.plans.empty() ? "" : "with its drafter ", "needs ",
             describe_bytes(device_bytes(1)), ", but ",
             budget_binds ? "the budget is " : concat(device.name, " has only "),
             describe_bytes(limit), budget_binds ? "" : " free", "; its weights take ",
             describe_bytes(memory().weight_bytes), " and its context of ", desc().capacity,
             " tokens ", describe_bytes(memory().sequence_bytes));
    }
    if (widest != preferred) {
        settings.log(LogLevel::kWarning,
                     concat("memory is tight, so prompts are read ", target_.plans.back().max_rows,
                            " tokens at a time instead of ", preferred));
    }
}

void Placement::describe_companion(const DraftWeights& drafter) {
    const ModelDescription* model = model_of(drafter);
    if (model == nullptr) return;
    drafter_.desc = desc();
    drafter_.desc.weights = model->weights.entries().data();
    drafter_.desc.weight_count = static_cast<uint32_t>(model->weights.entries().size());
    const auto* tapping = std::get_if<DrafterDescription>(&drafter);
    if (tapping == nullptr) return;
    drafter_.lenders.assign(drafter_.desc.weight_count, SI_NONE);
    for (const Loan& loan : tapping->loans) drafter_.lenders[loan.weight] = loan.lender;
    drafter_.desc.companion = {nullptr, drafter_.lenders.data(), kStashRows, tapping->tap_width()};
}

void Placement::make_plans(const ModelDescription& model, const DraftWeights& drafter,
                           const si_backend& table, uint32_t widest) {
    const auto* smaller = std::get_if<ModelDescription>(&drafter);
    const auto* tapping = std::get_if<DrafterDescription>(&drafter);
    const bool wide_f16 = table.traits.wide_f16 != 0;
    target_.plans.clear();
    drafter_.plans.clear();
    if (tapping != nullptr) drafter_.plans.push_back(lower_draft(*tapping));
    const auto add_plans = [&](uint32_t max_rows) {
        target_.plans.push_back(
            lower(model, max_rows, wide_f16, (desc().paths & SI_PATH_MOE_PREPARED_A8W4) != 0));
        if (smaller != nullptr) drafter_.plans.push_back(lower(*smaller, max_rows, wide_f16));
        if (tapping != nullptr)
            drafter_.plans.push_back(lower_context(*tapping, max_rows, wide_f16));
    };
    add_plans(SI_NARROW_ROWS);
    if (widest > SI_NARROW_ROWS) add_plans(widest);
    effects_ = finish(target_, table);
    if (!drafter_.plans.empty()) finish(drafter_, table);
}

PassEffects Placement::finish(PlannedModel& planned, const si_backend& table) const {
    PassEffects total;
    planned.views.clear();
    for (Plan& plan : planned.plans) {
        const PassEffects effects =
            run_passes(plan, {.activation_memo = (paths_ & kPathActivationMemo) != 0,
                              .epilogue_q8 = (paths_ & kPathEpilogueQ8) != 0});
        total.activation_memo += effects.activation_memo;
        total.epilogue_q8 += effects.epilogue_q8;
        planned.views.push_back(view_of(plan));
    }
    planned.desc.plans = planned.views.data();
    planned.desc.plan_count = static_cast<uint32_t>(planned.views.size());
    call_backend(table.measure, &planned.desc, &planned.memory);
    return total;
}

si_memory Placement::memory() const {
    const si_memory &own = target_.memory, &other = drafter_.memory;
    return {own.weight_bytes + other.weight_bytes, own.scratch_bytes + other.scratch_bytes,
            own.sequence_bytes + other.sequence_bytes};
}

uint64_t Placement::device_bytes(uint64_t sequences) const {
    const si_memory sum = memory();
    return sum.weight_bytes + sum.scratch_bytes + sequences * sum.sequence_bytes;
}

std::string describe_bytes(uint64_t bytes) {
    constexpr uint64_t kMebibyte = uint64_t{1} << 20;
    constexpr uint64_t kGibibyte = uint64_t{1} << 30;
    if (bytes < kMebibyte) return concat(bytes, " bytes");
    const uint64_t unit = bytes < kGibibyte ? kMebibyte : kGibibyte;
    const uint64_t tenths = (bytes + unit / 20) / (unit / 10);
    return concat(bytes, " bytes (", tenths / 10, '.', tenths % 10,
                  unit == kMebibyte ? " MiB)" : " GiB)");
}

}  // namespace sparkinfer
