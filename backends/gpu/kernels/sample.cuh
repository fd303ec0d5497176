// The sampler of common/sampling.h, in two kernels. The first scores the vocabulary, a warp per
// group of tokens. The second, one block per output, uses the groups' best scores to gather the few
// tokens that a filter can keep, and finds each filter's threshold by radix selection.
#pragma once

#include <cfloat>

#include "common/sampling.h"
#include "gpu/kernels/choice.cuh"
#include "gpu/kernels/maths.cuh"
#include "gpu/kernels/pass.cuh"

namespace sparkinfer::gpu {

SI_DEVICE_FN bool filters(const si_sampler& sampler) {
    return sampler.top_k > 0 || sampler.top_p < 1 || sampler.min_p > 0;
}

SI_DEVICE_FN Choice perturbed(const Output& output, Choice choice) {
    return {
        choice.score + sampling::gumbel_noise(output.sampler.seed, output.position, choice.token),
        choice.token};
}

SI_KERNEL(score_tokens, SampleArgs, (kScoreWarps * kLanes), 1) {
    constexpr uint32_t kBlockTokens = kScoreWarps * kGroupTokens;
    let_next_kernel_start();
    const uint32_t index = block_index().y, vocabulary = args.logits.width,
                   first = block_index().x * kBlockTokens;
    const Output output = args.header.pass->outputs[index];
    const si_sampler& sampler = output.sampler;
    // The mask crosses the bus, so it is asked for first, and once: a word per lane.
    const uint32_t warp_first = first + warp_index() * kGroupTokens;
    uint32_t mask_word = ~0U;
    if (output.mask != nullptr && warp_first < vocabulary) {
        mask_word = load_result(output.mask + warp_first / 32 + lane_index() % (kGroupTokens / 32));
    }
    uint32_t* counts = shared_at<uint32_t>(0);
    uint32_t* is_recent = counts + kBlockTokens;
    for (uint32_t i = thread_index(); i < 2 * kBlockTokens; i += block_threads()) counts[i] = 0;
    sync_block();
    wait_for_inputs(args.header);

    const uint32_t local = warp_index() * kGroupTokens + lane_index();
    float logits[kGroupTokens / kLanes];
    SI_UNROLL
    for (uint32_t i = 0; i < kGroupTokens / kLanes; ++i) {
        const uint32_t token = first + local + i * kLanes;
        logits[i] = token < vocabulary ? load_result(args.logits.at<float>(index) + token) : 0;
    }
    const uint32_t recent = sampling::recent_tokens(sampler, output.position),
                   reply = sampling::reply_tokens(sampler, output.position);
    for (uint32_t age = thread_index(); age < recent || age < reply; age += block_threads()) {
        const uint32_t offset =
            load_result(tokens_by_position(output.tokens) + output.position - age) - first;
        if (offset < kBlockTokens && age < recent) atomic_add(is_recent + offset, 1);
        if (offset < kBlockTokens && age < reply) atomic_add(counts + offset, 1);
    }
    sync_block();
    if (warp_first >= vocabulary) return;

    // Minus infinity for a token that the bias or the mask bans.
    float biases[kGroupTokens / kLanes] = {};
    if (output.bias != nullptr) {
        SI_UNROLL
        for (uint32_t i = 0; i < kGroupTokens / kLanes; ++i) {
            const uint32_t token = first + local + i * kLanes;
            if (token < vocabulary) biases[i] = load_result(output.bias + token);
        }
    }
    if (output.mask != nullptr) {
        SI_UNROLL
        for (uint32_t i = 0; i < kGroupTokens / kLanes; ++i) {
            const uint32_t offset = lane_index() + i * kLanes;
            if ((shuffle_bits(mask_word, offset / 32) >> offset % 32 & 1) == 0) {
                biases[i] = -INFINITY;
            }
        }
    }

    const bool draws = sampler.temperature > 0;
    TokenGroup group = {{-INFINITY, kNoToken}, {-INFINITY, kNoToken}};
    SI_UNROLL
    for (uint32_t i = 0; i < kGroupTokens / kLanes; ++i) {
        const uint32_t token = first + local + i * kLanes;
        if (token >= vocabulary) continue;
        Choice choice = {
            sampling::penalise(logits[i] + biases[i], is_recent[local + i * kLanes] != 0,
                               counts[local + i * kLanes], sampler),
            biases[i] > -INFINITY ? static_cast<int32_t>(token) : kNoToken};
        if (draws) args.scores.at<float>(index)[token] = choice.score /= sampler.temperature;
        if (draws && !filters(sampler)) {
            group.drawn = better(group.drawn, perturbed(output, choice));
        }
        group.best = better(
            group.best, fabsf(logits[i]) < INFINITY ? choice : Choice{INFINITY, SI_TOKEN_INVALID});
    }
    group = {warp_best(group.best), warp_best(group.drawn)};
    if (lane_index() == 0) {
        args.groups[index * divide_up(vocabulary, kGroupTokens) + (first + local) / kGroupTokens] =
            group;
    }
}

class TokenPicker {
public:
    SI_DEVICE_FN explicit TokenPicker(const SampleArgs& args)
        : args_(args),
          shared_(*shared_at<PickShared>(0)),
          output_(args.header.pass->outputs[block_index().x]),
          group_count_(divide_up(args.logits.width, kGroupTokens)),
          groups_(args.groups + block_index().x * group_count_),
          candidates_(args.candidates + uint64_t{block_index().x} * args.logits.width) {}

