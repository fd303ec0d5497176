// Which part schedules each op, and the launches of the ops that work on each row by itself.
#include "gpu/schedule.h"

#include "common/backend_table.h"
#include "gpu/narrow_layout.h"

namespace sparkinfer::gpu {
namespace {

void add_embed(const Site& site) {
    const Operands& operands = site.operands;
    const Matrix table = operands.matrix(site.op.embed.weight);
    site.add<Kernel::embed>(
            "reads a row of the tiles",
            {{site.rows, divide_up(table.strip_tiles, kEmbedWarps)}, kEmbedWarps * kLanes},
            {{}, table, operands.value(site.op.embed.output), site.is_wide() ? 1U : 0U})
        .bytes = site.rows * file_row_bytes(operands.desc.weights[site.op.embed.weight]);
}

void add_mix(const Site& site) {
    const Operands& operands = site.operands;
    const si_mix& mix = site.op.mix;
    MixArgs args{{},        {},         operands.value(mix.output), operands.vector(mix.scores),
                 mix.count, mix.epsilon};
    for (uint32_t i = 0; i < mix.count; ++i) args.candidates[i] = operands.value(mix.candidates[i]);
    site.add<Kernel::mix>("a block per row", {{site.rows}, kNarrowThreads, sizeof(MixShared)},
                          args);
}

void add_sample(const Site& site) {
    const Operands& operands = site.operands;
    const Vectors logits = operands.value(site.op.sample.logits);
    const SampleArgs args{{},
                          logits,
                          operands.float_workspace(&Workspace::scores, logits.width),
                          operands.workspace<TokenGroup>(&Workspace::groups),
                          operands.workspace<Choice>(&Workspace::candidates)};
    const uint32_t groups = divide_up(logits.width, kGroupTokens);
    site.add<Kernel::score_tokens>("applies bias, mask, penalties and temperature",
                                   {{divide_up(groups, kScoreWarps), site.rows},
                                    kScoreWarps * kLanes,
                                    2 * kScoreWarps * kGroupTokens * 4},
                                   args);
    site.add<Kernel::pick_token>(
        "filters and draws on the device",
        {{site.rows}, kPickThreads, uint32_t{sizeof(PickShared)} + groups * 4}, args);
}

void add_quantise(const Site& site) {
    const Operands& operands = site.operands;
    const si_quantise& op = site.op.quantise;
    const si_value& input = operands.plan().values[op.input];
    site.add<Kernel::quantise>(
        op.rotates != 0 ? "rotates the input of MQ4V2 weights"
                        : "a quantise op that no pass folded",
        {{site.rows * input.slots, divide_up(input.width / 8, kElementThreads)}, kElementThreads},
        {{},
         operands.value(op.input),
         operands.value(op.output),
         operands.vector(op.divisors),
         op.rotates});
}

void add_row_op(const Site& site) {
    const Operands& operands = site.operands;
    const si_row_op& op = site.op.row;
    const RowOpArgs args{{},
                         operands.value(op.input),
                         operands.value(op.factor),
                         operands.value(op.addend),
                         operands.value(op.output),
                         op.function,
                         op.limit,
                         op.scale};
    site.add<Kernel::row_op>(
        "it has no fused form",
        {{divide_up(args.input.width, kRowOpColumns), site.rows}, kElementThreads}, args);
}

void add_group_norm(const Site& site) {
    const Operands& operands = site.operands;
    const si_group_norm& op = site.op.group_norm;
    const Vectors input = operands.value(op.input);
    const bool shares = op.weight == SI_NONE || operands.desc.weights[op.weight].columns == op.size;
    site.add<Kernel::group_norm>(
        "a warp per group",
        {{divide_up(input.width / op.size, kElementThreads / kLanes), site.rows}, kElementThreads},
        {{},
         input,
         operands.value(op.gate),
         operands.value(op.output),
         operands.vector(op.weight),
         shares ? 0 : op.size,
         op.size,
         op.epsilon});
}

void add_position(const Site& site) {
    const Operands& operands = site.operands;
    const si_position& op = site.op.position;
    const Vectors input = operands.value(op.input);
    site.add<Kernel::apply_position>(
        "it has no fused form",
        {{divide_up(input.width / 2, kElementThreads), site.rows}, kElementThreads},
        {{},
         input,
         operands.value(op.output),
         operands.vector(op.frequencies),
         op.head_size,
         op.rope_size,
         op.period,
         site.is_wide() ? 1U : 0U,
         op.growth});
}

// Kernels rather than transfers, so that they join their neighbours' graph.
void add_copies(const Site& site) {
    const bool sends = site.op.kind == SI_OP_SEND;
    auto* box = pointer_to<uint8_t>(sends ? site.operands.frame.outbox : site.operands.frame.inbox);
    uint64_t offset = 0;
    for (const int32_t index : copied_values(site.op)) {
        const Vectors value = site.operands.value(index);
        const uint64_t bytes = uint64_t{site.rows} * value.stride;
        site.schedule.steps.push_back(
            {site.op.name, sends ? "copies to pinned memory" : "copies from pinned memory",
             sends ? copy_launch(box + offset, value.data, bytes)
                   : copy_launch(value.data, box + offset, bytes)});
        offset += bytes;
    }
}

void add_scaling(const Site& site, int32_t value) {
    const Vectors vectors = site.operands.value(value);
    const uint32_t count = site.rows * site.operands.plan().values[value].slots,
                   per_block = vectors.width > kMostWarpHalves ? 1 : kElementThreads / kLanes;
    site.add<Kernel::scale_halves>("brings each vector into F16's range",
                                   {{divide_up(count, per_block)}, kElementThreads, kLanes * 4},
                                   {{}, vectors, count});
}

void add_kernels(const Site& site) {
    const bool wide = site.is_wide();
    switch (site.op.kind) {
        case SI_OP_EMBED: return add_embed(site);
        case SI_OP_NORM: return schedule_norm(site, site.op.norm);
        case SI_OP_QUANTISE: return add_quantise(site);
        case SI_OP_MATMUL: return wide ? schedule_wide_matmul(site) : schedule_narrow_matmul(site);
        case SI_OP_ROUTE:
            schedule_route(site, site.op.route);
            return wide ? schedule_tile_map(site) : void();
        case SI_OP_EXPERT_UP:
            return wide ? schedule_wide_expert_up(site) : schedule_narrow_expert_up(site);
        case SI_OP_EXPERT_DOWN:
            return wide ? schedule_wide_expert_down(site) : schedule_narrow_expert_down(site);
        case SI_OP_PREPARED_EXPERTS: return schedule_prepared_experts(site);
        case SI_OP_ATTENTION: return schedule_attention(site);
        case SI_OP_LATENT_ATTENTION: return schedule_latent_attention(site);
        case SI_OP_DELTA_RULE:
        case SI_OP_CONVOLUTION:
        case SI_OP_STATE_SPACE:
        case SI_OP_CHANNEL_DELTA: return schedule_recurrence(site);
        case SI_OP_SAMPLE: return add_sample(site);
        case SI_OP_MIX: return add_mix(site);
        case SI_OP_JOIN: return schedule_join(site);
        case SI_OP_CHAIN: return schedule_chain(site);
        case SI_OP_ROW: return add_row_op(site);
        case SI_OP_GROUP_NORM: return add_group_norm(site);
        case SI_OP_POSITION: return add_position(site);
        case SI_OP_SEND:
        case SI_OP_RECEIVE: return add_copies(site);
    }
}

}  // namespace

// Overlapping kernels take whatever room is free, and would pile up on a few processors. So each
// has a block per processor, which stays until its wait. Launches take turns to ask for just over
// half of the shared memory, and so cannot double up, and just under, which leaves one place on
// each.
Geometry Site::spread(Geometry geometry) const {
    const Limits& limits = operands.limits;
    const bool has_blocks_by_row = rows > 1 && geometry.grid.y * geometry.grid.z > 1;
    if (has_blocks_by_row || !limits.spreads_blocks) return geometry;
    // With several rows, only the dense products have a block per processor.
    const bool follows_more =
                   !schedule.steps.empty() && schedule.steps.back().launch &&
                   schedule.steps.back().launch->geometry.shared_bytes > limits.half_shared_bytes,
               takes_more = rows == 1 ? schedule.steps.size() % 2 != 0 : !follows_more;
    geometry.grid.x = std::max(geometry.grid.x, limits.processors);
    geometry.shared_bytes =
        std::max(geometry.shared_bytes,
                 limits.half_shared_bytes + (takes_more ? kSpreadMargin : -kSpreadMargin));
    return geometry;
}

void schedule_op(const Site& site) {
    add_kernels(site);
    // The norm's blocks have whole rows, and find their scales themselves.
    if (site.op.kind == SI_OP_NORM) return;
    for_each<Use::kOutput>(site.op, [&](int32_t value) {
        if (site.operands.plan().values[value].kind == SI_VALUE_F16) add_scaling(site, value);
    });
}

void schedule_norm(const Site& site, const si_norm& norm) {
    const NormArgs args{{}, site.operands.norm(site.op, norm)};
    site.is_wide()
        ? site.add<Kernel::wide_norm>("a small block per row",
                                      {{site.rows}, kElementThreads, kNarrowWarps * 4}, args)
        : site.add<Kernel::rms_norm>("a norm that no product takes in",
                                     {{site.rows}, kNarrowThreads, kNarrowWarps * 4}, args);
}

void schedule_route(const Site& site, const si_route& route) {
    site.add<Kernel::route>("routes several rows once",
                            {{site.rows}, kRouteThreads, sizeof(RoutingShared)},
                            {{}, site.operands.routing(route)});
}

CombineArgs expert_results(const Site& site) {
    const Operands& operands = site.operands;
    const si_expert_down& down = site.op.expert_down;
    const Vectors output = operands.value(down.output);
    return {{},
            operands.value(down.routes),
            operands.float_workspace(&Workspace::routed, output.width),
            down.shared.weight != SI_NONE
                ? operands.float_workspace(&Workspace::shared, output.width)
                : Vectors{},
            operands.value(down.shared_gate),
            operands.value(down.residual),
            output};
}

void schedule_combine(const Site& site) {
    const CombineArgs args = expert_results(site);
    site.add<Kernel::combine_experts>(
        "adds the experts in slot order",
        {{divide_up(args.output.width, 4 * kElementThreads), site.rows}, kElementThreads}, args);
}

void schedule_logprobs(const Site& site) {
    const Operands& operands = site.operands;
    const LogprobArgs args{{},
                           operands.value(site.op.sample.logits),
                           operands.workspace<GroupWeight>(&Workspace::groups),
                           pointer_to<si_logprobs>(operands.frame.logprobs),
                           operands.frame.top_count};
    const uint32_t groups = divide_up(args.logits.width, kGroupTokens);
    site.add<Kernel::weigh_tokens>(
        "sums each group of tokens",
        {{divide_up(groups, kScoreWarps), site.rows}, kScoreWarps * kLanes}, args);
    site.add<Kernel::rank_tokens>("ranks the likeliest tokens",
                                  {{site.rows}, kLanes, groups * uint32_t{sizeof(GroupWeight)}},
                                  args);
}

}  // namespace sparkinfer::gpu
