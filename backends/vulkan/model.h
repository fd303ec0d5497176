// A model on a Vulkan device. device.h says what each call does.
#pragma once

#include "common/backend_table.h"
#include "vulkan/program.h"

namespace sparkinfer::vulkan {

class Model {
public:
    static constexpr si_traits kTraits = {
        .max_rows = 4096,
        .batch_rows = SI_RUN_ROWS,
        .wide_f16 = 1,
        .asynchronous = 1,
        .host_memory = 0,
        .state_form = SI_STATE_BY_TOKEN,
        .defers_state = 0,
        .has_independent_rows = 0,
        .features =
            "rotation gate_limit up_limit expert_gate_limit expert_up_limit sigmoid_scoring "
            "sigmoid_gate softplus_gate window sees_block decay_floor soft_cap gelu "
            "gating expert_bias route_factors sinks "
            "prepared_experts fused_norm fused_route"};

    static std::vector<si_device> list_devices();
    static si_memory measure(const si_model_desc& desc);

    Model(const si_model_desc& desc, const Model* target);

    void load_weight(uint32_t index, const void* data, uint32_t /*lasting*/) {
        program_.weights().load(index, data);
    }
    [[nodiscard]] const char* path_declined(uint64_t path) const;
    [[nodiscard]] const char* kernel_notice() const;
    static void* native_stream() { return nullptr; }
    void list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback, void* user);
    void locate_value(uint32_t plan, uint32_t value, si_vectors* vectors);

    void free_bytes(uint64_t* bytes) { *bytes = queue_->device().free_bytes(); }
    OwnedBlock allocate(uint64_t bytes, bool on_host);
    void copy(si_address to, si_address from, uint64_t bytes) {
        from != 0 ? queue_->copy(to, from, bytes) : queue_->clear(to, bytes);
    }
    void upload(si_address to, const void* from, uint64_t bytes) {
        queue_->upload(to, from, bytes);
    }
    void download(void* to, si_address from, uint64_t bytes) { queue_->download(to, from, bytes); }

    void describe(const si_frame* frame) { program_.describe(*frame); }
    void launch(uint32_t plan, uint32_t begin, uint32_t end, si_stage_callback callback,
                void* user);
    void replay(uint32_t /*plan*/, const si_run* run) { program_.replay(*run); }
    void signal(uint64_t* ticket);
    void wait(uint64_t ticket) { queue_->wait(ticket); }
    void drain() noexcept { queue_->drain(); }

private:
    void run_timed(const Schedule& schedule, uint32_t length, si_stage_callback callback,
                   void* user);

    si_model_desc desc_;
    std::shared_ptr<Queue> queue_;
    Program program_;
};

}  // namespace sparkinfer::vulkan
