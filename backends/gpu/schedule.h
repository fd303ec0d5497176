// A range of a plan's ops as kernel launches, for one number of rows. Each op is scheduled by
// itself.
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

struct Schedule {
    template <Kernel kKernel>
    Step& add(const si_op& op, const char* reason, const Geometry& geometry,
              const typename KernelArgs<kKernel>::Type& args) {
        const bool overlaps = steps.empty() ? continues : steps.back().launch.has_value();
        Step& step =
            steps.emplace_back(Step{op.name, reason, Launch::of<kKernel>(geometry, args), {}});
        step.launch->overlaps = overlaps;
        return step;
    }

    void add_on_host(const si_op& op, const char* reason, std::function<void(Driver&)> work) {
        steps.push_back({op.name, reason, std::nullopt, std::move(work)});
    }

    std::vector<Step> steps = {};
    // Whether the first kernel follows one of the same pass. It must not overlap any other.
    bool continues = false;
};

// One op on so many rows, and the schedule that takes its launches.
struct Site {
    const Operands& operands;
    const si_op& op;
    uint32_t rows;
    Schedule& schedule;

    [[nodiscard]] bool is_wide() const { return sparkinfer::is_wide(operands.plan(), op); }

    template <Kernel kKernel>
    Step& add(const char* reason, const Geometry& geometry,
              const typename KernelArgs<kKernel>::Type& args) const {
        return schedule.add<kKernel>(op, reason, geometry, args);
    }

    // For the next launch, if it is one of those that overlap and has no blocks by row.
    [[nodiscard]] Geometry spread(Geometry geometry) const;
};

// `bytes` must be a multiple of 4.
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

void schedule_op(const Site& site);
// Follows a pass's sampling, if its frame asks for log-probabilities.
void schedule_logprobs(const Site& site);

// The parts of schedule_op. Those whose names say no width take any.
void schedule_norm(const Site& site, const si_norm& norm);
void schedule_route(const Site& site, const si_route& route);
// Where an expert_down op's products leave their results, and the launch that adds them up.
CombineArgs expert_results(const Site& site);
void schedule_combine(const Site& site);
void schedule_narrow_matmul(const Site& site);
void schedule_narrow_expert_up(const Site& site);
void schedule_narrow_expert_down(const Site& site);
void schedule_prepared_experts(const Site& site);
void schedule_wide_matmul(const Site& site);
void schedule_tile_map(const Site& site);
void schedule_wide_expert_up(const Site& site);
void schedule_wide_expert_down(const Site& site);
void schedule_attention(const Site& site);
void schedule_latent_attention(const Site& site);
void schedule_recurrence(const Site& site);
void schedule_join(const Site& site);
void schedule_chain(const Site& site);

}  // namespace sparkinfer::gpu
