#include "gpu/model.h"

#include <algorithm>
#include <utility>

#include "common/plan_facts.h"
#include "platform/cpu_features.h"
#include "platform/error.h"

namespace sparkinfer::gpu {
namespace {

// Padded to whole groups, which the kernel reads.
size_t mask_stride(const si_plan& plan) {
    return round_up(vocabulary_of(plan), kGroupTokens) / 32;
}

si_stage stage_of(const Step& step, uint32_t positions, double seconds) {
    const char* kernel =
        step.launch ? kKernelNames[static_cast<size_t>(step.launch->kernel)] : "host";
    return {step.name, kernel, step.reason,
            step.bytes + step.bytes_per_position * std::min(positions, step.window), seconds};
}

struct PlacedRows {
    RowRing ring;
    uint32_t width;
};

PlacedRows find_rows(const si_place& place, uint32_t rows) {
    if (place.sequence != nullptr) {
        const Model& owner = place.sequence->model;
        const si_companion& shape = owner.desc().companion;
        if (shape.stash_width == 0 || rows > shape.stash_rows) {
            fail(SI_INVALID_ARGUMENT, "the sequence has no stash of ", rows, " rows");
        }
        uint8_t* stash = place.sequence->memory() + owner.sequence_plan().stash.offset;
        return {{reinterpret_cast<float*>(stash), place.row, shape.stash_rows}, shape.stash_width};
    }
    if (place.model == nullptr) return {};
    const uint32_t end = place.row + rows;
    const std::span<float> values = place.model->exposed_rows(place.plan, place.value, end);
    return {{values.data(), place.row, end}, static_cast<uint32_t>(values.size() / end)};
}

}  // namespace

Queue::Queue(std::unique_ptr<Driver> opened)
    : driver(std::move(opened)), registers(driver->allocate(SI_REGISTERS * sizeof(int32_t))) {
    driver->clear(registers.get(), SI_REGISTERS * sizeof(int32_t));
}

Model::Model(const si_model_desc& desc)
    : desc_(desc),
      memory_(plan_memory(desc)),
      queue_(desc.companion.target != nullptr
                 ? desc.companion.target->queue_
                 : std::make_shared<Queue>(open_driver(desc.device, desc.kernels))),
      driver_(queue_->driver.get()),
      traffic_(*driver_, memory_, [this](uint32_t weight) {
          loader_.value().load(weight, streamed_data_.at(weight));
      }) {
    place_weights();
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
        slot = {driver_->allocate_pinned(most_rows * sizeof(int32_t)),
                driver_->allocate_pinned(SI_NARROW_ROWS * sizeof(int32_t)),
                driver_->allocate_pinned(SI_NARROW_ROWS * mask_stride(desc.plans[0]) *
                                         sizeof(uint32_t)),
                driver_->allocate_pinned(SI_NARROW_ROWS * sizeof(si_logprobs)),
                driver_->create_event()};
    }
}

void Model::place_weights() {
    weights_ = driver_->allocate(memory_.weight_bytes + memory_.streamed_bytes);
    for (uint32_t i = 0; i < desc_.weight_count; ++i) {
        if (is_borrowed(desc_, i)) {
            const Model& target = *desc_.companion.target;
            placed_.push_back(target.placed_[checked_lender(desc_, i, target.desc_)]);
        } else {
            placed_.push_back(std::make_shared<PlacedWeight>(
                PlacedWeight{static_cast<uint8_t*>(weights_.get()) + memory_.weights[i].offset}));
            ++missing_weights_;
        }
    }
}

Operands Model::operands(uint32_t plan) const {
    if (plan >= desc_.plan_count) fail(SI_INVALID_ARGUMENT, "there is no plan ", plan);
    return {
        desc_, memory_, driver_->limits(), placed_.data(), static_cast<uint8_t*>(scratch_.get()),
        plan};
}

Pass* Model::device_pass(uint32_t plan) const {
    return operands(plan).workspace<Pass>(&Workspace::passes) + plan;
}

