#include "runtime/drafting/ngram_drafter.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace sparkinfer {
namespace {

constexpr uint32_t kHashBits = 15;
constexpr uint32_t kShortestMatch = 2, kLongestMatch = 32;
constexpr uint32_t kMostCandidates = 32;
// The chance that a guess is right, by the grade of its match, before any guess has been scored.
constexpr std::array kPriorChances = {0.35F, 0.6F, 0.8F, 0.9F, 0.95F};

size_t grade_of(uint32_t matched) {
    return std::bit_width(std::min(matched, kLongestMatch) / (2 * kShortestMatch));
}

uint32_t hash_of_last_pair(std::span<const int32_t> tokens) {
    const uint64_t pair = static_cast<uint64_t>(tokens[tokens.size() - 2]) << 32 |
                          static_cast<uint32_t>(tokens.back());
    return static_cast<uint32_t>(pair * 0x9e3779b97f4a7c15ULL >> (64 - kHashBits));
}

}  // namespace

void NgramDrafter::resume_at(uint32_t length) {
    if (length >= earlier_.size()) return;
    latest_.clear();
    earlier_.clear();
    matched_ = 0;
}

void NgramDrafter::index_last(std::span<const int32_t> tokens) {
    earlier_.push_back(0);
    if (tokens.size() < kShortestMatch) return;
    earlier_.back() =
        std::exchange(latest_[hash_of_last_pair(tokens)], static_cast<uint32_t>(tokens.size()));
}

void NgramDrafter::find_longer_match(std::span<const int32_t> tokens) {
    uint32_t place = earlier_.back();
    for (uint32_t tried = 0; place != 0 && tried < kMostCandidates && matched_ < kLongestMatch;
         ++tried, place = earlier_[place - 1]) {
        uint32_t length = 0;
        while (length < std::min(place, kLongestMatch) &&
               tokens[place - 1 - length] == tokens[tokens.size() - 1 - length]) {
            ++length;
        }
        if (length >= kShortestMatch && length > matched_) {
            source_ = place;
            matched_ = length;
        }
    }
}

void NgramDrafter::read(std::span<const int32_t> tokens) {
    latest_.resize(size_t{1} << kHashBits);
    // More than a round's tokens are a prompt, which says little of the reply.
    if (tokens.size() > earlier_.size() + SI_RUN_ROWS) {
        matched_ = 0;
        while (earlier_.size() + 1 < tokens.size()) index_last(tokens.first(earlier_.size() + 1));
    }
    while (earlier_.size() < tokens.size()) {
        const std::span<const int32_t> so_far = tokens.first(earlier_.size() + 1);
        if (matched_ != 0) {
            const bool hit = tokens[source_++] == so_far.back();
            HitRate& rate = rates_[grade_of(matched_)];
            rate.fade();
            rate.add(hit);
            matched_ = hit ? matched_ + 1 : 0;
        }
        index_last(so_far);
        find_longer_match(so_far);
    }
}

Outlook NgramDrafter::outlook(std::span<const int32_t> tokens) {
    read(tokens);
    Outlook outlook;
    for (; matched_ != 0 && outlook.count < kMostDrafts; ++outlook.count) {
        const size_t grade = grade_of(matched_ + outlook.count);
        outlook.chances[outlook.count] = rates_[grade].chance(kPriorChances[grade]);
    }
    return outlook;
}

size_t NgramDrafter::draft(std::span<const int32_t> tokens, uint32_t /*first_register*/,
                           std::span<int32_t> drafts) {
    read(tokens);
    if (matched_ == 0) return 0;
    // A source that runs into the end goes on with the drafts, as a repeating text would.
    const std::span<const int32_t> source = tokens.subspan(source_);
    for (size_t i = 0; i < drafts.size(); ++i) drafts[i] = source[i % source.size()];
    return drafts.size();
}

}  // namespace sparkinfer
