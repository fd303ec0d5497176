#include "vulkan/schedule.h"

#include <algorithm>

#include "common/half_range.h"
#include "common/plan_walk.h"
#include "vulkan/weights.h"

namespace sparkinfer::vulkan {
namespace {

constexpr uint32_t kMostGroups = 65535;    // along one axis, on any device
constexpr uint32_t kScaleRoomBytes = 128;  // a whole line, so that every vector starts on one

static_assert(kFloats == SI_VALUE_F32 && kQ8 == SI_VALUE_Q8 && kHalves == SI_VALUE_F16);
static_assert(kLeastOrdinary == kLeastOrdinaryExponent &&
              kEndOfOrdinary == kEndOfOrdinaryExponents && kTarget == kTargetExponent);
static_assert(kPageTokens == SI_PAGE_TOKENS && SI_MASK_PADDING % kTokenGroup == 0);
static_assert(kNarrowRows == SI_RUN_ROWS && kConvHistory == SI_CONV_TAPS - 1);

}  // namespace

uint32_t vector_bytes(si_value_kind kind, uint32_t width) {
    if (kind == SI_VALUE_Q8) return round_up(width + width / 4, 16);
    if (kind == SI_VALUE_ROUTES) return width * sizeof(Route);
    return width * 4 + (kind == SI_VALUE_F16 ? kScaleRoomBytes : 0);
}

uint64_t value_bytes(const si_value& value, uint64_t rows) {
    return rows * value.slots * vector_bytes(value.kind, value.width) +
           (value.kind == SI_VALUE_ROUTES ? tile_map_bytes(rows * value.width) : 0);
}

void Schedule::require(bool condition, const char* reason) const {
    if (!condition)
        fail(SI_UNSUPPORTED, "no Vulkan kernel takes the op '", op_->name, "': ", reason);
}

void Schedule::require_blocks(uint32_t width) const {
    require(width % kBlock == 0, "it has a width that is not a multiple of 32");
}

Vectors Schedule::value(int32_t index) const {
    if (index == SI_NONE) return {};
    const si_value& shape = plan_.values[index];
    const uint32_t bytes = vector_bytes(shape.kind, shape.width);
    const uint64_t skipped = uint64_t{places_.frame->first_row} * shape.slots * bytes;
    return {places_.values[index] + skipped, shape.slots * bytes, shape.slots > 1 ? bytes : 0,
            shape.width, shape.kind};
}

Address Schedule::vector(int32_t weight) const {
    return weight != SI_NONE ? places_.weights[weight].tiles : 0;
}

Address Schedule::scratch(uint32_t region, uint64_t bytes) {
    scratch_needed[region] = std::max(scratch_needed[region], bytes);
    return places_.scratch[region];
}

Vectors Schedule::scratch_floats(uint32_t region, uint32_t width, uint32_t slots) {
    const uint32_t row_bytes = 4 * width * slots;
    return {scratch(region, uint64_t{rows_} * row_bytes), row_bytes, 4 * width, width, kFloats};
}

Grid Schedule::by_columns(uint32_t width, uint32_t slots) const {
    return {divide_up(width, 4 * kFewThreads), rows_, slots};
}

Grid Schedule::by_heads(uint32_t heads, uint32_t size) const {
    return {divide_up(heads, kManyThreads / (size / 4)), rows_};
}

Step& Schedule::add(Dispatch dispatch, const char* reason) {
    require(std::max({dispatch.grid.x, dispatch.grid.y, dispatch.grid.z}) <= kMostGroups,
            "it needs more workgroups than a dispatch has");
    return steps.emplace_back(Step{op_, reason, std::move(dispatch)});
}

void Schedule::add_ops(uint32_t begin, uint32_t end, uint32_t rows, uint32_t length) {
    rows_ = rows;
    length_ = length;
    is_wide_ = is_wide(plan_) && begin < plan_.head_begin;
    for (op_ = plan_.ops + begin; op_ != plan_.ops + end; ++op_) {
        add_streaming();
        add_op();
        for_each<Use::kOutput>(*op_, [&](int32_t output) { add_scaling(output); });
    }
}

void Schedule::add_streaming() {
    for (const uint32_t weight : streamed_weights(desc_, plan_, *op_)) {
        add({}, "sends weights that stay on the host").on_host =
            [weight, weights = places_.weight_store](Queue&) { weights->send(weight); };
    }
}

void Schedule::add_op() {
    const si_op& op = *op_;
    const uint32_t pass = is_wide_ ? kWidePass : kNarrowPass;
    switch (op.kind) {
        case SI_OP_EMBED: return add_embed(op.embed.weight, places_.tokens, value(op.embed.output));
        case SI_OP_NORM: return add_norm(op.norm);
        case SI_OP_QUANTISE: return add_quantise(op.quantise);
        case SI_OP_MATMUL: return add_matmul(op.matmul);
        case SI_OP_ROUTE:
            add_route(op.route, value(op.route.output).at, value(op.route.output).width);
            if (is_wide_) add_tile_map(op.route);
            return;
        case SI_OP_EXPERT_UP: return add_expert_up(op.expert_up);
        case SI_OP_EXPERT_DOWN: return add_expert_down(op.expert_down);
        case SI_OP_ATTENTION: return add_attention(op.attention);
        case SI_OP_DELTA_RULE: return add_delta_rule(op.delta_rule);
        case SI_OP_SAMPLE: return add_sample(op.sample);
        case SI_OP_MIX: return add_mix(op.mix);
        case SI_OP_PREPARED_EXPERTS: return add_prepared_experts(op.prepared_experts);
        case SI_OP_LATENT_ATTENTION: return add_latent_attention(op.latent_attention);
        case SI_OP_CHANNEL_DELTA: return add_channel_delta(op.channel_delta);
        case SI_OP_JOIN: return add_join(op.join);
        case SI_OP_CHAIN: return add_chain(op.chain);
        case SI_OP_ROW: return add_row_op(op.row);
        case SI_OP_GROUP_NORM: return add_group_norm(op.group_norm);
        case SI_OP_POSITION: return add_position(op.position);
        case SI_OP_CONVOLUTION: return add_convolution(op.convolution, pass);
        case SI_OP_STATE_SPACE: return add_state_space(op.state_space, pass);
        case SI_OP_SEND:
        case SI_OP_RECEIVE: return add_copies();
    }
    require(false, "its kind is unknown");
}

}  // namespace sparkinfer::vulkan
