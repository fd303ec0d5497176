// A step is one op of a plan with its kernels chosen: it splits the op into tasks for the pool.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cpu/buffer.h"
#include "cpu/cache.h"
#include "cpu/interleave.h"
#include "cpu/kernels.h"
#include "cpu/values.h"
#include "platform/thread_pool.h"

namespace sparkinfer::cpu {

// What a step is compiled against.
struct Site {
    const si_model_desc& desc;
    const si_plan& plan;
    const Kernels& kernels;
    const StateSpec& state;
    const std::vector<bool>& interleaved;  // by weight
    const si_op& op;
    uint32_t max_rows;  // of this op: fewer than the plan's in a wide plan's head
};

// The token that a run or a draw last left at its `tokens`.
inline int32_t& last_sampled(si_address tokens) {
    return *pointer_to<int32_t>(tokens);
}
inline int32_t* tokens_by_position(si_address tokens) {
    return pointer_to<int32_t>(tokens) + 1;
}

struct Row {
    const si_run* run;
    uint32_t position;

    [[nodiscard]] int32_t& token() const { return tokens_by_position(run->tokens)[position]; }
};

// What a step runs on: the trunk's rows, or one batch of the head's.
struct Pass {
    const Kernels& kernels;
    ThreadPool& pool;
    std::span<const StoredWeight> weights;
    const ValueLayout& values;
    std::byte* value_block;
    std::byte* shared_scratch;
    std::byte* worker_scratch;
    size_t worker_bytes;

    const si_frame& frame;      // without its arrays
    std::span<const Row> rows;  // the trunk's
    std::span<const si_run> runs;
    std::span<const si_draw> draws;
    uint32_t row_count;  // in the head, that of the draws

    // SI_NONE gives an empty value and a null vector.
    [[nodiscard]] Value value(int32_t index) const {
        return values.view(index, value_block, frame.first_row);
    }
    [[nodiscard]] const float* vector(int32_t weight) const {
        return weight == SI_NONE ? nullptr : reinterpret_cast<const float*>(weights[weight].data);
    }
    [[nodiscard]] std::byte* scratch(uint32_t worker) const {
        return worker_scratch + worker * worker_bytes;
    }
};

class Step {
public:
    explicit Step(const Site& site) : name(site.op.name), kernel(site.kernels.name) {}
    virtual ~Step() = default;
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;

    virtual void run(const Pass& pass) = 0;
    // Stages recurrent state anew for a prefix of the last narrow pass, from the sequence's log.
    virtual void replay(const Pass& /*pass*/) {}
    // The weights and state that a pass reads, when its last row has `length` tokens to attend to.
    [[nodiscard]] virtual uint64_t bytes_read(uint32_t /*rows*/, uint32_t /*length*/) const {
        return 0;
    }

    static constexpr const char* kGeneralReason = "the kernel set takes every shape of this op";

    const char* name;
    std::string kernel;
    std::string reason = kGeneralReason;
    bool fixed_shape = false;  // exact_shape_gateup took it
    BlockLayout shared, per_worker;

protected:
    // The set itself if it takes heads of this size, or else the portable one.
    const Kernels& choose_head_kernels(const Site& site, uint32_t head_size);
};

// An op that no kernel takes is an error that names it.
std::unique_ptr<Step> compile_step(const Site& site);

std::unique_ptr<Step> compile_embed(const Site& site);
std::unique_ptr<Step> compile_norm(const Site& site);
std::unique_ptr<Step> compile_quantise(const Site& site);
std::unique_ptr<Step> compile_matmul(const Site& site);
std::unique_ptr<Step> compile_route(const Site& site);
std::unique_ptr<Step> compile_expert_up(const Site& site);
std::unique_ptr<Step> compile_expert_down(const Site& site);
std::unique_ptr<Step> compile_attention(const Site& site);
std::unique_ptr<Step> compile_delta_rule(const Site& site);
std::unique_ptr<Step> compile_sample(const Site& site);
std::unique_ptr<Step> compile_mix(const Site& site);
std::unique_ptr<Step> compile_prepared_experts(const Site& site);
std::unique_ptr<Step> compile_latent_attention(const Site& site);
std::unique_ptr<Step> compile_channel_delta(const Site& site);
std::unique_ptr<Step> compile_join(const Site& site);
std::unique_ptr<Step> compile_chain(const Site& site);
std::unique_ptr<Step> compile_row_op(const Site& site);
std::unique_ptr<Step> compile_group_norm(const Site& site);
std::unique_ptr<Step> compile_position(const Site& site);
std::unique_ptr<Step> compile_convolution(const Site& site);
std::unique_ptr<Step> compile_state_space(const Site& site);
std::unique_ptr<Step> compile_exchange(const Site& site);

}  // namespace sparkinfer::cpu
