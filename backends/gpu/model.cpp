#include "gpu/model.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "platform/cpu_features.h"

namespace sparkinfer::gpu {
namespace {

static_assert(SI_MASK_PADDING % kGroupTokens == 0);

MemoryPlan plan_checked_memory(const si_model_desc& desc) {
    require_kernels(desc);
    return plan_memory(desc);
}

si_stage stage_of(const Step& step, uint32_t positions, double seconds) {
    const char* kernel =
        step.launch ? kKernelNames[static_cast<size_t>(step.launch->kernel)] : "host";
    return {step.name, kernel, step.reason,
            step.bytes + step.bytes_per_position * std::min(positions, step.window), seconds};
}

// Attention launches only the blocks that this many positions need. Each value is a graph to record
// for a narrow pass, so it is a power of two, and given only where idle blocks would cost time.
uint32_t reach_of(const si_plan& plan, const LatestFrame& frame) {
    constexpr uint32_t kLeastReach = 256, kMostReach = 4096;
    if (is_wide(plan)) return frame.length;
    return frame.row_count == 1 || frame.length > kMostReach
               ? kNoWindow
               : std::bit_ceil(std::max(frame.length, kLeastReach));
}

Span span_of(const si_run& run) {
    return {pointer_to<int32_t>(run.tokens),
            pointer_to<uint8_t*>(run.pages),
            pointer_to<DeltaState>(run.state),
            pointer_to<DeltaState>(run.next_state),
            pointer_to<DeltaLogRow>(run.log),
            run.first_row,
            run.rows,
            run.position,
            run.logged_rows};
}

Output output_of(const si_draw& draw) {
    return {pointer_to<int32_t>(draw.tokens),
            draw.row,
            draw.position,
            draw.sampler,
            pointer_to<float>(draw.bias),
            pointer_to<uint32_t>(draw.mask)};
}

}  // namespace

si_memory Model::measure(const si_model_desc& desc) {
    const MemoryPlan plan = plan_checked_memory(desc);
    const uint64_t pinned = plan.streamed_bytes != 0 ? 2 * plan.workspace.upload.bytes : 0;
    return {plan.weight_bytes, plan.scratch_bytes + plan.streamed_bytes, pinned};
}

Model::Model(const si_model_desc& desc, const Model* target)
    : desc_(desc),
      memory_(plan_checked_memory(desc)),
      queue_(target != nullptr
                 ? target->queue_
                 : std::make_shared<Queue>(Queue{open_driver(desc.device, desc.kernels)})),
      driver_(*queue_->driver),
      declines_(desc_, driver_.limits()),
      frames_(desc.plan_count) {
    place_weights(target);
    scratch_ = driver_.allocate(memory_.scratch_bytes);
    driver_.clear(scratch_.get(), memory_.scratch_bytes);
    for (uint32_t plan = 0; plan < desc.plan_count; ++plan) {
        // Scheduling fails for an op that this device cannot hold, and must do so now.
        const si_plan& ops = desc.plans[plan];
        static_cast<void>(schedule({plan, 0, ops.op_count, ops.max_rows, head_rows(ops)}));
        // A single row's kernels stage their whole inputs, so they may not fit where a batch's do.
        static_cast<void>(schedule({plan, is_wide(ops) ? ops.head_begin : 0, ops.op_count, 1, 1}));
    }
    for (Resource& event : events_) event = driver_.create_event();
}

void Model::place_weights(const Model* target) {
    weights_ = driver_.allocate(memory_.weight_bytes + memory_.streamed_bytes);
    for (uint32_t i = 0; i < desc_.weight_count; ++i) {
        if (target != nullptr && is_borrowed(desc_, i)) {
            placed_.push_back(target->placed_[desc_.companion.lenders[i]]);
        } else {
            placed_.push_back(std::make_shared<PlacedWeight>(
                PlacedWeight{static_cast<uint8_t*>(weights_.get()) + memory_.weights[i].offset}));
            ++missing_weights_;
        }
    }
}

Operands Model::operands(uint32_t plan) const {
    return {desc_,
            memory_,
            driver_.limits(),
            placed_.data(),
            static_cast<uint8_t*>(scratch_.get()),
            plan,
            frames_[plan]};
}

Pass* Model::device_pass(uint32_t plan) const {
    return operands(plan).workspace<Pass>(&Workspace::passes) + plan;
}

void Model::load_weight(uint32_t index, const void* data, uint32_t /*lasting*/) {
    if (!loader_) loader_.emplace(driver_, operands(0));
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
    driver_.finish();
    if (streamed_data_.empty()) loader_.reset();
}

Schedule Model::schedule(const Shape& shape, bool continues) {
    Operands bound = operands(shape.plan);
    bound.reach = shape.reach;
    bound.has_long_runs = shape.has_long_runs;
    Schedule result{.continues = continues};
    for (uint32_t i = shape.begin; i < shape.end; ++i) {
        const si_op& op = bound.plan().ops[i];
        for (const uint32_t weight : streamed_weights(desc_, bound.plan(), op)) {
            result.add_on_host(op, "sends weights that stay on the host", [this, weight](Driver&) {
                loader_.value().load(weight, streamed_data_.at(weight));
            });
        }
        schedule_op({bound, op, i < bound.plan().head_begin ? shape.rows : shape.draws, result});
    }
    return result;
}

void Model::list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback, void* user) {
    const si_plan& ops = desc_.plans[plan];
    for (const Step& step :
         schedule({plan, 0, ops.op_count, rows, is_wide(ops) ? 1 : rows, rows, rows > 1}).steps) {
        const si_stage stage = stage_of(step, 0, 0);
        callback(user, &stage);
    }
}

