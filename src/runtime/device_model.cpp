#include "runtime/device_model.h"

#include "common/plan_facts.h"
#include "platform/threads.h"

namespace sparkinfer {

DeviceModel::DeviceModel(const si_backend& table, const si_model_desc& desc, si_model* made)
    : table_(table),
      handle_(made),
      max_rows_(widest_rows(desc)),
      capacity_(desc.capacity),
      vocabulary_size_(vocabulary_of(desc.plans[kNarrowPlan])) {
    if (made == nullptr) on_own_thread([&] { call_backend(table.create_model, &desc, &handle_); });
    is_recurrent_ = state_bytes(SI_STATE_RECURRENT, 0) != 0;
}

}  // namespace sparkinfer
