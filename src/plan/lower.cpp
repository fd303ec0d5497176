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
        add_layers(range);
        for (const int32_t* result : results_of(range)) add_returned(*result);
        begin_head();
        return finish();
    }

private:
    void add_layers(LayerRange range) {
        for (uint32_t depth = range.begin; depth < range.end; ++depth) {
            const Layer& layer = model_.layers[depth];
            allow_paths(4 * size_t{depth} < 3 * model_.layers.size() ? kInt8OrFp8 : kInt8);
            const bool is_hosted = depth < division_.hosted.size() && division_.hosted[depth];
            int32_t& stream = streams_[depth + 1] = streams_[depth];
            for (const Block& block : layer) {
                stream = add_block(block, stream, is_hosted && &block == &layer.back(), depth);
            }
        }
    }

    int32_t add_block(const Block& block, int32_t stream, bool is_hosted, uint32_t depth) {
        const int32_t input = norm(mix(stream, block.scores), block.norm);
        if (block.sets_stream_aside) set_aside_.push_back(std::exchange(stream, SI_NONE));
        const int32_t residual = block.is_plain() ? stream : SI_NONE;
        const auto add = [&](const auto& body) {
            return add_body(*this, body, division_, input, residual);
        };
        const int32_t result =
            is_hosted ? add_hosted_body(*this, block, hosted_link(depth), input, residual)
                      : std::visit(add, block.body);
        if (block.is_plain()) return result;
        si_row_op sum =
            row_op_of(block.norm_after != SI_NONE ? norm(result, block.norm_after) : result);
        sum.scale = block.scale;
        sum.addend = stream;
        return row_op("residual", sum);
    }

    void ask_for_layers(LayerRange range) {
        std::vector<int32_t> inputs = set_aside_;
        inputs.push_back(streams_[range.begin]);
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
