// The rewrites between a lowered plan and a backend, in the order of passes.cpp's tables.
//
// Some remove quantise ops, and every backend gets those. The others are *fusions*, which fold a
// pattern of ops into one op, or mark an op with what surrounds it. A backend gets the fusions that
// its traits name, so that its kernel choice never has to look beyond one op. Only
// moe_prepared_a8w4 changes a result's bits.
#pragma once

#include <map>
#include <span>
#include <string>

#include "device.h"
#include "plan/plan_data.h"

namespace sparkinfer {

// These two kernel paths only remove ops, so no backend knows of them. device.h has the others.
constexpr uint64_t kPathEpilogueQ8 = 1 << 0;
constexpr uint64_t kPathActivationMemo = 1 << 1;

struct PassTarget {
    std::span<const si_weight> weights;
    const si_traits& traits;
    uint64_t paths;  // those that are on
};

// For each path that is a pass and is on: why it declines, or nothing if it served some plan.
using PathVerdicts = std::map<uint64_t, std::string>;

// Leaves the plan ready for the target. Its values keep their indices.
void run_passes(Plan& plan, const PassTarget& target, PathVerdicts& verdicts);
// Only the fusions, for a plan that was built with just the quantise ops that it should have.
void run_fusions(Plan& plan, const PassTarget& target);

// Renumbers the weights that the plans read from 0, in their order, and gives their old indices.
std::vector<uint32_t> drop_unused_weights(std::span<Plan> plans);

}  // namespace sparkinfer