    [[nodiscard]] SI_DEVICE_FN int32_t* tokens() const { return output_.tokens; }

    [[nodiscard]] SI_DEVICE_FN int32_t pick() const {
        const si_sampler& sampler = output_.sampler;
        const Choice best = block_best(group_count_, [&](uint32_t i) {
            const Choice choice = load_choice(&groups_[i].best);
            group_score(i) = choice.score;
            return choice;
        });
        if (best.token == kNoToken) return SI_TOKEN_NONE_ALLOWED;
        if (!(sampler.temperature > 0) || !(fabsf(best.score) < INFINITY)) return best.token;
        if (!filters(sampler)) {
            return block_best(group_count_,
                              [&](uint32_t i) { return load_choice(&groups_[i].drawn); })
                .token;
        }

        const float min_p_floor = sampler.min_p > 0 ? best.score + logf(sampler.min_p) : -INFINITY;
        const bool top_k = sampler.top_k > 0 && sampler.top_k < args_.logits.width,
                   top_p = sampler.top_p < 1;
        // Top-p weighs tokens that min-p drops, down to those whose mass rounds to zero.
        constexpr float kMasslessBelow = 18;
        float floor = top_p ? best.score - kMasslessBelow : min_p_floor;
        if (top_k && sampler.top_k <= group_count_) {
            floor = fmaxf(floor, threshold(
                                     group_count_,
                                     [&](uint32_t i) {
                                         return Weighted{group_score(i), 1};
                                     },
                                     [&](uint64_t) { return sampler.top_k; }));
        }
        // Banned tokens score minus infinity.
        const uint32_t count = gather(fmaxf(floor, -FLT_MAX));
        const auto score = [&](uint32_t i) { return candidates_[i].score; };
        if (top_k && sampler.top_k < count) {
            floor = threshold(
                count,
                [&](uint32_t i) {
                    return Weighted{score(i), 1};
                },
                [&](uint64_t) { return sampler.top_k; });
        }
        if (top_p) {
            floor = threshold(
                count,
                [&](uint32_t i) {
                    return Weighted{score(i),
                                    score(i) >= floor ? sampling::mass(score(i), best.score) : 0};
                },
                [&](uint64_t total) { return sampling::top_p_target(total, sampler.top_p); });
        }
        floor = fmaxf(floor, min_p_floor);
        return block_best(count,
                          [&](uint32_t i) {
                              return score(i) >= floor ? perturbed(output_, candidates_[i])
                                                       : Choice{-INFINITY, kNoToken};
                          })
            .token;
    }

private:
    struct Weighted {
        float score;
        uint32_t weight;
    };

    static SI_DEVICE_FN float& group_score(uint32_t group) {
        return shared_at<float>(sizeof(PickShared))[group];
    }

    template <class ChoiceAt>
    SI_DEVICE_FN Choice block_best(uint32_t count, const ChoiceAt& choice_at) const {
        Choice best = {-INFINITY, kNoToken};
        for (uint32_t i = thread_index(); i < count; i += kPickThreads) {
            best = better(best, choice_at(i));
        }
        best = warp_best(best);
        sync_block();
        if (lane_index() == 0) shared_.warp_choices[warp_index()] = best;
        sync_block();
        return warp_best(shared_.warp_choices[lane_index() % (kPickThreads / kLanes)]);
    }

