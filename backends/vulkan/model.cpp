#include "vulkan/model.h"

#include <algorithm>
#include <utility>

#include "common/host_traffic.h"
#include "common/plan_facts.h"
#include "common/sampling.h"

namespace sparkinfer::vulkan {
namespace {

Output output_of(const si_row& row, const si_output& output) {
    const si_sampler& sampler = output.sampler;
    return {.tokens = row.sequence->tokens(),
            .bias = row.sequence->bias(),
            .seed = sampler.seed,
            .row = output.row,
            .position = row.position,
            .temperature = sampler.temperature,
            .top_p = sampler.top_p,
            .min_p = sampler.min_p,
            .repetition_penalty = sampler.repetition_penalty,
            .presence_penalty = sampler.presence_penalty,
            .frequency_penalty = sampler.frequency_penalty,
            .top_k = sampler.top_k,
            .recent_tokens = sampling::recent_tokens(sampler, row.position),
            .reply_tokens = sampling::reply_tokens(sampler, row.position)};
}

void report(const Step& step, uint32_t length, double seconds, si_stage_callback callback,
            void* user) {
    const uint32_t keys = step.cache.window != 0 ? std::min(length, step.cache.window) : length;
    const si_stage stage{step.op->name, step.on_host ? "host" : step.dispatch.kernel.shader.data(),
                         step.reason, step.bytes + uint64_t{keys} * step.cache.entry_bytes,
                         seconds};
    callback(user, &stage);
}

// A part is one op, or all from where an exchange can start to its end, which then overlap.
uint32_t end_of_part(const si_plan& plan, uint32_t begin) {
    for (uint32_t i = begin; i < plan.head_begin; ++i) {
        if (plan.ops[i].kind != SI_OP_EXCHANGE) continue;
        return (earliest_send(plan, begin, i) == begin ? i : begin) + 1;
    }
    return begin + 1;
}

template <class Result>
void collect(const Buffer& from, uint32_t count, Result* to) {
    if (to != nullptr) std::memcpy(to, from.mapped, count * sizeof(Result));
}

}  // namespace

Model::Model(const si_model_desc& desc)
    : desc_(desc),
      queue_(desc.companion.target != nullptr ? desc.companion.target->queue_
                                              : std::make_shared<Queue>(desc.device, desc.kernels)),
      program_(*queue_, desc_,
               desc.companion.target != nullptr ? &desc.companion.target->program_ : nullptr) {
    const uint32_t most_rows = widest_rows(desc);
    const auto allocate = [&](uint64_t bytes) {
        return queue_->device().allocate(std::max<uint64_t>(bytes, 4), Memory::kHost);
    };
    for (Results& results : results_) {
        results = {allocate(most_rows * sizeof(int32_t)), allocate(kNarrowRows * sizeof(int32_t)),
                   allocate(mask_offset(kNarrowRows)), allocate(kNarrowRows * sizeof(si_logprobs))};
    }
}

void Model::list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback,
                        void* user) const {
    const si_plan& ops = program_.plan(plan);
    if (rows == 0 || rows > ops.max_rows) {
        fail(SI_INVALID_ARGUMENT, "the plan does not take ", rows, " rows");
    }
    Schedule schedule = program_.schedule(plan);
    schedule.add_ops(0, ops.head_begin, rows, rows);
    schedule.add_ops(ops.head_begin, ops.op_count, is_wide(ops) ? 1 : rows, rows);
    for (const Step& step : schedule.steps) report(step, 0, 0, callback, user);
}

const Model::Results& Model::free_results() const {
    if (awaiting_masks_) fail(SI_BUSY, "a steered pass is waiting for its masks");
    if (queued_.size() == results_.size()) fail(SI_BUSY, "two passes are waiting to be collected");
    return results_[closed_passes_ % results_.size()];
}

// A mask is padded to whole groups of tokens, which the kernel reads.
uint64_t Model::mask_offset(uint32_t output) const {
    return uint64_t{output} * round_up(vocabulary_of(desc_.plans[0]), kTokenGroup) / 8;
}

void Model::set_mask(uint32_t output, const uint32_t* mask) const {
    std::byte* target = free_results().masks.mapped + mask_offset(output);
    const size_t bytes = divide_up(vocabulary_of(desc_.plans[0]), 32) * sizeof(uint32_t);
    mask != nullptr ? std::memcpy(target, mask, bytes) : std::memset(target, 0xff, bytes);
}

