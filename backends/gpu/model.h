// A model on a CUDA or HIP device: its weights and scratch, and the launches of its plans.
// device.h says what each call does.
#pragma once

#include <map>

#include "common/backend_table.h"
#include "gpu/path_declines.h"
#include "gpu/schedule.h"
#include "gpu/weight_loader.h"

namespace sparkinfer::gpu {

class Model {
public:
    static constexpr si_traits kTraits = {
        .max_rows = 4096,
        .batch_rows = SI_NARROW_ROWS,
        .wide_f16 = 1,
        .asynchronous = 1,
        .host_memory = 0,
        .state_form = SI_STATE_TILED,
        .defers_state = 1,
        .has_independent_rows = 0,
        .features =
            "rotation gate_limit up_limit expert_gate_limit expert_up_limit sigmoid_scoring "
            "sigmoid_gate softplus_gate window sees_block decay_floor soft_cap gelu "
            "gating expert_bias route_factors sinks "
            "prepared_experts fixed_shape fused_norm fused_route look_ahead"};

    static std::vector<si_device> list_devices() { return find_devices(); }
    static si_memory measure(const si_model_desc& desc);

    Model(const si_model_desc& desc, const Model* target);

    void load_weight(uint32_t index, const void* data, uint32_t lasting);
    [[nodiscard]] const char* path_declined(uint64_t path) const { return declines_.reason(path); }
    [[nodiscard]] const char* kernel_notice() const { return driver_.kernel_notice(); }
    [[nodiscard]] void* native_stream() const { return driver_.native_stream(); }
    void list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback, void* user);
    void locate_value(uint32_t plan, uint32_t value, si_vectors* vectors);

    void free_bytes(uint64_t* bytes) { *bytes = driver_.free_bytes(); }
    OwnedBlock allocate(uint64_t bytes, bool on_host);
    void copy(si_address to, si_address from, uint64_t bytes);
    void upload(si_address to, const void* from, uint64_t bytes);
    void download(void* to, si_address from, uint64_t bytes);

    void describe(const si_frame* frame);
    void launch(uint32_t plan, uint32_t begin, uint32_t end, si_stage_callback callback,
                void* user);
    void replay(uint32_t plan, const si_run* run);
    void signal(uint64_t* ticket);
    void wait(uint64_t ticket) { driver_.wait(events_[ticket % events_.size()]); }
    void drain() noexcept;

private:
    // What a model shares with its companions.
    struct Queue {
        std::unique_ptr<Driver> driver;
        // The op after the part of a wide trunk whose kernel was queued last, if nothing came
        // since.
        const si_op* next_op = nullptr;
    };

    // A range of a plan's ops, the rows of its trunk and of its head, and the rest that decides its
    // launches, as in Operands.
    struct Shape {
        uint32_t plan, begin, end, rows, draws, reach = kNoWindow;
        bool has_long_runs = false;
        auto operator<=>(const Shape&) const = default;
    };

    void place_weights(const Model* target);
    [[nodiscard]] Operands operands(uint32_t plan) const;
    [[nodiscard]] Pass* device_pass(uint32_t plan) const;
    [[nodiscard]] Schedule schedule(const Shape& shape, bool continues = false);
    // The driver, for a call that comes between two kernels of a pass.
    Driver& interrupt();
    void run_steps(uint32_t plan, Schedule& steps);
    void run_recorded(const Shape& shape);
    void run_timed(const Shape& shape, si_stage_callback callback, void* user);

    si_model_desc desc_;
    MemoryPlan memory_;
    std::shared_ptr<Queue> queue_;
    Driver& driver_;
    PathDeclines declines_;
    Resource weights_, scratch_;
    std::vector<std::shared_ptr<PlacedWeight>> placed_;  // shared with companions that borrow
    std::optional<WeightLoader> loader_;
    uint32_t missing_weights_ = 0;
    std::map<uint32_t, const uint8_t*> streamed_data_;  // by weight
    std::vector<LatestFrame> frames_;                   // by plan
    std::map<Shape, Resource> graphs_;
    size_t recorded_launches_ = 0;
    // By ticket. An event that has been used again only makes its wait longer.
    std::array<Resource, 8> events_;
    uint64_t tickets_ = 0;
};

}  // namespace sparkinfer::gpu
