// Plans a model for a device, within its memory, without allocating any of it.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "models/model.h"
#include "plan/passes.h"
#include "runtime/devices.h"

namespace sparkinfer {

class Placement {
public:
    // Halves the wide plan until the model fits, and fails with both sizes if it never does.
    // `model` must outlive this.
    Placement(const ModelDescription& model, const Device& device, const Settings& settings);
    Placement(const Placement&) = delete;
    Placement& operator=(const Placement&) = delete;

    [[nodiscard]] const si_model_desc& desc() const { return desc_; }
    [[nodiscard]] const Plan& plan(uint32_t index) const { return plans_[index]; }
    [[nodiscard]] const si_memory& memory() const { return memory_; }
    [[nodiscard]] uint64_t device_bytes(uint64_t sequences) const;
    // Over both plans.
    [[nodiscard]] const PassEffects& effects() const { return effects_; }
    // Empty unless moe_prepared_a8w4 is on and declines.
    [[nodiscard]] const std::string& prepared_objection() const { return prepared_objection_; }

private:
    void make_plans(const ModelDescription& model, const si_backend& table, uint32_t widest);

    std::vector<Plan> plans_;
    std::array<si_plan, 2> views_{};
    uint64_t paths_;
    PassEffects effects_;
    std::string prepared_objection_;
    si_model_desc desc_;
    si_memory memory_{};
};

// "3221225472 bytes (3.0 GiB)"
std::string describe_bytes(uint64_t bytes);

}  // namespace sparkinfer