void Model::locate_value(uint32_t plan, uint32_t value, si_vectors* vectors) {
    const Vectors found = operands(plan).whole_value(static_cast<int32_t>(value));
    *vectors = {address_of(found.data), found.stride};
}

OwnedBlock Model::allocate(uint64_t bytes, bool on_host) {
    const Resource memory = on_host ? driver_.allocate_pinned(bytes) : driver_.allocate(bytes);
    return {address_of(memory.get()), on_host ? memory.get() : nullptr, memory};
}

Driver& Model::interrupt() {
    queue_->next_op = nullptr;
    return driver_;
}

void Model::copy(si_address to, si_address from, uint64_t bytes) {
    if (from == 0) return interrupt().clear(pointer_to<void>(to), bytes);
    interrupt().launch(copy_launch(pointer_to<void>(to), pointer_to<void>(from), bytes));
}

void Model::upload(si_address to, const void* from, uint64_t bytes) {
    interrupt().upload(pointer_to<void>(to), from, bytes);
}

void Model::download(void* to, si_address from, uint64_t bytes) {
    interrupt().download(to, pointer_to<void>(from), bytes);
}

// The pass travels in kernel arguments, whose size is limited, so it may take several launches.
void Model::describe(const si_frame* frame) {
    const bool wide = is_wide(desc_.plans[frame->plan]);
    const uint32_t token_count = frame->tokens != nullptr ? frame->row_count : 0;
    const std::span runs(frame->runs, frame->run_count);
    if (wide && token_count != 0) {
        driver_.upload(span_of(runs[0]).tokens + 1 + runs[0].position, frame->tokens,
                       sizeof(int32_t) * token_count);
    }
    const uint32_t entries = std::max({wide ? 0 : frame->row_count, frame->draw_count, 1U});
    for (uint32_t first = 0; first < entries; first += kPassEntries) {
        BeginPassArgs args{.header = {device_pass(frame->plan)},
                           .sampled = pointer_to<int32_t>(frame->sampled),
                           .first = first,
                           .rows = wide && first != 0 ? 0 : token_count,
                           .wide = wide ? 1U : 0U,
                           .registers = pointer_to<int32_t>(frame->registers),
                           .row_tokens = pointer_to<int32_t>(frame->row_tokens)};
        auto run = runs.begin();
        for (uint32_t i = 0, entry = first; i < kPassEntries && entry < entries; ++i, ++entry) {
            while (runs.end() - run > 1 && entry >= run->first_row + run->rows) ++run;
            if (!runs.empty()) args.spans[i] = span_of(*run);
            if (entry < frame->draw_count) args.outputs[i] = output_of(frame->draws[entry]);
            if (!wide && entry < token_count) args.tokens[i] = frame->tokens[entry];
        }
        interrupt().launch(Launch::of<Kernel::begin_pass>({{}, kElementThreads}, args));
    }
    frames_[frame->plan] = LatestFrame(*frame);
}

void Model::run_steps(uint32_t plan, Schedule& steps) {
    const Header header{device_pass(plan), nullptr};
    for (Step& step : steps.steps) {
        if (step.launch) step.launch->set_header(header);
        step.launch ? driver_.launch(*step.launch) : step.on_host(driver_);
    }
}

// Only wide ops have steps on the host.
void Model::run_recorded(const Shape& shape) {
    // Chats that come and go make ever new shapes, and each graph takes the driver's memory.
    constexpr size_t kMostRecordedLaunches = 50'000;
    if (recorded_launches_ > kMostRecordedLaunches && !graphs_.contains(shape)) {
        driver_.finish();
        graphs_.clear();
        recorded_launches_ = 0;
    }
    Resource& graph = graphs_[shape];
    if (!graph) {
        std::vector<Launch> launches;
        for (Step& step : schedule(shape).steps) {
            launches.push_back(std::move(step.launch).value());
            launches.back().set_header({device_pass(shape.plan), nullptr});
        }
        graph = driver_.record_graph(launches);
        recorded_launches_ += launches.size();
    }
    driver_.launch_graph(graph);
}

