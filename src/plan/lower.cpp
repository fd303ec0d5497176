#include "plan/lower.h"

#include <utility>

#include "plan/lower_parts.h"

namespace sparkinfer {
namespace {

class Lowering : PlanBuilder {
public:
    Lowering(PlanBuilder opened, const Division& division)
        : PlanBuilder(std::move(opened)),
          model_(model()),
          division_(division),
          streams_(model_.layers.size() + 1, SI_NONE) {}

    Plan run(int32_t stream, const LogitsStep& last_step) && {
        streams_[0] = stream;
        if (model_.layer_inputs) add_layer_inputs(*model_.layer_inputs, stream);
        const std::vector<LayerRange>& elsewhere = division_.elsewhere;
        add_layers({0, elsewhere.empty() ? static_cast<uint32_t>(model_.layers.size())
                                         : elsewhere.front().begin});
        for (const LayerRange range : elsewhere) ask_for_layers(range);
        stream = mix(streams_.back(), model_.output_scores);
        if (model_.taps.output_state) set_tap(norm(stream, model_.output_norm));
        if (!model_.taps.layers.empty()) {
            std::vector<si_part> parts;
            for (const uint32_t layer : model_.taps.layers) {
                parts.push_back({streams_.at(layer), 0, SI_NONE});
            }
            set_tap(join(parts, model_.width));
        }

        begin_head();
        const si_projection head = project({model_.head}, norm(stream, model_.output_norm));
        matmul("head", {head});
        int32_t logits = head.output;
        if (width(logits) * division_.ranks == model_.vocabulary_size) {
            logits = receive(send("rank_gather", 0, {logits}, {model_.vocabulary_size}))[0];
        }
        if (model_.logit_cap != 0) {
            si_row_op cap = row_op_of(logits);
            cap.function = SI_FUNCTION_SOFT_CAP;
            cap.limit = model_.logit_cap;
            logits = row_op("logit_cap", cap);
        }
        if (last_step) logits = last_step(*this, logits);
        emit(SI_OP_SAMPLE, "sample").sample = {logits};
        return finish();
    }

    Plan answer(LayerRange range) && {
        set_aside_.resize(set_aside_before(range.begin));
        for (int32_t& value : set_aside_) value = new_given(model_.width);
        streams_[range.begin] = new_given(model_.width);
        if (const auto& parts = model_.layer_inputs)
            layer_inputs_ = new_given(model_.weights[parts->table].columns);
        add_layers(range);
        for (const int32_t* result : results_of(range)) add_returned(*result);
        begin_head();
        return finish();
    }

private:
    void add_layer_inputs(const LayerInputs& parts, int32_t embedded) {
        const si_projection projected = project(parts.projection, embedded);
        matmul("layer_inputs", {projected});
        // The division by the root of the width matters only beside the norm's epsilon.
        const int32_t normed = group_norm(
            "layer_inputs_norm", {projected.output, SI_NONE, parts.norm, SI_NONE, parts.size,
                                  model_.epsilon * static_cast<float>(model_.width)});
        layer_inputs_ =
            add_scaled("layer_inputs_sum", parts.table_scale, look_up(parts.table), normed);
    }

    int32_t add_scaled(const char* name, float scale, int32_t value, int32_t addend) {
        si_row_op sum = row_op_of(value);
        sum.scale = scale;
        sum.addend = addend;
        return row_op(name, sum);
    }

    int32_t norm_if_any(int32_t value, int32_t weight) {
        return weight != SI_NONE ? norm(value, weight) : value;
    }

    void add_layers(LayerRange range) {
        for (uint32_t depth = range.begin; depth < range.end; ++depth) {
            const Layer& layer = model_.layers[depth];
            allow_paths(4 * size_t{depth} < 3 * model_.layers.size() ? kInt8OrFp8 : kInt8);
            const bool is_hosted = depth < division_.hosted.size() && division_.hosted[depth];
            int32_t& stream = streams_[depth + 1] = streams_[depth];
            for (const Block& block : layer) {
                stream = add_block(block, stream, is_hosted && &block == &last_feed_forward(layer),
                                   depth);
            }
        }
    }

