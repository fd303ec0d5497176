// Plans a model and its drafter for some devices, within their memory, without allocating any of
// it.
#pragma once

#include <string>
#include <vector>

#include "runtime/placement/layout_search.h"

namespace sparkinfer {

class Placement {
public:
    // `model` and `drafter` must outlive this. There is a device for each rank, if there are ranks.
    Placement(const ModelDescription& model, const DraftWeights& drafter,
              std::vector<Device> devices, const Settings& settings);
    Placement(const Placement&) = delete;
    Placement& operator=(const Placement&) = delete;

    [[nodiscard]] const std::optional<Shortage>& shortage() const { return found_.shortage; }
    // With a shortage, the longest context that would fit, or 0.
    [[nodiscard]] uint32_t fitting_context() const { return fitting_context_; }
    // Fails with the shortage.
    void require_fit() const;

    [[nodiscard]] const ModelDescription& model() const { return arranger_.model(); }
    [[nodiscard]] const ModelDescription* draft_model() const { return draft_model_; }
    [[nodiscard]] const Arrangement& arrangement() const { return found_.arrangement; }
    [[nodiscard]] bool is_split() const {
        return arrangement().parts.size() > 1 || arrangement().has_ranks;
    }
    // The part that has the embedding and the head.
    [[nodiscard]] const PlannedModel& target() const { return arrangement().parts[0]; }
    // Empty if it has no weights.
    [[nodiscard]] const PlannedModel& drafter() const { return arrangement().drafter; }
    [[nodiscard]] const si_model_desc& desc() const { return target().desc; }
    [[nodiscard]] const Plan& plan(uint32_t index) const { return target().plans[index]; }
    // The sum over all the devices, the drafter included.
    [[nodiscard]] exec::Footprint memory() const;
    [[nodiscard]] uint64_t device_bytes(uint64_t sequences) const;
    // At the peak of loading, or with each sequence's tokens and all the checkpoints it may keep.
    [[nodiscard]] uint64_t host_bytes(uint64_t sequences) const;
    [[nodiscard]] const PathVerdicts& verdicts() const { return arrangement().verdicts; }

private:
    void log_layout(const Settings& settings) const;

    const ModelDescription* draft_model_;
    uint64_t checkpoint_budget_;
    uint32_t chats_;
    Arranger arranger_;
    Found found_;
    uint32_t fitting_context_ = 0;
    bool fits_if_mapped_ = false;
};

}  // namespace sparkinfer
