#include "split/mpi_team.h"

#include <cstring>
#include <utility>

#include "common/guard.h"
#include "common/plan_facts.h"
#include "split/rank.h"

namespace sparkinfer::split {
namespace {

// The ranks run one build, so a command goes as its own bytes.
template <class Message, class Visit>
void for_each_array(Message& command, const Visit& visit) {
    visit(command.rows);
    visit(command.outputs);
    visit(command.bias);
    visit(command.masks);
}

std::vector<std::byte> encode(const Command& command) {
    std::vector<std::byte> bytes;
    const auto append = [&](auto items) {
        const size_t start = bytes.size();
        bytes.resize(start + items.size_bytes());
        std::ranges::copy(std::as_bytes(items), bytes.data() + start);
    };
    append(std::span(&command.head, 1));
    for_each_array(command, [&](const auto& array) {
        const uint64_t size = array.size();
        append(std::span(&size, 1));
        append(std::span(array));
    });
    return bytes;
}

Command decode(std::span<const std::byte> bytes) {
    const auto take = [&](auto items) {
        if (items.size_bytes() > bytes.size()) fail(SI_INTERNAL, "rank 0 sent a damaged command");
        std::ranges::copy(bytes.first(items.size_bytes()), std::as_writable_bytes(items).begin());
        bytes = bytes.subspan(items.size_bytes());
    };
    Command command{};
    take(std::span(&command.head, 1));
    for_each_array(command, [&](auto& array) {
        uint64_t size = 0;
        take(std::span(&size, 1));
        array.resize(size);
        take(std::span(array));
    });
    return command;
}

// MPI may add in an order that follows the message's size, so narrow passes add for themselves.
void exchange(Mpi& mpi, const exec::Trade& trade) {
    for (uint32_t i = 0; i < trade.op->input_count; ++i) {
        const std::span own(trade.inputs[i], trade.rows * input_width(trade, i));
        if (!is_gather(trade) && is_wide(*trade.plan)) {
            mpi.sum(own, trade.outputs[i]);
            continue;
        }
        const auto* all = reinterpret_cast<const float*>(mpi.all_gather(std::as_bytes(own)).data());
        std::vector<const float*> ranks(mpi.size());
        for (size_t rank = 0; rank < ranks.size(); ++rank) ranks[rank] = all + rank * own.size();
        if (is_gather(trade)) {
            set_side_by_side(ranks, trade.rows, input_width(trade, i), trade.outputs[i]);
        } else {
            add_in_order(ranks, 0, own.size(), trade.outputs[i]);
        }
    }
}

// What every process does, the leader included.
class Process {
public:
    Process(const Part& part, Mpi& mpi, ReadWeight read_weight)
        : mpi_(mpi),
          read_weight_(std::move(read_weight)),
          rank_(part, {[&mpi](const exec::Trade& trade) { exchange(mpi, trade); }},
                mpi.rank() == 0) {
        // No rank goes idle, and so waits without limit, before all have made their parts.
        static_cast<void>(mpi.collect(0));
    }

    [[nodiscard]] Rank& rank() { return rank_; }

    std::vector<Reply> execute(const Command& command, const Local& local,
                               std::span<std::byte> state) {
        const Head& head = command.head;
        Reply reply;
        if (head.verb == Verb::kLoad) {
            const uint64_t fingerprint = read_weight_(
                head.model, head.number, local,
                [&](const Local& weight) { reply = rank_.execute(command, weight, {}); });
            reply.digest = fingerprint;
        } else {
            reply = rank_.execute(command, local, state);
        }
        // The others may be inside a collective, where no reply can reach them.
        if (reply.status != SI_OK && is_joint(head.verb)) fail(reply.status, reply.error.message);
        return mpi_.collect(reply);
    }

private:
    Mpi& mpi_;
    ReadWeight read_weight_;
    Rank rank_;
};

class MpiTeam final : public Team {
public:
    MpiTeam(const Part& part, std::shared_ptr<Mpi> mpi, ReadWeight read_weight)
        : Team(mpi->size()),
          mpi_(std::move(mpi)),
          process_(std::make_unique<Process>(part, *mpi_, std::move(read_weight))) {}
    MpiTeam(const MpiTeam&) = delete;
    MpiTeam& operator=(const MpiTeam&) = delete;

    ~MpiTeam() override {
        si_error ignored{};
        guarded(&ignored, [&] {
            submit({{.verb = Verb::kStop}}, {}, {});
            mpi_->finish();
        });
    }

private:
    [[nodiscard]] Rank& first_rank() const override { return process_->rank(); }

    std::vector<Reply> gather(const Command& command, const Local& local, States states) override {
        const Verb verb = command.head.verb;
        std::vector<std::byte> bytes = encode(command);
        mpi_->broadcast(bytes);
        for (uint32_t rank = 1; verb == Verb::kImport && rank < mpi_->size(); ++rank) {
            mpi_->send(rank, states[rank]);
        }
        std::vector<Reply> replies =
            process_->execute(command, local, states.empty() ? std::span<std::byte>() : states[0]);
        for (uint32_t rank = 1; verb == Verb::kExport && rank < mpi_->size(); ++rank) {
            mpi_->receive(rank, states[rank]);
        }
        return replies;
    }

    std::shared_ptr<Mpi> mpi_;
    std::unique_ptr<Process> process_;
};

}  // namespace

std::unique_ptr<Group> make_mpi_team(const Part& part, std::shared_ptr<Mpi> mpi,
                                     ReadWeight read_weight) {
    return std::make_unique<MpiTeam>(part, std::move(mpi), std::move(read_weight));
}

void follow_mpi_team(const Part& part, Mpi& mpi, const ReadWeight& read_weight) {
    Process process(part, mpi, read_weight);
    const Member& member = process.rank().member();
    std::vector<std::byte> bytes, state;
    for (Command command{}; command.head.verb != Verb::kStop;) {
        mpi.broadcast(bytes);
        command = decode(bytes);
        const Head& head = command.head;
        const bool has_state = head.verb == Verb::kImport || head.verb == Verb::kExport;
        state.resize(has_state
                         ? member.model(head.model)
                               .image_bytes(static_cast<exec::StateParts>(head.bits), head.number)
                         : 0);
        if (head.verb == Verb::kImport) mpi.receive(0, state);
        process.execute(command, {}, state);
        if (head.verb == Verb::kExport) mpi.send(0, state);
    }
    mpi.finish();
}

}  // namespace sparkinfer::split
