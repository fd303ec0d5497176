#include "vulkan/program.h"

#include <algorithm>
#include <bit>

#include "common/plan_facts.h"
#include "common/sampling.h"
#include "common/value_places.h"
#include "vulkan/pipelines.h"

namespace sparkinfer::vulkan {
namespace {

constexpr size_t kReplayPass = std::tuple_size_v<Scratch>;
constexpr Kernel kBeginPass{"begin_pass", kManyThreads, {sizeof(Pass) / 4}};

// A pass of `rows` rows and as many outputs as its head takes.
void add_whole_pass(Schedule& schedule, const si_plan& plan, uint32_t rows, uint32_t capacity) {
    schedule.add_ops(0, plan.head_begin, rows, capacity);
    schedule.add_ops(plan.head_begin, plan.op_count, std::min(rows, kNarrowRows), capacity);
}

Output output_of(const si_draw& draw) {
    const si_sampler& sampler = draw.sampler;
    return {.tokens = draw.tokens,
            .bias = draw.bias,
            .mask = draw.mask,
            .seed = sampler.seed,
            .row = draw.row,
            .position = draw.position,
            .temperature = sampler.temperature,
            .top_p = sampler.top_p,
            .min_p = sampler.min_p,
            .repetition_penalty = sampler.repetition_penalty,
            .presence_penalty = sampler.presence_penalty,
            .frequency_penalty = sampler.frequency_penalty,
            .top_k = sampler.top_k,
            .recent_tokens = sampling::recent_tokens(sampler, draw.position),
            .reply_tokens = sampling::reply_tokens(sampler, draw.position)};
}

Pass pass_of(const si_frame& frame) {
    Pass pass{.sampled = frame.sampled};
    for (const si_run& run : std::span(frame.runs, frame.run_count)) {
        std::fill(pass.runs + run.first_row, std::end(pass.runs),
                  Run{run.tokens, run.pages, run.state, run.next_state, run.log, run.first_row,
                      run.rows, run.position, run.logged_rows});
    }
    std::transform(frame.draws, frame.draws + frame.draw_count, pass.outputs, output_of);
    return pass;
}

}  // namespace

Footprint::Footprint(const si_model_desc& desc, uint64_t largest_buffer)
    : state(desc, SI_STATE_BY_TOKEN),
      sizes(kReplayPass),
      largest_piece(largest_buffer - largest_buffer % Arena::kAlignment) {
    if (desc.kernels != SI_KERNELS_BEST && desc.kernels != SI_KERNELS_PORTABLE) {
        fail(SI_UNSUPPORTED, "a Vulkan device has only the kernel sets best and portable");
    }
    sizes.push_back(sizeof(Pass));
    const std::vector<Matrix> weights(desc.weight_count);
    const si_frame no_frame{};
    for (const si_plan& plan : std::span(desc.plans, desc.plan_count)) {
        ValuePlaces values = place_values(plan, value_bytes, largest_piece);
        Schedule schedule(desc, state, {}, plan, {weights, values.offsets, &no_frame});
        add_whole_pass(schedule, plan, plan.max_rows, desc.capacity);
        for (size_t i = 0; i < kReplayPass; ++i) {
            sizes[i] = std::max(sizes[i], schedule.scratch_needed[i]);
        }
        plans.push_back({sizes.size(), std::move(values.offsets)});
        sizes.push_back(sizeof(Pass) + plan.max_rows * sizeof(int32_t));
        sizes.insert(sizes.end(), values.pieces.begin(), values.pieces.end());
    }
}

Program::Program(Queue& queue, const si_model_desc& desc, const Program* target)
    : queue_(queue),
      desc_(desc),
      footprint_(desc, queue.device().adapter().largest_buffer),
      weights_(queue, desc, target != nullptr ? &target->weights_ : nullptr),
      memory_(queue.device(), footprint_.sizes),
      frames_(desc.plan_count) {
    const uint64_t piece = footprint_.largest_piece;
    for (const auto& [pass_region, offsets] : footprint_.plans) {
        std::vector<Address>& addresses = value_places_.emplace_back();
        for (const uint64_t offset : offsets)
            addresses.push_back(memory_.places()[pass_region + 1 + offset / piece] +
                                offset % piece);
    }
    compile();
}

// Every choice of a kernel depends on the rows only by whether they are few or many.
void Program::compile() {
    std::vector<Kernel> kernels = {kBeginPass};
    for (uint32_t i = 0; i < desc_.plan_count; ++i) {
        Schedule all = schedule(i);
        for (const uint32_t rows : {1U, plan(i).max_rows}) {
            add_whole_pass(all, plan(i), rows, desc_.capacity);
        }
        if (sample_op(plan(i)) != nullptr) all.add_logprobs(1, 0, 0);
        if (i == 0) all.add_replay();
        for (const Step& step : all.steps) {
            if (!step.on_host) kernels.push_back(step.dispatch.kernel);
        }
    }
    queue_.device().pipelines().compile(std::move(kernels), desc_.cache_directory,
                                        loading_threads(desc_));
}

Places Program::places(uint32_t plan) const {
    const Address pass = memory_.places()[footprint_.plans[plan].pass_region];
    Places result{weights_.matrices(), value_places_[plan], &frames_[plan], &weights_, {}, pass,
                  pass + sizeof(Pass)};
    std::copy_n(memory_.places().begin(), result.scratch.size(), result.scratch.begin());
    return result;
}

Schedule Program::schedule(uint32_t plan) const {
    return {desc_, state(), queue_.tuning(), this->plan(plan), places(plan)};
}

void Program::describe(const Places& places, const si_frame& frame) {
    const Pass pass = pass_of(frame);
    const std::span tokens(frame.tokens, frame.tokens != nullptr ? frame.row_count : 0);
    const Buffer staged = queue_.stage(sizeof pass + tokens.size_bytes());
    std::memcpy(staged.mapped, &pass, sizeof pass);
    std::ranges::copy(std::as_bytes(tokens), staged.mapped + sizeof pass);
    const auto rows = static_cast<uint32_t>(tokens.size());
    queue_.launch({kBeginPass,
                   {std::max(divide_up(rows, kManyThreads), 1U)},
                   BeginPassArgs{staged.address, places.pass, places.tokens, frame.registers,
                                 frame.row_tokens, rows}});
}

void Program::run(const Step& step) {
    step.on_host ? step.on_host(queue_) : queue_.launch(step.dispatch);
}

Recording Program::record(const Schedule& schedule) {
    return queue_.record([&] {
        for (const Step& step : schedule.steps) queue_.launch(step.dispatch);
    });
}

void Program::run(uint32_t plan, uint32_t begin, uint32_t end, uint32_t rows, uint32_t length) {
    const auto scheduled = [&](uint32_t most_tokens) {
        Schedule result = schedule(plan);
        result.add_ops(begin, end, rows, most_tokens);
        return result;
    };
    if (is_wide(this->plan(plan)) && begin < this->plan(plan).head_begin) {
        for (const Step& step : scheduled(length).steps) run(step);
        return;
    }
    // A recording is cut into submissions by its work, which grows with the length.
    constexpr uint32_t kLeastBound = 8192;
    const uint32_t bound = std::min(std::bit_ceil(std::max(length, kLeastBound)), desc_.capacity);
    const std::array shape = {plan, begin, end, rows, bound};
    if (!recordings_.contains(shape)) recordings_.emplace(shape, record(scheduled(bound)));
    queue_.replay(recordings_.at(shape));
}

// It has a pass of its own, since a steered one may be waiting to be sampled.
void Program::replay(const si_run& kept) {
    Places own = places(0);
    own.pass = memory_.places()[kReplayPass];
    if (!replay_) {
        Schedule steps(desc_, state(), queue_.tuning(), plan(0), own);
        steps.add_replay();
        replay_ = record(steps);
    }
    describe(own, {.run_count = 1, .runs = &kept});
    queue_.replay(*replay_);
}

}  // namespace sparkinfer::vulkan
