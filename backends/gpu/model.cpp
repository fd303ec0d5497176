#include "gpu/model.h"

#include <algorithm>
#include <utility>

#include "platform/error.h"

namespace sparkinfer::gpu {
namespace {

// The runs of rows that belong to one sequence each, checked before anything is staged.
std::vector<std::span<const si_row>> split_by_sequence(const si_pass& pass, const si_plan& plan) {
    if (pass.row_count == 0 || pass.row_count > plan.max_rows) {
        fail(SI_INVALID_ARGUMENT, "a pass of ", pass.row_count, " rows does not fit a plan of ",
             plan.max_rows);
    }
    std::vector<std::span<const si_row>> runs;
    for (const si_row& row : std::span(pass.rows, pass.row_count)) {
        if (!runs.empty() && runs.back().back().sequence == row.sequence) {
            if (row.position != runs.back().back().position + 1) {
                fail(SI_INVALID_ARGUMENT, "a sequence's positions do not count up");
            }
            runs.back() = {runs.back().data(), runs.back().size() + 1};
        } else if (std::ranges::any_of(runs,
                                       [&](auto run) { return run[0].sequence == row.sequence; })) {
            fail(SI_INVALID_ARGUMENT, "a sequence's rows are not adjacent");
        } else {
            runs.emplace_back(&row, 1);
        }
    }
    if (is_wide(plan) && runs.size() > 1) {
        fail(SI_INVALID_ARGUMENT, "a wide pass takes one sequence");
    }
    for (const auto run : runs) run[0].sequence->require_room(run[0].position, run.size());
    for (uint32_t i = 0; i < pass.output_count; ++i) {
        const uint32_t row = pass.outputs[i].row;
        if (row >= pass.row_count || (i > 0 && row <= pass.outputs[i - 1].row)) {
            fail(SI_INVALID_ARGUMENT, "a pass's outputs must be its rows, in order");
        }
    }
    return runs;
}

si_stage stage_of(const Step& step, uint32_t positions, double seconds) {
    const char* kernel =
        step.launch ? kKernelNames[static_cast<size_t>(step.launch->kernel)] : "host";
    return {step.name, kernel, step.reason, step.bytes + step.bytes_per_position * positions,
            seconds};
}

}  // namespace

Model::Model(const si_model_desc& desc, std::unique_ptr<Driver> driver)
    : desc_(desc), memory_(plan_memory(desc)), driver_(std::move(driver)) {
    weights_ = driver_->allocate(memory_.weight_bytes);
    scratch_ = driver_->allocate(memory_.scratch_bytes);
    driver_->clear(scratch_.get(), memory_.scratch_bytes);
    uint32_t most_rows = 0;
    for (uint32_t plan = 0; plan < desc.plan_count; ++plan) {
        // Scheduling fails for an op that this device cannot hold, and must do so now.
        static_cast<void>(schedule({plan, desc.plans[plan].max_rows, SI_NARROW_ROWS}));
        most_rows = std::max(most_rows, desc.plans[plan].max_rows);
    }
    for (Resource& event : batches_done_) event = driver_->create_event();
    for (Slot& slot : slots_) {
        slot = {driver_->allocate_pinned(most_rows * sizeof(int32_t)), driver_->create_event()};
    }
}

Operands Model::operands(uint32_t plan) const {
    if (plan >= desc_.plan_count) fail(SI_INVALID_ARGUMENT, "there is no plan ", plan);
    return {desc_,
            memory_,
            driver_->limits(),
            static_cast<uint8_t*>(weights_.get()),
            static_cast<uint8_t*>(scratch_.get()),
            plan};
}

Pass* Model::device_pass() const {
    return operands(0).workspace<Pass>(&Workspace::pass);
}

void Model::load_weight(uint32_t index, const void* data) {
    if (index >= desc_.weight_count) fail(SI_INVALID_ARGUMENT, "there is no weight ", index);
    if (!loader_) loader_.emplace(*driver_, operands(0));
    loader_->load(index, static_cast<const uint8_t*>(data));
    if (++loaded_weights_ < desc_.weight_count) return;
    driver_->finish();
    loader_.reset();
}

Schedule Model::schedule(const Shape& shape) const {
    const Operands bound = operands(shape.plan);
    const si_plan& plan = bound.plan();
    Schedule result;
    if (shape.rows != 0) {
        (is_wide(plan) ? schedule_wide : schedule_narrow)(bound, 0, plan.head_begin, shape.rows,
                                                          result);
    }
    if (shape.outputs != 0) {
        schedule_narrow(bound, plan.head_begin, plan.op_count, shape.outputs, result);
    }
    for (Step& step : result.steps) {
        if (step.launch) step.launch->set_header({device_pass(), nullptr});
    }
    return result;
}

void Model::list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback,
                        void* user) const {
    if (rows == 0 || rows > operands(plan).plan().max_rows) {
        fail(SI_INVALID_ARGUMENT, "the plan does not take ", rows, " rows");
    }
    for (const Step& step : schedule({plan, rows, is_wide(desc_.plans[plan]) ? 1 : rows}).steps) {
        const si_stage stage = stage_of(step, 0, 0);
        callback(user, &stage);
    }
}

