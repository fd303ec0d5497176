#include "cpu/executor.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "blocks/blocks.h"
#include "common/plan_facts.h"
#include "platform/error.h"
#include "platform/pages.h"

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

void mark_staged(std::span<const RowRun> runs, uint32_t plan) {
    for (const RowRun& run : runs) {
        run.sequence->staged_rows = run.count;
        run.sequence->staged_plan = plan;
    }
}

std::vector<Row> rows_of(std::span<const RowRun> runs) {
    std::vector<Row> rows;
    for (const RowRun& run : runs) {
        for (uint32_t i = 0; i < run.count; ++i) rows.push_back({run, run.sequence->length + i});
    }
    return rows;
}

std::span<float> row_at(const si_place& place, uint32_t index) {
    const uint32_t row = place.row + index;
    if (place.sequence != nullptr) {
        const Sequence& sequence = unwrap(place.sequence);
        const size_t width = sequence.layout.stash_width;
        if (width == 0) fail(SI_INVALID_ARGUMENT, "the sequence has no stash");
        return {sequence.stash.data() + row % sequence.layout.stash_rows * width, width};
    }
    if (place.model == nullptr) return {};
    const Value value = unwrap(place.model).exposed(place.plan, place.value, row + 1);
    return {value.floats(row), value.width};
}

}  // namespace

void copy_rows(const si_place& from, const si_place& to, uint32_t rows) {
    for (uint32_t i = 0; i < rows; ++i) {
        const std::span<const float> source = row_at(from, i);
        const std::span<float> target = row_at(to, i);
        require_copy_widths(source.size(), target.size());
        std::fill(std::ranges::copy(source, target.begin()).out, target.end(), 0.0F);
    }
}

Executor::Executor(const si_model_desc& desc)
    : program_(desc, Purpose::kRun),
      weights_(desc.weight_count),
      interleaved_weights_(reserve_huge_pages(program_.interleaved_bytes)),
      values_(program_.value_bytes),
      shared_scratch_(program_.shared_bytes),
      worker_scratch_(program_.worker_bytes * program_.workers),
      queue_(desc.companion.target != nullptr ? unwrap(desc.companion.target).queue_
                                              : std::make_shared<Queue>(program_.workers)) {}

void Executor::load_weight(uint32_t index, const void* data, bool lasting) {
    if (index >= weights_.size()) fail(SI_INVALID_ARGUMENT, "the model has no weight ", index);
    const si_weight& weight = program_.desc.weights[index];
    const auto* bytes = static_cast<const std::byte*>(data);
    if (weights_[index].data != nullptr)
        fail(SI_INVALID_ARGUMENT, weight.name, " is already loaded");
    if (program_.interleaved[index]) {
        weights_[index] = interleave(weight, bytes);
        return;
    }
    if (!lasting || !program_.reads_in_place(index)) {
        std::byte* copy = copied_weights_.emplace_back(weight_bytes(weight)).data();
        std::copy_n(bytes, weight_bytes(weight), copy);
        bytes = copy;
    }
    weights_[index] = {bytes};
}

StoredWeight Executor::interleave(const si_weight& weight, const std::byte* rows) {
    const uint32_t strip_rows = program_.kernels.strip_rows;
    const size_t strip_bytes = strip_rows * row_bytes(weight.type, weight.columns);
    std::byte* strips = interleaved_weights_.get() + interleaved_used_;
    interleaved_used_ += weight_bytes(weight);
    queue_->pool.run(weight.rows / strip_rows, [&](uint32_t strip, uint32_t) {
        interleave_strip(weight, strip_rows, rows + strip * strip_bytes,
                         strips + strip * strip_bytes);
    });
    return {strips, strip_rows};
}

void Executor::list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback,
                           void* user) const {
    for (const auto& step : program_.plan(plan).steps) {
        const si_stage stage = describe(*step, rows, rows, 0);
        callback(user, &stage);
    }
}

void Executor::require_room() const {
    if (awaiting_masks_) fail(SI_BUSY, "a steered pass is waiting for its masks");
    if (uncollected_ == kMostUncollected) fail(SI_BUSY, "two passes are waiting to be collected");
}

void Executor::queue(Work work) {
    execute(work, nullptr);
    if (work.request.options.steered != 0) {
        awaiting_masks_ = std::move(work);
    } else if (work.request.options.detached == 0) {
        ++uncollected_;
        if (!is_wide(*program_.plan(work.request.plan).plan)) {
            last_ = std::move(work);
        }
    }
}

