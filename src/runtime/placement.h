// Plans a model and its drafter for a device, within its memory, without allocating any of it.
#pragma once

#include <string>
#include <vector>

#include "models/model.h"
#include "plan/passes.h"
#include "runtime/devices.h"
#include "runtime/drafting/draft_source.h"

namespace sparkinfer {

// What a backend is told of one model. `desc` points into the rest.
struct PlannedModel {
    std::vector<Plan> plans;
    std::vector<si_plan> views;
    std::vector<int32_t> lenders;
    si_model_desc desc{};
    si_memory memory{};
};

class Placement {
public:
    // Halves the wide plans until all fits, and fails with both sizes if it never does. `model` and
    // `drafter` must outlive this.
    Placement(const ModelDescription& model, const DraftWeights& drafter, const Device& device,
              const Settings& settings);
    Placement(const Placement&) = delete;
    Placement& operator=(const Placement&) = delete;

    [[nodiscard]] const PlannedModel& target() const { return target_; }
    // Empty if it has no weights.
    [[nodiscard]] const PlannedModel& drafter() const { return drafter_; }
    [[nodiscard]] const si_model_desc& desc() const { return target_.desc; }
    [[nodiscard]] const Plan& plan(uint32_t index) const { return target_.plans[index]; }
    // Of both together.
    [[nodiscard]] si_memory memory() const;
    [[nodiscard]] uint64_t device_bytes(uint64_t sequences) const;
    // Over both of the target's plans.
    [[nodiscard]] const PassEffects& effects() const { return effects_; }
    // Empty unless moe_prepared_a8w4 is on and declines.
    [[nodiscard]] const std::string& prepared_objection() const { return prepared_objection_; }

private:
    void describe_companion(const DraftWeights& drafter);
    void make_plans(const ModelDescription& model, const DraftWeights& drafter,
                    const si_backend& table, uint32_t widest);
    // Runs the passes over its plans, and measures it.
    PassEffects finish(PlannedModel& planned, const si_backend& table) const;

    uint64_t paths_;
    std::string cache_directory_;
    PlannedModel target_, drafter_;
    PassEffects effects_;
    std::string prepared_objection_;
};

// "3221225472 bytes (3.0 GiB)"
std::string describe_bytes(uint64_t bytes);

}  // namespace sparkinfer
