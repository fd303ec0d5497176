#include "gpu/schedule.h"
#include "platform/error.h"

namespace sparkinfer::gpu {
namespace {

void add_embed(const Operands& operands, const si_op& op, uint32_t rows, Schedule& schedule) {
    const Matrix table = operands.matrix(op.embed.weight);
    schedule
        .add<Kernel::embed>(
            op, "reads a row of the tiles",
            {{rows, divide_up(table.strip_tiles, kEmbedWarps)}, kEmbedWarps * kLanes},
            {{}, table, operands.value(op.embed.output), is_wide(operands.plan()) ? 1U : 0U})
        .bytes = rows * file_row_bytes(operands.desc.weights[op.embed.weight]);
}

void add_mix(const Operands& operands, const si_op& op, uint32_t rows, Schedule& schedule) {
    const si_mix& mix = op.mix;
    MixArgs args{{},        {},         operands.value(mix.output), operands.vector(mix.scores),
                 mix.count, mix.epsilon};
    for (uint32_t i = 0; i < mix.count; ++i) args.candidates[i] = operands.value(mix.candidates[i]);
    schedule.add<Kernel::mix>(op, "a block per row", {{rows}, kNarrowThreads, sizeof(MixShared)},
                              args);
}

void add_sample(const Operands& operands, const si_op& op, uint32_t rows, Schedule& schedule) {
    const Vectors logits = operands.value(op.sample.logits);
    const SampleArgs args{{},
                          logits,
                          operands.float_workspace(&Workspace::scores, logits.width),
                          operands.workspace<TokenGroup>(&Workspace::groups),
                          operands.workspace<Choice>(&Workspace::candidates)};
    const uint32_t groups = divide_up(logits.width, kGroupTokens);
    schedule.add<Kernel::score_tokens>(op, "applies bias, mask, penalties and temperature",
                                       {{divide_up(groups, kScoreWarps), rows},
                                        kScoreWarps * kLanes,
                                        2 * kScoreWarps * kGroupTokens * 4},
                                       args);
    schedule.add<Kernel::pick_token>(
        op, "filters and draws on the device",
        {{rows}, kPickThreads, uint32_t{sizeof(PickShared)} + groups * 4}, args);
}

}  // namespace

void schedule_logprobs(const Operands& operands, const si_op& op, uint32_t outputs,
                       uint32_t top_count, si_logprobs* results, Schedule& schedule) {
    const LogprobArgs args{{},
                           operands.value(op.sample.logits),
                           operands.workspace<GroupWeight>(&Workspace::groups),
                           results,
                           top_count};
    const uint32_t groups = divide_up(args.logits.width, kGroupTokens);
    schedule.add<Kernel::weigh_tokens>(
        op, "sums each group of tokens",
        {{divide_up(groups, kScoreWarps), outputs}, kScoreWarps * kLanes}, args);
    schedule.add<Kernel::rank_tokens>(op, "ranks the likeliest tokens",
                                      {{outputs}, kLanes, groups * uint32_t{sizeof(GroupWeight)}},
                                      args);
}

void schedule_by_row(const Operands& operands, const si_op& op, uint32_t rows, Schedule& schedule) {
    switch (op.kind) {
        case SI_OP_EMBED: return add_embed(operands, op, rows, schedule);
        case SI_OP_SAMPLE: return add_sample(operands, op, rows, schedule);
        case SI_OP_MIX: return add_mix(operands, op, rows, schedule);
        case SI_OP_LATENT_ATTENTION: return schedule_latent_attention(operands, op, rows, schedule);
        case SI_OP_JOIN: return schedule_join(operands, op, rows, schedule);
        case SI_OP_CHAIN: return schedule_chain(operands, op, rows, schedule);
        case SI_OP_NORM:
            schedule.add<Kernel::rms_norm>(op, "a norm that no product takes in",
                                           {{rows}, kNarrowThreads, kNarrowWarps * 4},
                                           {{}, operands.norm(op)});
            return;
        case SI_OP_QUANTISE: {
            const si_value& input = operands.plan().values[op.quantise.input];
            schedule.add<Kernel::quantise>(
                op,
                op.quantise.rotates != 0 ? "rotates the input of MQ4V2 weights"
                                         : "a quantise op that no pass folded",
                {{rows * input.slots, divide_up(input.width / 8, kElementThreads)},
                 kElementThreads},
                {{},
                 operands.value(op.quantise.input),
                 operands.value(op.quantise.output),
                 operands.vector(op.quantise.divisors),
                 op.quantise.rotates});
            return;
        }
        case SI_OP_ROUTE:
            schedule.add<Kernel::route>(op, "routes several rows once",
                                        {{rows}, kRouteThreads, sizeof(RoutingShared)},
                                        {{}, operands.routing(op.route)});
            return;
        default: fail(SI_INTERNAL, "the op '", op.name, "' has no row-wise kernel");
    }
}

}  // namespace sparkinfer::gpu
