#include "runtime/drafting/draft_factory.h"

#include "runtime/drafting/model_drafter.h"
#include "runtime/drafting/ngram_drafter.h"

namespace sparkinfer {
namespace {

exec::Place place_of(exec::Model& model, const PlannedModel& planned, uint32_t plan,
                     int32_t Plan::*value) {
    return {nullptr, &model, plan, static_cast<uint32_t>(planned.plans[plan].*value), 0};
}

}  // namespace

DraftFactory::DraftFactory(DraftKind kind, const DraftWeights& weights, const Placement& placement,
                           const Assembly& models, const Reclaimer& reclaimer)
    : kind_(kind), tapping_(std::get_if<DrafterDescription>(&weights)), target_(*models.target) {
    if (!models.companion) return;
    exec::Model& model = *models.companion;
    home_ =
        std::make_unique<SequenceHome>(model, reclaimer, models.host_budget, kDrafterCheckpoints);
    if (tapping_ == nullptr) return;
    for (uint32_t plan = 0; plan <= plan_for(most_run_rows(target_)); ++plan) {
        wiring_.target_taps[plan] = place_of(target_, placement.target(), plan, &Plan::tap);
    }
    for (uint32_t plan = 0; plan < placement.drafter().desc.plan_count; ++plan) {
        wiring_.inputs[plan] = place_of(model, placement.drafter(), plan, &Plan::input);
    }
    wiring_.own_tap = place_of(model, placement.drafter(), kDraftPlan, &Plan::tap);
}

std::string DraftFactory::name() const {
    if (tapping_ != nullptr) return tapping_->model.architecture;
    if (home_) return "model";
    return kind_ == DraftKind::kNgram ? "ngram" : "none";
}

uint32_t DraftFactory::vocabulary_size() const {
    if (tapping_ == nullptr) return target_.vocabulary_size();
    return tapping_->model.weights[tapping_->model.head].rows;
}

std::unique_ptr<Drafter> DraftFactory::make_drafter() const {
    if (home_ && tapping_ != nullptr) {
        return std::make_unique<TapDrafter>(*home_, *tapping_, wiring_);
    }
    if (home_) return std::make_unique<ModelDrafter>(*home_);
    if (kind_ == DraftKind::kNgram) return std::make_unique<NgramDrafter>();
    return std::make_unique<Drafter>();
}

}  // namespace sparkinfer