void Model::begin(BeginPassArgs args) {
    args.header.pass = device_pass();
    driver_->launch(Launch::of<Kernel::begin_pass>({{}, kElementThreads}, args));
}

// The host keeps at most two batches of launches ahead, so that it can stop soon when asked.
void Model::launch(const Schedule& schedule, const si_pass& pass) {
    constexpr size_t kBatchSteps = 16;
    for (size_t i = 0; i < schedule.steps.size(); ++i) {
        if (pass.cancelled != nullptr && i != 0 && i % kBatchSteps == 0) {
            driver_->signal(batches_done_[i / kBatchSteps % 2]);
            driver_->wait(batches_done_[1 - i / kBatchSteps % 2]);
            if (pass.cancelled(pass.user) != 0) {
                pass.rows[0].sequence->commit(0);
                fail(SI_CANCELLED, "cancelled");
            }
        }
        const Step& step = schedule.steps[i];
        if (step.launch) {
            driver_->launch(*step.launch);
        } else {
            step.on_host(*driver_);
        }
    }
}

// Narrow shapes are few, and each is recorded once. Wide kernels are long enough to launch singly.
void Model::execute(const Shape& shape, const si_pass& pass) {
    if (shape.rows != 0 && is_wide(desc_.plans[shape.plan])) return launch(schedule(shape), pass);
    Resource& graph = graphs_[shape];
    if (!graph) {
        std::vector<Launch> launches;
        for (Step& step : schedule(shape).steps) launches.push_back(std::move(step.launch.value()));
        if (launches.empty()) return;
        graph = driver_->record_graph(launches);
    }
    driver_->launch_graph(graph);
}

void Model::queue(const si_pass& pass, const std::function<void(const Shape&)>& execute_shape) {
    if (queued_.size() == slots_.size()) fail(SI_BUSY, "two passes are waiting to be collected");
    const Operands bound = operands(pass.plan);
    const si_plan& plan = bound.plan();
    const bool wide = is_wide(plan);
    BeginPassArgs opening{{}, {}, pass.row_count, wide ? 1U : 0U, {}};
    Pass& description = opening.pass;
    for (const auto run : split_by_sequence(pass, plan)) {
        const auto first = static_cast<uint32_t>(run.data() - pass.rows);
        // For all layers at once, since a wide pass can be cancelled between them.
        if (wide) replay_log(*run[0].sequence);
        std::fill_n(description.spans + first, wide ? 1 : run.size(),
                    run[0].sequence->stage(first, run.size(), wide));
    }
    std::vector<int32_t> wide_tokens(wide ? pass.row_count : 0);
    std::transform(pass.rows, pass.rows + pass.row_count,
                   wide ? wide_tokens.data() : opening.tokens,
                   [](const si_row& row) { return row.token; });
    driver_->upload(description.spans[0].sequence + sizeof(SequenceHeader) +
                        pass.rows[0].position * sizeof(int32_t),
                    wide_tokens.data(), wide_tokens.size() * sizeof(int32_t));

    const Slot& slot = slots_[passes_ % slots_.size()];
    const si_op* last = plan.op_count > plan.head_begin ? &plan.ops[plan.op_count - 1] : nullptr;
    const bool samples = last != nullptr && last->kind == SI_OP_SAMPLE;
    uint32_t done = 0;
    do {
        const uint32_t outputs = std::min<uint32_t>(SI_NARROW_ROWS, pass.output_count - done);
        for (uint32_t i = 0; i < outputs; ++i) {
            const si_output& output = pass.outputs[done + i];
            const si_row& row = pass.rows[output.row];
            description.outputs[i] = {row.sequence->memory(), output.row, row.position,
                                      output.sampler};
        }
        description.sampled = static_cast<int32_t*>(slot.tokens.get()) + done;
        begin(opening);
        execute_shape({pass.plan, std::exchange(opening.rows, 0), outputs});
        if (samples && pass.logits != nullptr) {
            const Vectors logits = bound.value(last->sample.logits);
            driver_->download(pass.logits + size_t{done} * logits.width, logits.data,
                              size_t{outputs} * logits.stride);
        }
        done += outputs;
    } while (done < pass.output_count);
    driver_->signal(slot.done);
    queued_.push_back(
        {&slot, pass.tokens, samples && pass.tokens != nullptr ? pass.output_count : 0});
    ++passes_;
}

