#include "split/relay.h"

#include <algorithm>
#include <utility>

#include "common/plan_facts.h"

namespace sparkinfer::split {
namespace {

constexpr uint32_t kScratchSequence = 0;

class Relay final : public Group {
public:
    Relay(size_t holders, std::map<uint32_t, Link> links)
        : holders_(holders), links_(std::move(links)) {}
    Relay(const Relay&) = delete;
    Relay& operator=(const Relay&) = delete;
    // A member that shares another's threads goes first.
    ~Relay() override {
        while (!members_.empty()) members_.pop_back();
    }

    void add(const Part& part, bool shares_threads) {
        const exec::Peer peer{[this](const exec::Trade& trade) { answer(trade); }};
        Member& member = *members_.emplace_back(
            std::make_unique<Member>(part, peer, shares_threads ? members_.back().get() : nullptr));
        if (members_.size() > holders_) {
            member.execute({{.verb = Verb::kOpen, .sequence = kScratchSequence}}, {});
        }
    }

    [[nodiscard]] Member& leader() override { return *members_[0]; }

    [[nodiscard]] const char* kernel_notice() const override {
        for (const auto& member : members_) {
            if (const char* notice = member->model().kernel_notice()) return notice;
        }
        return nullptr;
    }

    [[nodiscard]] uint64_t state_bytes() const override {
        uint64_t bytes = 0;
        for (const auto& member : members_) bytes += member->model().state_bytes();
        return bytes;
    }

    uint32_t submit(const Command& command, const Local& local, States states) override {
        const Head& head = command.head;
        Local own = local;
        if (head.model == kTarget && (head.verb == Verb::kRun || head.verb == Verb::kProfile)) {
            std::vector<Row>& rows = passes_[head.number != 0 ? 1 : 0].rows = command.rows;
            // Only the leader reads tokens, and only its device may know them.
            for (Row& row : rows) row.token = 0;
        }
        uint32_t result = 0;
        for (size_t i = 0; i < members_for(head); ++i) {
            if (!states.empty()) own.state = states[i];
            result = members_[i]->execute(command, own);
        }
        return result;
    }

    void list_stages(uint32_t plan, uint32_t rows, const Local& local) const override {
        list_stages_of(*members_[0], members_[0]->plan_for(plan, rows), rows, local);
    }

private:
    [[nodiscard]] size_t members_for(const Head& head) const {
        if (head.model == kCompanion) return 1;
        switch (head.verb) {
            case Verb::kLoad: return members_.size();
            case Verb::kOpen:
            case Verb::kClose:
            case Verb::kReserve:
            case Verb::kCommit:
            case Verb::kRest:
            case Verb::kRewind:
            case Verb::kShare:
            case Verb::kExport:
            case Verb::kImport: return holders_;
            default: return 1;
        }
    }

    [[nodiscard]] const Answer& answer_for(const Link& link, const si_plan& asker,
                                           uint32_t rows) const {
        if (!is_wide(asker)) return link.answers[0];
        return link.answers[link.part < holders_ ? members_[link.part]->plan_for(1, rows) : 1];
    }

    void list_stages_of(const Member& member, uint32_t plan, uint32_t rows,
                        const Local& local) const {
        member.model().list_stages(plan, rows, local.on_stage, local.user);
        const si_plan& asker = member.desc().plans[plan];
        for (const si_op& op : std::span(asker.ops, asker.op_count)) {
            if (op.kind != SI_OP_RECEIVE) continue;
            const Link& link = links_.at(op.exchange.link);
            const Member& other = *members_[link.part];
            const uint32_t answer = answer_for(link, asker, rows).plan;
            list_stages_of(other, answer, std::min(rows, other.desc().plans[answer].max_rows),
                           local);
        }
    }

    void answer(const exec::Trade& trade) {
        const Link& link = links_.at(trade.op->link);
        Member& member = *members_[link.part];
        const Answer& chosen = answer_for(link, *trade.plan, trade.rows);
        if (link.part < holders_) {
            return compute(member, chosen, trade, 0, passes_[is_wide(*trade.plan) ? 1 : 0]);
        }
        const uint32_t most_rows = member.desc().plans[chosen.plan].max_rows;
        for (uint32_t first = 0; first < trade.rows; first += most_rows) {
            piece_.rows.resize(std::min(most_rows, trade.rows - first));
            for (uint32_t i = 0; i < piece_.rows.size(); ++i)
                piece_.rows[i] = {kScratchSequence, i, 0};
            compute(member, chosen, trade, first, piece_);
            member.execute({{.verb = Verb::kCommit, .sequence = kScratchSequence}}, {});
        }
    }

    static void compute(Member& member, const Answer& answer, const exec::Trade& trade,
                        size_t first_row, const Command& pass) {
        const auto rows = static_cast<uint32_t>(pass.rows.size());
        const auto offset = [&](int32_t value) {
            return first_row * member.desc().plans[answer.plan].values[value].width;
        };
        for (size_t i = 0; const int32_t value : answer.given) {
            member.model().write_value(answer.plan, value, rows, trade.inputs[i++] + offset(value));
        }
        member.run_exactly(answer.plan, pass, {});
        member.model().wait();
        for (size_t i = 0; const int32_t value : answer.returned) {
            member.model().read_value(answer.plan, value, rows, trade.outputs[i++] + offset(value));
        }
    }

    size_t holders_;
    std::map<uint32_t, Link> links_;
    std::vector<std::unique_ptr<Member>> members_;
    // The latest narrow pass and the latest wide one, between whose ops narrow ones run.
    std::array<Command, 2> passes_ = {Command{{.verb = Verb::kRun}}, Command{{.verb = Verb::kRun}}};
    Command piece_{{.verb = Verb::kRun}};
};

}  // namespace

std::unique_ptr<Group> make_relay(std::span<const Part> parts, size_t holders, size_t first_on_host,
                                  std::map<uint32_t, Link> links) {
    auto relay = std::make_unique<Relay>(holders, std::move(links));
    for (size_t i = 0; i < parts.size(); ++i) relay->add(parts[i], i > first_on_host);
    return relay;
}

}  // namespace sparkinfer::split
