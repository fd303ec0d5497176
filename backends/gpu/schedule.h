// A run of a plan's ops as kernel launches, for one number of rows.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "gpu/operands.h"

namespace sparkinfer::gpu {

struct Step {
    const char* name;
    const char* reason;
    std::optional<Launch> launch;
    std::function<void(Driver&)> on_host;  // in place of a launch
    uint64_t bytes = 0;                    // of weights and state
    uint64_t bytes_per_position = 0;       // of the cache
    uint32_t window = kNoWindow;

    void count_cache(const Attention& attention) {
        bytes_per_position =
            uint64_t{attention.kv_heads} * 2 * attention.cache.half_bytes / kSheetKeys;
        window = attention.window;
    }
};

class Schedule {
public:
    template <Kernel kKernel>
    Step& add(const si_op& op, const char* reason, const Geometry& geometry,
              const typename KernelArgs<kKernel>::Type& args) {
        const bool overlaps = steps.empty() ? continues : steps.back().launch.has_value();
        Step& step =
            steps.emplace_back(Step{op.name, reason, Launch::of<kKernel>(geometry, args), {}});
        step.launch->overlaps = overlaps;
        return step;
    }

    std::vector<Step> steps;
    // Whether the first kernel follows one of the same pass. It must not overlap any other.
    bool continues = false;
};

// Of a multiple of 4 bytes.
inline Launch copy_launch(void* to, const void* from, uint64_t bytes) {
    constexpr uint64_t kBlockBytes = sizeof(uint32_t) * kCopyThreadWords * kElementThreads;
    return Launch::of<Kernel::copy_words>(
        {{static_cast<uint32_t>((bytes + kBlockBytes - 1) / kBlockBytes)}, kElementThreads},
        {{},
         static_cast<uint32_t*>(to),
         static_cast<const uint32_t*>(from),
         bytes / sizeof(uint32_t)});
}

// Throws, naming the op, if no kernel takes one of the model's ops.
void require_kernels(const si_model_desc& desc);

// Whether the gate/up kernel with a compile-time tile count takes this op.
bool exact_gate_up_takes(const si_model_desc& desc, const si_op& op);

// Appends launches for the ops from `begin` to `end`.
void schedule_narrow(const Operands& operands, uint32_t begin, uint32_t end, uint32_t rows,
                     Schedule& schedule);
// Appends launches for one op of a wide trunk.
void schedule_wide(const Operands& operands, const si_op& op, uint32_t rows, Schedule& schedule);

// For ops that are not in the plan, but work on its values.
void schedule_narrow_ops(const Operands& operands, std::span<const si_op> ops, uint32_t rows,
                         Schedule& schedule);

// The ops that only drafters have. The second is attention without a query.
void schedule_join(const Operands& operands, const si_op& op, uint32_t rows, Schedule& schedule);
void schedule_append(const Operands& operands, const si_op& op, uint32_t rows, Schedule& schedule);
void schedule_chain(const Operands& operands, const si_op& op, uint32_t outputs,
                    Schedule& schedule);

void schedule_delta_chunks(const Operands& operands, const si_op& op, uint32_t rows,
                           Schedule& schedule);

// The kernels that only AMD's cards have: gfx1201's MQ4V2 gate/up, and gfx950's prepared experts.
bool rotated_gate_up_takes(const Operands& operands, const si_op& op);
void schedule_rotated_gate_up(const Operands& operands, const si_op& op, uint32_t rows,
                              Schedule& schedule);
void schedule_scaled_experts(const Operands& operands, const si_op& op, uint32_t rows,
                             Schedule& schedule);

// Follows a pass's sampling.
void schedule_logprobs(const Operands& operands, const si_op& op, uint32_t outputs,
                       uint32_t top_count, si_logprobs* results, Schedule& schedule);

void schedule_latent_attention(const Operands& operands, const si_op& op, uint32_t rows,
                               Schedule& schedule);

// For the ops whose kernels serve every width.
void schedule_by_row(const Operands& operands, const si_op& op, uint32_t rows, Schedule& schedule);

}  // namespace sparkinfer::gpu
