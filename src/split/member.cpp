#include "split/member.h"

#include <algorithm>
#include <bit>

#include "common/call.h"
#include "platform/threads.h"

namespace sparkinfer::split {
namespace {

constexpr uint32_t kWidePlan = 1, kShortPlan = 2;

}  // namespace

Member::Member(const Part& part, const si_peer& peer)
    : part_(part),
      peer_(peer),
      plans_(part.desc.plans, part.desc.plans + part.desc.plan_count),
      models_{Model(nullptr, nullptr), Model(nullptr, nullptr)} {
    for (si_plan& plan : plans_) {
        std::vector<si_op>& ops = ops_.emplace_back(plan.ops, plan.ops + plan.op_count);
        for (si_op& op : ops) {
            if (op.kind == SI_OP_EXCHANGE) op.exchange.peer = &peer_;
        }
        plan.ops = ops.data();
    }
    part_.desc.plans = plans_.data();
    models_[kTarget] = create(part_.desc);
    if (part.companion == nullptr) return;
    si_model_desc companion = *part.companion;
    companion.companion.target = model();
    models_[kCompanion] = create(companion);
}

Member::Model Member::create(const si_model_desc& desc) const {
    si_model* handle = nullptr;
    on_own_thread([&] { call_backend(table().create_model, &desc, &handle); });
    return {handle, table().destroy_model};
}

uint32_t Member::plan_for(uint32_t plan, size_t rows) const {
    const bool is_short =
        plan == kWidePlan && plans_.size() > kShortPlan && rows <= plans_[kShortPlan].max_rows;
    return is_short ? kShortPlan : plan;
}

si_place Member::find(const Place& place) const {
    si_place found{place.sequence != kNothing ? sequences_.at(place.sequence).get() : nullptr,
                   place.model != kNothing ? model(place.model) : nullptr, place.plan, place.value,
                   place.row};
    if (place.model == kTarget && place.plan == kWidePlan && latest_wide_plan_ == kShortPlan) {
        // A tap is the only value that such a plan exposes.
        const std::span values(plans_[kShortPlan].values, plans_[kShortPlan].value_count);
        found.plan = kShortPlan;
        found.value = static_cast<uint32_t>(std::ranges::find(values, 1U, &si_value::exposed) -
                                            values.begin());
    }
    return found;
}

void Member::load(const Head& head, const Local& local) const {
    if (head.model == kCompanion) {
        return call_backend(table().load_weight, model(kCompanion), head.number, local.weight,
                            local.lasting ? 1U : 0U);
    }
    for (uint32_t i = 0; i < desc().weight_count; ++i) {
        if (part_.shares[i].source != head.number) continue;
        std::vector<uint8_t> copy;
        const uint8_t* bytes = bytes_of(part_.shares[i], local.weight, copy);
        call_backend(table().load_weight, model(), i, bytes,
                     local.lasting && copy.empty() ? 1U : 0U);
    }
}

void Member::run_exactly(uint32_t plan, const Command& command, const Local& local) {
    const Head& head = command.head;
    std::vector<si_row> rows;
    rows.reserve(command.rows.size());
    for (const Row& row : command.rows) {
        rows.push_back({sequences_.at(row.sequence).get(), row.position, row.token});
    }
    const si_pass pass{plan,
                       static_cast<uint32_t>(rows.size()),
                       static_cast<uint32_t>(command.outputs.size()),
                       rows.data(),
                       command.outputs.data(),
                       local.tokens,
                       local.logits,
                       {head.in_parts, head.steered, local.top_count, local.logprobs,
                        local.row_tokens, head.detached, head.first_register}};
    if (head.verb == Verb::kProfile) {
        call_backend(table().profile, model(head.model), &pass, local.on_stage, local.user);
    } else {
        call_backend(table().run, model(head.model), &pass);
    }
}

void Member::steer(const Command& command) const {
    std::array<const uint32_t*, SI_NARROW_ROWS> masks{};
    const uint32_t* next = command.masks.data();
    for (uint32_t i = 0; i < masks.size(); ++i) {
        if ((command.head.bits >> i & 1) == 0) continue;
        masks[i] = next;
        next += command.masks.size() / std::popcount(command.head.bits);
    }
    call_backend(table().steer, model(command.head.model), masks.data());
}

uint32_t Member::execute(const Command& command, const Local& local) {
    const Head& head = command.head;
    const auto sequence = [&] { return sequences_.at(head.sequence).get(); };
    uint32_t finished = 0;
    switch (head.verb) {
        case Verb::kLoad: load(head, local); break;
        case Verb::kOpen: {
            si_sequence* handle = nullptr;
            call_backend(table().create_sequence, model(head.model), &handle);
            sequences_.emplace(head.sequence, Sequence(handle, table().destroy_sequence));
            break;
        }
        case Verb::kClose: sequences_.erase(head.sequence); break;
        case Verb::kSetBias:
            call_backend(table().set_bias, sequence(),
                         command.bias.empty() ? nullptr : command.bias.data());
            break;
        case Verb::kCommit: call_backend(table().commit, sequence(), head.number); break;
        case Verb::kRewind: call_backend(table().rewind, sequence(), head.number); break;
        case Verb::kExport:
            call_backend(table().export_state, sequence(), head.bits, local.state.data());
            break;
        case Verb::kImport:
            call_backend(table().import_state, sequence(), head.bits, head.number,
                         local.state.data());
            break;
        case Verb::kCopyRows: {
            const si_place from = find(head.from), to = find(head.to);
            call_backend(table().copy_rows, model(head.model), &from, &to, head.number);
            break;
        }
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
        case Verb::kAdvance:
            call_backend(table().advance, model(head.model), head.number, &finished);
            break;
        case Verb::kSteer: steer(command); break;
        case Verb::kWait: call_backend(table().wait, model(head.model)); break;
    }
    return finished;
}

}  // namespace sparkinfer::split
