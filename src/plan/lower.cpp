#include "plan/lower.h"

#include <utility>
#include <variant>

#include "backend.h"
#include "formats/blocks.h"

namespace sparkinfer {
namespace {

constexpr si_product kNoProduct = {SI_NONE, SI_NONE, SI_NONE};

// Which products the 8-bit prefill paths cover; docs/kernel-paths.md has the errors behind this.
constexpr uint32_t kInt8 = SI_PATH_PREFILL_INT8;
constexpr uint32_t kInt8OrFp8 = kInt8 | SI_PATH_PREFILL_FP8;

// Backends fuse by the order of ops within a layer, so that order is part of the contract.
class Lowering {
public:
    Lowering(const ModelDescription& model, uint32_t max_rows, bool wide_f16)
        : model_(model), takes_f16_(wide_f16 && max_rows > SI_NARROW_ROWS) {
        plan_.max_rows = max_rows;
    }

    Plan run() && {
        int32_t stream = new_value(model_.width);
        emit(SI_OP_EMBED, "embed").embed = {model_.embedding, stream};
        for (const Layer& layer : model_.layers) {
            const auto depth = static_cast<size_t>(&layer - model_.layers.data());
            layer_paths_ = 4 * depth < 3 * model_.layers.size() ? kInt8OrFp8 : kInt8;
            stream = add_part(layer.mixer, layer.mixer_norm, stream);
            stream = add_part(layer.feed_forward, layer.feed_forward_norm, stream);
        }

        plan_.head_begin = static_cast<uint32_t>(plan_.ops.size());
        takes_f16_ = false;
        const si_projection head = project({model_.head}, norm(stream, model_.output_norm));
        matmul("head", {head});
        emit(SI_OP_SAMPLE, "sample").sample = {head.output};
        return std::move(plan_);
    }

private:
    // Returns the residual stream after the part.
    template <class Variant>
    int32_t add_part(const Variant& part, int32_t norm_weight, int32_t stream) {
        const int32_t input = norm(stream, norm_weight);
        return std::visit([&](const auto& form) { return this->add(form, input, stream); }, part);
    }

    int32_t add(const Attention& layer, int32_t input, int32_t stream) {
        const si_projection query = project(layer.query, input);
        const si_projection key = project(layer.key, input);
        const si_projection value = project(layer.value, input);
        matmul("attention_in", {query, key, value}, {kInt8, kInt8, kInt8});

        const int32_t attended = new_value(layer.heads * layer.head_size);
        const uint32_t cache = count_ops(plan_, SI_OP_ATTENTION);
        emit(SI_OP_ATTENTION, "attention").attention = {.query = query.output,
                                                        .key = key.output,
                                                        .value = value.output,
                                                        .query_norm = layer.query_norm,
                                                        .key_norm = layer.key_norm,
                                                        .frequencies = layer.frequencies,
                                                        .output = attended,
                                                        .cache = cache,
                                                        .heads = layer.heads,
                                                        .kv_heads = layer.kv_heads,
                                                        .head_size = layer.head_size,
                                                        .gated = layer.gated ? 1U : 0U,
                                                        .rope_pairing = layer.rope_pairing,
                                                        .rope_size = layer.rope_size,
                                                        .rope_scale = layer.rope_scale,
                                                        .epsilon = model_.epsilon,
                                                        .gate = SI_NONE,
                                                        .window = 0};
        return add_to_stream("attention_out", layer.output, attended, stream);
    }

    int32_t add(const DeltaRule& layer, int32_t input, int32_t stream) {
        const si_projection mixed = project(layer.mixed, input);
        const si_projection gate = project(layer.gate, input);
        const si_projection alpha = project(layer.alpha, input);
        const si_projection beta = project(layer.beta, input);
        matmul("delta_in", {mixed, gate, alpha, beta}, {kInt8, kInt8});

        const int32_t recalled = new_value(layer.value_heads * layer.head_size);
        const uint32_t state = count_ops(plan_, SI_OP_DELTA_RULE);
        emit(SI_OP_DELTA_RULE, "delta_rule").delta_rule = {.mixed = mixed.output,
                                                           .gate = gate.output,
                                                           .alpha = alpha.output,
                                                           .beta = beta.output,
                                                           .conv = layer.conv,
                                                           .decay_rate = layer.decay_rate,
                                                           .decay_bias = layer.decay_bias,
                                                           .norm = layer.norm,
                                                           .output = recalled,
                                                           .state = state,
                                                           .key_heads = layer.key_heads,
                                                           .value_heads = layer.value_heads,
                                                           .head_size = layer.head_size,
                                                           .epsilon = model_.epsilon};
        return add_to_stream("delta_out", layer.output, recalled, stream);
    }

    int32_t add(const DenseFeedForward& layer, int32_t input, int32_t stream) {
        const si_projection hidden = project_gated(layer, input);
        matmul("gate_up", {hidden}, {kInt8OrFp8});
        return add_to_stream("down", layer.down, hidden.output, stream);
    }