// Kernels overlap, so a stage's time runs from its inputs being ready to the next stage's.
void Model::run_timed(const Shape& shape, si_stage_callback callback, void* user) {
    Schedule timed = schedule(shape);
    timed.add<Kernel::stamp>(si_op{}, "", {{}, kLanes}, {});
    std::vector<uint64_t> times(timed.steps.size());
    const Resource stamps = driver_.allocate(times.size() * sizeof(uint64_t));
    driver_.clear(stamps.get(), times.size() * sizeof(uint64_t));
    const auto header_of = [&](size_t step) {
        return Header{device_pass(shape.plan), static_cast<uint64_t*>(stamps.get()) + step};
    };
    std::vector<Launch> launches;
    for (size_t i = 0; i < times.size(); ++i) {
        std::optional<Launch>& step = timed.steps[i].launch;
        if (step) step->set_header(header_of(i));
        launches.push_back(step.value_or(Launch::of<Kernel::stamp>({{}, kLanes}, {header_of(i)})));
    }
    const bool is_graph =
        std::ranges::all_of(timed.steps, [](const Step& step) { return step.launch.has_value(); });
    const Resource graph = is_graph ? driver_.record_graph(launches) : nullptr;
    if (is_graph) driver_.launch_graph(graph);
    for (size_t i = 0; !is_graph && i < times.size(); ++i) {
        driver_.launch(launches[i]);
        if (timed.steps[i].on_host) timed.steps[i].on_host(driver_);
    }
    driver_.download(times.data(), stamps.get(), times.size() * sizeof(uint64_t));
    // A copy has no stamp, and counts with the step before it.
    for (size_t i = times.size() - 1; i-- > 0;) times[i] = times[i] != 0 ? times[i] : times[i + 1];
    for (size_t i = 0; i + 1 < times.size(); ++i) {
        const si_stage stage = stage_of(timed.steps[i], frames_[shape.plan].length,
                                        static_cast<double>(times[i + 1] - times[i]) * 1e-9);
        callback(user, &stage);
    }
}

// A narrow shape is recorded as a graph. Wide kernels are long enough to launch singly.
void Model::launch(uint32_t plan, uint32_t begin, uint32_t end, si_stage_callback callback,
                   void* user) {
    const si_plan& ops = desc_.plans[plan];
    const LatestFrame& frame = frames_[plan];
    const bool has_trunk = begin < ops.head_begin;
    const Shape shape{
        plan,
        begin,
        end,
        has_trunk ? frame.row_count : 0,
        end > ops.head_begin ? frame.draw_count : 0,
        has_trunk ? reach_of(ops, frame) : kNoWindow,
        has_trunk && frame.row_count > frame.run_count && memory_.state.state_bytes != 0};
    const bool continues = std::exchange(queue_->next_op, nullptr) == ops.ops + begin;
    if (callback != nullptr) {
        run_timed(shape, callback, user);
    } else if (has_trunk && is_wide(ops)) {
        Schedule part = schedule(shape, continues);
        run_steps(plan, part);
        if (!part.steps.empty() && part.steps.back().launch) queue_->next_op = ops.ops + end;
    } else {
        run_recorded(shape);
    }
    if (end != ops.op_count || frame.logprobs == 0) return;
    Schedule ranking;
    schedule_logprobs({operands(plan), ops.ops[end - 1], frame.draw_count, ranking});
    run_steps(plan, ranking);
}

// A step kernel with no rows only applies the log.
void Model::replay(uint32_t plan, const si_run* run) {
    BeginPassArgs args{.header = {device_pass(plan)}, .spans = {span_of(*run)}};
    interrupt().launch(Launch::of<Kernel::begin_pass>({{}, kElementThreads}, args));
    const si_plan& ops = desc_.plans[plan];
    for (uint32_t i = 0; i < ops.head_begin; ++i) {
        if (!is_recurrence(ops.ops[i])) continue;
        Schedule step = schedule({plan, i, i + 1, 1, 0});
        run_steps(plan, step);
    }
}

void Model::signal(uint64_t* ticket) {
    if (ticket == nullptr) return;
    *ticket = ++tickets_;
    driver_.signal(events_[*ticket % events_.size()]);
}

void Model::drain() noexcept {
    si_error ignored{};
    guarded(&ignored, [&] { driver_.finish(); });
}

}  // namespace sparkinfer::gpu
