#include "cpu/executor.h"

#include <algorithm>
#include <chrono>

#include "formats/blocks.h"
#include "platform/error.h"

namespace sparkinfer::cpu {
namespace {

constexpr uint32_t kMostUncollected = 2;

// Adds each step's time to `seconds`, if given.
void run_steps(const CompiledPlan& plan, uint32_t begin, uint32_t end, const Pass& pass,
               double* seconds) {
    using Clock = std::chrono::steady_clock;
    for (uint32_t i = begin; i < end; ++i) {
        const Clock::time_point start = seconds != nullptr ? Clock::now() : Clock::time_point{};
        plan.steps[i]->run(pass);
        if (seconds != nullptr)
            seconds[i] += std::chrono::duration<double>(Clock::now() - start).count();
    }
}

si_stage describe(const Step& step, uint32_t rows, uint32_t length, double seconds) {
    return {step.name, step.kernel.c_str(), step.reason.c_str(), step.bytes_read(rows, length),
            seconds};
}

int32_t resolve_token(const si_row& row) {
    if (row.token != SI_TOKEN_SAMPLED) return row.token;
    const std::optional<int32_t> sampled = unwrap(row.sequence).last_sampled;
    if (!sampled) fail(SI_INVALID_ARGUMENT, "no token has been sampled for the sequence");
    // A pass may be queued before its caller has seen that the last one failed; it will discard
    // both.
    return *sampled == SI_TOKEN_INVALID ? 0 : *sampled;
}

}  // namespace

Executor::Executor(const si_model_desc& desc)
    : program_(desc),
      weights_(desc.weight_count),
      values_(program_.value_bytes),
      shared_scratch_(program_.shared_bytes),
      worker_scratch_(program_.worker_bytes * program_.workers),
      pool_(program_.workers) {}

void Executor::load_weight(uint32_t index, const void* data, bool lasting) {
    if (index >= weights_.size()) fail(SI_INVALID_ARGUMENT, "the model has no weight ", index);
    const si_weight& weight = program_.desc.weights[index];
    const auto* bytes = static_cast<const std::byte*>(data);
    // Vectors are read as floats, which an even address need not suit.
    if (!lasting || weight.role == SI_WEIGHT_VECTOR) {
        std::byte* copy = copied_weights_.emplace_back(weight_bytes(weight)).data();
        std::copy_n(bytes, weight_bytes(weight), copy);
        bytes = copy;
    }
    weights_[index] = bytes;
}

void Executor::list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback,
                           void* user) const {
    for (const auto& step : program_.plan(plan).steps) {
        const si_stage stage = describe(*step, rows, rows, 0);
        callback(user, &stage);
    }
}

void Executor::run(const si_pass& request) {
    if (uncollected_ == kMostUncollected) fail(SI_BUSY, "two passes are waiting to be collected");
    execute(request, nullptr);
    ++uncollected_;
}

void Executor::wait() {
    if (uncollected_ == 0) fail(SI_INVALID_ARGUMENT, "no pass is waiting to be collected");
    --uncollected_;
}

void Executor::profile(const si_pass& request, si_stage_callback callback, void* user) {
    if (uncollected_ != 0) fail(SI_BUSY, "a pass is waiting to be collected");
    const CompiledPlan& plan = program_.plan(request.plan);
    std::vector<double> seconds(plan.steps.size());
    execute(request, seconds.data());
    uint32_t length = 0;
    for (const RowRun& run : runs_) length += run.sequence->length + run.count;
    const size_t count = request.output_count != 0 ? plan.steps.size() : plan.plan->head_begin;
    for (size_t i = 0; i < count; ++i) {
        const si_stage stage = describe(*plan.steps[i], request.row_count, length, seconds[i]);
        callback(user, &stage);
    }
}

void Executor::commit(Sequence& sequence, uint32_t rows) {
    if (rows > sequence.staged_rows) {
        fail(SI_INVALID_ARGUMENT, "cannot keep ", rows, " of ", sequence.staged_rows,
             " staged rows");
    }
    if (rows != 0 && rows != sequence.staged_rows) {
        const CompiledPlan& plan = program_.plan(sequence.staged_plan);
        if (plan.plan->max_rows > SI_NARROW_ROWS) {
            fail(SI_INVALID_ARGUMENT, "a wide pass is kept whole or not at all");
        }
        runs_.assign(1, {&sequence, 0, rows});
        rows_.clear();
        for (uint32_t i = 0; i < rows; ++i) rows_.push_back({runs_[0], sequence.length + i});
        const Pass pass = make_pass(plan);
        for (const auto& step : plan.steps) step->replay(pass);
    }
    sequence.keep_staged(rows);
}