    int32_t add(const RoutedFeedForward& layer, int32_t input, int32_t stream) {
        std::vector<si_projection> projections = {project(layer.router, input)};
        int32_t shared_gate = SI_NONE;
        int32_t shared_hidden = SI_NONE;
        if (layer.shared_gate.weight != SI_NONE) {
            shared_gate = projections.emplace_back(project(layer.shared_gate, input)).output;
        }
        if (layer.shared) {
            shared_hidden = projections.emplace_back(project_gated(*layer.shared, input)).output;
        }
        matmul("router", projections);

        const int32_t routes = new_value(layer.experts_used, SI_VALUE_ROUTES);
        emit(SI_OP_ROUTE, "route").route = {
            projections.front().output, routes,  layer.normalise ? 1U : 0U,
            SI_SCORING_SOFTMAX,         SI_NONE, 1};

        const si_product gate = product(layer.experts.gate, input);
        const si_product up = product(layer.experts.up, input);
        const int32_t hidden =
            new_value(model_.weights[gate.weight].rows, SI_VALUE_F32, layer.experts_used);
        emit(SI_OP_EXPERT_UP, "expert_up").expert_up = {routes, gate, up, hidden, {}};

        const si_product routed = product(layer.experts.down, hidden);
        const si_product shared =
            layer.shared ? product(layer.shared->down, shared_hidden) : kNoProduct;
        const int32_t output = new_value(model_.width);
        emit(SI_OP_EXPERT_DOWN, "expert_down").expert_down = {routes,      routed, shared,
                                                              shared_gate, stream, output};
        return output;
    }

    int32_t norm(int32_t input, int32_t weight) {
        const int32_t output = new_value(model_.width);
        emit(SI_OP_NORM, "norm").norm = {input, weight, output, SI_NONE, model_.epsilon};
        return output;
    }

    int32_t add_to_stream(const char* name, const Linear& linear, int32_t input, int32_t stream) {
        si_projection projection = project(linear, input);
        projection.residual = stream;
        matmul(name, {projection}, {kInt8});
        return projection.output;
    }

    void matmul(const char* name, const std::vector<si_projection>& projections,
                const std::vector<uint32_t>& paths = {}) {
        si_matmul op{.count = static_cast<uint32_t>(projections.size()),
                     .projections = {},
                     .paths = {},
                     .activation = {}};
        std::ranges::copy(projections, op.projections);
        for (size_t i = 0; i < paths.size(); ++i) op.paths[i] = paths[i] & layer_paths_;
        emit(SI_OP_MATMUL, name).matmul = op;
    }

    si_projection project(const Linear& linear, int32_t input) {
        return {.main = product(linear, input),
                .up = kNoProduct,
                .residual = SI_NONE,
                .output = new_value(model_.weights[linear.weight].rows)};
    }

    si_projection project_gated(const DenseFeedForward& layer, int32_t input) {
        si_projection projection = project(layer.gate, input);
        projection.up = product(layer.up, input);
        return projection;
    }

    // Emits a quantise op if the weight needs one.
    si_product product(const Linear& linear, int32_t input) {
        const si_type type = model_.weights[linear.weight].type;
        const si_value_kind kind = input_kind(type);
        if (kind == SI_VALUE_F32) return {linear.weight, linear.bias, input};
        const si_value source = plan_.values[input];
        const int32_t packed = new_value(source.width, kind, source.slots);
        emit(SI_OP_QUANTISE, "quantise").quantise = {
            input, packed, model_.weights.divisors(linear.weight), is_rotated(type) ? 1U : 0U};
        return {linear.weight, linear.bias, packed};
    }

    [[nodiscard]] si_value_kind input_kind(si_type weight_type) const {
        if (weight_type == SI_TYPE_F32) return SI_VALUE_F32;
        if (takes_f16_) return SI_VALUE_F16;
        return is_quantised(weight_type) ? SI_VALUE_Q8 : SI_VALUE_F32;
    }

    int32_t new_value(uint32_t width, si_value_kind kind = SI_VALUE_F32, uint32_t slots = 1) {
        plan_.values.push_back(
            {.kind = kind, .width = width, .slots = slots, .buffer = 0, .exposed = 0});
        return static_cast<int32_t>(plan_.values.size() - 1);
    }

    si_op& emit(si_op_kind kind, const char* name) {
        si_op& op = plan_.ops.emplace_back();
        op.kind = kind;
        op.name = name;
        return op;
    }

    const ModelDescription& model_;
    bool takes_f16_;
    uint32_t layer_paths_ = 0;
    Plan plan_;
};

}  // namespace

Plan lower(const ModelDescription& model, uint32_t max_rows, bool wide_f16) {
    return Lowering(model, max_rows, wide_f16).run();
}

}  // namespace sparkinfer
