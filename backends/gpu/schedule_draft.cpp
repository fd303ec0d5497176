// Launches for the ops that only drafters have.
#include "gpu/schedule.h"

namespace sparkinfer::gpu {

void schedule_join(const Site& site) {
    const Operands& operands = site.operands;
    JoinArgs args{{}, {}, {}, operands.value(site.op.join.output), site.op.join.epsilon};
    for (uint32_t i = 0; i < site.op.join.count; ++i) {
        const si_part& part = site.op.join.parts[i];
        args.parts[i] = operands.value(part.input);
        args.parts[i].data += part.first * sizeof(float);
        args.parts[i].width = args.output.width / site.op.join.count;
        args.norms[i] = operands.vector(part.norm);
    }
    site.add<Kernel::join>("a block per row and part",
                           {{site.rows, site.op.join.count}, kNarrowThreads, kNarrowWarps * 4},
                           args);
}

void schedule_chain(const Site& site) {
    const Operands& operands = site.operands;
    const si_chain& chain = site.op.chain;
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
                   site.rows};
    const auto spread = [&](uint32_t count) {
        site.add<Kernel::spread_drafts>(
            "gives each token its logit",
            {{divide_up(args.output.width, kScoreWarps * kGroupTokens), count},
             kScoreWarps * kLanes},
            args);
    };
    if (chain.table == SI_NONE) return spread(site.rows);

    args.table = operands.matrix(chain.table);
    si_op product{.kind = SI_OP_MATMUL, .name = site.op.name};
    product.matmul = {1, {{chain.link, {SI_NONE, SI_NONE, SI_NONE}, SI_NONE, chain.shifts}}};
    for (; args.first_output < site.rows; ++args.first_output) {
        site.add<Kernel::link_draft>("embeds the draft before",
                                     {{args.table.strip_tiles}, kLanes, kTileColumns * 4}, args);
        schedule_narrow_matmul({operands, product, 1, site.schedule});
        spread(1);
    }
}

}  // namespace sparkinfer::gpu
