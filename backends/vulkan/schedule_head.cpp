// What follows the logits: a drafter's chain, sampling and log-probabilities.
#include <utility>

#include "common/plan_facts.h"
#include "vulkan/schedule.h"

namespace sparkinfer::vulkan {
namespace {

constexpr uint64_t kCandidateBytes = 2 * sizeof(uint32_t);

}  // namespace

// With a link the outputs go in turn, since each may depend on the one before.
void Schedule::add_chain(const si_chain& op) {
    const Vectors logits = value(op.logits), target = value(op.output), shifts = value(op.shifts);
    const uint32_t groups = divide_up(target.width, kManyThreads);
    const Kernel spread{"chain_spread", kManyThreads};
    ChainArgs args{.logits = logits,
                   .target = target,
                   .pass = places_.pass,
                   .places = vector(op.places),
                   .candidates = scratch(0, groups * kCandidateBytes),
                   .previous = scratch(1, sizeof(int32_t)),
                   .outputs = rows_,
                   .lead = op.lead,
                   .shifts_by_place = shifts.width == logits.width};
    if (op.table == SI_NONE) {
        add({spread, {groups, rows_}, args});
        return;
    }
    args.shifts = shifts.at;
    for (rows_ = 1; args.first_output < args.outputs; ++args.first_output) {
        add({{"chain_previous", kManyThreads}, {}, args}, "it draws the token to link to");
        add_embed(op.table, args.previous, value(op.link.input));
        add_narrow_product({.first = factor(op.link), .target = shifts});
        add({spread, {groups}, args}, "it adds the link");
    }
    rows_ = args.outputs;
}

void Schedule::add_sample(const si_sample& op) {
    const Vectors logits = value(op.logits);
    const uint32_t groups = divide_up(logits.width, kTokenGroup);
    require(groups <= kMostTokenGroups, "its vocabulary has about 2^20 tokens or more");
    const SampleArgs args{places_.pass, logits.at, scratch_floats(0, groups * kTokenGroup).at,
                          scratch(1, kCandidateBytes * rows_ * groups), logits.width};
    add({{"sample_adjust", kTokenGroup / 4}, {groups, rows_}, args},
        "it applies bias, mask and penalties");
    add({{"sample_draw", kManyThreads}, {1, rows_}, args}, "it filters and draws");
}

void Schedule::add_logprobs(uint32_t outputs, uint32_t top_count, Address results) {
    static_assert(sizeof(si_logprobs) == 4 * (1 + 2 * SI_MAX_TOP_LOGPROBS));
    op_ = sample_op(plan_);
    const Vectors logits = value(op_->sample.logits);
    add({{"logprobs", kManyThreads, {SI_MAX_TOP_LOGPROBS}},
         {1, outputs},
         LogprobsArgs{places_.pass, logits.at, results, logits.width, top_count}});
}

}  // namespace sparkinfer::vulkan
