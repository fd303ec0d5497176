// The executor: a model's weights and scratch on one device, and its queue of passes.
#pragma once

#include <deque>
#include <map>
#include <tuple>

#include "gpu/host_traffic.h"
#include "gpu/path_declines.h"
#include "gpu/schedule.h"
#include "gpu/sequence.h"
#include "gpu/weight_loader.h"

namespace sparkinfer::gpu {

// What a model shares with its companions.
struct Queue {
    explicit Queue(std::unique_ptr<Driver> opened);

    std::unique_ptr<Driver> driver;
    Resource registers;
    // A wide kernel may overlap its predecessor only if that is its own pass's.
    bool was_interrupted = false;
};

class Model {
public:
    explicit Model(const si_model_desc& desc);

    [[nodiscard]] const SequencePlan& sequence_plan() const { return memory_.sequence; }
    [[nodiscard]] Driver& driver() const { return *driver_; }
    [[nodiscard]] const si_model_desc& desc() const { return desc_; }
    [[nodiscard]] Limits limits() const { return driver_->limits(); }

    void load_weight(uint32_t index, const void* data);
    void list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback, void* user) const;

    void run(const si_pass& pass);
    // True once the pass in parts is queued.
    bool advance(bool drain);
    void steer(const uint32_t* const* masks);
    void wait();
    void resample(uint32_t output, const uint32_t* mask);
    void commit(Sequence& sequence, uint32_t rows);
    // Forgets the sequence's pass, and drops it if it is in parts.
    void drop_parts_of(const Sequence& sequence);
    void profile(const si_pass& pass, si_stage_callback callback, void* user);
    // Brings a sequence's recurrent state up to its committed length.
    void replay_log(Sequence& sequence);

    // The rows of an exposed value, checked.
    [[nodiscard]] std::span<float> exposed_rows(uint32_t plan, uint32_t value, uint32_t rows) const;
    void copy_rows(const si_place& from, const si_place& to, uint32_t rows);

private:
    // Which of the head's ops run. A steered pass takes the last two in turn.
    enum class HeadPart : uint8_t { kWhole, kLogits, kSampling };

    // A trunk of `rows` rows and a head of `outputs`; either may be 0.
    struct Shape {
        uint32_t plan, rows, outputs;
        HeadPart part = HeadPart::kWhole;
        auto operator<=>(const Shape&) const = default;
    };
    using Execute = std::function<void(const Shape&)>;

    // A graph of launches, if there are any, and then what the host does before the next.
    struct Piece {
        Resource graph;
        std::function<void(Driver&)> on_host;
    };

    // Pinned memory that one pass's kernels use until it is collected.
    struct Slot {
        Resource tokens, row_tokens, masks, logprobs, done;
    };

    // Only its counts and the places of its results are still valid.
    struct Queued {
        const Slot* slot;
        si_pass pass;
    };

    // A staged pass, as the device will see it. The caller's rows and outputs are no longer read.
    struct Staged {
        si_pass pass;
        BeginPassArgs opening;
        std::vector<Output> outputs;
    };

    struct InParts {
        Staged staged;
        const Sequence* sequence;
        Schedule trunk;
        size_t next_step = 0;
        uint32_t batch_steps = 0;  // launched since the last batch was closed
    };

    void place_weights();
    [[nodiscard]] Operands operands(uint32_t plan) const;
    [[nodiscard]] Pass* device_pass(uint32_t plan) const;
    [[nodiscard]] Schedule schedule(const Shape& shape) const;
    [[nodiscard]] const Slot& free_slot() const;
    [[nodiscard]] uint32_t* mask_of(const Slot& slot, uint32_t output) const;
    void begin(uint32_t plan, BeginPassArgs args);
    void launch(const Step& step);
    [[nodiscard]] std::vector<Piece> record(const Shape& shape) const;
    void execute(const Shape& shape);
    Staged stage(const si_pass& pass);
    void launch_next_op(InParts& parts, bool drain);
    // Calls execute_shape for each part that is left, once that part is described on the device.
    void queue(Staged staged, const Execute& execute_shape);
    // Follows the sampling, and leaves the pass to be collected.
    void close(const si_pass& pass);

    si_model_desc desc_;
    MemoryPlan memory_;
    std::shared_ptr<Queue> queue_;
    Driver* driver_;
    Resource weights_, scratch_;
    std::vector<std::shared_ptr<PlacedWeight>> placed_;  // shared with companions that borrow
    std::optional<WeightLoader> loader_;
    uint32_t missing_weights_ = 0;
    std::map<uint32_t, const uint8_t*> streamed_data_;  // by weight
    HostTraffic traffic_;
    std::map<Shape, std::vector<Piece>> recorded_;
    std::array<Slot, 2> slots_;
    std::array<Resource, 2> batches_done_;
    uint32_t passes_ = 0;
    std::deque<Queued> queued_;
    std::optional<si_pass> awaiting_masks_;
    std::optional<InParts> in_parts_;
    std::optional<Staged> last_;  // if its logits are still in place
};

}  // namespace sparkinfer::gpu

struct si_model : sparkinfer::gpu::Model {
    using Model::Model;

    sparkinfer::gpu::PathDeclines declines{desc(), limits()};
};

struct si_sequence : sparkinfer::gpu::Sequence {
    explicit si_sequence(si_model& owner)
        : Sequence(owner.driver(), owner.sequence_plan(), owner.desc().capacity), model(owner) {}

    si_model& model;
};
