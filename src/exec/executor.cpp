#include "exec/executor.h"

#include <algorithm>
#include <set>

#include "common/plan_facts.h"
#include "exec/paged_sequence.h"
#include "exec/state_image.h"

namespace sparkinfer::exec {
namespace {

StateShape shape_of(const si_model_desc& desc) {
    if (desc.plan_count == 0) fail(SI_INVALID_ARGUMENT, "a model needs a plan");
    return state_shape(desc.plans[0], desc.kv_type);
}

// A borrowed weight is the first rows of one of the target's.
void require_lenders(const si_model_desc& desc, const si_model_desc* target) {
    for (uint32_t i = 0; i < desc.weight_count; ++i) {
        if (!is_borrowed(desc, i)) continue;
        const auto index = static_cast<uint32_t>(desc.companion.lenders[i]);
        const si_weight& own = desc.weights[i];
        const si_weight* lender =
            target != nullptr && index < target->weight_count ? &target->weights[index] : nullptr;
        if (lender == nullptr || lender->role != own.role || lender->type != own.type ||
            lender->columns != own.columns || lender->rows < own.rows || lender->slabs != 1) {
            fail(SI_INVALID_ARGUMENT, own.name, " does not fit the weight that it borrows");
        }
    }
}

void require_features(const Setup& setup) {
    std::set<std::string_view> taken;
    for (const si_plan& plan : std::span(setup.desc.plans, setup.desc.plan_count)) {
        for (const si_op& op : std::span(plan.ops, plan.op_count)) {
            for_each<Use::kFeature>(op, [&](std::string_view name) {
                if (!taken.insert(name).second || takes_feature(setup.table->traits, name)) return;
                fail(SI_UNSUPPORTED, "the op '", op.name, "' needs the feature '", name,
                     "', which this backend lacks");
            });
        }
    }
}

Setup beside(Setup setup, const Setup* target, si_model* target_handle) {
    require_features(setup);
    require_lenders(setup.desc, target != nullptr ? &target->desc : nullptr);
    setup.desc.companion.target = target_handle;
    return setup;
}

}  // namespace

Footprint measure(const Setup& setup) {
    require_features(setup);
    si_memory own{};
    call_backend(setup.table->measure, &setup.desc, &own);
    const StateSpec spec(setup.desc, setup.table->traits.state_form);
    return {own.weight_bytes, own.scratch_bytes,
            sequence_bytes(spec, setup.desc, setup.stash, setup.guarantee.tokens),
            image_bytes(shape_of(setup.desc), kCheckpointState, 0),
            own.host_bytes + staging_bytes(spec) + mailbox_bytes(setup.desc)};
}

Executor::Executor(const Setup& setup, const Executor* target)
    : Model(setup.desc, shape_of(setup.desc), setup.table->traits.asynchronous != 0),
      setup_(target != nullptr ? beside(setup, &target->setup_, target->queue_.handle())
                               : beside(setup, nullptr, nullptr)),
      target_(target),
      is_missing_(setup.desc.weight_count),
      queue_(*setup.table, setup_.desc),
      passes_(queue_, setup_.desc, setup.peer, target != nullptr ? &target->passes_ : nullptr),
      store_(queue_, setup_.desc, setup.stash, setup.guarantee, *setup_.budget) {
    for (uint32_t i = 0; i < is_missing_.size(); ++i) is_missing_[i] = !is_borrowed(setup.desc, i);
    missing_weights_ = std::count(is_missing_.begin(), is_missing_.end(), true);
}

void Executor::load_weight(uint32_t index, const void* data, bool lasting) {
    if (index >= is_missing_.size() || !is_missing_[index])
        fail(SI_INVALID_ARGUMENT, "there is no weight ", index, " to load");
    queue_.call(&si_backend::load_weight, index, data, lasting ? 1U : 0U);
    is_missing_[index] = false;
    --missing_weights_;
}

void Executor::require_weights() const {
    if (setup_.desc.companion.lenders != nullptr && target_ != nullptr) target_->require_weights();
    if (missing_weights_ == 0) return;
    const auto index =
        std::find(is_missing_.begin(), is_missing_.end(), true) - is_missing_.begin();
    fail(SI_INVALID_ARGUMENT, setup_.desc.weights[index].name, " has not been loaded");
}

const char* Executor::path_declined(uint64_t path) const {
    return queue_.table().path_declined(queue_.handle(), path);
}

const char* Executor::kernel_notice() const {
    return queue_.table().kernel_notice(queue_.handle());
}

void Executor::list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback, void* user) {
    if (rows == 0 || rows > passes_.plan(plan).max_rows)
        fail(SI_INVALID_ARGUMENT, "the plan does not take ", rows, " rows");
    queue_.call(&si_backend::list_stages, plan, rows, callback, user);
}

