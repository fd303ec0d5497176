#include "runtime/placement.h"

#include <algorithm>

#include "plan/lower.h"
#include "runtime/device_model.h"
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

Placement::Placement(const ModelDescription& model, const Device& device, const Settings& settings)
    : paths_(settings.paths),
      desc_{.device = device.index,
            .threads = settings.threads,
            .kernels = settings.kernels,
            .kv_type = settings.kv_type,
            .paths = settings.paths & ~(kPathEpilogueQ8 | kPathActivationMemo),
            .capacity = context_length(model, settings),
            .weight_count = static_cast<uint32_t>(model.weights.entries().size()),
            .plan_count = 0,
            .weights = model.weights.entries().data(),
            .plans = views_.data(),
            .companion = {}} {
    if ((paths_ & SI_PATH_MOE_PREPARED_A8W4) != 0) {
        prepared_objection_ = prepared_experts_objection(model, *device.table, desc_);
        if (!prepared_objection_.empty()) desc_.paths &= ~uint64_t{SI_PATH_MOE_PREPARED_A8W4};
    }
    const bool budget_binds =
        settings.memory_budget != 0 && settings.memory_budget <= device.free_bytes;
    const uint64_t limit = budget_binds ? settings.memory_budget : device.free_bytes;
    const uint32_t preferred = std::min(device.table->traits.max_rows, desc_.capacity);

    uint32_t widest = preferred;
    make_plans(model, *device.table, widest);
    while (device_bytes(1) > limit && widest > SI_NARROW_ROWS) {
        widest /= 2;
        make_plans(model, *device.table, widest);
    }
    if (device_bytes(1) > limit) {
        fail(SI_OUT_OF_MEMORY, "too little memory: the model needs ",
             describe_bytes(device_bytes(1)), ", but ",
             budget_binds ? "the budget is " : concat(device.name, " has only "),
             describe_bytes(limit), budget_binds ? "" : " free", "; its weights take ",
             describe_bytes(memory_.weight_bytes), " and its context of ", desc_.capacity,
             " tokens ", describe_bytes(memory_.sequence_bytes));
    }
    if (widest != preferred) {
        settings.log(LogLevel::kWarning,
                     concat("memory is tight, so prompts are read ", plans_.back().max_rows,
                            " tokens at a time instead of ", preferred));
    }
}

void Placement::make_plans(const ModelDescription& model, const si_backend& table,
                           uint32_t widest) {
    plans_.clear();
    effects_ = {};
    const auto add_plan = [&](uint32_t max_rows) {
        Plan& plan = plans_.emplace_back(lower(model, max_rows, table.traits.wide_f16 != 0,
                                               (desc_.paths & SI_PATH_MOE_PREPARED_A8W4) != 0));
        const PassEffects effects =
            run_passes(plan, {.activation_memo = (paths_ & kPathActivationMemo) != 0,
                              .epilogue_q8 = (paths_ & kPathEpilogueQ8) != 0});
        effects_.activation_memo += effects.activation_memo;
        effects_.epilogue_q8 += effects.epilogue_q8;
    };
    add_plan(SI_NARROW_ROWS);
    if (widest > SI_NARROW_ROWS) add_plan(widest);

    std::ranges::transform(plans_, views_.begin(), view_of);
    desc_.plan_count = static_cast<uint32_t>(plans_.size());
    call_backend(table.measure, &desc_, &memory_);
}

uint64_t Placement::device_bytes(uint64_t sequences) const {
    return memory_.weight_bytes + memory_.scratch_bytes + sequences * memory_.sequence_bytes;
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