    int32_t add_block(const Block& block, int32_t stream, bool is_hosted, uint32_t depth) {
        const int32_t raw = mix(stream, block.scores);
        const BlockInputs inputs = {norm_if_any(raw, block.norm), raw, layer_inputs_};
        if (block.sets_stream_aside) set_aside_.push_back(std::exchange(stream, SI_NONE));
        const int32_t residual = block.is_plain() ? stream : SI_NONE;
        const auto add = [&](const auto& body) {
            return add_body(*this, body, division_, inputs, residual);
        };
        int32_t result = is_hosted
                             ? add_hosted_body(*this, block, hosted_link(depth), inputs, residual)
                             : std::visit(add, block.body);
        if (block.is_plain()) return result;
        if (const auto& side = block.side) {
            const int32_t beside =
                add_body(*this, side->body, division_, {norm(raw, side->norm)}, SI_NONE);
            result = norm(result, side->main_norm);
            result = add_scaled("branches", 1, result, norm(beside, side->norm_after));
        }
        result = norm_if_any(result, block.norm_after);
        if (block.stream_scale == 1) return add_scaled("residual", block.scale, result, stream);
        if (block.scale != 1) result = add_scaled("scale", block.scale, result, SI_NONE);
        return add_scaled("residual", block.stream_scale, stream, result);
    }

    void ask_for_layers(LayerRange range) {
        std::vector<int32_t> inputs = set_aside_;
        inputs.push_back(streams_[range.begin]);
        if (layer_inputs_ != SI_NONE) inputs.push_back(layer_inputs_);
        set_aside_.resize(set_aside_before(range.end));
        const std::vector<int32_t*> results = results_of(range);
        const std::vector<int32_t> outputs = receive(send(
            "other_layers", layers_link(range), inputs, std::vector(results.size(), model_.width)));
        for (size_t i = 0; i < results.size(); ++i) *results[i] = outputs[i];
    }

    [[nodiscard]] size_t set_aside_before(uint32_t depth) const {
        size_t count = 0;
        for (const Layer& layer : std::span(model_.layers).first(depth)) {
            count += std::ranges::count(layer, true, &Block::sets_stream_aside);
        }
        return count;
    }

    // What the ops after these layers read of them.
    std::vector<int32_t*> results_of(LayerRange range) {
        std::vector<int32_t*> results;
        for (size_t i = set_aside_before(range.begin); i < set_aside_.size(); ++i) {
            results.push_back(&set_aside_[i]);
        }
        for (uint32_t depth = range.begin + 1; depth <= range.end; ++depth) {
            if (depth == range.end || std::ranges::count(model_.taps.layers, depth) != 0) {
                results.push_back(&streams_[depth]);
            }
        }
        return results;
    }

    int32_t mix(int32_t stream, int32_t scores) {
        if (scores == SI_NONE) return stream;
        si_mix op{0, {}, scores, new_value(model_.width), model_.epsilon};
        for (const int32_t earlier : set_aside_) op.candidates[op.count++] = earlier;
        op.candidates[op.count++] = stream;
        emit(SI_OP_MIX, "mix").mix = op;
        return op.output;
    }

    const ModelDescription& model_;
    const Division& division_;
    std::vector<int32_t> streams_;    // each layer's input, and then the last one's result
    std::vector<int32_t> set_aside_;  // earlier streams, oldest first
    int32_t layer_inputs_ = SI_NONE;
};

}  // namespace

Plan lower(const ModelDescription& model, uint32_t max_rows, bool wide_f16,
           const Division& division) {
    PlanBuilder plan(model, max_rows, wide_f16);
    const int32_t stream = plan.embed();
    return Lowering(std::move(plan), division).run(stream, {});
}

Plan lower_layers(const ModelDescription& model, LayerRange range, uint32_t max_rows, bool wide_f16,
                  const Division& division) {
    return Lowering({model, max_rows, wide_f16}, division).answer(range);
}

Plan lower_rest(PlanBuilder opened, int32_t stream, const LogitsStep& last_step) {
    return Lowering(std::move(opened), {}).run(stream, last_step);
}

}  // namespace sparkinfer
