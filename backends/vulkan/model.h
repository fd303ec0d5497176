// A model's passes: staging them, queueing them whole or in parts, and collecting their results.
#pragma once

#include "vulkan/program.h"
#include "vulkan/sequence.h"

namespace sparkinfer::vulkan {

class Model {
public:
    explicit Model(const si_model_desc& desc);
    Model(const Model&) = delete;
    Model& operator=(const Model&) = delete;
    ~Model() { queue_->drain(); }

    [[nodiscard]] const si_model_desc& desc() const { return desc_; }
    [[nodiscard]] Queue& queue() const { return *queue_; }
    [[nodiscard]] const StateLayout& state() const { return program_.state(); }

    void load_weight(uint32_t index, const void* data) { program_.weights().load(index, data); }
    void list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback, void* user) const;

    void run(const si_pass& request);
    // True once the pass in parts is queued.
    bool advance(bool drain);
    void steer(const uint32_t* const* masks);
    void wait();
    void resample(uint32_t output, const uint32_t* mask);
    void commit(Sequence& sequence, uint32_t rows);
    // Forgets the sequence's pass, and drops it if it is in parts.
    void forget(const Sequence& sequence);
    void profile(const si_pass& request, si_stage_callback callback, void* user);

    // An exposed value that has as many rows, checked.
    [[nodiscard]] Vectors exposed(uint32_t plan, uint32_t value, uint32_t rows) const;

private:
    // Host memory that one pass's kernels use until it is collected.
    struct Results {
        Buffer tokens, row_tokens, masks, logprobs;
    };

    // A staged pass. The request's rows and outputs are no longer read.
    struct Work {
        si_pass request;
        Pass pass{};
        std::vector<int32_t> tokens;  // of the rows, until they are on the device
        std::vector<Output> outputs;
        uint32_t length = 0;   // of its longest sequence, with its rows
        uint32_t next_op = 0;  // of the trunk
    };

    struct Queued {
        si_pass request;
        const Results* results;
        uint64_t ticket;
    };

    // Queues ops from `begin` to `end` for so many rows.
    using RunOps = std::function<void(uint32_t begin, uint32_t end, uint32_t rows)>;

    [[nodiscard]] const Results& free_results() const;
    [[nodiscard]] uint64_t mask_offset(uint32_t output) const;
    void set_mask(uint32_t output, const uint32_t* mask) const;
    [[nodiscard]] Work stage(const si_pass& request);
    void queue_rest(Work work, const RunOps& run_ops);
    void queue_rest(Work work);
    void sample(const si_pass& request);
    // Follows the sampling, and leaves the pass to be collected.
    void close(const si_pass& request);

    si_model_desc desc_;
    std::shared_ptr<Queue> queue_;
    Program program_;
    std::array<Results, 2> results_;
    uint32_t closed_passes_ = 0;
    std::deque<Queued> queued_;
    std::optional<si_pass> awaiting_masks_;
    std::optional<Work> in_parts_;
    std::optional<Work> last_;  // if its logits are still in place
};

// See si_backend.
void copy_rows(Queue& queue, const si_place& from, const si_place& to, uint32_t rows);

}  // namespace sparkinfer::vulkan

struct si_model : sparkinfer::vulkan::Model {
    using Model::Model;
};

struct si_sequence : sparkinfer::vulkan::Sequence {
    explicit si_sequence(si_model& owner) : Sequence(owner.queue(), owner.state()), model(owner) {}

    si_model& model;
};