void Model::load_weight(uint32_t index, const void* data) {
    if (index >= desc_.weight_count || is_borrowed(desc_, index)) {
        fail(SI_INVALID_ARGUMENT, "there is no weight ", index, " to load");
    }
    if (!loader_) loader_.emplace(*driver_, operands(0));
    const si_weight& weight = desc_.weights[index];
    if (weight.role == SI_WEIGHT_STREAMED) {
        streamed_data_[index] = static_cast<const uint8_t*>(data);
        placed_[index]->half_factor = half_factor(weight, data, threads_or_cores(desc_.threads));
    } else {
        WeightRange range(weight);
        loader_->load(index, static_cast<const uint8_t*>(data), &range);
        placed_[index]->half_factor = range.factor();
    }
    if (--missing_weights_ != 0) return;
    driver_->finish();
    if (streamed_data_.empty()) loader_.reset();
}

Schedule Model::schedule(const Shape& shape) const {
    const Operands bound = operands(shape.plan);
    const si_plan& plan = bound.plan();
    Schedule result;
    if (shape.rows != 0) traffic_.schedule(bound, 0, plan.head_begin, shape.rows, result);
    if (shape.outputs != 0) {
        const uint32_t last = plan.op_count - 1;
        traffic_.schedule(bound, shape.part == HeadPart::kSampling ? last : plan.head_begin,
                          shape.part == HeadPart::kLogits ? last : plan.op_count, shape.outputs,
                          result);
    }
    for (Step& step : result.steps) {
        if (step.launch) step.launch->set_header({device_pass(shape.plan), nullptr});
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

const Model::Slot& Model::free_slot() const {
    if (awaiting_masks_) fail(SI_BUSY, "a steered pass is waiting for its masks");
    if (queued_.size() == slots_.size()) fail(SI_BUSY, "two passes are waiting to be collected");
    return slots_[passes_ % slots_.size()];
}

uint32_t* Model::mask_of(const Slot& slot, uint32_t output) const {
    return static_cast<uint32_t*>(slot.masks.get()) + output * mask_stride(desc_.plans[0]);
}

void Model::begin(uint32_t plan, BeginPassArgs args) {
    queue_->was_interrupted = true;
    args.registers = static_cast<const int32_t*>(queue_->registers.get());
    args.header.pass = device_pass(plan);
    driver_->launch(Launch::of<Kernel::begin_pass>({{}, kElementThreads}, args));
}

void Model::launch(const Step& step) {
    if (step.launch) {
        driver_->launch(*step.launch);
    } else {
        step.on_host(*driver_);
    }
}

std::vector<Model::Piece> Model::record(const Shape& shape) const {
    std::vector<Piece> pieces;
    std::vector<Launch> launches;
    const auto close_piece = [&](std::function<void(Driver&)> on_host) {
        pieces.push_back(
            {launches.empty() ? nullptr : driver_->record_graph(launches), std::move(on_host)});
        launches.clear();
    };
    for (Step& step : schedule(shape).steps) {
        if (step.launch) {
            launches.push_back(std::move(*step.launch));
        } else {
            close_piece(std::move(step.on_host));
        }
    }
    close_piece({});
    return pieces;
}

// Narrow shapes are few, and each is recorded once. Wide kernels are long enough to launch singly.
void Model::execute(const Shape& shape) {
    if (shape.rows != 0 && is_wide(desc_.plans[shape.plan])) {
        for (const Step& step : schedule(shape).steps) launch(step);
        return;
    }
    std::vector<Piece>& pieces = recorded_[shape];
    if (pieces.empty()) pieces = record(shape);
    for (const Piece& piece : pieces) {
        if (piece.graph) driver_->launch_graph(piece.graph);
        if (piece.on_host) piece.on_host(*driver_);
    }
}

Model::Staged Model::stage(const si_pass& pass) {
    const si_plan& plan = operands(pass.plan).plan();
    const bool wide = is_wide(plan);
    if (wide && in_parts_) fail(SI_BUSY, "a wide pass is unfinished");
    if (pass.options.detached == 0) static_cast<void>(free_slot());
    last_.reset();
    Staged staged{pass, {{}, {}, pass.row_count, wide ? 1U : 0U, {}, nullptr, nullptr}, {}};
    Span* spans = staged.opening.pass.spans;
    const auto runs = checked_runs(pass, plan);
    for (const auto run : runs) run[0].sequence->require_room(run[0].position, run.size());
    for (const auto run : runs) {
        const auto first = static_cast<uint32_t>(run.data() - pass.rows);
        // For all layers at once, since a wide pass can be dropped between them.
        if (wide) replay_log(*run[0].sequence);
        std::fill_n(spans + first, wide ? 1 : run.size(),
                    run[0].sequence->stage(first, run.size(), wide));
    }
    std::vector<int32_t> wide_tokens(wide ? pass.row_count : 0);
    std::transform(pass.rows, pass.rows + pass.row_count,
                   wide ? wide_tokens.data() : staged.opening.tokens,
                   [](const si_row& row) { return row.token; });
    driver_->upload(
        spans[0].sequence + sizeof(SequenceHeader) + pass.rows[0].position * sizeof(int32_t),
        wide_tokens.data(), wide_tokens.size() * sizeof(int32_t));
    for (const si_output& output : std::span(pass.outputs, pass.output_count)) {
        const si_row& row = pass.rows[output.row];
        staged.outputs.push_back({row.sequence->memory(), output.row, row.position, output.sampler,
                                  row.sequence->bias(), nullptr});
    }
    return staged;
}

void Model::queue(Staged staged, const Execute& execute_shape) {
    si_pass& pass = staged.pass;
    const Slot& slot = slots_[passes_ % slots_.size()];
    int32_t* const tokens =
        pass.options.detached != 0
            ? static_cast<int32_t*>(queue_->registers.get()) + pass.options.first_register
            : static_cast<int32_t*>(slot.tokens.get());
    if (pass.options.row_tokens != nullptr) {
        staged.opening.row_tokens = static_cast<int32_t*>(slot.row_tokens.get());
    }
    const Operands bound = operands(pass.plan);
    const si_op* sample = sample_op(bound.plan());
    if (sample == nullptr) pass.tokens = nullptr;
    const HeadPart part = pass.options.steered != 0 ? HeadPart::kLogits : HeadPart::kWhole;
    Pass& description = staged.opening.pass;
    uint32_t done = 0;
    do {
        const uint32_t outputs = std::min<uint32_t>(SI_NARROW_ROWS, pass.output_count - done);
        for (uint32_t i = 0; i < outputs; ++i) {
            description.outputs[i] = staged.outputs[done + i];
            if (is_steered(pass, i)) description.outputs[i].mask = mask_of(slot, i);
        }
        description.sampled = tokens + done;
        begin(pass.plan, staged.opening);
        execute_shape({pass.plan, std::exchange(staged.opening.rows, 0), outputs, part});
        if (sample != nullptr && pass.logits != nullptr) {
            const Vectors logits = bound.value(sample->sample.logits);
            driver_->download(pass.logits + size_t{done} * logits.width, logits.data,
                              size_t{outputs} * logits.stride);
        }
        done += outputs;
    } while (done < pass.output_count);
    if (part == HeadPart::kLogits) {
        awaiting_masks_ = pass;
    } else if (pass.options.detached == 0) {
        close(pass);
        if (!is_wide(bound.plan())) last_ = std::move(staged);
    }
}

void Model::close(const si_pass& pass) {
    const Slot& slot = free_slot();
    if (pass.options.logprobs != nullptr) {
        const Operands bound = operands(pass.plan);
        Schedule ranking;
        schedule_logprobs(bound, *sample_op(bound.plan()), pass.output_count,
                          pass.options.top_count, static_cast<si_logprobs*>(slot.logprobs.get()),
                          ranking);
        for (Step& step : ranking.steps) {
            if (step.launch) step.launch->set_header({device_pass(pass.plan), nullptr});
            launch(step);
        }
    }
    driver_->signal(slot.done);
    queued_.push_back({&slot, pass});
    ++passes_;
}

void Model::run(const si_pass& pass) {
    Staged staged = stage(pass);
    if (pass.options.in_parts == 0) {
        return queue(std::move(staged), [&](const Shape& shape) { execute(shape); });
    }
    begin(pass.plan, staged.opening);
    const uint32_t rows = std::exchange(staged.opening.rows, 0);
    in_parts_ = {std::move(staged), pass.rows[0].sequence, schedule({pass.plan, rows, 0})};
}

// The host keeps about two batches of launches ahead, so that it can soon turn to other work.
void Model::launch_next_op(InParts& parts, bool drain) {
    constexpr uint32_t kBatchSteps = 16;
    std::vector<Step>& steps = parts.trunk.steps;
    Step& first = steps[parts.next_step];
    if (std::exchange(queue_->was_interrupted, false) && first.launch)
        first.launch->overlaps = false;
    do {
        launch(steps[parts.next_step++]);
        ++parts.batch_steps;
    } while (parts.next_step < steps.size() &&
             std::string_view(steps[parts.next_step].name) == first.name);
    if (drain) {
        driver_->finish();
        parts.batch_steps = 0;
    } else if (parts.batch_steps >= kBatchSteps) {
        driver_->signal(batches_done_[0]);
        driver_->wait(batches_done_[1]);
        std::swap(batches_done_[0], batches_done_[1]);
        parts.batch_steps = 0;
    }
}

bool Model::advance(bool drain) {
    if (!in_parts_) fail(SI_INVALID_ARGUMENT, "no pass is running in parts");
    static_cast<void>(free_slot());
    // A failure drops the pass.
    InParts parts = std::move(*in_parts_);
    in_parts_.reset();
    if (parts.next_step < parts.trunk.steps.size()) {
        launch_next_op(parts, drain);
        in_parts_ = std::move(parts);
        return false;
    }
    queue(std::move(parts.staged), [&](const Shape& shape) { execute(shape); });
    if (drain) driver_->finish();
    return true;
}

void Model::steer(const uint32_t* const* masks) {
    if (!awaiting_masks_) fail(SI_INVALID_ARGUMENT, "no pass is waiting for masks");
    const si_pass pass = *awaiting_masks_;
    awaiting_masks_.reset();
    const uint32_t words = divide_up(vocabulary_of(desc_.plans[pass.plan]), 32U);
    for (uint32_t i = 0; i < pass.output_count; ++i) {
        if (!is_steered(pass, i)) continue;
        uint32_t* mask = mask_of(free_slot(), i);
        masks[i] != nullptr ? std::copy_n(masks[i], words, mask) : std::fill_n(mask, words, ~0U);
    }
    execute({pass.plan, 0, pass.output_count, HeadPart::kSampling});
    close(pass);
}

void Model::wait() {
    if (queued_.empty()) fail(SI_INVALID_ARGUMENT, "no pass is queued");
    const auto [slot, pass] = queued_.front();
    queued_.pop_front();
    driver_->wait(slot->done);
    if (pass.tokens != nullptr) {
        std::copy_n(static_cast<const int32_t*>(slot->tokens.get()), pass.output_count,
                    pass.tokens);
    }
    if (pass.options.row_tokens != nullptr) {
        std::copy_n(static_cast<const int32_t*>(slot->row_tokens.get()), pass.row_count,
                    pass.options.row_tokens);
    }
    if (pass.options.logprobs != nullptr) {
        std::copy_n(static_cast<const si_logprobs*>(slot->logprobs.get()), pass.output_count,
                    pass.options.logprobs);
    }
}

// The graph samples every output, and only the one result is passed on.
void Model::resample(uint32_t output, const uint32_t* mask) {
    if (!last_ || !queued_.empty() || last_->pass.tokens == nullptr ||
        output >= last_->pass.output_count) {
        fail(SI_INVALID_ARGUMENT, "there is no output ", output, " to sample again");
    }
    const si_pass& pass = last_->pass;
    const Slot& slot = free_slot();
    BeginPassArgs opening = last_->opening;
    opening.pass.sampled = static_cast<int32_t*>(slot.tokens.get());
    opening.pass.outputs[output].mask = mask_of(slot, output);
    std::copy_n(mask, divide_up(vocabulary_of(desc_.plans[pass.plan]), 32U), mask_of(slot, output));
    begin(pass.plan, opening);
    execute({pass.plan, 0, pass.output_count, HeadPart::kSampling});
    close(pass);
    queued_.pop_back();
    driver_->wait(slot.done);
    pass.tokens[output] = opening.pass.sampled[output];
    if (pass.options.logprobs != nullptr) {
        pass.options.logprobs[output] =
            static_cast<const si_logprobs*>(slot.logprobs.get())[output];
    }
}

void Model::commit(Sequence& sequence, uint32_t rows) {
    if (rows != 0 && in_parts_ && in_parts_->sequence == &sequence) {
        fail(SI_INVALID_ARGUMENT, "an unfinished pass cannot be kept");
    }
    drop_parts_of(sequence);
    sequence.commit(rows);
}

void Model::drop_parts_of(const Sequence& sequence) {
    if (last_ && std::ranges::count(last_->outputs, sequence.memory(), &Output::sequence) != 0) {
        last_.reset();
    }
    if (in_parts_ && in_parts_->sequence == &sequence) in_parts_.reset();
}

// Kernels overlap, so a stage's time runs from its inputs being ready to the next stage's.
void Model::profile(const si_pass& pass, si_stage_callback callback, void* user) {
    if (!queued_.empty()) fail(SI_BUSY, "a pass is queued");
    queue(stage(pass), [&](const Shape& shape) {
        Schedule timed = schedule(shape);
        si_op closing{};
        timed.add<Kernel::stamp>(closing, "", {{}, kLanes}, {});
        std::vector<uint64_t> times(timed.steps.size());
        const Resource stamps = driver_->allocate(times.size() * sizeof(uint64_t));
        driver_->clear(stamps.get(), times.size() * sizeof(uint64_t));
        std::vector<Launch> launches;
        for (size_t i = 0; i < times.size(); ++i) {
            std::optional<Launch>& step = timed.steps[i].launch;
            const Header header{device_pass(pass.plan), static_cast<uint64_t*>(stamps.get()) + i};
            if (step) {
                step->set_header(header);
                launches.push_back(*step);
                continue;
            }
            timed.steps[i].on_host = [header, work = timed.steps[i].on_host](Driver& driver) {
                driver.launch(Launch::of<Kernel::stamp>({{}, kLanes}, {header}));
                work(driver);
            };
        }
        const Resource graph =
            launches.size() == times.size() ? driver_->record_graph(launches) : nullptr;
        if (graph) {
            driver_->launch_graph(graph);
        } else {
            for (const Step& step : timed.steps) launch(step);
        }
        driver_->download(times.data(), stamps.get(), times.size() * sizeof(uint64_t));
        // A copy has no stamp, and counts with the step before it.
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
    const auto narrow = static_cast<uint32_t>(
        std::find_if_not(desc_.plans, desc_.plans + desc_.plan_count, is_wide) - desc_.plans);
    begin(narrow, opening);
    for (Step& step : schedule({narrow, 1, 0}).steps) {
        if (!step.launch) continue;
        const Kernel kernel = step.launch->kernel;
        if (kernel != Kernel::delta_step && kernel != Kernel::channel_delta_step) continue;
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

void Model::copy_rows(const si_place& from, const si_place& to, uint32_t rows) {
    if (rows == 0) return;
    const PlacedRows source = find_rows(from, rows), target = find_rows(to, rows);
    require_copy_widths(source.width, target.width);
    queue_->was_interrupted = true;
    driver_->launch(Launch::of<Kernel::copy_rows>(
        {{rows, divide_up(target.width, kElementThreads)}, kElementThreads},
        {{}, source.ring, target.ring, target.width}));
}

}  // namespace sparkinfer::gpu