void Model::run(const si_pass& pass) {
    queue(pass, [&](const Shape& shape) { execute(shape, pass); });
}

void Model::wait() {
    if (queued_.empty()) fail(SI_INVALID_ARGUMENT, "no pass is queued");
    const Queued oldest = queued_.front();
    queued_.pop_front();
    driver_->wait(oldest.slot->done);
    std::copy_n(static_cast<const int32_t*>(oldest.slot->tokens.get()), oldest.count,
                oldest.tokens);
}

// Kernels overlap, so a stage's time runs from its inputs being ready to the next stage's.
void Model::profile(const si_pass& pass, si_stage_callback callback, void* user) {
    if (!queued_.empty()) fail(SI_BUSY, "a pass is queued");
    queue(pass, [&](const Shape& shape) {
        Schedule timed = schedule(shape);
        si_op closing{};
        timed.add<Kernel::stamp>(closing, "", {{}, kLanes}, {});
        std::vector<uint64_t> times(timed.steps.size());
        const Resource stamps = driver_->allocate(times.size() * sizeof(uint64_t));
        driver_->clear(stamps.get(), times.size() * sizeof(uint64_t));
        std::vector<Launch> launches;
        for (size_t i = 0; i < times.size(); ++i) {
            std::optional<Launch>& step = timed.steps[i].launch;
            if (!step) continue;
            step->set_header({device_pass(), static_cast<uint64_t*>(stamps.get()) + i});
            launches.push_back(*step);
        }
        const Resource graph =
            launches.size() == times.size() ? driver_->record_graph(launches) : nullptr;
        graph ? driver_->launch_graph(graph) : launch(timed, pass);
        driver_->download(times.data(), stamps.get(), times.size() * sizeof(uint64_t));
        // A step on the host has no stamp, and counts with the kernel before it.
        for (size_t i = times.size() - 1; i-- > 0;) {
            times[i] = times[i] != 0 ? times[i] : times[i + 1];
        }
        for (size_t i = 0; i + 1 < times.size(); ++i) {
            const si_stage stage =
                stage_of(timed.steps[i], pass.rows[pass.row_count - 1].position + 1,
                         static_cast<double>(times[i + 1] - times[i]) * 1e-9);
            callback(user, &stage);
        }
    });
    wait();
}

void Model::replay_log(Sequence& sequence) {
    if (!sequence.has_logged_rows()) return;
    BeginPassArgs opening{};
    opening.pass.spans[0] = sequence.stage(0, 0, false);
    begin(opening);
    const auto narrow = static_cast<uint32_t>(
        std::find_if_not(desc_.plans, desc_.plans + desc_.plan_count, is_wide) - desc_.plans);
    for (Step& step : schedule({narrow, 1, 0}).steps) {
        if (step.launch.value().kernel != Kernel::delta_step) continue;
        step.launch->overlaps = false;
        driver_->launch(*step.launch);
    }
}

std::span<float> Model::exposed_rows(uint32_t plan, uint32_t value, uint32_t rows) const {
    const Operands bound = operands(plan);
    if (value >= bound.plan().value_count || bound.plan().values[value].exposed == 0 ||
        rows > bound.plan().max_rows) {
        fail(SI_INVALID_ARGUMENT, "value ", value, " is not exposed with ", rows, " rows");
    }
    const si_value& shape = bound.plan().values[value];
    return {bound.value(static_cast<int32_t>(value)).at<float>(0),
            size_t{rows} * shape.slots * shape.width};
}

}  // namespace sparkinfer::gpu
