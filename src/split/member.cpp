#include "split/member.h"

#include <algorithm>

namespace sparkinfer::split {
namespace {

constexpr uint32_t kWidePlan = 1, kShortPlan = 2;

}  // namespace

Member::Member(const Part& part, exec::Peer peer, const Member* host) : part_(part) {
    part_.setup.peer = std::move(peer);
    models_[kTarget] =
        std::make_unique<exec::Executor>(part_.setup, host != nullptr ? &host->model() : nullptr);
    if (part.companion)
        models_[kCompanion] = std::make_unique<exec::Executor>(*part.companion, &model());
}

uint32_t Member::plan_for(uint32_t plan, size_t rows) const {
    const bool is_short = plan == kWidePlan && desc().plan_count > kShortPlan &&
                          rows <= desc().plans[kShortPlan].max_rows;
    return is_short ? kShortPlan : plan;
}

exec::Place Member::find(const Place& place) const {
    exec::Place found{place.sequence != kNothing ? sequences_.at(place.sequence).get() : nullptr,
                      place.model != kNothing ? &model(place.model) : nullptr, place.plan,
                      place.value, place.row};
    if (place.model == kTarget && place.plan == kWidePlan && latest_wide_plan_ == kShortPlan) {
        // A tap is the only value that such a plan exposes.
        const std::span values(desc().plans[kShortPlan].values,
                               desc().plans[kShortPlan].value_count);
        found.plan = kShortPlan;
        found.value = static_cast<uint32_t>(std::ranges::find(values, 1U, &si_value::exposed) -
                                            values.begin());
    }
    return found;
}

void Member::load(const Head& head, const Local& local) const {
    if (head.model == kCompanion)
        return model(kCompanion).load_weight(head.number, local.weight, local.lasting);
    for (uint32_t i = 0; i < desc().weight_count; ++i) {
        if (part_.shares[i].source != head.number) continue;
        std::vector<uint8_t> copy;
        const uint8_t* bytes = bytes_of(part_.shares[i], local.weight, copy);
        model().load_weight(i, bytes, local.lasting && copy.empty());
    }
}

void Member::run_exactly(uint32_t plan, const Command& command, const Local& local) {
    const Head& head = command.head;
    std::vector<exec::Row> rows;
    rows.reserve(command.rows.size());
    for (const Row& row : command.rows) {
        rows.push_back({sequences_.at(row.sequence).get(), row.position, row.token});
    }
    const exec::Pass pass{plan,
                          rows,
                          command.outputs,
                          local.tokens,
                          local.logits,
                          {head.in_parts != 0, local.top_count, local.logprobs, local.row_tokens,
                           head.detached != 0, head.first_register}};
    head.verb == Verb::kProfile ? model(head.model).profile(pass, local.on_stage, local.user)
                                : model(head.model).run(pass);
}

void Member::steer(const Command& command) const {
    std::array<const uint32_t*, SI_NARROW_ROWS> masks{};
    exec::Executor& steered = model(command.head.model);
    const size_t words = (steered.vocabulary_size() + 31) / 32;
    for (size_t i = 0; i < command.masks.size(); i += 1 + words)
        masks.at(command.masks[i]) = &command.masks[i + 1];
    steered.steer(masks);
}

uint32_t Member::execute(const Command& command, const Local& local) {
    const Head& head = command.head;
    const auto sequence = [&] { return sequences_.at(head.sequence).get(); };
    const auto parts = static_cast<exec::StateParts>(head.bits);
    switch (head.verb) {
        case Verb::kLoad: load(head, local); break;
        case Verb::kOpen:
            sequences_.emplace(head.sequence, model(head.model).create_sequence());
            break;
        case Verb::kClose: sequences_.erase(head.sequence); break;
        case Verb::kSetBias: sequence()->set_bias(command.bias); break;
        case Verb::kReserve: sequence()->reserve(head.number); break;
        case Verb::kCommit: sequence()->commit(head.number); break;
        case Verb::kRest: sequence()->rest(); break;
        case Verb::kRewind: sequence()->rewind(head.number); break;
        case Verb::kShare: sequence()->share(*sequences_.at(head.number)); break;
        case Verb::kExport: sequence()->export_state(parts, local.state); break;
        case Verb::kImport: sequence()->import_state(parts, head.number, local.state); break;
        case Verb::kCopyRows:
            model(head.model).copy_rows(find(head.from), find(head.to), head.number);
            break;
        case Verb::kStop: break;
        case Verb::kRun:
        case Verb::kProfile: {
            uint32_t plan = head.number;
            if (head.model == kTarget && plan == kWidePlan) {
                plan = latest_wide_plan_ = plan_for(plan, command.rows.size());
            }
            run_exactly(plan, command, local);
            break;
        }
        case Verb::kAdvance: return model(head.model).advance(head.number != 0) ? 1 : 0;
        case Verb::kSteer: steer(command); break;
        case Verb::kWait: model(head.model).wait(); break;
    }
    return 0;
}

}  // namespace sparkinfer::split