Value Executor::exposed(uint32_t plan, uint32_t value, uint32_t rows) const {
    const CompiledPlan& compiled = program_.plan(plan);
    if (value >= compiled.plan->value_count || compiled.plan->values[value].exposed == 0 ||
        rows > compiled.plan->max_rows) {
        fail(SI_INVALID_ARGUMENT, "plan ", plan, " does not expose ", rows, " rows of value ",
             value);
    }
    return compiled.values.view(static_cast<int32_t>(value), values_.data());
}

void Executor::check_and_place_rows(const si_pass& request) {
    const uint32_t max_rows = program_.plan(request.plan).plan->max_rows;
    if (request.row_count == 0 || request.row_count > max_rows) {
        fail(SI_INVALID_ARGUMENT, "a pass takes 1 to ", max_rows, " rows, not ", request.row_count);
    }
    for (uint32_t i = 0; i < request.output_count; ++i) {
        const uint32_t row = request.outputs[i].row;
        if (row >= request.row_count || (i > 0 && row <= request.outputs[i - 1].row)) {
            fail(SI_INVALID_ARGUMENT, "a pass's outputs must name its rows in ascending order");
        }
    }
    runs_.clear();
    for (uint32_t i = 0; i < request.row_count; ++i) {
        const si_row& row = request.rows[i];
        Sequence* sequence = &unwrap(row.sequence);
        if (runs_.empty() || runs_.back().sequence != sequence) {
            if (sequence->staged_rows != 0 ||
                std::ranges::count(runs_, sequence, &RowRun::sequence) != 0) {
                fail(SI_INVALID_ARGUMENT, "a sequence has rows that await their commit");
            }
            runs_.push_back({sequence, i, 0});
        }
        if (row.position != sequence->length + runs_.back().count++) {
            fail(SI_INVALID_ARGUMENT, "position ", row.position, " does not continue its sequence");
        }
        if (row.position >= program_.state.capacity) {
            fail(SI_CONTEXT_FULL, "position ", row.position, " is beyond the context of ",
                 program_.state.capacity);
        }
        sequence->tokens.data()[row.position] = resolve_token(row);
    }
    if (max_rows > SI_NARROW_ROWS && runs_.size() > 1) {
        fail(SI_INVALID_ARGUMENT, "a wide pass takes the rows of one sequence");
    }
    rows_.clear();
    for (const RowRun& run : runs_) {
        for (uint32_t i = 0; i < run.count; ++i) rows_.push_back({run, run.sequence->length + i});
    }
}

Pass Executor::make_pass(const CompiledPlan& plan) {
    return {
        .kernels = program_.kernels,
        .pool = pool_,
        .weights = weights_,
        .values = plan.values,
        .value_block = values_.data(),
        .shared_scratch = shared_scratch_.data(),
        .worker_scratch = worker_scratch_.data(),
        .worker_bytes = program_.worker_bytes,
        .rows = rows_,
        .runs = runs_,
        .row_count = static_cast<uint32_t>(rows_.size()),
    };
}

void Executor::execute(const si_pass& request, double* seconds) {
    if (const auto missing = std::ranges::find(weights_, nullptr); missing != weights_.end()) {
        fail(SI_INVALID_ARGUMENT, program_.desc.weights[missing - weights_.begin()].name,
             " has not been loaded");
    }
    check_and_place_rows(request);
    const CompiledPlan& plan = program_.plan(request.plan);
    Pass pass = make_pass(plan);
    run_steps(plan, 0, plan.plan->head_begin, pass, seconds);

    pass.tokens = request.tokens;
    pass.logits = request.logits;
    for (; pass.first_output < request.output_count; pass.first_output += SI_NARROW_ROWS) {
        pass.row_count =
            std::min<uint32_t>(request.output_count - pass.first_output, SI_NARROW_ROWS);
        pass.outputs = {request.outputs + pass.first_output, pass.row_count};
        run_steps(plan, plan.plan->head_begin, plan.plan->op_count, pass, seconds);
    }
    for (const RowRun& run : runs_) {
        run.sequence->staged_rows = run.count;
        run.sequence->staged_plan = request.plan;
    }
}

}  // namespace sparkinfer::cpu
