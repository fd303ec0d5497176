// Draws an output's token from its adjusted logits. A workgroup of 256 takes an output.
//
// The floors of top-k and top-p come from radix selection, a byte of the ordered logits at a time.
// Only groups whose best reaches the floor so far are read.
#version 460
#include "common.glsl"
#include "sampling.glsl"

ARGUMENTS(SampleArgs);

const int kInvalid = -2, kNoneAllowed = -3;  // as in device.h
const float kReach = 18;  // a score this far below the best has no mass
const uint kGroupQuads = kTokenGroup / 4;
// What a selection adds up.
const uint kGroups = 0, kTokens = 1, kMasses = 2;

shared uint live_groups[kMostTokenGroups], live_count;
// A sum of masses needs 44 bits, so its low and high 12 bits are added apart.
shared uint low_sums[256], high_sums[256];
shared uint chosen_digit;
shared uint64_t chosen_target;

Output sampled;
Address candidates;
uint groups;
float best_score;

float score_of(uint key) {
    return from_ordered(key) / sampled.temperature;
}

void keep_groups(uint floor_key, float floor_score) {
    barrier();
    if (thread_index() == 0) live_count = 0;
    barrier();
    for (uint group = thread_index(); group < groups; group += kThreads) {
        const uint key = WordPairs(candidates).at[group].x;
        if (key >= floor_key && score_of(key) >= floor_score) live_groups[atomicAdd(live_count, 1)] = group;
    }
    barrier();
}

uint first_token(uint job) {
    return live_groups[job / kGroupQuads] * kTokenGroup + job % kGroupQuads * 4;
}

vec4 four_logits(uint token) {
    return FloatQuads(args.adjusted).at[(gl_WorkGroupID.y * groups * kTokenGroup + token) / 4];
}

void tally(uint what, uint key, uint floor_key, uint prefix, uint shift) {
    if (key < floor_key || key >> shift >> 8 != prefix) return;
    const uint amount = what == kMasses ? uint(roundEven(exp(score_of(key) - best_score) * 16777216.0)) : 1;
    const uint digit = key >> shift & 255u;
    if ((amount & 0xfffu) != 0) atomicAdd(low_sums[digit], amount & 0xfffu);
    if (amount >> 12 != 0) atomicAdd(high_sums[digit], amount >> 12);
}

uint64_t sum_of(uint digit) {
    return (uint64_t(high_sums[digit]) << 12) + low_sums[digit];
}

uint64_t top_p_target(uint64_t total) {
    const uint64_t share = uint(max(sampled.top_p, 0) * 4294967296.0);
    return max((total >> 32) * share + (((total & 0xfffffffful) * share + 0xfffffffful) >> 32), 1ul);
}

// The largest key at or above which the target is held, or else the floor.
uint select_floor(uint what, uint floor_key) {
    const uint thread = thread_index();
    uint64_t target = sampled.top_k;
    uint prefix = 0;
    [[dont_unroll]] for (int shift = 24; shift >= 0; shift -= 8) {
        barrier();
        low_sums[thread] = high_sums[thread] = 0;
        if (thread == 0) chosen_digit = 256;
        barrier();
        for (uint group = thread; what == kGroups && group < groups; group += kThreads) {
            tally(what, WordPairs(candidates).at[group].x, floor_key, prefix, uint(shift));
        }
        for (uint job = thread; what != kGroups && job < live_count * kGroupQuads; job += kThreads) {
            const vec4 logits = four_logits(first_token(job));
            [[unroll]] for (uint i = 0; i < 4; ++i) tally(what, ordered(logits[i]), floor_key, prefix, uint(shift));
        }
        barrier();
        uint64_t above = 0, total = 0;
        for (uint digit = 0; digit < 256; ++digit) {
            const uint64_t sum = sum_of(digit);
            total += sum;
            if (digit > thread) above += sum;
        }
        if (what == kMasses && shift == 24) target = top_p_target(total);
        if (above < target && above + sum_of(thread) >= target) {
            chosen_digit = thread;
            chosen_target = target - above;
        }
        barrier();
        if (chosen_digit == 256) return floor_key;
        prefix = prefix << 8 | chosen_digit;
        target = chosen_target;
    }
    return prefix;
}

int draw(uvec2 best) {
    if (best.x == kDamaged) return kInvalid;
    if (best.x == ordered(kBanned)) return kNoneAllowed;
    if (sampled.temperature == 0) return int(best.y);
    best_score = score_of(best.x);
    // A temperature so small that scores overflow is as good as zero.
    if (!is_finite(best_score)) return int(best.y);

    uint floor_key = ordered(kBanned) + 1;
    [[dont_unroll]] for (uint what = kGroups; what <= kMasses; ++what) {
        const bool applies = what == kMasses ? sampled.top_p < 1 : sampled.top_k != 0 && sampled.top_k < args.vocabulary;
        if (!applies) continue;
        if (what != kGroups) keep_groups(floor_key, what == kMasses ? best_score - kReach : kLowest);
        floor_key = select_floor(what, floor_key);
    }
    const float floor_score = sampled.min_p > 0 ? min(best_score + log(sampled.min_p), best_score) : kLowest;
    keep_groups(floor_key, floor_score);
    // The best token stays in every draw, and most others lose to it whatever their noise.
    uvec2 winner = uvec2(ordered(best_score + gumbel_noise(sampled, best.y)), best.y);
    const float kMostNoise = 29;  // -log(2^-41), of the least uniform value
    for (uint job = thread_index(); job < live_count * kGroupQuads; job += kThreads) {
        const uint token = first_token(job);
        const vec4 logits = four_logits(token);
        [[dont_unroll]] for (uint i = 0; i < 4; ++i) {
            const float score = logits[i] / sampled.temperature;
            if (ordered(logits[i]) >= floor_key && score >= floor_score && score + kMostNoise >= from_ordered(winner.x)) {
                winner = better(winner, uvec2(ordered(score + gumbel_noise(sampled, token + i)), token + i));
            }
        }
    }
    return int(workgroup_best(winner).y);
}

void main() {
    sampled = PassAt(args.pass).pass.outputs[gl_WorkGroupID.y];
    groups = divide_up(args.vocabulary, kTokenGroup);
    candidates = args.candidates + gl_WorkGroupID.y * groups * 8;
    const int token = draw(best_of(candidates, groups));
    if (thread_index() != 0) return;
    Ints(PassAt(args.pass).pass.sampled).at[gl_WorkGroupID.y] = token;
    // Only a sequence's last output counts. Unused outputs have no tokens.
    const uint next = gl_WorkGroupID.y + 1;
    if (next == kNarrowRows || PassAt(args.pass).pass.outputs[next].tokens != sampled.tokens) {
        Ints(sampled.tokens).at[0] = token;
    }
}
