#include "runtime/drafting/companion_drafter.h"

#include "common/sampling.h"

namespace sparkinfer {

CompanionDrafter::CompanionDrafter(SequenceHome& home, uint32_t most_drafts)
    : home_(home), state_(home), most_drafts_(most_drafts) {}

void CompanionDrafter::begin_job(const Job& job, uint32_t /*length*/) {
    // With the target's noise, a drafter that has about the target's logits draws the same token.
    sampler_ = job.sampler;
    state_.set_bias(job.bias);
}

Outlook CompanionDrafter::outlook(std::span<const int32_t> /*tokens*/) {
    Outlook outlook{.count = most_drafts_, .needs_trials = true};
    // A place that rounds have not reached lately is taken to be as good as the one before.
    float chance = 0.7F;
    for (uint32_t i = 0; i < most_drafts_; ++i) {
        chance = outlook.chances[i] = acceptance_[i].chance(chance);
    }
    return outlook;
}

void CompanionDrafter::note_verdict(uint32_t index, bool accepted) {
    if (index == 0) {
        for (HitRate& rate : acceptance_) rate.fade();
    }
    acceptance_[index].add(accepted);
}

void CompanionDrafter::share(Drafter& source, std::span<const int32_t> /*tokens*/) {
    auto& other = static_cast<CompanionDrafter&>(source);
    origin_ = other.origin_;
    state_.share(other.state_);
}

void CompanionDrafter::discard() noexcept {
    state_.discard();
    origin_ = 0;
}

void CompanionDrafter::restart_at(uint32_t position) {
    state_.go_back(0);
    origin_ = position;
}

void CompanionDrafter::run(uint32_t plan, std::span<const int32_t> tokens, size_t outputs,
                           uint32_t first_register) {
    rows_.clear();
    uint32_t position = state_.length();
    for (const int32_t token : tokens) rows_.push_back({state_.handle(), position++, token});
    si_sampler sampler = sampler_;
    sampler.seed = sampling::seed_from_position(sampler.seed, origin_);
    sampler.reply_start -= std::min(sampler.reply_start, origin_);
    std::array<exec::Output, SI_RUN_ROWS> wanted{};
    for (size_t i = 0; i < outputs; ++i) {
        wanted[i] = {static_cast<uint32_t>(tokens.size() - outputs + i), sampler};
    }
    state_.reserve(rows_.size());
    model().run({.plan = plan,
                 .rows = rows_,
                 .outputs = std::span(wanted).first(outputs),
                 .options = {.detached = true, .first_register = first_register}});
}

void CompanionDrafter::append(uint32_t plan, std::span<const int32_t> tokens, size_t outputs,
                              uint32_t first_register) {
    run(plan, tokens, outputs, first_register);
    state_.commit(tokens.size());
}

void name_registers(uint32_t first_register, std::span<int32_t> drafts) {
    for (int32_t& draft : drafts) draft = SI_TOKEN_IN_REGISTER(first_register++);
}

}  // namespace sparkinfer
