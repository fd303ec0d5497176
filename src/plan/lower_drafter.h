// The plans of a drafter. Both kinds append to the same caches, and run_passes follows.
#pragma once

#include "models/drafter.h"
#include "plan/plan_data.h"

namespace sparkinfer {

// A narrow plan whose outputs are drafts, each of the token after its row's position.
//
// MTP: a row is fed the hidden state of the position before it, and its tap is the next step's.
// A block drafter is fed nothing. Its rows are the anchor and masks, and all must be outputs.
Plan lower_draft(const DrafterDescription& drafter);

// A plan with no head, which appends rows that the target has consumed. They are fed the target's
// taps: for MTP those of the position before, or zeros at the first, and otherwise their own.
Plan lower_context(const DrafterDescription& drafter, uint32_t max_rows, bool wide_f16);

}  // namespace sparkinfer
