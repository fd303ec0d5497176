#include "split/thread_team.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "platform/threads.h"
#include "split/rank.h"

namespace sparkinfer::split {
namespace {

// A barrier that can be called off for good.
class Meeting {
public:
    explicit Meeting(size_t size) : size_(size) {}

    // False if it is called off.
    bool attend() {
        constexpr std::chrono::microseconds kAwakeTime{500};
        const uint32_t seen = round_;
        if (is_off_) return false;
        if (++arrived_ == size_) {
            arrived_ = 0;
            end_round();
        }
        const auto sleep_at = std::chrono::steady_clock::now() + kAwakeTime;
        while (round_ == seen && std::chrono::steady_clock::now() < sleep_at)
            std::this_thread::yield();
        round_.wait(seen);
        return !is_off_;
    }

    void call_off() {
        is_off_ = true;
        end_round();
    }

private:
    void end_round() {
        ++round_;
        round_.notify_all();
    }

    size_t size_;
    std::atomic<size_t> arrived_ = 0;
    std::atomic<uint32_t> round_ = 0;
    std::atomic<bool> is_off_ = false;
};

class ThreadTeam final : public Team {
public:
    ThreadTeam(size_t size, std::unique_ptr<Nccl> nccl)
        : Team(size), seats_(size), nccl_(std::move(nccl)), commands_(size), trades_(size) {}
    ThreadTeam(const ThreadTeam&) = delete;
    ThreadTeam& operator=(const ThreadTeam&) = delete;
    ~ThreadTeam() override { commands_.call_off(); }

    void start(std::span<const Part> parts) {
        for (uint32_t i = 0; i < seats_.size(); ++i) {
            const auto serve = [this, i](const exec::Trade& trade) { exchange(seats_[i], trade); };
            seats_[i].number = i;
            seats_[i].rank =
                std::make_unique<Rank>(parts[i], exec::Peer{serve, nccl_ != nullptr}, i == 0);
        }
        // If the list had to grow and could not, the new thread would be joined while it waits.
        threads_.reserve(seats_.size());
        for (Seat& seat : std::span(seats_).subspan(1)) {
            threads_.push_back(start_thread([this, &seat] {
                while (commands_.attend()) work(seat);
            }));
        }
    }

private:
    struct Seat {
        uint32_t number = 0;
        std::unique_ptr<Rank> rank;
        const exec::Trade* trade = nullptr;
        Reply reply;
    };

    [[nodiscard]] Rank& first_rank() const override { return *seats_[0].rank; }

    std::vector<Reply> gather(const Command& command, const Local& local, States states) override {
        command_ = &command;
        local_ = &local;
        states_ = states;
        commands_.attend();
        work(seats_[0]);
        std::vector<Reply> replies(seats_.size());
        std::ranges::transform(seats_, replies.begin(), &Seat::reply);
        return replies;
    }

    void work(Seat& seat) noexcept {
        seat.reply = seat.rank->execute(
            *command_, *local_, states_.empty() ? std::span<std::byte>() : states_[seat.number]);
        if (seat.reply.status != SI_OK && is_joint(command_->head.verb)) {
            trades_.call_off();
            if (nccl_) nccl_->call_off();
        }
        commands_.attend();
    }

    void meet() {
        if (!trades_.attend()) fail(kAbandoned, "another rank failed");
    }

    // Each rank adds up a stretch of the values, and gives it to all.
    void exchange(Seat& seat, const exec::Trade& trade) {
        std::vector<const float*> inputs(seats_.size());
        seat.trade = &trade;
        meet();
        if (trade.stream != nullptr) return nccl_->queue(seat.number, trade);
        for (uint32_t i = 0; i < trade.op->input_count; ++i) {
            for (const Seat& other : seats_) inputs[other.number] = other.trade->inputs[i];
            if (is_gather(trade)) {
                set_side_by_side(inputs, trade.rows, input_width(trade, i), trade.outputs[i]);
                continue;
            }
            const size_t count = trade.rows * input_width(trade, i),
                         first = count * seat.number / seats_.size(),
                         end = count * (seat.number + 1) / seats_.size();
            float* sums = trade.outputs[i];
            add_in_order(inputs, first, end, sums);
            for (const Seat& other : seats_) {
                if (&other != &seat)
                    std::copy(sums + first, sums + end, other.trade->outputs[i] + first);
            }
        }
        meet();
    }

    std::vector<Seat> seats_;
    std::unique_ptr<Nccl> nccl_;  // goes before the ranks' streams
    Meeting commands_, trades_;
    const Command* command_ = nullptr;
    const Local* local_ = nullptr;
    States states_;
    std::vector<std::jthread> threads_;
};

}  // namespace

std::unique_ptr<Group> make_thread_team(std::span<const Part> parts, std::unique_ptr<Nccl> nccl) {
    auto team = std::make_unique<ThreadTeam>(parts.size(), std::move(nccl));
    team->start(parts);
    return team;
}

}  // namespace sparkinfer::split
