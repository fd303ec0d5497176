// Turns a plan's indices into the device addresses that kernels take.
#pragma once

#include <algorithm>

#include "gpu/driver.h"
#include "gpu/memory_plan.h"

namespace sparkinfer::gpu {

struct PlacedWeight {
    uint8_t* data;
    float half_factor = 1;  // see common/half_range.h; it is known once the weight is loaded
};

struct Operands {
    const si_model_desc& desc;
    const MemoryPlan& memory;
    Limits limits;
    const std::shared_ptr<PlacedWeight>* weights;
    uint8_t* scratch;
    uint32_t plan_index;
    const si_frame& frame;
    uint32_t reach = kNoWindow;  // no sequence of the pass is longer, with its rows
    bool has_long_runs = false;  // some sequence has several rows

    [[nodiscard]] const si_plan& plan() const { return desc.plans[plan_index]; }

    template <class T = uint8_t>
    [[nodiscard]] T* workspace(Extent Workspace::*part) const {
        return reinterpret_cast<T*>(scratch + (memory.workspace.*part).offset);
    }

    [[nodiscard]] Vectors float_workspace(Extent Workspace::*part, uint32_t width) const {
        return {workspace(part), SI_VALUE_F32, width, vector_bytes(SI_VALUE_F32, width)};
    }

    [[nodiscard]] Vectors whole_value(int32_t index) const {
        const si_value& shape = plan().values[index];
        return {scratch + memory.values[plan_index][index], shape.kind, shape.width,
                vector_bytes(shape.kind, shape.width)};
    }

    // From the frame's first row on.
    [[nodiscard]] Vectors value(int32_t index) const {
        if (index == SI_NONE) return {};
        Vectors vectors = whole_value(index);
        vectors.data = vectors.at(frame.first_row * plan().values[index].slots);
        return vectors;
    }

    [[nodiscard]] const float* vector(int32_t weight) const {
        return weight == SI_NONE ? nullptr : reinterpret_cast<const float*>(weights[weight]->data);
    }

    [[nodiscard]] Matrix matrix(int32_t weight) const {
        Matrix matrix = matrix_shape(desc.weights[weight]);
        matrix.tiles = weights[weight]->data;
        return matrix;
    }

    [[nodiscard]] float half_factor(int32_t weight) const {
        return weight == SI_NONE ? 1 : weights[weight]->half_factor;
    }

    [[nodiscard]] Product product(const si_product& product) const {
        if (product.weight == SI_NONE) return {};
        return {matrix(product.weight), vector(product.bias), value(product.input)};
    }

    // The norm is the op's own, or one that is fused into it.
    [[nodiscard]] Norm norm(const si_op& op, const si_norm& norm) const {
        const bool opens_head = &op == plan().ops + plan().head_begin;
        return {value(norm.input),   value(norm.output),
                value(norm.packed),  vector(norm.weight),
                norm.epsilon,        1 / static_cast<float>(value(norm.input).width),
                opens_head ? 1U : 0U};
    }

    [[nodiscard]] Routing routing(const si_route& route) const {
        return {value(route.logits), value(route.output), route.normalise,      route.scoring,
                vector(route.bias),  route.scale,         vector(route.factors)};
    }

    [[nodiscard]] Cache cache(const si_op& op) const {
        const PlacedPart& part = memory.state.part_of(op);
        return {part.offset,
                static_cast<uint32_t>(part.bytes / (uint64_t{2} * kPageSheets * part.heads)),
                part.is_q8 ? SI_KV_Q8 : SI_KV_F16, part.group,
                static_cast<uint32_t>(memory.state.groups.size())};
    }

    // Heads' states and logs have sizes that need no padding, so this counts both.
    [[nodiscard]] uint32_t first_head(const si_op& op) const {
        static_assert(sizeof(DeltaState) % 256 == 0 && sizeof(DeltaLogRow) % 256 == 0);
        return static_cast<uint32_t>(memory.state.part_of(op).offset / sizeof(DeltaState));
    }

    [[nodiscard]] Attention attention(const si_op& whole) const {
        const si_attention& op = whole.attention;
        return {value(op.query),
                value(op.key),
                value(op.value),
                value(op.output),
                vector(op.query_norm),
                vector(op.key_norm),
                vector(op.frequencies),
                cache(whole),
                op.heads,
                op.kv_heads,
                op.head_size,
                op.gated,
                op.rope_pairing == SI_ROPE_NEOX ? 1U : 0U,
                op.rope_size,
                op.rope_scale,
                op.epsilon,
                value(op.gate),
                op.window != 0 ? std::min(op.window, kNoWindow) : kNoWindow,
                op.sees_block,
                vector(op.sinks)};
    }

    [[nodiscard]] DeltaRuleArgs delta_rule(const si_op& whole) const {
        const si_delta_rule& op = whole.delta_rule;
        return {{},
                {value(op.mixed), {}, {}},
                value(op.gate),
                value(op.alpha),
                value(op.beta),
                value(op.output),
                vector(op.conv),
                vector(op.decay_rate),
                vector(op.decay_bias),
                vector(op.norm),
                first_head(whole),
                op.key_heads,
                op.value_heads,
                op.epsilon,
                0};
    }

    [[nodiscard]] DeltaRuleArgs channel_delta(const si_op& whole) const {
        const si_channel_delta& op = whole.channel_delta;
        return {{},
                {value(op.query), value(op.key), value(op.value)},
                value(op.gate),
                value(op.alpha),
                value(op.beta),
                value(op.output),
                vector(op.conv),
                vector(op.decay_rate),
                vector(op.decay_bias),
                vector(op.norm),
                first_head(whole),
                op.heads,
                op.heads,
                op.epsilon,
                op.decay_floor};
    }
};

}  // namespace sparkinfer::gpu
