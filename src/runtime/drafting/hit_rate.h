// A share of successes that favours the latest trials.
#pragma once

namespace sparkinfer {

class HitRate {
public:
    // With few trials it is near `prior`.
    [[nodiscard]] float chance(float prior) const {
        constexpr float kPriorTrials = 1;
        return (hits_ + kPriorTrials * prior) / (trials_ + kPriorTrials);
    }
    void fade() {
        constexpr float kMemory = 0.95F;
        trials_ *= kMemory;
        hits_ *= kMemory;
    }
    void add(bool hit) {
        trials_ += 1;
        hits_ += hit ? 1.0F : 0.0F;
    }

private:
    float trials_ = 0, hits_ = 0;
};

}  // namespace sparkinfer
