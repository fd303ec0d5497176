#include "exec/pass_queue.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/plan_facts.h"
#include "exec/paged_sequence.h"
#include "exec/pass_rules.h"

namespace sparkinfer::exec {
namespace {

bool reads_sequence(const si_op& op) {
    return op.kind == SI_OP_EMBED || op.kind == SI_OP_POSITION || op.kind == SI_OP_ATTENTION ||
           op.kind == SI_OP_LATENT_ATTENTION || is_recurrence(op);
}

template <class Result>
void copy_results(const std::byte* from, Result* to, size_t first, size_t count) {
    if (to != nullptr)
        std::memcpy(to + first, from + first * sizeof(Result), count * sizeof(Result));
}

}  // namespace

PassQueue::SlotLayout PassQueue::lay_out_slot(const si_model_desc& desc) {
    const auto padded = [](uint64_t size, uint64_t unit) {
        return (size + unit - 1) / unit * unit;
    };
    uint64_t end = 0;
    const auto take = [&](uint64_t bytes) { return std::exchange(end, end + padded(bytes, 256)); };
    const uint64_t mask_bytes = padded(vocabulary_of(desc.plans[0]), SI_MASK_PADDING) / 8;
    const uint64_t rows = std::max<uint32_t>(desc.plans[0].max_rows, SI_RUN_ROWS);
    return {take(sizeof(int32_t) * widest_rows(desc)),
            take(sizeof(int32_t) * rows),
            take(sizeof(si_logprobs) * rows),
            take(mask_bytes * rows),
            mask_bytes,
            end};
}

PassQueue::PassQueue(const DeviceQueue& queue, const si_model_desc& desc, Peer peer,
                     const PassQueue* target)
    : queue_(queue),
      desc_(desc),
      vocabulary_size_(vocabulary_of(desc.plans[0])),
      segments_(queue, desc, std::move(peer)),
      layout_(lay_out_slot(desc)),
      registers_(target != nullptr ? target->registers_
                                   : queue.allocate(sizeof(int32_t) * SI_REGISTERS)),
      slots_{queue.allocate(layout_.bytes, true), queue.allocate(layout_.bytes, true)} {
    if (target == nullptr) queue.clear(registers_->address, sizeof(int32_t) * SI_REGISTERS);
}

const si_plan& PassQueue::plan(uint32_t index) const {
    if (index >= desc_.plan_count) fail(SI_INVALID_ARGUMENT, "the model has no plan ", index);
    return desc_.plans[index];
}

si_address PassQueue::slot_address(uint64_t offset) const {
    return slots_[next_slot_]->address + offset;
}

std::byte* PassQueue::slot_memory(uint32_t slot, uint64_t offset) const {
    return static_cast<std::byte*>(slots_[slot]->host) + offset;
}

void PassQueue::require_free_slot() const {
    if (awaiting_masks_) fail(SI_BUSY, "a steered pass is waiting for its masks");
    if (queued_.size() == slots_.size()) fail(SI_BUSY, "two passes are waiting to be collected");
}

void PassQueue::set_mask(uint32_t output, const uint32_t* mask) const {
    std::byte* target = slot_memory(next_slot_, layout_.masks + output * layout_.mask_bytes);
    const size_t bytes = (vocabulary_size_ + 31) / 32 * sizeof(uint32_t);
    mask != nullptr ? std::memcpy(target, mask, bytes) : std::memset(target, 0xff, bytes);
}

// Everything that can fail comes before the first sequence is staged.
PassQueue::Work PassQueue::stage(const Pass& pass) {
    const si_plan& ops = plan(pass.plan);
    const bool wide = is_wide(ops);
    if (wide && in_parts_) fail(SI_BUSY, "a wide pass is unfinished");
    if (!pass.options.detached) require_free_slot();
    last_.reset();
    const auto runs = checked_runs(pass, ops);
    const auto sequence_of = [](const Row& row) {
        return static_cast<PagedSequence*>(row.sequence);
    };
    const PassOptions& options = pass.options;
    Work work{pass.plan,
              options,
              {sample_op(ops) != nullptr ? pass.tokens : nullptr, options.row_tokens,
               options.logprobs, pass.rows.size(), pass.outputs.size()},
              pass.logits};
    for (const auto rows : runs) {
        PagedSequence& sequence = *sequence_of(rows[0]);
        if (!sequence.belongs_to(*this)) fail(SI_INVALID_ARGUMENT, "a row is of another model");
        if (rows[0].position != sequence.length()) {
            fail(SI_INVALID_ARGUMENT, "position ", rows[0].position,
                 " does not continue a sequence of ", sequence.length(), " tokens");
        }
        if (!sequence.has_sampled() && std::ranges::count(rows, SI_TOKEN_SAMPLED, &Row::token) != 0)
            fail(SI_INVALID_ARGUMENT, "no token has been sampled for the sequence");
        sequence.reserve(static_cast<uint32_t>(rows.size()), wide);
        work.sequences.push_back(&sequence);
    }
    work.tokens.resize(pass.rows.size());
    std::ranges::transform(pass.rows, work.tokens.begin(), &Row::token);
    work.runs.reserve(runs.size());
    work.draws.reserve(pass.outputs.size());
    work.steered.reserve(pass.outputs.size());

    auto output = pass.outputs.begin();
    for (const auto rows : runs) {
        PagedSequence& sequence = *sequence_of(rows[0]);
        const si_run run = work.runs.emplace_back(
            sequence.stage(static_cast<uint32_t>(rows.data() - pass.rows.data()),
                           static_cast<uint32_t>(rows.size()), wide));
        for (; output != pass.outputs.end() && output->row < run.first_row + run.rows; ++output) {
            work.steered.push_back(output->is_steered);
            work.draws.push_back({run.tokens, sequence.bias(), 0, output->row,
                                  pass.rows[output->row].position, output->sampler});
            sequence.note_sampling();
        }
    }
    return work;
}

void PassQueue::describe(Work& work, size_t first, size_t count, int32_t only_draw) const {
    const PassOptions& options = work.options;
    for (size_t i = first; i < first + count; ++i) {
        const bool has_mask = work.steered[i] || std::cmp_equal(i, only_draw);
        work.draws[i].mask = has_mask ? slot_address(layout_.masks + i * layout_.mask_bytes) : 0;
    }
    const si_address sampled = options.detached
                                   ? registers_->address + sizeof(int32_t) * options.first_register
                                   : slot_address(layout_.tokens);
    const bool is_first = work.frame.row_count == 0;
    const bool has_runs = work.runs.size() == 1 || !is_wide(plan(work.plan));
    work.frame = {
        .plan = work.plan,
        .first_row = 0,
        .row_count = static_cast<uint32_t>(work.results.rows),
        .run_count = has_runs ? static_cast<uint32_t>(work.runs.size()) : 0,
        .draw_count = static_cast<uint32_t>(count),
        .runs = work.runs.data(),
        .draws = work.draws.data() + first,
        .tokens = is_first && has_runs ? work.tokens.data() : nullptr,
        .registers = registers_->address,
        .outbox = segments_.outbox(),
        .inbox = segments_.inbox(),
        .sampled = sampled + sizeof(int32_t) * first,
        .row_tokens = options.row_tokens != nullptr ? slot_address(layout_.row_tokens) : 0,
        .logprobs = options.logprobs != nullptr ? slot_address(layout_.logprobs) : 0,
        .top_count = options.top_count,
        .only_draw = only_draw};
    // The sequences get their tokens even if no op reads them.
    for (size_t i = 0; is_first && !has_runs && i < work.runs.size(); ++i)
        describe_run(work, work.runs[i]);
    queue_.call(&si_backend::describe, &work.frame);
}

void PassQueue::describe_run(const Work& work, si_run run) const {
    si_frame frame = work.frame;
    frame.first_row = std::exchange(run.first_row, 0);
    frame.row_count = run.rows;
    frame.run_count = 1;
    frame.runs = &run;
    frame.tokens = work.tokens.data() + frame.first_row;
    queue_.call(&si_backend::describe, &frame);
}

void PassQueue::launch(const Work& work, uint32_t begin, uint32_t end, Timing timing) const {
    for (uint32_t i = begin; work.frame.run_count == 0 && i < end; ++i) {
        if (!reads_sequence(plan(work.plan).ops[i])) continue;
        segments_.launch(work.frame, std::exchange(begin, i + 1), i, timing);
        for (const si_run& run : work.runs) {
            describe_run(work, run);
            queue_.call(&si_backend::launch, work.plan, i, i + 1, timing.callback, timing.user);
        }
        queue_.call(&si_backend::describe, &work.frame);
    }
    segments_.launch(work.frame, begin, end, timing);
}

// The head may take only some of the draws at a time. What is left of the trunk goes with the first
// ones.
void PassQueue::launch_rest(Work work, Timing timing) {
    const si_plan& ops = plan(work.plan);
    const si_op* sample = sample_op(ops);
    const bool is_waiting = std::ranges::count(work.steered, true) != 0;
    size_t done = 0;
    do {
        const size_t count = std::min<size_t>(head_rows(ops), work.draws.size() - done);
        describe(work, done, count);
        launch(work, std::exchange(work.next_op, ops.head_begin),
               count == 0 ? ops.head_begin : ops.op_count - (is_waiting ? 1 : 0), timing);
        if (sample != nullptr && work.logits != nullptr && count != 0) {
            const size_t width = ops.values[sample->sample.logits].width;
            queue_.read_vectors(work.logits + done * width,
                                queue_.locate(work.plan, sample->sample.logits), count, width);
        }
        done += count;
    } while (done < work.draws.size());
    for (PagedSequence* sequence : work.sequences) sequence->note_launched();

    if (is_waiting || work.options.detached) {
        queue_.call(&si_backend::signal, nullptr);
        if (is_waiting) awaiting_masks_ = std::move(work);
        return;
    }
    enqueue(work.results);
    if (!is_wide(ops)) last_ = std::move(work);
}

void PassQueue::enqueue(const Results& results) {
    queued_.push_back({results, next_slot_, queue_.signal()});
    next_slot_ = 1 - next_slot_;
}

void PassQueue::run(const Pass& pass) {
    Work work = stage(pass);
    if (!pass.options.in_parts) return launch_rest(std::move(work));
    describe(work, 0, 0);
    in_parts_ = std::move(work);
}

// The host stays at most two batches of parts ahead, so that it can soon turn to other work.
void PassQueue::keep_close_to_device() {
    constexpr uint32_t kBatchParts = 8;
    if (!queue_.traits().asynchronous || ++parts_since_ticket_ < kBatchParts) return;
    parts_since_ticket_ = 0;
    if (const auto earlier = std::exchange(parts_ticket_, queue_.signal())) queue_.wait(*earlier);
}

bool PassQueue::advance(bool drain) {
    if (!in_parts_) fail(SI_INVALID_ARGUMENT, "no pass is running in parts");
    require_free_slot();
    // A failure drops the pass.
    Work work = *std::exchange(in_parts_, std::nullopt);
    const si_plan& ops = plan(work.plan);
    if (work.next_op == ops.head_begin) {
        launch_rest(std::move(work));
        if (drain) queue_.finish();
        return true;
    }
    const uint32_t begin = std::exchange(work.next_op, end_of_part(ops, work.next_op));
    launch(work, begin, work.next_op);
    drain ? queue_.finish() : keep_close_to_device();
    in_parts_ = std::move(work);
    return false;
}

void PassQueue::steer(std::span<const uint32_t* const> masks) {
    if (!awaiting_masks_) fail(SI_INVALID_ARGUMENT, "no pass is waiting for masks");
    const Work work = *std::exchange(awaiting_masks_, std::nullopt);
    for (uint32_t i = 0; i < work.draws.size(); ++i) {
        if (work.steered[i]) set_mask(i, masks[i]);
    }
    const uint32_t end = plan(work.plan).op_count;
    launch(work, end - 1, end);
    enqueue(work.results);
}

void PassQueue::wait() {
    if (queued_.empty()) fail(SI_INVALID_ARGUMENT, "no pass is waiting to be collected");
    const auto [results, slot, ticket] = queued_.front();
    queued_.pop_front();
    queue_.wait(ticket);
    copy_results(slot_memory(slot, layout_.tokens), results.tokens, 0, results.outputs);
    copy_results(slot_memory(slot, layout_.row_tokens), results.row_tokens, 0, results.rows);
    copy_results(slot_memory(slot, layout_.logprobs), results.logprobs, 0, results.outputs);
}

void PassQueue::resample(uint32_t output, const uint32_t* mask) {
    if (!last_ || !queued_.empty() || last_->results.tokens == nullptr ||
        output >= last_->draws.size()) {
        fail(SI_INVALID_ARGUMENT, "there is no output ", output, " to sample again");
    }
    set_mask(output, mask);
    describe(*last_, 0, last_->draws.size(), static_cast<int32_t>(output));
    const uint32_t end = plan(last_->plan).op_count;
    launch(*last_, end - 1, end);
    queue_.finish();
    copy_results(slot_memory(next_slot_, layout_.tokens), last_->results.tokens, output, 1);
    copy_results(slot_memory(next_slot_, layout_.logprobs), last_->results.logprobs, output, 1);
}

void PassQueue::profile(const Pass& pass, si_stage_callback callback, void* user) {
    if (!queued_.empty()) fail(SI_BUSY, "a pass is waiting to be collected");
    launch_rest(stage(pass), {callback, user});
    wait();
}

void PassQueue::forget(const PagedSequence& sequence) noexcept {
    for (std::optional<Work>* work : {&last_, &in_parts_}) {
        if (*work && std::ranges::count((*work)->sequences, &sequence) != 0) work->reset();
    }
}

void PassQueue::replay(const si_run& run) const {
    const auto narrow = std::find_if_not(desc_.plans, desc_.plans + desc_.plan_count,
                                         [](const si_plan& each) { return is_wide(each); });
    queue_.call(&si_backend::replay, static_cast<uint32_t>(narrow - desc_.plans), &run);
}

}  // namespace sparkinfer::exec
