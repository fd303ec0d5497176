// Drafts with a smaller model, which reads the tokens only once drafts are wanted.
#pragma once

#include "runtime/drafting/companion_drafter.h"

namespace sparkinfer {

class ModelDrafter final : public CompanionDrafter {
public:
    explicit ModelDrafter(SequenceHome& home) : CompanionDrafter(home, kMostDrafts) {}

    void resume_at(uint32_t length) override { state().go_back(length); }
    void begin_job(const Job& job, uint32_t length) override;
    void follow(std::span<const int32_t> tokens, PassRows rows) override;
    size_t draft(std::span<const int32_t> tokens, uint32_t first_register,
                 std::span<int32_t> drafts) override;

private:
    // True once what is left of the tokens fits the first draft's pass.
    bool catch_up(std::span<const int32_t> tokens);

    // Passes end where the target's did, so that both round alike.
    size_t job_start_ = 0, prefix_end_ = 0, checkpoint_at_ = 0, prompt_end_ = 0;
    bool opens_turn_ = false;
};

}  // namespace sparkinfer
