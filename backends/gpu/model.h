// The executor: a model's weights and scratch on one device, and its queue of passes.
#pragma once

#include <deque>
#include <map>
#include <tuple>

#include "gpu/schedule.h"
#include "gpu/sequence.h"
#include "gpu/weight_loader.h"

namespace sparkinfer::gpu {

class Model {
public:
    Model(const si_model_desc& desc, std::unique_ptr<Driver> driver);

    [[nodiscard]] const SequencePlan& sequence_plan() const { return memory_.sequence; }
    [[nodiscard]] Driver& driver() const { return *driver_; }
    [[nodiscard]] const si_model_desc& desc() const { return desc_; }

    void load_weight(uint32_t index, const void* data);
    void list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback, void* user) const;

    void run(const si_pass& pass);
    void wait();
    void profile(const si_pass& pass, si_stage_callback callback, void* user);
    // Brings a sequence's recurrent state up to its committed length.
    void replay_log(Sequence& sequence);

    // The rows of an exposed value, checked.
    [[nodiscard]] std::span<float> exposed_rows(uint32_t plan, uint32_t value, uint32_t rows) const;

private:
    // A trunk of `rows` rows and a head of `outputs`; either may be 0.
    struct Shape {
        uint32_t plan, rows, outputs;
        auto operator<=>(const Shape&) const = default;
    };

    struct Slot {
        Resource tokens, done;
    };

    struct Queued {
        const Slot* slot;
        int32_t* tokens;
        uint32_t count;
    };

    [[nodiscard]] Operands operands(uint32_t plan) const;
    [[nodiscard]] Pass* device_pass() const;
    [[nodiscard]] Schedule schedule(const Shape& shape) const;
    void begin(BeginPassArgs args);
    void launch(const Schedule& schedule, const si_pass& pass);
    void execute(const Shape& shape, const si_pass& pass);
    // Calls execute_shape for each part of the pass, once that part is described on the device.
    void queue(const si_pass& pass, const std::function<void(const Shape&)>& execute_shape);

    si_model_desc desc_;
    MemoryPlan memory_;
    std::unique_ptr<Driver> driver_;
    Resource weights_, scratch_;
    std::optional<WeightLoader> loader_;
    uint32_t loaded_weights_ = 0;
    std::map<Shape, Resource> graphs_;
    std::array<Slot, 2> slots_;
    std::array<Resource, 2> batches_done_;
    uint32_t passes_ = 0;
    std::deque<Queued> queued_;
};

}  // namespace sparkinfer::gpu

struct si_model : sparkinfer::gpu::Model {
    using Model::Model;
};

struct si_sequence : sparkinfer::gpu::Sequence {
    explicit si_sequence(si_model& owner)
        : Sequence(owner.driver(), owner.sequence_plan(), owner.desc().capacity), model(owner) {}

    si_model& model;
};