    // Lists the tokens that score at least `floor`, in no order: nothing later depends on one.
    [[nodiscard]] SI_DEVICE_FN uint32_t gather(float floor) const {
        if (thread_index() == 0) shared_.candidate_count = 0;
        sync_block();
        const float* scores = args_.scores.at<float>(block_index().x);
        for (uint32_t group = warp_index(); group < group_count_; group += kPickThreads / kLanes) {
            if (group_score(group) < floor) continue;
            const uint32_t first = group * kGroupTokens + lane_index();
            float values[kGroupTokens / kLanes];
            SI_UNROLL
            for (uint32_t i = 0; i < kGroupTokens / kLanes; ++i) {
                values[i] = first + i * kLanes < args_.logits.width
                                ? load_result(scores + first + i * kLanes)
                                : NAN;
            }
            SI_UNROLL
            for (uint32_t i = 0; i < kGroupTokens / kLanes; ++i) {
                if (values[i] >= floor) {
                    candidates_[atomic_add(&shared_.candidate_count, 1)] = {
                        values[i], static_cast<int32_t>(first + i * kLanes)};
                }
            }
        }
        sync_block();
        return shared_.candidate_count;
    }

    // The largest score whose items at or above it weigh target_of(total weight), a byte at a time.
    // Weights are binned in two halves, so that 32-bit atomics cannot overflow.
    template <class ItemAt, class TargetOf>
    SI_DEVICE_FN float threshold(uint32_t count, const ItemAt& item_at,
                                 const TargetOf& target_of) const {
        constexpr uint32_t kLowBits = 12;
        uint32_t prefix = 0;
        for (uint32_t known = 0; known < 32; known += 8) {
            const uint32_t shift = 24 - known;
            shared_.bins[thread_index() / 256][thread_index() % 256] = 0;
            sync_block();
            for (uint32_t i = thread_index(); i < count; i += kPickThreads) {
                const Weighted item = item_at(i);
                const uint32_t key = ordered_key(item.score) >> shift;
                if (key >> 8 != prefix || item.weight == 0) continue;
                atomic_add(&shared_.bins[0][key & 255], item.weight % (1 << kLowBits));
                if (item.weight >> kLowBits != 0) {
                    atomic_add(&shared_.bins[1][key & 255], item.weight >> kLowBits);
                }
            }
            sync_block();
            if (warp_index() == 0) {
                const uint32_t lane = lane_index(), top_bin = 255 - 8 * lane;
                const auto weight = [&](uint32_t bin) {
                    return shared_.bins[0][bin] + (uint64_t{shared_.bins[1][bin]} << kLowBits);
                };
                const auto from_lane = [](uint64_t value, uint32_t source) {
                    return shuffle_bits(static_cast<uint32_t>(value), source) |
                           uint64_t{shuffle_bits(static_cast<uint32_t>(value >> 32), source)} << 32;
                };
                uint64_t mine = 0;
                for (uint32_t i = 0; i < 8; ++i) mine += weight(top_bin - i);
                uint64_t through = mine;
                for (uint32_t distance = 1; distance < kLanes; distance *= 2) {
                    const uint64_t before = from_lane(through, (lane - distance) % kLanes);
                    if (lane >= distance) through += before;
                }
                const uint64_t total = from_lane(through, kLanes - 1);
                const uint64_t target =
                    known == 0 ? lesser<uint64_t>(target_of(total), total) : shared_.remaining;
                sync_warp();
                if (through - mine < target && target <= through) {
                    uint64_t left = target - (through - mine);
                    uint32_t bin = top_bin;
                    for (; weight(bin) < left; --bin) left -= weight(bin);
                    shared_.remaining = left;
                    shared_.prefix = prefix << 8 | bin;
                }
            }
            sync_block();
            prefix = shared_.prefix;
        }
        return key_value(prefix);
    }

    const SampleArgs& args_;
    PickShared& shared_;
    const Output output_;
    const uint32_t group_count_;
    const TokenGroup* groups_;
    Choice* candidates_;
};

SI_KERNEL(pick_token, SampleArgs, kPickThreads, 1) {
    let_next_kernel_start();
    const TokenPicker picker(args);
    int32_t* host_token = args.header.pass->sampled + block_index().x;
    // If a sequence has several outputs, its next pass continues from the last.
    const Output* outputs = args.header.pass->outputs;
    const bool is_last = block_index().x + 1 == grid_size().x ||
                         outputs[block_index().x + 1].tokens != picker.tokens();
    wait_for_inputs(args.header);
    const int32_t token = picker.pick();
    if (thread_index() != 0) return;
    *host_token = token;
    if (is_last) picker.tokens()[0] = token;
}

}  // namespace sparkinfer::gpu
