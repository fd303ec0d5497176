#include "cpu/steps/step.h"

#include "platform/error.h"

namespace sparkinfer::cpu {

const Kernels& Step::choose_head_kernels(const Site& site, uint32_t head_size) {
    const uint32_t multiple = site.kernels.head_multiple;
    if (head_size % multiple == 0) {
        reason = concat("the kernel set takes heads of ", head_size);
        return site.kernels;
    }
    kernel = portable_kernels().name;
    reason = concat(site.kernels.name, " needs a head size that ", multiple, " divides, not ",
                    head_size);
    return portable_kernels();
}

std::unique_ptr<Step> compile_step(const Site& site) {
    switch (site.op.kind) {
        case SI_OP_EMBED: return compile_embed(site);
        case SI_OP_NORM: return compile_norm(site);
        case SI_OP_QUANTISE: return compile_quantise(site);
        case SI_OP_MATMUL: return compile_matmul(site);
        case SI_OP_ROUTE: return compile_route(site);
        case SI_OP_EXPERT_UP: return compile_expert_up(site);
        case SI_OP_EXPERT_DOWN: return compile_expert_down(site);
        case SI_OP_ATTENTION: return compile_attention(site);
        case SI_OP_DELTA_RULE: return compile_delta_rule(site);
        case SI_OP_SAMPLE: return compile_sample(site);
        case SI_OP_MIX: return compile_mix(site);
        case SI_OP_PREPARED_EXPERTS: return compile_prepared_experts(site);
        case SI_OP_LATENT_ATTENTION: return compile_latent_attention(site);
        case SI_OP_CHANNEL_DELTA: return compile_channel_delta(site);
        case SI_OP_JOIN: return compile_join(site);
        case SI_OP_CHAIN: return compile_chain(site);
        case SI_OP_ROW: return compile_row_op(site);
        case SI_OP_GROUP_NORM: return compile_group_norm(site);
        case SI_OP_POSITION: return compile_position(site);
        case SI_OP_CONVOLUTION: return compile_convolution(site);
        case SI_OP_STATE_SPACE: return compile_state_space(site);
        case SI_OP_SEND:
        case SI_OP_RECEIVE: return compile_exchange(site);
    }
    fail(SI_UNSUPPORTED, site.op.name, ": the CPU backend has no kernel for this op");
}

}  // namespace sparkinfer::cpu
