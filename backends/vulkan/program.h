// A model's plans, with the memory that they work in and their compiled kernels.
#pragma once

#include "vulkan/schedule.h"
#include "vulkan/weights.h"

namespace sparkinfer::vulkan {

// What a model needs, worked out without opening a device. An op that no kernel takes is an error.
struct Footprint {
    Footprint(const si_model_desc& desc, uint64_t largest_buffer);

    StateSpec state;
    // The regions of working memory: the scratch, the replay's pass, and then for each plan its
    // pass with its tokens, and the pieces that hold its values.
    std::vector<uint64_t> sizes;
    struct PlanMemory {
        size_t pass_region;
        std::vector<uint64_t> value_offsets;
    };
    std::vector<PlanMemory> plans;
    uint64_t largest_piece;
};

class Program {
public:
    Program(Queue& queue, const si_model_desc& desc, const Program* target);

    [[nodiscard]] const StateSpec& state() const { return footprint_.state; }
    [[nodiscard]] Weights& weights() { return weights_; }
    [[nodiscard]] const si_plan& plan(uint32_t index) const { return desc_.plans[index]; }
    // Gives an empty schedule for the plan.
    [[nodiscard]] Schedule schedule(uint32_t plan) const;

    [[nodiscard]] const LatestFrame& frame(uint32_t plan) const { return frames_[plan]; }
    [[nodiscard]] Address value_place(uint32_t plan, uint32_t value) const {
        return value_places_[plan][value];
    }

    void describe(const si_frame& frame) {
        describe(places(frame.plan), frame);
        frames_[frame.plan] = LatestFrame(frame);
    }
    // Queues ops of the trunk or the head. No row lies beyond `length` tokens.
    void run(uint32_t plan, uint32_t begin, uint32_t end, uint32_t rows, uint32_t length);
    void run(const Step& step);
    // Stages the recurrent state after just these rows of the last narrow pass.
    void replay(const si_run& kept);

private:
    [[nodiscard]] Places places(uint32_t plan) const;
    void describe(const Places& places, const si_frame& frame);
    void compile();
    // Only wide ops have steps on the host, and they are never recorded.
    Recording record(const Schedule& schedule);

    Queue& queue_;
    const si_model_desc& desc_;
    Footprint footprint_;
    // Steps that are scheduled without changing the program change this as they run.
    mutable Weights weights_;
    Arena memory_;
    std::vector<std::vector<Address>> value_places_;  // by plan
    std::vector<LatestFrame> frames_;                 // by plan
    // By plan, first op, end, rows and a bound on the length. Narrow shapes are few.
    std::map<std::array<uint32_t, 5>, Recording> recordings_;
    std::optional<Recording> replay_;
};

}  // namespace sparkinfer::vulkan