void Executor::run(const si_pass& request) {
    Work work = place_rows(request);
    if (request.options.in_parts == 0) return queue(std::move(work));
    mark_staged(work.runs, request.plan);
    in_parts_ = std::move(work);
}

bool Executor::advance() {
    if (!in_parts_) fail(SI_INVALID_ARGUMENT, "no pass is running in parts");
    require_room();
    // A failure drops the pass.
    Work work = std::move(*in_parts_);
    in_parts_.reset();
    const CompiledPlan& plan = program_.plan(work.request.plan);
    if (work.next_op == plan.plan->head_begin) {
        queue(std::move(work));
        return true;
    }
    plan.steps[work.next_op++]->run(make_pass(work));
    in_parts_ = std::move(work);
    return false;
}

void Executor::steer(const uint32_t* const* masks) {
    if (!awaiting_masks_) fail(SI_INVALID_ARGUMENT, "no pass is waiting for masks");
    const Work work = std::move(*awaiting_masks_);
    awaiting_masks_.reset();
    Masks given{};
    for (uint32_t i = 0; i < work.outputs.size(); ++i) {
        if (is_steered(work.request, i)) given[i] = masks[i];
    }
    sample(work, given, {});
    ++uncollected_;
}

void Executor::resample(uint32_t output, const uint32_t* mask) {
    if (!last_ || uncollected_ != 0 || output >= last_->outputs.size()) {
        fail(SI_INVALID_ARGUMENT, "there is no output ", output, " to sample again");
    }
    Masks masks{};
    masks[output] = mask;
    sample(*last_, masks, output);
}

void Executor::sample(const Work& work, const Masks& masks, std::optional<uint32_t> only_output) {
    Pass pass = make_pass(work);
    pass.row_count = work.request.output_count;
    pass.outputs = work.outputs;
    pass.masks = masks;
    pass.only_output = only_output;
    program_.plan(work.request.plan).steps.back()->run(pass);
}

void Executor::wait() {
    if (uncollected_ == 0) fail(SI_INVALID_ARGUMENT, "no pass is waiting to be collected");
    --uncollected_;
}

void Executor::profile(const si_pass& request, si_stage_callback callback, void* user) {
    if (uncollected_ != 0) fail(SI_BUSY, "a pass is waiting to be collected");
    const CompiledPlan& plan = program_.plan(request.plan);
    std::vector<double> seconds(plan.steps.size());
    const Work work = place_rows(request);
    execute(work, seconds.data());
    uint32_t length = 0;
    for (const RowRun& run : work.runs) length += run.sequence->length + run.count;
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
    if (rows != 0 && is_in_parts(sequence)) {
        fail(SI_INVALID_ARGUMENT, "an unfinished pass cannot be kept");
    }
    drop_parts_of(sequence);
    if (rows != 0 && rows != sequence.staged_rows) {
        const CompiledPlan& plan = program_.plan(sequence.staged_plan);
        if (is_wide(*plan.plan)) {
            fail(SI_INVALID_ARGUMENT, "a wide pass is kept whole or not at all");
        }
        Work kept;
        kept.request.plan = sequence.staged_plan;
        kept.runs = {{&sequence, 0, rows}};
        kept.rows = rows_of(kept.runs);
        const Pass pass = make_pass(kept);
        for (const auto& step : plan.steps) step->replay(pass);
    }
    sequence.keep_staged(rows);
}

bool Executor::is_in_parts(const Sequence& sequence) const {
    return in_parts_ && in_parts_->runs.front().sequence == &sequence;
}

void Executor::drop_parts_of(const Sequence& sequence) {
    if (last_ && std::ranges::count(last_->runs, &sequence, &RowRun::sequence) != 0) last_.reset();
    if (is_in_parts(sequence)) in_parts_.reset();
}

Value Executor::exposed(uint32_t plan, uint32_t value, uint32_t rows) const {
    const CompiledPlan& compiled = program_.plan(plan);
    if (value >= compiled.plan->value_count || compiled.plan->values[value].exposed == 0 ||
        rows > compiled.plan->max_rows) {
        fail(SI_INVALID_ARGUMENT, "plan ", plan, " does not expose ", rows, " rows of value ",
             value);
    }
    return compiled.values.view(static_cast<int32_t>(value),
                                values_.data() + compiled.value_offset);
}

