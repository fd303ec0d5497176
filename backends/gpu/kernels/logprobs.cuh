// log p(t) = logit[t] - best - ln(sum of exp(logit - best)), for the sampled token and the
// likeliest ones. The first kernel gives each group of tokens a warp, which finds its best token
// and its sum. The second is one warp per output: it adds the sums in a fixed order, and then takes
// the best of the groups' best tokens in turn, replacing each by the next one of its group.
#pragma once

#include "gpu/kernels/choice.cuh"

namespace sparkinfer::gpu {

// A warp's hold on the logits of one group.
class GroupLogits {
public:
    SI_DEVICE_FN GroupLogits(const Vectors& logits, uint32_t output, uint32_t group)
        : first_(group * kGroupTokens + lane_index()) {
        SI_UNROLL
        for (uint32_t i = 0; i < kLaneTokens; ++i) {
            const uint32_t token = first_ + i * kLanes;
            values_[i] =
                token < logits.width ? load_result(logits.at<float>(output) + token) : -INFINITY;
        }
    }

    // The best token that `ahead` beats, or kNoToken.
    [[nodiscard]] SI_DEVICE_FN Choice best_after(Choice ahead) const {
        Choice best = {-INFINITY, kNoToken};
        SI_UNROLL
        for (uint32_t i = 0; i < kLaneTokens; ++i) {
            const Choice choice = {values_[i], static_cast<int32_t>(first_ + i * kLanes)};
            if (choice.score > -INFINITY && beats(ahead, choice)) best = better(best, choice);
        }
        return warp_best(best);
    }

    [[nodiscard]] SI_DEVICE_FN float exp_sum(float best) const {
        float sum = 0;
        SI_UNROLL
        for (uint32_t i = 0; i < kLaneTokens; ++i) sum += expf(values_[i] - best);
        return lanes_sum(sum);
    }

private:
    static constexpr uint32_t kLaneTokens = kGroupTokens / kLanes;

    uint32_t first_;
    float values_[kLaneTokens];
};

SI_KERNEL(weigh_tokens, LogprobArgs, (kScoreWarps * kLanes), 1) {
    let_next_kernel_start();
    wait_for_inputs(args.header);
    const uint32_t output = block_index().y, group = block_index().x * kScoreWarps + warp_index(),
                   group_count = divide_up(args.logits.width, kGroupTokens);
    if (group >= group_count) return;
    const GroupLogits logits(args.logits, output, group);
    const Choice best = logits.best_after({INFINITY, 0});
    const float sum = logits.exp_sum(best.score);
    if (lane_index() == 0) args.groups[output * group_count + group] = {best, sum};
}

SI_KERNEL(rank_tokens, LogprobArgs, kLanes, 1) {
    wait_for_inputs(args.header);
    const uint32_t output = block_index().x,
                   group_count = divide_up(args.logits.width, kGroupTokens);
    const int32_t sampled = load_result(args.header.pass->sampled + output);
    if (sampled < 0) return;

    // Lane l alone touches groups l, l + 32, ..., so shared memory needs no synchronisation.
    GroupWeight* groups = shared_at<GroupWeight>(0);
    for (uint32_t i = lane_index(); i < group_count; i += kLanes) {
        const GroupWeight& group = args.groups[output * group_count + i];
        groups[i] = {load_choice(&group.best), load_result(&group.sum)};
    }
    const auto best_of_groups = [&] {
        Choice best = {-INFINITY, kNoToken};
        for (uint32_t i = lane_index(); i < group_count; i += kLanes) {
            best = better(best, groups[i].best);
        }
        return warp_best(best);
    };
    Choice next = best_of_groups();
    const float best = next.score;
    float sum = 0;
    for (uint32_t i = lane_index(); i < group_count; i += kLanes) {
        sum += groups[i].sum * expf(groups[i].best.score - best);
    }
    const float log_sum = logf(lanes_sum(sum));

    si_logprobs& result = args.results[output];
    if (lane_index() == 0) {
        result.sampled = load_result(args.logits.at<float>(output) + sampled) - best - log_sum;
    }
    for (uint32_t rank = 0; rank < args.top_count && next.token != kNoToken; ++rank) {
        if (lane_index() == 0) {
            result.top_tokens[rank] = next.token;
            result.top_values[rank] = next.score - best - log_sum;
        }
        const uint32_t group = next.token / kGroupTokens;
        const Choice successor = GroupLogits(args.logits, output, group).best_after(next);
        if (lane_index() == group % kLanes) groups[group].best = successor;
        next = best_of_groups();
    }
}

}  // namespace sparkinfer::gpu
