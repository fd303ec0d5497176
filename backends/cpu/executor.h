// Owns a model's weights, scratch memory and threads, and runs its passes on the calling thread.
#pragma once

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
    void wait();
    void profile(const si_pass& request, si_stage_callback callback, void* user);
    void commit(Sequence& sequence, uint32_t rows);

    // The first `rows` rows of an exposed value.
    [[nodiscard]] Value exposed(uint32_t plan, uint32_t value, uint32_t rows) const;

private:
    void check_and_place_rows(const si_pass& request);
    void execute(const si_pass& request, double* seconds);
    Pass make_pass(const CompiledPlan& plan);

    Program program_;
    std::vector<const std::byte*> weights_;
    std::vector<Buffer<>> copied_weights_;
    Buffer<> values_, shared_scratch_, worker_scratch_;
    std::vector<Row> rows_;
    std::vector<RowRun> runs_;
    uint32_t uncollected_ = 0;
    ThreadPool pool_;
};

// What the table's opaque handles point to. Other backends have their own, so the C names stay
// undefined.
struct OwnedSequence : Sequence {
    explicit OwnedSequence(Executor& owner) : Sequence(owner.program().state), executor(owner) {}
    Executor& executor;
};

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
