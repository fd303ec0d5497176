// A model on one device of any backend. It joins the backend's queue, the store of its sequences'
// memory and the queue of its passes, and checks what a caller says about weights and values.
#pragma once

#include "exec/pass_queue.h"
#include "exec/state_store.h"

namespace sparkinfer::exec {

// What it points to must outlive the executor.
struct Setup {
    const si_backend* table;
    si_model_desc desc;
    Stash stash = {};
    Guarantee guarantee = {};
    std::shared_ptr<Budget> budget = std::make_shared<Budget>(Budget::Terms{});
    Peer peer = {};  // for the plans' exchanges
};

struct Footprint {
    uint64_t weight_bytes = 0, scratch_bytes = 0;
    uint64_t sequence_bytes = 0;  // of one sequence of the guaranteed length
    uint64_t checkpoint_bytes = 0;
    uint64_t host_bytes = 0;  // that a GPU's model keeps on the host, weights aside
};

// What an executor would take, without allocating it.
Footprint measure(const Setup& setup);

class Executor final : public Model {
public:
    // A companion works on its target's queue, may borrow its weights, and is destroyed first.
    explicit Executor(const Setup& setup, const Executor* target = nullptr);

    void load_weight(uint32_t index, const void* data, bool lasting) override;
    [[nodiscard]] const char* path_declined(uint64_t path) const override;
    [[nodiscard]] const char* kernel_notice() const override;
    void list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback, void* user) override;
    [[nodiscard]] uint64_t state_bytes() const override { return store_.used_bytes(); }
    [[nodiscard]] bool has_independent_rows() const override {
        return queue_.traits().has_independent_rows != 0;
    }
    std::unique_ptr<Sequence> create_sequence() override;

    void run(const Pass& pass) override;
    bool advance(bool drain) override { return passes_.advance(drain); }
    void steer(std::span<const uint32_t* const> masks) override { passes_.steer(masks); }
    void wait() override { passes_.wait(); }
    void resample(uint32_t output, const uint32_t* mask) override {
        passes_.resample(output, mask);
    }
    void profile(const Pass& pass, si_stage_callback callback, void* user) override;
    void copy_rows(const Place& from, const Place& to, uint32_t rows) override;

    // Dense rows of an exposed value: written just before a pass of that plan, or read just after.
    void write_value(uint32_t plan, uint32_t value, uint32_t rows, const float* data);
    void read_value(uint32_t plan, uint32_t value, uint32_t rows, float* data);

private:
    // Rows that wrap around after `count`. Zeros have no address and no width.
    struct Ring {
        si_vectors vectors = {};
        uint32_t first = 0, count = UINT32_MAX, width = 0;
    };

    static Ring ring_of(const Place& place, uint32_t rows);
    [[nodiscard]] const si_value& exposed(uint32_t plan, uint32_t value, uint32_t rows) const;
    void require_weights() const;

    Setup setup_;
    const Executor* target_;
    std::vector<bool> is_missing_;  // by weight
    size_t missing_weights_ = 0;
    DeviceQueue queue_;
    PassQueue passes_;
    StateStore store_;
};

}  // namespace sparkinfer::exec
