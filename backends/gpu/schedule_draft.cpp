// Launches for the ops that only drafters have.
#include "gpu/schedule.h"

namespace sparkinfer::gpu {

void schedule_join(const Operands& operands, const si_op& op, uint32_t rows, Schedule& schedule) {
    JoinArgs args{{}, {}, {}, operands.value(op.join.output), op.join.epsilon};
    for (uint32_t i = 0; i < op.join.count; ++i) {
        const si_part& part = op.join.parts[i];
        args.parts[i] = operands.value(part.input);
        args.parts[i].data += part.first * sizeof(float);
        args.parts[i].width = args.output.width / op.join.count;
        args.norms[i] = operands.vector(part.norm);
    }
    schedule.add<Kernel::join>(op, "a block per row and part",
                               {{rows, op.join.count}, kNarrowThreads, kNarrowWarps * 4}, args);
}

void schedule_append(const Operands& operands, const si_op& op, uint32_t rows, Schedule& schedule) {
    schedule.add<Kernel::append_context>(
        op, "it has no query, and only appends", {{rows}, kAppendWarps * kLanes, kMaxHeadSize * 4},
        {{}, operands.attention(op), is_wide(operands.plan()) ? 1U : 0U});
}

void schedule_chain(const Operands& operands, const si_op& op, uint32_t outputs,
                    Schedule& schedule) {
    const si_chain& chain = op.chain;
    ChainArgs args{{},
                   operands.value(chain.logits),
                   operands.value(chain.output),
                   operands.value(chain.link.input),
                   operands.value(chain.shifts),
                   {},
                   operands.vector(chain.places),
                   operands.workspace<Choice>(&Workspace::groups),
                   chain.lead,
                   0,
                   outputs};
    const auto spread = [&](uint32_t count) {
        schedule.add<Kernel::spread_drafts>(
            op, "gives each token its logit",
            {{divide_up(args.output.width, kScoreWarps * kGroupTokens), count},
             kScoreWarps * kLanes},
            args);
    };
    if (chain.table == SI_NONE) return spread(outputs);

    args.table = operands.matrix(chain.table);
    si_op product{};
    product.kind = SI_OP_MATMUL;
    product.name = op.name;
    product.matmul = {
        1, {{chain.link, {SI_NONE, SI_NONE, SI_NONE}, SI_NONE, chain.shifts}}, {}, {}};
    for (; args.first_output < outputs; ++args.first_output) {
        schedule.add<Kernel::link_draft>(op, "embeds the draft before",
                                         {{args.table.strip_tiles}, kLanes, kTileColumns * 4},
                                         args);
        schedule_narrow_ops(operands, {&product, 1}, 1, schedule);
        spread(1);
    }
}

}  // namespace sparkinfer::gpu
