#include "plan/plan_builder.h"

#include "blocks/blocks.h"
#include "device.h"
#include "platform/error.h"

namespace sparkinfer {

PlanBuilder::PlanBuilder(const ModelDescription& model, uint32_t max_rows, bool wide_f16)
    : model_(model), takes_f16_(wide_f16 && max_rows > SI_RUN_ROWS) {
    plan_.max_rows = max_rows;
    plan_.is_wide = max_rows > SI_RUN_ROWS;
}

int32_t PlanBuilder::new_input(uint32_t width) {
    plan_.input = new_value(width);
    plan_.values[plan_.input].exposed = 1;
    return plan_.input;
}

void PlanBuilder::set_tap(int32_t value) {
    plan_.tap = value;
    plan_.values[value].exposed = 1;
}

int32_t PlanBuilder::new_given(uint32_t width) {
    const int32_t value = plan_.given.emplace_back(new_value(width));
    plan_.values[value].exposed = 1;
    return value;
}

void PlanBuilder::add_returned(int32_t value) {
    plan_.returned.push_back(value);
    plan_.values[value].exposed = 1;
}

si_op PlanBuilder::send(const char* name, uint32_t link, const std::vector<int32_t>& inputs,
                        const std::vector<uint32_t>& output_widths) {
    if (std::max(inputs.size(), output_widths.size()) > SI_MAX_EXCHANGED) {
        fail(SI_UNSUPPORTED, "more than ", SI_MAX_EXCHANGED, " values would cross between devices");
    }
    si_exchange& op = emit(SI_OP_SEND, name).exchange = {.link = link};
    for (const int32_t input : inputs) op.inputs[op.input_count++] = input;
    for (const uint32_t size : output_widths) op.outputs[op.output_count++] = new_value(size);
    return plan_.ops.back();
}

std::vector<int32_t> PlanBuilder::receive(si_op sent) {
    const si_exchange& op = emit(SI_OP_RECEIVE, sent.name).exchange = sent.exchange;
    return {op.outputs, op.outputs + op.output_count};
}

int32_t PlanBuilder::look_up(int32_t table) {
    const int32_t output = new_value(model_.weights[table].columns);
    emit(SI_OP_EMBED, "embed").embed = {table, output};
    return output;
}

int32_t PlanBuilder::embed() {
    si_row_op scaling = row_op_of(look_up(model_.embedding));
    scaling.scale = model_.embedding_scale;
    return scaling.scale == 1 ? scaling.input : row_op("embed_scale", scaling);
}

int32_t PlanBuilder::row_op(const char* name, si_row_op op) {
    op.output = new_value(width(op.input));
    emit(SI_OP_ROW, name).row = op;
    return op.output;
}

int32_t PlanBuilder::group_norm(const char* name, si_group_norm op) {
    op.output = new_value(width(op.input));
    emit(SI_OP_GROUP_NORM, name).group_norm = op;
    return op.output;
}

int32_t PlanBuilder::position(const char* name, si_position op) {
    op.output = new_value(width(op.input));
    emit(SI_OP_POSITION, name).position = op;
    return op.output;
}

int32_t PlanBuilder::join(const std::vector<si_part>& parts, uint32_t part_width) {
    const auto count = static_cast<uint32_t>(parts.size());
    si_join op{count, {}, new_value(count * part_width), model_.epsilon};
    std::ranges::copy(parts, op.parts);
    emit(SI_OP_JOIN, "join").join = op;
    return op.output;
}

int32_t PlanBuilder::attend(const Attention& layer, int32_t query, int32_t key, int32_t value,
                            int32_t gate) {
    const bool asks = query != SI_NONE;
    si_attention op = {.query = query,
                       .key = key,
                       .value = value,
                       .query_norm = layer.query_norm,
                       .key_norm = layer.key_norm,
                       .frequencies = layer.frequencies,
                       .output = asks ? new_value(layer.heads * layer.head_size) : SI_NONE,
                       .cache = static_cast<uint32_t>(caches_.size()),
                       .heads = layer.heads,
                       .kv_heads = layer.kv_heads,
                       .head_size = layer.head_size,
                       .gated = layer.gated ? 1U : 0U,
                       .rope_pairing = layer.rope_pairing,
                       .rope_size = layer.rope_size,
                       .rope_scale = layer.rope_scale,
                       .epsilon = model_.epsilon,
                       .gate = gate,
                       .window = layer.window,
                       .sees_block = asks && layer.sees_block ? 1U : 0U,
                       .sinks = asks ? layer.sinks : SI_NONE};
    if (key != SI_NONE) {
        caches_.push_back(op);
    } else {
        const si_attention& source =
            *std::find_if(caches_.rbegin(), caches_.rend(),
                          [&](const si_attention& each) { return each.window == op.window; });
        op.key = source.key;
        op.value = source.value;
        op.key_norm = source.key_norm;
        op.cache = source.cache;
    }
    emit(SI_OP_ATTENTION, asks ? "attention" : "append").attention = op;
    return op.output;
}

int32_t PlanBuilder::norm(int32_t input, int32_t weight, std::optional<float> epsilon) {
    const int32_t output = new_value(plan_.values[input].width);
    emit(SI_OP_NORM, "norm").norm = {input, weight, output, SI_NONE,
                                     epsilon.value_or(model_.epsilon)};
    return output;
}

void PlanBuilder::matmul(const char* name, const std::vector<si_projection>& projections,
                         const std::vector<uint32_t>& paths, si_activation activation) {
    si_matmul op{.count = static_cast<uint32_t>(projections.size()), .activation = activation};
    std::ranges::copy(projections, op.projections);
    for (size_t i = 0; i < paths.size(); ++i) {
        // FP4 takes any of these projections whose weights are stored so.
        op.paths[i] = (paths[i] & allowed_paths_) | SI_PATH_PREFILL_FP4;
    }
    emit(SI_OP_MATMUL, name).matmul = op;
}

si_projection PlanBuilder::project(const Linear& linear, int32_t input) {
    return {.main = product(linear, input),
            .up = kNoProduct,
            .residual = SI_NONE,
            .output = new_value(model_.weights[linear.weight].rows)};
}

int32_t PlanBuilder::project_if_any(const Linear& linear, int32_t input,
                                    std::vector<si_projection>& projections) {
    return linear.weight == SI_NONE ? SI_NONE
                                    : projections.emplace_back(project(linear, input)).output;
}

si_projection PlanBuilder::project_gated(const DenseFeedForward& layer, int32_t input) {
    si_projection projection = project(layer.gate, input);
    projection.up = product(layer.up, input);
    return projection;
}

si_product PlanBuilder::product(const Linear& linear, int32_t input) {
    const si_type type = model_.weights[linear.weight].type;
    const si_value_kind kind = input_kind(type);
    if (kind == SI_VALUE_F32) return {linear.weight, linear.bias, input};
    const si_value source = plan_.values[input];
    const int32_t packed = new_value(source.width, kind, source.slots);
    emit(SI_OP_QUANTISE, "quantise").quantise = {
        input, packed, model_.weights.divisors(linear.weight), is_rotated(type) ? 1U : 0U};
    return {linear.weight, linear.bias, packed};
}

si_value_kind PlanBuilder::input_kind(si_type weight_type) const {
    if (weight_type == SI_TYPE_F32) return SI_VALUE_F32;
    if (takes_f16_) return SI_VALUE_F16;
    return is_quantised(weight_type) ? SI_VALUE_Q8 : SI_VALUE_F32;
}

int32_t PlanBuilder::new_value(uint32_t width, si_value_kind kind, uint32_t slots) {
    plan_.values.push_back({.kind = kind, .width = width, .slots = slots, .exposed = 0});
    return static_cast<int32_t>(plan_.values.size() - 1);
}

void PlanBuilder::begin_head() {
    plan_.head_begin = static_cast<uint32_t>(plan_.ops.size());
    takes_f16_ = false;
}

}  // namespace sparkinfer
