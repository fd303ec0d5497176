// One of several ranks, which all carry out every command on their shares of the model.
#pragma once

#include <deque>
#include <optional>
#include <string>

#include "split/composite.h"

namespace sparkinfer::split {

struct Reply {
    si_status status = SI_OK;
    uint32_t result = 0;
    uint64_t digest = 0;  // of the sampled tokens, or under MPI of a loaded weight
    si_error error{};
};

class Rank {
public:
    Rank(const Part& part, exec::Peer peer, bool leads)
        : member_(part, std::move(peer)), leads_(leads) {}

    [[nodiscard]] Member& member() { return member_; }
    [[nodiscard]] const Member& member() const { return member_; }
    // Only the leader gives results to `local`.
    Reply execute(const Command& command, const Local& local, std::span<std::byte> state) noexcept;

private:
    struct Tokens {
        std::vector<int32_t> own;
        std::span<int32_t> place;
    };

    void attempt(const Command& command, Local local, Reply& reply);

    Member member_;
    bool leads_;
    std::optional<Tokens> in_parts_;
    std::deque<Tokens> queued_;
};

// What ranks as threads and as processes have in common.
class Team : public Group {
public:
    [[nodiscard]] Member& leader() override { return first_rank().member(); }
    [[nodiscard]] uint64_t state_bytes() const override {
        return size_ * first_rank().member().model().state_bytes();
    }
    uint32_t submit(const Command& command, const Local& local, States states) final;
    void list_stages(uint32_t plan, uint32_t rows, const Local& local) const override;
    [[nodiscard]] const char* kernel_notice() const override {
        return first_rank().member().model().kernel_notice();
    }

protected:
    explicit Team(size_t size) : size_(size) {}

    [[nodiscard]] virtual Rank& first_rank() const = 0;
    // A reply from each rank. An exception is the end of the team.
    virtual std::vector<Reply> gather(const Command& command, const Local& local,
                                      States states) = 0;
    [[nodiscard]] bool has_failed() const { return !failure_.empty(); }

private:
    size_t size_;
    std::string failure_;
};

// The status with which a rank leaves a collective because another has failed.
constexpr si_status kAbandoned = SI_CANCELLED;

// Whether an exchange sets its inputs side by side, rather than adding them.
inline bool is_gather(const exec::Trade& trade) {
    const si_value* values = trade.plan->values;
    return values[trade.op->outputs[0]].width > values[trade.op->inputs[0]].width;
}

inline size_t input_width(const exec::Trade& trade, uint32_t index) {
    return trade.plan->values[trade.op->inputs[index]].width;
}

// Values from `first` to `end`, added in rank order, so that their bits do not depend on the rows.
void add_in_order(std::span<const float* const> ranks, size_t first, size_t end, float* sums);
void set_side_by_side(std::span<const float* const> ranks, size_t rows, size_t width,
                      float* output);

}  // namespace sparkinfer::split
