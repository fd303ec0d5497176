#include "conformance/load_check.h"

#include <map>

#include "blocks/blocks.h"
#include "common/plan_walk.h"
#include "conformance/suite.h"
#include "platform/error.h"

namespace sparkinfer::conformance {
namespace {

// The start of some cases' names, and the family that has them.
using Cases = std::map<std::string, void (*)(Suite&)>;

void add_cases(const si_model_desc& desc, const si_op& op, Cases& cases) {
    const auto type_of = [&](int32_t weight) { return type_name(desc.weights[weight].type); };
    for_each<Use::kProduct>(op, [&](const si_product& product) {
        const char* type = type_of(product.weight);
        if (desc.weights[product.weight].slabs > 1) {
            cases[concat("experts/", type, '/')] = check_experts;
        } else {
            cases[concat("matmul/", type, "/short_rows/")] = check_matmul;
        }
    });
    if (op.kind == SI_OP_NORM || (op.kind == SI_OP_MATMUL && op.matmul.fused.is_present != 0)) {
        cases["norm/both/narrow"] = cases["norm/4352/floats/narrow"] = check_rowwise;
    }
    switch (op.kind) {
        case SI_OP_EMBED: cases[concat("embed/", type_of(op.embed.weight))] = check_rowwise; break;
        case SI_OP_MATMUL:
            if (op.matmul.projections[0].up.weight == SI_NONE) break;
            cases["situ/Q8_0/"] = check_activation;
            break;
        case SI_OP_ATTENTION:
            cases[concat("attention/", desc.kv_type == SI_KV_Q8 ? "q8" : "f16",
                         "/size128_group8/wide")] = check_attention;
            cases["attention/size64/fold"] = check_attention;
            if (op.attention.head_size > 256)
                cases["attention/f16/size512_group3/wide"] = check_attention;
            break;
        case SI_OP_LATENT_ATTENTION:
            cases["latent_attention/Q8_0/wide"] = check_latent_attention;
            break;
        case SI_OP_DELTA_RULE:
            cases["delta_rule/ratio1/wide"] = cases["delta_rule/fold"] = check_delta_rule;
            break;
        case SI_OP_CHANNEL_DELTA: cases["channel_delta/floor/wide"] = check_delta_rule; break;
        case SI_OP_CONVOLUTION:
            cases["convolution/gated/wide"] = cases["convolution/biased/wide"] = check_delta_rule;
            break;
        case SI_OP_STATE_SPACE: cases["state_space/size64/wide"] = check_delta_rule; break;
        case SI_OP_GROUP_NORM: cases["group_norm/gated/narrow"] = check_rowwise; break;
        case SI_OP_POSITION: cases["position/rope/narrow"] = check_rowwise; break;
        case SI_OP_EXPERT_UP:
            if (op.expert_up.gate.bias != SI_NONE) cases["experts/biases/"] = check_experts;
            break;
        case SI_OP_MIX: cases["mix/2/narrow"] = check_mix; break;
        case SI_OP_PREPARED_EXPERTS:
            cases["prepared_experts/small"] = check_prepared_experts;
            break;
        case SI_OP_SAMPLE: cases["sample/500/everything"] = check_sampling; break;
        case SI_OP_ROW:
            cases["row/gelu/narrow"] = cases["row/soft_cap/narrow"] = check_rowwise;
            break;
        case SI_OP_RECEIVE: cases["exchange/narrow"] = check_exchange; break;
        default: break;  // the others are parts of those cases, or serve drafters
    }
}

}  // namespace

std::shared_ptr<void> check_at_load(const si_backend& backend, const si_model_desc& desc,
                                    const std::string& device_name) {
    Cases cases;
    for (const si_plan& plan : std::span(desc.plans, desc.plan_count)) {
        for (const si_op& op : std::span(plan.ops, plan.op_count)) add_cases(desc, op, cases);
    }
    const std::function<void(const Result&)> require_passed = [&](const Result& result) {
        if (result.passed) return;
        fail(SI_DEVICE, device_name, " failed the check ", result.name, " at load (", result.detail,
             ')', desc.kernels == SI_KERNELS_BEST ? "; the portable kernels may work" : "");
    };
    const Target target{&backend, desc.device, desc.kernels, desc.threads, desc.cache_directory};
    const auto open_device = std::make_shared<IdleModel>(target);
    for (const auto& [start, check_family] : cases) {
        Suite suite(target, names_containing(start), require_passed);
        check_family(suite);
        if (suite.totals.passed == 0) fail(SI_INTERNAL, "there is no check ", start);
    }
    // A device without FP4 products has none of their cases.
    if ((desc.paths & SI_PATH_PREFILL_FP4) != 0) {
        Suite suite(target, names_containing("prefill_fp4/"), require_passed);
        check_many_rows(suite);
    }
    return open_device;
}

}  // namespace sparkinfer::conformance
