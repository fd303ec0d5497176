#include "runtime/prepared_path.h"

#include "blocks/blocks.h"
#include "plan/lower.h"
#include "plan/passes.h"
#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr uint32_t kWidthMultiple = 256;
constexpr uint32_t kHiddenMultiple = 128;

std::string layer_objection(const RoutedFeedForward& layer, const WeightTable& weights) {
    for (const Linear& linear : {layer.experts.gate, layer.experts.up, layer.experts.down}) {
        if (const si_weight& weight = weights[linear.weight]; weight.type != SI_TYPE_MXFP4) {
            return concat(weight.name, " is ", type_name(weight.type), ", not MXFP4");
        }
    }
    if (!layer.latent) return "the experts work on the residual stream, not in a latent space";
    const si_weight& gate = weights[layer.experts.gate.weight];
    if (gate.columns % kWidthMultiple != 0 || gate.rows % kHiddenMultiple != 0) {
        return concat("the experts are ", gate.columns, " x ", gate.rows, ", not multiples of ",
                      kWidthMultiple, " and ", kHiddenMultiple);
    }
    return "";
}

}  // namespace

std::string prepared_experts_objection(const ModelDescription& model, const si_backend& backend,
                                       si_model_desc desc) {
    bool has_experts = false;
    for (const Layer& layer : model.layers) {
        const auto* routed = std::get_if<RoutedFeedForward>(&layer.feed_forward);
        if (routed == nullptr) continue;
        has_experts = true;
        if (std::string reason = layer_objection(*routed, model.weights); !reason.empty())
            return reason;
    }
    if (!has_experts) return "the model has no routed experts";

    // The device has the last word: measuring chooses kernels, and allocates nothing.
    Plan plan = lower(model, SI_NARROW_ROWS, false, true);
    run_passes(plan, {});
    const si_plan view = view_of(plan);
    desc.plans = &view;
    desc.plan_count = 1;
    si_memory memory{};
    si_error error{};
    const si_status status = backend.measure(&desc, &memory, &error);
    if (status != SI_OK && status != SI_UNSUPPORTED) fail(status, error.message);
    return status == SI_OK ? "" : error.message;
}

}  // namespace sparkinfer
