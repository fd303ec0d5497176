#include "runtime/device_model.h"

#include <span>

namespace sparkinfer {

DeviceModel::DeviceModel(const si_backend& table, const si_model_desc& desc)
    : table_(table), max_rows_(desc.plans[desc.plan_count - 1].max_rows), capacity_(desc.capacity) {
    const si_plan& plan = desc.plans[kNarrowPlan];
    for (const si_op& op : std::span(plan.ops, plan.op_count)) {
        if (op.kind == SI_OP_DELTA_RULE || op.kind == SI_OP_CHANNEL_DELTA ||
            (op.kind == SI_OP_ATTENTION && op.attention.window != 0)) {
            is_recurrent_ = true;
        }
        if (op.kind == SI_OP_SAMPLE) vocabulary_size_ = plan.values[op.sample.logits].width;
    }
    call_backend(table.create_model, &desc, &handle_);
}

}  // namespace sparkinfer
