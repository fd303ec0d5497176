// A model's plans, with the memory that they work in and their compiled kernels.
#pragma once

#include "vulkan/schedule.h"
#include "vulkan/weights.h"

namespace sparkinfer::vulkan {

// What a model needs, which depends on no device. An op that no kernel takes is an error.
struct Footprint {
    explicit Footprint(const si_model_desc& desc);

    StateSpec state;
    // The regions of working memory: the scratch, the replay's pass, and then for each plan its
    // pass with its tokens, and its buffers.
    std::vector<uint64_t> sizes;
    std::vector<size_t> plan_starts;
    MailboxPlan mailbox;  // which the plans share
};

class Program {
public:
    Program(Queue& queue, const si_model_desc& desc, const Program* target);

    [[nodiscard]] const StateSpec& state() const { return footprint_.state; }
    [[nodiscard]] Weights& weights() { return weights_; }
    [[nodiscard]] const si_plan& plan(uint32_t index) const { return desc_.plans[index]; }
    // An empty one.
    [[nodiscard]] Schedule schedule(uint32_t plan) const;

    void describe(const si_frame& frame) { describe(places(frame.plan), frame); }
    // Queues ops of the trunk or the head. No row of them lies beyond `length` tokens.
    void run(uint32_t plan, uint32_t begin, uint32_t end, uint32_t rows, uint32_t length);
    void run(const Step& step);
    // Stages the recurrent state after just these rows of the last narrow pass.
    void replay(const si_run& kept);

private:
    // Recorded dispatches, and the step on the host that follows them, if any.
    struct Stretch {
        Recording recording;
        std::function<void(Queue&)> on_host;
    };
    using Replayable = std::vector<Stretch>;

    [[nodiscard]] Places places(uint32_t plan) const;
    void describe(const Places& places, const si_frame& frame);
    void compile();
    Replayable record(const Schedule& schedule);
    void run(const Replayable& stretches);

    Queue& queue_;
    const si_model_desc& desc_;
    Footprint footprint_;
    // Steps that are scheduled without changing the program change these two as they run.
    mutable Weights weights_;
    mutable Mailbox mailbox_;
    Arena memory_;
    // By plan, first op, end, rows and a bound on the length. Narrow shapes are few.
    std::map<std::array<uint32_t, 5>, Replayable> recordings_;
    Replayable replay_;
};

}  // namespace sparkinfer::vulkan
