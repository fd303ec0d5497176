// Launches of the kernels that only AMD's cards have.
#include "gpu/schedule.h"

namespace sparkinfer::gpu {

bool rotated_gate_up_takes(const Operands& operands, const si_op& op) {
    if (!operands.limits.has_rotated_kernels || op.matmul.count != 1) return false;
    const si_projection& projection = op.matmul.projections[0];
    const auto is_rotated = [&](const si_product& product) {
        return product.weight != SI_NONE &&
               operands.desc.weights[product.weight].type == SI_TYPE_MQ4V2;
    };
    return is_rotated(projection.main) && is_rotated(projection.up) &&
           projection.residual == SI_NONE;
}

void schedule_rotated_gate_up(const Operands& operands, const si_op& op, uint32_t rows,
                              Schedule& schedule) {
    const si_projection& projection = op.matmul.projections[0];
    const RotatedGateUpArgs args{
        {},
        {operands.product(projection.main), operands.product(projection.up)},
        operands.value(projection.output),
        op.matmul.activation};
    const Matrix& gate = args.sides[0].matrix;
    const Geometry geometry{
        {rows, gate.rows / kBlock}, kRotatedWarps * kLanes, 2 * kBlock * sizeof(float)};
    const bool exact = (operands.desc.paths & SI_PATH_EXACT_SHAPE_GATEUP) != 0 &&
                       exact_gate_up_takes(operands.desc, op);
    Step& step = exact ? schedule.add<Kernel::rotated_exact_gate_up>(
                             op, "exact_shape_gateup: 20 groups a row, fixed at compile time",
                             geometry, args)
                       : schedule.add<Kernel::rotated_gate_up>(
                             op, "MQ4V2 gate and up, straight from memory", geometry, args);
    step.bytes = 2 * gate.slab_bytes();
}

void schedule_scaled_experts(const Operands& operands, const si_op& op, uint32_t rows,
                             Schedule& schedule) {
    const si_prepared_experts& from = op.prepared_experts;
    ScaledExpertArgs args{{},
                          operands.routing(from.route),
                          operands.matrix(from.gate),
                          operands.matrix(from.up),
                          operands.matrix(from.down),
                          operands.value(from.input),
                          operands.value(from.output),
                          operands.workspace<ScaledTile>(&Workspace::gate),
                          from.activation,
                          0};
    args.routing.routes.width = from.slots;
    const char* const reason = "moe_prepared_a8w4 is on, with block-scaled FP8 by FP4 products";
    const Geometry up{
        {args.gate.rows / kBlock, from.slots}, kScaledUpWarps * kLanes, sizeof(ScaledUpShared)};
    const Geometry down{{args.down.strips}, kMaxSlots * kLanes, sizeof(ScaledDownShared)};
    for (; args.row < rows; ++args.row) {
        schedule.add<Kernel::scaled_expert_up>(op, reason, up, args).bytes =
            2 * from.slots * args.gate.slab_bytes();
        schedule.add<Kernel::scaled_expert_down>(op, reason, down, args).bytes =
            uint64_t{from.slots} * args.down.rows *
            file_row_bytes(operands.desc.weights[from.down]);
    }
}

}  // namespace sparkinfer::gpu
