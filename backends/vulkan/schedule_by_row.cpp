// The ops that work on each row by itself, and have the same kernels at every width.
#include <algorithm>

#include "blocks/blocks.h"
#include "common/rotation.h"
#include "vulkan/schedule.h"

namespace sparkinfer::vulkan {

constexpr uint32_t kMostOctetHalves = 1024;

void Schedule::add_embed(int32_t table, Address tokens, const Vectors& target) {
    const si_weight& weight = desc_.weights[table];
    require_blocks(weight.columns);
    require(!is_rotated(weight.type) && weight.factors == nullptr,
            "its table has a rotation or factors");
    add({{"embed", kFewThreads, {format({table})}},
         by_columns(weight.columns),
         EmbedArgs{places_.weights[table], target, tokens, weight.rows}})
        .bytes = rows_ * row_bytes(weight.type, weight.columns);
}

Dispatch Schedule::norm(const NormArgs& args) const {
    const uint32_t quads = divide_up(args.source.width, 4 * kNormThreads);
    // A few rows would leave most of the device idle, so workgroups share each of them.
    const uint32_t groups = is_wide_ ? 1 : quads;
    return {{"norm", kNormThreads, {quads, quads / groups, args.target.kind, args.packed.kind}},
            {groups, rows_},
            args};
}

void Schedule::add_norm(const si_norm& op) {
    const Vectors source = value(op.input);
    require_blocks(source.width);
    const bool opens_head = op_ == plan_.ops + plan_.head_begin;
    const NormArgs args{source,
                        value(op.output),
                        value(op.packed),
                        vector(op.weight),
                        opens_head ? places_.pass : 0,
                        0,
                        op.epsilon};
    add(norm(args)).bytes = source.width * sizeof(float);
}

void Schedule::add_group_norm(const si_group_norm& op) {
    require_blocks(op.size);
    const bool shares = op.weight == SI_NONE || desc_.weights[op.weight].columns == op.size;
    const GroupNormArgs args{value(op.input),   value(op.gate),       value(op.output),
                             vector(op.weight), shares ? 0 : op.size, op.epsilon};
    add({{"group_norm",
          kFewThreads,
          {op.size, op.gate != SI_NONE, op.weight != SI_NONE, args.target.kind}},
         {args.source.width / op.size, rows_},
         args});
}

void Schedule::add_position(const si_position& op) {
    require(op.head_size % 2 == 0, "its head size is not even");
    const Vectors source = value(op.input);
    add({{"position", kManyThreads, {op.rope_size != 0}},
         {divide_up(source.width / 2, kManyThreads), rows_},
         PositionArgs{places_.pass, source.at, value(op.output).at, vector(op.frequencies),
                      source.width, op.head_size, op.rope_size, op.period, op.growth}},
        "it has no fused form");
}

void Schedule::add_quantise(const si_quantise& op) {
    const Vectors source = value(op.input), target = value(op.output);
    const uint32_t slots = plan_.values[op.input].slots;
    require_blocks(source.width);
    if (op.rotates == 0) {
        add({{"quantise", kFewThreads},
             by_columns(source.width, slots),
             QuantiseArgs{source, target}});
        return;
    }
    require(source.width % rotation::kSize == 0, "it rotates a width that 256 does not divide");
    RotateArgs args{source, target, vector(op.divisors)};
    std::ranges::copy(rotation::kBefore.words, args.before);
    std::ranges::copy(rotation::kAfter.words, args.after);
    add({{"rotate", rotation::kSize / 2}, {source.width / rotation::kSize, rows_, slots}, args},
        "its weights are stored rotated");
}

void Schedule::add_scaling(int32_t output) {
    const Vectors vectors = value(output);
    // The norm's workgroups have whole rows, and find their scales themselves.
    if (vectors.kind != kHalves || op_->kind == SI_OP_NORM) return;
    const bool by_octet = vectors.width <= kMostOctetHalves;
    const uint32_t groups = by_octet ? divide_up(rows_, kFewThreads / kOctet) : rows_;
    add({{"scale_halves", kFewThreads, {by_octet}},
         {groups, plan_.values[output].slots},
         ScaleHalvesArgs{vectors, rows_}},
        "it brings each vector into F16's range");
}

void Schedule::add_row_op(const si_row_op& op) {
    const Vectors source = value(op.input);
    add({{"row_op", kManyThreads, {op.function}},
         {divide_up(source.width, kManyThreads), rows_},
         RowOpArgs{source.at, value(op.factor).at, value(op.addend).at, value(op.output).at,
                   source.width, op.limit, op.scale}},
        "it has no fused form");
}

// The row op copies, rather than a transfer, so that it joins its neighbours' recording.
void Schedule::add_copies() {
    const bool sends = op_->kind == SI_OP_SEND;
    uint64_t offset = 0;
    for (const int32_t index : copied_values(*op_)) {
        const Vectors own = value(index);
        const Address box = (sends ? places_.frame->outbox : places_.frame->inbox) + offset;
        add({{"row_op", kManyThreads},
             {divide_up(own.width, kManyThreads), rows_},
             RowOpArgs{sends ? own.at : box, 0, 0, sends ? box : own.at, own.width, 0, 1}},
            sends ? "copies to the host's memory" : "copies from the host's memory")
            .dispatch.is_independent = offset != 0;
        offset += uint64_t{rows_} * own.row_stride;
    }
}

void Schedule::add_mix(const si_mix& op) {
    MixArgs args{{}, value(op.output), vector(op.scores), op.count, op.epsilon};
    static_assert(std::size(MixArgs{}.candidates) == SI_MAX_CANDIDATES);
    require_blocks(args.target.width);
    for (uint32_t i = 0; i < op.count; ++i) args.candidates[i] = value(op.candidates[i]).at;
    add({{"mix", kManyThreads}, {1, rows_}, args});
}

void Schedule::add_join(const si_join& op) {
    const Vectors target = value(op.output);
    const uint32_t width = target.width / op.count;
    require_blocks(width);
    for (uint32_t i = 0; i < op.count; ++i) {
        const si_part& part = op.parts[i];
        require_blocks(part.first);
        Vectors source = from_column(value(part.input), part.first);
        source.width = width;
        const NormArgs args{source, target, {}, vector(part.norm), 0, i * width, op.epsilon};
        add(norm(args), "each part is a norm or a copy").dispatch.is_independent = i != 0;
    }
}

}  // namespace sparkinfer::vulkan
