#include "common/state_spec.h"

#include <algorithm>
#include <utility>

#include "platform/error.h"

namespace sparkinfer {
namespace {

constexpr uint32_t kScaleValues = 32;  // of an 8-bit cache, which share a scale

uint64_t take(uint64_t& used, uint64_t bytes) {
    constexpr uint64_t kAlignment = 256;
    return std::exchange(used, used + (bytes + kAlignment - 1) / kAlignment * kAlignment);
}

// Each kind of op counts its own caches or states from 0.
uint32_t state_number(const si_op& op) {
    switch (op.kind) {
        case SI_OP_ATTENTION: return op.attention.cache;
        case SI_OP_LATENT_ATTENTION: return op.latent_attention.cache;
        case SI_OP_DELTA_RULE: return op.delta_rule.state;
        case SI_OP_CONVOLUTION: return op.convolution.state;
        case SI_OP_STATE_SPACE: return op.state_space.state;
        default: return op.channel_delta.state;
    }
}

}  // namespace

uint32_t StatePart::vector_bytes(si_state_form form) const {
    if (!is_q8) return 2 * size;
    const uint32_t blocks = size / kScaleValues;
    // Shaders read whole words, so there the scales come in pairs.
    return size + 2 * (form == SI_STATE_BY_TOKEN ? blocks + blocks % 2 : blocks);
}

uint64_t StatePart::state_bytes(si_state_form form, uint32_t input_rows) const {
    if (is_plain()) return sizeof(float) * heads * size;
    const uint32_t row = form == SI_STATE_TILED ? 3 * value_heads * size : channels();
    return matrix_bytes() + sizeof(float) * input_rows * row;
}

uint32_t StatePart::log_row_bytes(si_state_form form) const {
    if (is_plain()) return sizeof(float) * heads * logged;
    // A tiled head logs its key, its update, its three inputs and its decays.
    if (form == SI_STATE_TILED) return sizeof(float) * value_heads * 6 * size;
    const uint32_t decays = kind == SI_OP_CHANNEL_DELTA ? size : 1;
    return sizeof(float) * ((channels() + value_heads * (decays + 1) + 3) / 4 * 4);
}

StateShape state_shape(const si_plan& plan, si_kv_type kv_type) {
    StateShape shape;
    uint32_t caches = 0;
    for (const si_op& op : std::span(plan.ops, plan.op_count)) {
        if (op.kind == SI_OP_ATTENTION && op.attention.cache >= caches) {
            ++caches;
            const si_attention& cache = op.attention;
            if (kv_type == SI_KV_Q8 && cache.head_size % kScaleValues != 0) {
                fail(SI_UNSUPPORTED, op.name,
                     ": an 8-bit cache needs a head size that 32 divides, not ", cache.head_size);
            }
            shape.push_back(
                {op.kind, cache.kv_heads, cache.head_size, kv_type == SI_KV_Q8, cache.window});
        } else if (op.kind == SI_OP_LATENT_ATTENTION) {
            shape.push_back({op.kind, 1, plan.values[op.latent_attention.latent].width});
        } else if (op.kind == SI_OP_DELTA_RULE) {
            const si_delta_rule& rule = op.delta_rule;
            shape.push_back({op.kind, rule.key_heads, rule.head_size, false, 0, rule.value_heads});
        } else if (op.kind == SI_OP_CHANNEL_DELTA) {
            const si_channel_delta& rule = op.channel_delta;
            shape.push_back({op.kind, rule.heads, rule.head_size, false, 0, rule.heads});
        } else if (op.kind == SI_OP_CONVOLUTION) {
            const uint32_t channels = plan.values[op.convolution.input].width;
            shape.push_back({op.kind, channels, kConvolutionHistory, false, 0, channels, 1});
        } else if (op.kind == SI_OP_STATE_SPACE) {
            const si_state_space& space = op.state_space;
            shape.push_back({op.kind, space.heads, space.head_size * space.state_size, false, 0,
                             space.heads, space.state_size + space.head_size + 4});
        }
    }
    return shape;
}

StateSpec::StateSpec(const si_model_desc& desc, si_state_form state_form) : form(state_form) {
    if (desc.plan_count == 0) fail(SI_INVALID_ARGUMENT, "a model needs a plan");
    for (const StatePart& shape : state_shape(desc.plans[0], desc.kv_type)) {
        PlacedPart& part = parts.emplace_back(PlacedPart{shape});
        if (part.is_recurrence()) {
            part.bytes = part.state_bytes(
                form, kConvolutionHistory + (form == SI_STATE_BY_TOKEN ? SI_RUN_ROWS : 0));
            part.offset = take(state_bytes, part.bytes);
            part.log_offset = take(log_bytes, uint64_t{SI_RUN_ROWS} * part.log_row_bytes(form));
            continue;
        }
        part.group = static_cast<uint32_t>(
            std::ranges::find(groups, part.window, &PageGroup::window) - groups.begin());
        if (part.group == groups.size()) groups.push_back({part.window, 0});
        part.bytes = SI_PAGE_TOKENS * part.token_bytes(form);
        part.offset = take(groups[part.group].page_bytes, part.bytes);
    }
}

const PlacedPart& StateSpec::part_of(const si_op& op) const {
    uint32_t earlier = state_number(op);
    for (const PlacedPart& part : parts) {
        if (part.kind == op.kind && earlier-- == 0) return part;
    }
    fail(SI_INVALID_ARGUMENT, "the op '", op.name, "' has state that the first plan lacks");
}

}  // namespace sparkinfer
