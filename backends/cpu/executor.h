// Owns a model's weights, scratch memory and threads, and runs its passes on the calling thread.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "cpu/program.h"

namespace sparkinfer::cpu {

class Executor {
public:
    explicit Executor(const si_model_desc& desc);

    [[nodiscard]] const Program& program() const { return program_; }

    void load_weight(uint32_t index, const void* data, bool lasting);
    void list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback, void* user) const;

    void run(const si_pass& request);
    // True once the pass in parts is queued.
    bool advance();
    void steer(const uint32_t* const* masks);
    void wait();
    void resample(uint32_t output, const uint32_t* mask);
    void profile(const si_pass& request, si_stage_callback callback, void* user);
    void commit(Sequence& sequence, uint32_t rows);
    // Forgets the sequence's pass, and drops it if it is in parts.
    void drop_parts_of(const Sequence& sequence);

    // The first `rows` rows of an exposed value.
    [[nodiscard]] Value exposed(uint32_t plan, uint32_t value, uint32_t rows) const;

private:
    // What a model shares with its companions.
    struct Queue {
        explicit Queue(uint32_t workers) : pool(workers) {}
        ThreadPool pool;
        std::array<int32_t, SI_REGISTERS> registers{};
    };

    using Masks = std::array<const uint32_t*, SI_NARROW_ROWS>;

    // A checked pass, with its own copy of the caller's rows and outputs.
    struct Work {
        si_pass request{};
        std::vector<si_output> outputs;
        std::vector<Row> rows;
        std::vector<RowRun> runs;
        uint32_t next_op = 0;  // of the trunk
    };

    StoredWeight interleave(const si_weight& weight, const std::byte* rows);
    void require_room() const;
    [[nodiscard]] bool is_in_parts(const Sequence& sequence) const;
    void find_weights();
    [[nodiscard]] int32_t resolve_token(const si_row& row) const;
    Work place_rows(const si_pass& request);
    Pass make_pass(const Work& work);
    // Runs what is left of the trunk, and the head. A steered pass stops short of its sampling.
    void execute(const Work& work, double* seconds);
    void queue(Work work);
    // Of a pass whose logits are still in place.
    void sample(const Work& work, const Masks& masks, std::optional<uint32_t> only_output);

    Program program_;
    std::vector<StoredWeight> weights_;
    std::shared_ptr<std::byte[]> interleaved_weights_;
    size_t interleaved_used_ = 0;
    std::vector<Buffer<>> copied_weights_;
    Buffer<> values_, shared_scratch_, worker_scratch_;
    std::optional<Work> in_parts_, awaiting_masks_, last_;
    uint32_t uncollected_ = 0;
    std::shared_ptr<Queue> queue_;
};

// What the table's opaque handles point to. Other backends have their own, so the C names stay
// undefined.
struct OwnedSequence : Sequence {
    explicit OwnedSequence(Executor& owner) : Sequence(owner.program().state), executor(owner) {}
    Executor& executor;
};

void copy_rows(const si_place& from, const si_place& to, uint32_t rows);

inline OwnedSequence& unwrap(si_sequence* sequence) {
    return *reinterpret_cast<OwnedSequence*>(sequence);
}
inline Executor& unwrap(si_model* model) {
    return *reinterpret_cast<Executor*>(model);
}
inline const Executor& unwrap(const si_model* model) {
    return *reinterpret_cast<const Executor*>(model);
}

}  // namespace sparkinfer::cpu
