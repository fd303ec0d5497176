// A model on the CPU: its weights, scratch memory and threads. It does each call's work at once, on
// the calling thread and the pool, so there is never anything to wait for.
#pragma once

#include <memory>
#include <vector>

#include "common/backend_table.h"
#include "cpu/program.h"

namespace sparkinfer::cpu {

class Model {
public:
    // Wider passes are hardly faster, and their ops would keep other work waiting for longer.
    static constexpr si_traits kTraits = {
        .max_rows = 128,
        .batch_rows = SI_RUN_ROWS,
        .wide_f16 = 0,
        .asynchronous = 0,
        .host_memory = 1,
        .state_form = SI_STATE_BY_HEAD,
        .defers_state = 0,
        .has_independent_rows = 1,
        .features =
            "rotation gate_limit up_limit expert_gate_limit expert_up_limit sigmoid_scoring "
            "sigmoid_gate softplus_gate window sees_block decay_floor soft_cap gelu "
            "gating expert_bias route_factors sinks "
            "prepared_experts fixed_shape"};

    static std::vector<si_device> list_devices();
    static si_memory measure(const si_model_desc& desc);

    Model(const si_model_desc& desc, const Model* target);

    void load_weight(uint32_t index, const void* data, uint32_t lasting);
    [[nodiscard]] const char* path_declined(uint64_t path) const;
    [[nodiscard]] const char* kernel_notice() const;
    static void* native_stream() { return nullptr; }
    void list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback, void* user);
    void locate_value(uint32_t plan, uint32_t value, si_vectors* vectors);

    void free_bytes(uint64_t* bytes);
    static OwnedBlock allocate(uint64_t bytes, bool on_host);
    void copy(si_address to, si_address from, uint64_t bytes);
    void upload(si_address to, const void* from, uint64_t bytes);
    void download(void* to, si_address from, uint64_t bytes);

    void describe(const si_frame* given);
    void launch(uint32_t plan, uint32_t begin, uint32_t end, si_stage_callback callback,
                void* user);
    void replay(uint32_t plan, const si_run* run);
    void signal(uint64_t* /*ticket*/) {}
    void wait(uint64_t /*ticket*/) {}
    void drain() noexcept {}

private:
    // A plan's latest frame, with its own copy of what that points to.
    struct Frame {
        si_frame frame{};
        std::vector<si_run> runs;
        std::vector<si_draw> draws;
        std::vector<Row> rows;
    };

    StoredWeight interleave(const si_weight& weight, const std::byte* rows);
    void borrow_weights();
    Pass make_pass(const CompiledPlan& plan, const Frame& frame);

    Program program_;
    const Model* target_;
    std::vector<StoredWeight> weights_;
    std::shared_ptr<std::byte[]> interleaved_weights_;
    size_t interleaved_used_ = 0;
    std::vector<Buffer<>> copied_weights_;
    Buffer<> values_, shared_scratch_, worker_scratch_;
    std::vector<Frame> frames_;         // by plan
    std::shared_ptr<ThreadPool> pool_;  // shared with companions
};

}  // namespace sparkinfer::cpu