Model::Work Model::stage(const si_pass& request) {
    const si_plan& plan = program_.plan(request.plan);
    program_.weights().require_loaded();
    if (is_wide(plan) && in_parts_) fail(SI_BUSY, "a wide pass is unfinished");
    if (request.options.detached == 0) static_cast<void>(free_results());
    last_.reset();
    Work work{request};
    const auto runs = checked_runs(request, plan);
    for (const auto rows : runs) {
        rows[0].sequence->require_room(rows[0].position, static_cast<uint32_t>(rows.size()));
    }
    for (const auto rows : runs) {
        const auto first = static_cast<uint32_t>(rows.data() - request.rows);
        const auto count = static_cast<uint32_t>(rows.size());
        std::fill(work.pass.runs + first, std::end(work.pass.runs),
                  rows[0].sequence->next_rows(first, count));
        rows[0].sequence->stage(count, is_wide(plan));
        work.length = std::max(work.length, rows.back().position + 1);
        for (const si_row& row : rows) work.tokens.push_back(row.token);
    }
    for (const si_output& output : std::span(request.outputs, request.output_count)) {
        work.outputs.push_back(output_of(request.rows[output.row], output));
    }
    return work;
}

// The head takes 16 outputs at a time. The rest of the trunk goes with the first of them.
void Model::queue_rest(Work work, const RunOps& run_ops) {
    si_pass& request = work.request;
    const si_pass_options& options = request.options;
    const si_plan& plan = program_.plan(request.plan);
    const si_op* sampling = sample_op(plan);
    if (sampling == nullptr) request.tokens = nullptr;
    const Results& results = results_[closed_passes_ % results_.size()];
    const Address tokens = options.detached != 0
                               ? queue_->registers() + options.first_register * sizeof(int32_t)
                               : results.tokens.address;
    uint32_t done = 0;
    do {
        const uint32_t outputs = std::min(kNarrowRows, request.output_count - done);
        for (uint32_t i = 0; i < kNarrowRows; ++i) {
            Output& output = work.pass.outputs[i];
            output = i < outputs ? work.outputs[done + i] : Output{};
            if (is_steered(request, i)) output.mask = results.masks.address + mask_offset(i);
        }
        work.pass.sampled = tokens + done * sizeof(int32_t);
        program_.describe(request.plan, work.pass, std::exchange(work.tokens, {}),
                          options.row_tokens != nullptr ? results.row_tokens.address : 0);
        if (work.next_op < plan.head_begin) {
            run_ops(std::exchange(work.next_op, plan.head_begin), plan.head_begin,
                    request.row_count);
        }
        if (outputs == 0) break;
        run_ops(plan.head_begin, plan.op_count - (options.steered != 0 ? 1 : 0), outputs);
        if (sampling != nullptr && request.logits != nullptr) {
            const Vectors logits = program_.schedule(request.plan).value(sampling->sample.logits);
            queue_->download(request.logits + size_t{done} * logits.width, logits.at,
                             uint64_t{outputs} * logits.row_stride);
        }
        done += outputs;
    } while (done < request.output_count);

    if (options.steered != 0 || options.detached != 0) {
        queue_->submit();
        if (options.steered != 0) awaiting_masks_ = request;
        return;
    }
    close(request);
    if (!is_wide(plan)) last_ = std::move(work);
}

void Model::queue_rest(Work work) {
    const uint32_t plan = work.request.plan, length = work.length;
    queue_rest(std::move(work), [&](uint32_t begin, uint32_t end, uint32_t rows) {
        program_.run(plan, begin, end, rows, length);
    });
}

void Model::close(const si_pass& request) {
    const Results& results = free_results();
    if (request.options.logprobs != nullptr) {
        Schedule ranking = program_.schedule(request.plan);
        ranking.add_logprobs(request.output_count, request.options.top_count,
                             results.logprobs.address);
        program_.run(ranking.steps.front());
    }
    queued_.push_back({request, &results, queue_->submit()});
    ++closed_passes_;
}

void Model::run(const si_pass& request) {
    Work work = stage(request);
    if (request.options.in_parts == 0) return queue_rest(std::move(work));
    program_.describe(request.plan, work.pass, std::exchange(work.tokens, {}));
    in_parts_ = std::move(work);
}

// The host stays about two submissions ahead, so that it can soon turn to other work.
bool Model::advance(bool drain) {
    if (!in_parts_) fail(SI_INVALID_ARGUMENT, "no pass is running in parts");
    static_cast<void>(free_results());
    // A failure drops the pass.
    Work work = *std::exchange(in_parts_, std::nullopt);
    const si_plan& plan = program_.plan(work.request.plan);
    const bool is_last = work.next_op == plan.head_begin;
    if (is_last) {
        queue_rest(std::move(work));
    } else {
        const uint32_t begin = std::exchange(work.next_op, end_of_part(plan, work.next_op));
        program_.run(work.request.plan, begin, work.next_op, work.request.row_count, work.length);
        queue_->catch_up();
        in_parts_ = std::move(work);
    }
    if (drain) queue_->finish();
    return is_last;
}