std::unique_ptr<Sequence> Executor::create_sequence() {
    return std::make_unique<PagedSequence>(*this, store_, passes_);
}

void Executor::run(const Pass& pass) {
    require_weights();
    passes_.run(pass);
}

void Executor::profile(const Pass& pass, si_stage_callback callback, void* user) {
    require_weights();
    passes_.profile(pass, callback, user);
}

const si_value& Executor::exposed(uint32_t plan, uint32_t value, uint32_t rows) const {
    const si_plan& ops = passes_.plan(plan);
    if (value >= ops.value_count || ops.values[value].exposed == 0 || rows > ops.max_rows)
        fail(SI_INVALID_ARGUMENT, "plan ", plan, " does not expose ", rows, " rows of value ",
             value);
    return ops.values[value];
}

void Executor::write_value(uint32_t plan, uint32_t value, uint32_t rows, const float* data) {
    const si_value& shape = exposed(plan, value, rows);
    queue_.write_vectors(queue_.locate(plan, value), data, size_t{rows} * shape.slots, shape.width);
}

void Executor::read_value(uint32_t plan, uint32_t value, uint32_t rows, float* data) {
    const si_value& shape = exposed(plan, value, rows);
    queue_.read_vectors(data, queue_.locate(plan, value), size_t{rows} * shape.slots, shape.width);
}

Executor::Ring Executor::ring_of(const Place& place, uint32_t rows) {
    if (place.sequence != nullptr) {
        auto& sequence = static_cast<PagedSequence&>(*place.sequence);
        const Stash& stash = sequence.stash_shape();
        if (stash.width == 0 || rows > stash.rows)
            fail(SI_INVALID_ARGUMENT, "the sequence has no stash of ", rows, " rows");
        return {
            {sequence.stash(), sizeof(float) * stash.width}, place.row, stash.rows, stash.width};
    }
    if (place.model == nullptr) return {};
    const auto& owner = static_cast<const Executor&>(*place.model);
    const uint32_t width = owner.exposed(place.plan, place.value, place.row + rows).width;
    return {owner.queue_.locate(place.plan, place.value), place.row, place.row + rows, width};
}

void Executor::copy_rows(const Place& from, const Place& to, uint32_t rows) {
    if (rows == 0) return;
    const Ring source = ring_of(from, rows), target = ring_of(to, rows);
    if (target.width == 0 || (source.width != 0 && source.width != target.width)) {
        fail(SI_INVALID_ARGUMENT, "cannot copy rows of ", source.width, " values to rows of ",
             target.width);
    }
    const uint64_t row_bytes = sizeof(float) * target.width;
    const bool is_dense = std::max(source.vectors.stride, target.vectors.stride) == row_bytes;
    for (uint32_t row = 0, count = 0; row < rows; row += count) {
        const uint32_t read = (source.first + row) % source.count,
                       written = (target.first + row) % target.count;
        count = is_dense ? std::min({rows - row, source.count - read, target.count - written}) : 1;
        queue_.copy(target.vectors.address + written * target.vectors.stride,
                    source.vectors.address + read * source.vectors.stride, count * row_bytes);
    }
}

}  // namespace sparkinfer::exec
