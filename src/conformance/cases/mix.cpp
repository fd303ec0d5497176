// The softmax mix of residual streams.
#include <cmath>

#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

// Scores must not see a candidate's size, though the sum does. Epsilon decides some of them.
void fill_sized(Random& random, std::span<float> row) {
    constexpr float kSizes[] = {1, 1, 3, 0.3F, 2e-3F, 0};
    fill_activations(random, row);
    const float size = kSizes[random.below(std::size(kSizes))];
    for (float& value : row) value *= size;
}

// Scores have a deviation of about `spread`.
void add_mix(Sketch& plan, uint32_t count, uint32_t width, float spread, int32_t output) {
    const float bound = spread * std::sqrt(3 / static_cast<float>(width));
    si_mix mix{count, {}, plan.vector("scores", width, fill_between(-bound, bound)), output, 1e-5F};
    for (uint32_t i = 0; i < count; ++i) {
        mix.candidates[i] = plan.input(concat("candidate ", i), width, fill_sized);
    }
    plan.add(SI_OP_MIX).mix = mix;
}

Recipe alone(uint32_t count, uint32_t width, float spread = 1.5F) {
    return [=](Sketch& plan) { add_mix(plan, count, width, spread, plan.output("y", width)); };
}

// As models have it.
void before_a_norm(Sketch& plan) {
    constexpr uint32_t kWidth = 512;
    const int32_t mixed = plan.value(SI_VALUE_F32, kWidth);
    add_mix(plan, 3, kWidth, 1.5F, mixed);
    const si_norm norm{mixed, plan.vector("norm", kWidth, fill_between(0.5F, 1.5F)), SI_NONE,
                       plan.value(plan.input_kind(SI_TYPE_Q8_0), kWidth), 1e-5F};
    plan.add(SI_OP_NORM).norm = norm;
    plan.show("shown", norm.packed, SI_TYPE_Q8_0);
}

}  // namespace

void check_mix(Suite& suite) {
    suite.check_both_plans("mix/2", alone(2, 96), kF32Sums);
    suite.check_both_plans("mix/9", alone(9, 7168), kF32Sums, {17});
    suite.check_both_plans("mix/16", alone(SI_MAX_CANDIDATES, 608), kF32Sums);
    // The exponentials of such scores overflow unless the largest is taken off.
    suite.check_both_plans("mix/large_scores", alone(3, 96, 70), kF32Sums);
    suite.check_both_plans("mix/before_a_norm", before_a_norm, requantised(kF32Sums));
    suite.check_widths("mix", before_a_norm);
}

}  // namespace sparkinfer::conformance