void Model::sample(const si_pass& request) {
    const uint32_t end = program_.plan(request.plan).op_count;
    program_.run(request.plan, end - 1, end, request.output_count, 0);
    close(request);
}

void Model::steer(const uint32_t* const* masks) {
    if (!awaiting_masks_) fail(SI_INVALID_ARGUMENT, "no pass is waiting for masks");
    const si_pass request = *std::exchange(awaiting_masks_, std::nullopt);
    for (uint32_t i = 0; i < request.output_count; ++i) {
        if (is_steered(request, i)) set_mask(i, masks[i]);
    }
    sample(request);
}

void Model::wait() {
    if (queued_.empty()) fail(SI_INVALID_ARGUMENT, "no pass is waiting to be collected");
    const auto [request, results, ticket] = queued_.front();
    queued_.pop_front();
    queue_->wait(ticket);
    collect(results->tokens, request.output_count, request.tokens);
    collect(results->row_tokens, request.row_count, request.options.row_tokens);
    collect(results->logprobs, request.output_count, request.options.logprobs);
}

// Every output is sampled, and only the one result is passed on.
void Model::resample(uint32_t output, const uint32_t* mask) {
    if (!last_ || !queued_.empty() || last_->request.tokens == nullptr ||
        output >= last_->request.output_count) {
        fail(SI_INVALID_ARGUMENT, "there is no output ", output, " to sample again");
    }
    const si_pass& request = last_->request;
    const Results& results = free_results();
    Pass pass = last_->pass;
    pass.sampled = results.tokens.address;
    pass.outputs[output].mask = results.masks.address + mask_offset(output);
    set_mask(output, mask);
    program_.describe(request.plan, pass);
    sample(request);
    queued_.pop_back();
    queue_->finish();
    request.tokens[output] = reinterpret_cast<const int32_t*>(results.tokens.mapped)[output];
    if (si_logprobs* logprobs = request.options.logprobs) {
        logprobs[output] = reinterpret_cast<const si_logprobs*>(results.logprobs.mapped)[output];
    }
}

void Model::commit(Sequence& sequence, uint32_t rows) {
    if (rows != 0 && in_parts_ && in_parts_->pass.runs[0].tokens == sequence.tokens()) {
        fail(SI_INVALID_ARGUMENT, "an unfinished pass cannot be kept");
    }
    if (sequence.overshoots(rows)) program_.replay(sequence.next_rows(0, rows));
    forget(sequence);
    sequence.commit(rows);
}

void Model::forget(const Sequence& sequence) {
    for (std::optional<Work>* work : {&last_, &in_parts_}) {
        if (*work && std::ranges::count((*work)->pass.runs, sequence.tokens(), &Run::tokens) != 0) {
            work->reset();
        }
    }
}

// A timestamp would part dispatches that run side by side, so they share a time by their work.
void Model::profile(const si_pass& request, si_stage_callback callback, void* user) {
    if (!queued_.empty()) fail(SI_BUSY, "a pass is waiting to be collected");
    Work work = stage(request);
    const uint32_t length = work.length;
    queue_rest(std::move(work), [&](uint32_t begin, uint32_t end, uint32_t rows) {
        Schedule schedule = program_.schedule(request.plan);
        schedule.add_ops(begin, end, rows, length);
        std::vector<std::span<const Step>> groups;
        for (const Step& step : schedule.steps) {
            if (groups.empty() || !step.dispatch.is_independent) groups.emplace_back(&step, 0);
            groups.back() = {groups.back().data(), groups.back().size() + 1};
        }
        const std::vector<double> seconds =
            queue_->time(static_cast<uint32_t>(groups.size()), [&](uint32_t i) {
                for (const Step& step : groups[i]) program_.run(step);
            });
        const auto weight = [](const Step& step) {
            return static_cast<double>(step.dispatch.work + 1);
        };
        for (size_t i = 0; i < groups.size(); ++i) {
            double total = 0;
            for (const Step& step : groups[i]) total += weight(step);
            for (const Step& step : groups[i]) {
                report(step, length, seconds[i] * weight(step) / total, callback, user);
            }
        }
    });
    wait();
}

Vectors Model::exposed(uint32_t plan, uint32_t value, uint32_t rows) const {
    const si_plan& ops = program_.plan(plan);
    if (value >= ops.value_count || ops.values[value].exposed == 0 || rows > ops.max_rows) {
        fail(SI_INVALID_ARGUMENT, "value ", value, " is not exposed with ", rows, " rows");
    }
    return program_.schedule(plan).value(static_cast<int32_t>(value));
}

}  // namespace sparkinfer::vulkan
