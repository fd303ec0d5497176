#include "plan/patterns.h"

#include "blocks/blocks.h"

namespace sparkinfer {
namespace {

// The operand through which `op` writes `value`, if that may be a packed value; otherwise null.
int32_t* packable_output(si_op& op, int32_t value) {
    switch (op.kind) {
        case SI_OP_EXPERT_UP: return &op.expert_up.output;
        case SI_OP_ATTENTION: return &op.attention.output;
        case SI_OP_DELTA_RULE: return &op.delta_rule.output;
        case SI_OP_LATENT_ATTENTION: return &op.latent_attention.output;
        case SI_OP_CHANNEL_DELTA: return &op.channel_delta.output;
        case SI_OP_JOIN: return &op.join.output;
        case SI_OP_GROUP_NORM: return &op.group_norm.output;
        case SI_OP_CONVOLUTION: return &op.convolution.output;
        case SI_OP_MATMUL:
            for (si_projection& projection : std::span(op.matmul.projections, op.matmul.count)) {
                if (projection.output == value && projection.up.weight != SI_NONE) {
                    return &projection.output;
                }
            }
            return nullptr;
        default: return nullptr;
    }
}

// The writer of a quantise op's input, if the op is a plain one.
si_op* unrotated_source(const Rewrite& rewrite, const si_op& op) {
    const bool is_plain = op.kind == SI_OP_QUANTISE && op.quantise.rotates == 0;
    return is_plain ? rewrite.writer(op.quantise.input) : nullptr;
}

// The F32 value from which a product's input was packed, or else that input.
int32_t unpacked(const Rewrite& rewrite, int32_t input) {
    const si_op* writer = rewrite.writer(input);
    return writer != nullptr && writer->kind == SI_OP_QUANTISE ? writer->quantise.input : input;
}

const si_op& experts_down(const Rewrite& rewrite, const si_expert_up& up) {
    return *rewrite.readers(up.routes).back();
}

}  // namespace

// A value has one writer, so the first of its equal quantise ops is of the same layer and routing.
bool merge_quantise_ops(Rewrite& rewrite, si_op& op) {
    if (op.kind != SI_OP_QUANTISE) return false;
    const si_quantise& own = op.quantise;
    const std::vector<si_value>& values = rewrite.plan.values;
    const si_op* first = *std::ranges::find_if(rewrite.readers(own.input), [&](const si_op* each) {
        const si_quantise& other = each->quantise;
        return each->kind == SI_OP_QUANTISE && other.rotates == own.rotates &&
               other.divisors == own.divisors &&
               values[other.output].kind == values[own.output].kind;
    });
    if (first == &op) return false;
    for (si_op* reader : rewrite.readers(own.output)) {
        for_each<Use::kInput>(*reader, [&](int32_t& value) {
            if (value == own.output) value = first->quantise.output;
        });
    }
    rewrite.remove(op);
    return true;
}

bool fold_quantise_into_norm(Rewrite& rewrite, si_op& op) {
    si_op* source = unrotated_source(rewrite, op);
    if (source == nullptr || source->kind != SI_OP_NORM) return false;
    const int32_t floats = op.quantise.input;
    if (std::ranges::count(rewrite.readers(floats), SI_OP_QUANTISE, &si_op::kind) != 1)
        return false;
    source->norm.packed = op.quantise.output;
    if (!rewrite.is_read_beyond(floats, op)) source->norm.output = SI_NONE;
    rewrite.remove(op);
    return true;
}

bool fold_quantise_into_producer(Rewrite& rewrite, si_op& op) {
    si_op* source = unrotated_source(rewrite, op);
    if (source == nullptr || rewrite.is_read_beyond(op.quantise.input, op)) return false;
    int32_t* output = packable_output(*source, op.quantise.input);
    if (output == nullptr) return false;
    *output = op.quantise.output;
    rewrite.remove(op);
    return true;
}

std::string prepared_experts_objection(const Rewrite& rewrite, const si_op& op) {
    constexpr uint32_t kWidthMultiple = 256, kHiddenMultiple = 128;
    if (op.kind != SI_OP_EXPERT_UP) return "";
    const si_expert_up& up = op.expert_up;
    const si_expert_down& down = experts_down(rewrite, up).expert_down;
    for (const si_product& product : {up.gate, up.up, down.routed}) {
        if (const si_weight& weight = rewrite.weights[product.weight];
            weight.type != SI_TYPE_MXFP4) {
            return concat(weight.name, " is ", type_name(weight.type), ", not MXFP4");
        }
        if (product.bias != SI_NONE) return "the experts have biases";
    }
    const si_op* source = rewrite.writer(unpacked(rewrite, up.gate.input));
    if (source == nullptr || source->kind != SI_OP_MATMUL || down.residual != SI_NONE ||
        down.shared.weight != SI_NONE) {
        return "the experts work on the residual stream, not in a latent space";
    }
    const si_weight& gate = rewrite.weights[up.gate.weight];
    if (gate.columns % kWidthMultiple == 0 && gate.rows % kHiddenMultiple == 0) return "";
    return concat("the experts are ", gate.columns, " x ", gate.rows, ", not multiples of ",
                  kWidthMultiple, " and ", kHiddenMultiple);
}

// Lowering puts nothing but their own quantise ops between the route op and the experts' down op.
bool fuse_prepared_experts(Rewrite& rewrite, si_op& op) {
    if (op.kind != SI_OP_EXPERT_UP) return false;
    const si_expert_up up = op.expert_up;
    const si_op *route = rewrite.writer(up.routes), &down = experts_down(rewrite, up);
    for (const si_op& part : std::span(route, &down + 1)) {
        if (&part != &op) rewrite.remove(part);
    }
    op = {.kind = SI_OP_PREPARED_EXPERTS, .name = "prepared_experts"};
    op.prepared_experts = {.route = route->route,
                           .slots = rewrite.plan.values[up.routes].width,
                           .input = unpacked(rewrite, up.gate.input),
                           .output = down.expert_down.output,
                           .gate = up.gate.weight,
                           .up = up.up.weight,
                           .down = down.expert_down.routed.weight,
                           .activation = up.activation};
    op.prepared_experts.route.output = SI_NONE;
    return true;
}

bool mark_fixed_shape(Rewrite& rewrite, si_op& op) {
    if (op.kind != SI_OP_MATMUL || op.matmul.count != 1) return false;
    uint32_t fitting = 0;
    for_each<Use::kProduct>(op, [&](const si_product& product) {
        const si_weight& weight = rewrite.weights[product.weight];
        fitting += weight.rows == SI_FIXED_ROWS && weight.columns == SI_FIXED_COLUMNS &&
                   is_quantised(weight.type);
    });
    op.matmul.has_fixed_shape = fitting == 2 ? 1 : 0;
    return fitting == 2;
}

// The norm must be the op before, or else it might pass an op that reads it.
bool fuse_norm(Rewrite& rewrite, si_op& op) {
    const size_t index = &op - rewrite.plan.ops.data();
    if (op.kind != SI_OP_MATMUL || index == 0 || index == rewrite.plan.head_begin) return false;
    const si_op& before = rewrite.plan.ops[index - 1];
    if (before.kind != SI_OP_NORM) return false;
    const si_norm& norm = before.norm;
    for (const si_projection& projection : std::span(op.matmul.projections, op.matmul.count)) {
        const int32_t input = projection.main.input;
        if ((input != norm.output && input != norm.packed) || projection.residual != SI_NONE ||
            (projection.up.weight != SI_NONE && projection.up.input != input)) {
            return false;
        }
    }
    op.matmul.fused = {1, rewrite.is_read_beyond(norm.output, op),
                       rewrite.is_read_beyond(norm.packed, op), norm};
    rewrite.remove(before);
    return true;
}

// Only expert ops read routes.
bool fuse_route(Rewrite& rewrite, si_op& op) {
    if (op.kind != SI_OP_ROUTE) return false;
    const std::vector<si_op*>& readers = rewrite.readers(op.route.output);
    for (si_op* reader : readers) {
        (reader->kind == SI_OP_EXPERT_UP ? reader->expert_up.fused : reader->expert_down.fused) = {
            1, reader == readers.front(), op.route};
    }
    rewrite.remove(op);
    return true;
}

// Weights would leave the cache again while an exchange waits for the host.
bool look_ahead(Rewrite& rewrite, si_op& op) {
    if (op.kind != SI_OP_EXPERT_UP) return false;
    for (const si_op* later = &op; later < rewrite.plan.ops.data() + rewrite.plan.head_begin;
         ++later) {
        if (later->kind == SI_OP_SEND) break;
        if (later->kind != SI_OP_MATMUL) continue;
        op.expert_up.ops_to_next_matmul = static_cast<uint32_t>(later - &op);
        return true;
    }
    return false;
}

}  // namespace sparkinfer