// The target's weights may be loaded after its companion is made.
void Executor::find_weights() {
    const si_model_desc& desc = program_.desc;
    for (uint32_t i = 0; i < weights_.size(); ++i) {
        if (weights_[i].data == nullptr && is_borrowed(desc, i)) {
            const Executor& target = unwrap(desc.companion.target);
            const StoredWeight lent =
                target.weights_[checked_lender(desc, i, target.program_.desc)];
            if (lent.strip_rows != 0 && find_uses(desc)[i] == WeightUse::kNeedsRows) {
                fail(SI_UNSUPPORTED, desc.weights[i].name,
                     " is interleaved in the target, and so cannot take float inputs");
            }
            weights_[i] = lent;
        }
        if (weights_[i].data == nullptr) {
            fail(SI_INVALID_ARGUMENT, desc.weights[i].name, " has not been loaded");
        }
    }
}

// A pass may be queued before its caller has seen that an earlier one failed to give a token.
int32_t Executor::resolve_token(const si_row& row) const {
    if (row.token <= SI_TOKEN_IN_REGISTER(0)) {
        return std::max(queue_->registers[SI_TOKEN_IN_REGISTER(row.token)], 0);
    }
    if (row.token != SI_TOKEN_SAMPLED) return row.token;
    const std::optional<int32_t> sampled = unwrap(row.sequence).last_sampled;
    if (!sampled) fail(SI_INVALID_ARGUMENT, "no token has been sampled for the sequence");
    return std::max(*sampled, 0);
}

Executor::Work Executor::place_rows(const si_pass& request) {
    if (request.options.detached == 0) require_room();
    last_.reset();
    find_weights();
    const si_plan& plan = *program_.plan(request.plan).plan;
    if (is_wide(plan) && in_parts_) fail(SI_BUSY, "a wide pass is unfinished");
    std::vector<RowRun> runs;
    for (const auto rows : checked_runs(request, plan)) {
        Sequence& sequence = unwrap(rows[0].sequence);
        if (sequence.staged_rows != 0) {
            fail(SI_INVALID_ARGUMENT, "a sequence has rows that await their commit");
        }
        if (rows[0].position != sequence.length) {
            fail(SI_INVALID_ARGUMENT, "position ", rows[0].position,
                 " does not continue its sequence");
        }
        if (rows.size() > program_.state.capacity - sequence.length) {
            fail(SI_CONTEXT_FULL, "position ", rows.back().position, " is beyond the context of ",
                 program_.state.capacity);
        }
        runs.push_back({&sequence, static_cast<uint32_t>(rows.data() - request.rows),
                        static_cast<uint32_t>(rows.size())});
    }
    for (uint32_t i = 0; i < request.row_count; ++i) {
        const si_row& row = request.rows[i];
        const int32_t token = unwrap(row.sequence).tokens.data()[row.position] = resolve_token(row);
        if (request.options.row_tokens != nullptr) request.options.row_tokens[i] = token;
    }
    return {
        request, {request.outputs, request.outputs + request.output_count}, rows_of(runs), runs};
}

Pass Executor::make_pass(const Work& work) {
    const CompiledPlan& plan = program_.plan(work.request.plan);
    const si_pass_options& options = work.request.options;
    return {
        .kernels = program_.kernels,
        .pool = queue_->pool,
        .weights = weights_,
        .values = plan.values,
        .value_block = values_.data() + plan.value_offset,
        .shared_scratch = shared_scratch_.data(),
        .worker_scratch = worker_scratch_.data(),
        .worker_bytes = program_.worker_bytes,
        .rows = work.rows,
        .runs = work.runs,
        .row_count = static_cast<uint32_t>(work.rows.size()),
        .tokens = options.detached != 0 ? queue_->registers.data() + options.first_register
                                        : work.request.tokens,
        .logits = work.request.logits,
        .logprobs = options.logprobs,
        .top_count = options.top_count,
    };
}

void Executor::execute(const Work& work, double* seconds) {
    const si_pass& request = work.request;
    const CompiledPlan& plan = program_.plan(request.plan);
    Pass pass = make_pass(work);
    run_steps(plan, work.next_op, plan.plan->head_begin, pass, seconds);

    const uint32_t end = plan.plan->op_count - (request.options.steered != 0 ? 1 : 0);
    for (; pass.first_output < request.output_count; pass.first_output += SI_NARROW_ROWS) {
        pass.row_count =
            std::min<uint32_t>(request.output_count - pass.first_output, SI_NARROW_ROWS);
        pass.outputs = std::span(work.outputs).subspan(pass.first_output, pass.row_count);
        run_steps(plan, plan.plan->head_begin, end, pass, seconds);
    }
    mark_staged(work.runs, request.plan);
}

}  // namespace sparkinfer::cpu
