// Drafts what followed an earlier place where the context ends as it does now.
#pragma once

#include <vector>

#include "runtime/drafting/drafter.h"
#include "runtime/drafting/hit_rate.h"

namespace sparkinfer {

// Each token costs a bounded amount of work. The drafter scores its guess at every token, verified
// or not, so it needs no rounds to learn its chances.
class NgramDrafter final : public Drafter {
public:
    void resume_at(uint32_t length) override;
    Outlook outlook(std::span<const int32_t> tokens) override;
    size_t draft(std::span<const int32_t> tokens, uint32_t first_register,
                 std::span<int32_t> drafts) override;
    void discard() noexcept override { resume_at(0); }

private:
    void read(std::span<const int32_t> tokens);
    // Both take the tokens up to the one that is being read.
    void index_last(std::span<const int32_t> tokens);
    void find_longer_match(std::span<const int32_t> tokens);

    // A place is the count of tokens up to and with a pair, and 0 is none.
    std::vector<uint32_t> latest_;   // by the pair's hash
    std::vector<uint32_t> earlier_;  // for each token read: the place before with its pair's hash
    // The `matched_` tokens before `source_` are the last ones read.
    uint32_t source_ = 0, matched_ = 0;
    std::array<HitRate, 5> rates_;  // by the match's length, which doubles from one to the next
};

}  // namespace sparkinfer
