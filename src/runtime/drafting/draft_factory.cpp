#include "runtime/drafting/draft_factory.h"

#include "runtime/drafting/model_drafter.h"
#include "runtime/drafting/ngram_drafter.h"

namespace sparkinfer {
namespace {

si_place place_of(const DeviceModel& model, const PlannedModel& planned, uint32_t plan,
                  int32_t Plan::*value) {
    return {nullptr, model.handle(), plan, static_cast<uint32_t>(planned.plans[plan].*value), 0};
}

}  // namespace

DraftFactory::DraftFactory(DraftKind kind, const DraftWeights& weights, const Placement& placement,
                           const DeviceModel& target)
    : kind_(kind), tapping_(std::get_if<DrafterDescription>(&weights)), target_(target) {
    if (model_of(weights) == nullptr) return;
    si_model_desc desc = placement.drafter().desc;
    desc.companion.target = target.handle();
    const DeviceModel& model = model_.emplace(target.table(), desc);
    if (tapping_ == nullptr) return;
    for (uint32_t plan = 0; plan <= plan_for(target.max_rows()); ++plan) {
        wiring_.target_taps[plan] = place_of(target, placement.target(), plan, &Plan::tap);
    }
    for (uint32_t plan = 0; plan < desc.plan_count; ++plan) {
        wiring_.inputs[plan] = place_of(model, placement.drafter(), plan, &Plan::input);
    }
    wiring_.own_tap = place_of(model, placement.drafter(), kDraftPlan, &Plan::tap);
}

std::string DraftFactory::name() const {
    if (tapping_ != nullptr) return tapping_->model.architecture;
    if (model_) return "model";
    return kind_ == DraftKind::kNgram ? "ngram" : "none";
}

uint32_t DraftFactory::vocabulary_size() const {
    if (tapping_ == nullptr) return target_.vocabulary_size();
    return tapping_->model.weights[tapping_->model.head].rows;
}

std::unique_ptr<Drafter> DraftFactory::make_drafter() const {
    if (model_ && tapping_ != nullptr) {
        return std::make_unique<TapDrafter>(*model_, *tapping_, wiring_);
    }
    if (model_) return std::make_unique<ModelDrafter>(*model_);
    if (kind_ == DraftKind::kNgram) return std::make_unique<NgramDrafter>();
    return std::make_unique<Drafter>();
}

}  // namespace sparkinfer
