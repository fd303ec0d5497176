// What the descriptions of the two kinds of drafter share.
#pragma once

#include "models/drafter.h"
#include "models/parts.h"

namespace sparkinfer {

// One drafter being described, whose width and vocabulary have been found to be the target's.
class DrafterScope {
public:
    DrafterScope(const Checkpoint& source, const ModelDescription& target_model,
                 std::optional<si_type> quantise, DrafterDescription& result);

    // The scope of the tensors whose names start with `prefix`.
    [[nodiscard]] LayerScope part(std::string prefix, uint32_t index = 0,
                                  ValueChange norm_change = ValueChange::kNone);
    // One of the target's weights, cut to `most_rows`.
    int32_t borrow(int32_t weight, uint32_t most_rows = UINT32_MAX);
    // The part's tensor if it has it, or else the target's embedding.
    int32_t embedding(const LayerScope& part, Name name);

    const Checkpoint& checkpoint;
    const ModelSettings& settings;
    const ModelDescription& target;
    DrafterDescription& drafter;
    WeightBuilder weights;

private:
    Ropes ropes_;
};

// It may be a variant that `require_supported_block_drafter` refuses.
bool is_block_drafter(const Checkpoint& checkpoint);
void require_supported_block_drafter(const Checkpoint& checkpoint);
void describe_block_drafter(DrafterScope& scope);

// These two need the checkpoint's tensors.
bool is_mtp_sidecar(const Checkpoint& checkpoint);
void require_mtp_head(const Checkpoint& checkpoint, const std::string& path);
void describe_mtp(DrafterScope& scope);

}  // namespace sparkinfer
