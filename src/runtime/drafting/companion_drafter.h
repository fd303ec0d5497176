// What the drafters with weights share: a sequence of a companion model, and detached passes on it.
#pragma once

#include <vector>

#include "runtime/device_sequence.h"
#include "runtime/drafting/drafter.h"
#include "runtime/drafting/hit_rate.h"

namespace sparkinfer {

// Those of a drafter with recurrent state: for a new turn, and for the next tool round.
constexpr size_t kDrafterCheckpoints = 2;

class CompanionDrafter : public Drafter {
public:
    CompanionDrafter(SequenceHome& home, uint32_t most_drafts);

    void begin_job(const Job& job, uint32_t length) override;
    Outlook outlook(std::span<const int32_t> tokens) override;
    void note_verdict(uint32_t index, bool accepted) override;
    void share(Drafter& source, std::span<const int32_t> tokens) override;
    void rest() override { state_.rest(); }
    void discard() noexcept override;
    [[nodiscard]] DeviceSequence& state() { return state_; }

protected:
    [[nodiscard]] exec::Model& model() const { return home_.model; }
    [[nodiscard]] const Reclaimer& reclaimer() const { return home_.reclaimer; }
    // The drafter holds the target's positions from origin to end.
    [[nodiscard]] uint32_t origin() const { return origin_; }
    [[nodiscard]] uint32_t end() const { return origin_ + state_.length(); }
    void restart_at(uint32_t position);

    // Queues the tokens as the next rows, and stages them. The last `outputs` give drafts.
    void run(uint32_t plan, std::span<const int32_t> tokens, size_t outputs = 0,
             uint32_t first_register = 0);
    // The same, and keeps the rows.
    void append(uint32_t plan, std::span<const int32_t> tokens, size_t outputs = 0,
                uint32_t first_register = 0);

private:
    SequenceHome& home_;
    DeviceSequence state_;
    uint32_t most_drafts_, origin_ = 0;
    si_sampler sampler_ = kGreedySampler;
    std::array<HitRate, kMostDrafts> acceptance_;  // by a draft's place in its round
    std::vector<exec::Row> rows_;
};

// Has each draft name its register.
void name_registers(uint32_t first_register, std::span<int32_t> drafts);

}  // namespace sparkinfer
