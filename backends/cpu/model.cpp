#include "cpu/model.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "blocks/blocks.h"
#include "common/plan_facts.h"
#include "platform/cpu_features.h"
#include "platform/pages.h"

namespace sparkinfer::cpu {
namespace {

si_stage stage_of(const Step& step, uint32_t rows, uint32_t length, double seconds) {
    return {step.name, step.kernel.c_str(), step.reason.c_str(), step.bytes_read(rows, length),
            seconds};
}

void list_rows(std::span<const si_run> runs, std::vector<Row>& rows) {
    rows.clear();
    for (const si_run& run : runs) {
        for (uint32_t i = 0; i < run.rows; ++i) rows.push_back({&run, run.position + i});
    }
}

// A pass may be queued before its caller has seen that an earlier one failed to give a token.
int32_t resolve_token(int32_t token, const si_frame& frame, const si_run& run) {
    if (token <= SI_TOKEN_IN_REGISTER(0))
        return std::max(pointer_to<int32_t>(frame.registers)[SI_TOKEN_IN_REGISTER(token)], 0);
    return token == SI_TOKEN_SAMPLED ? std::max(last_sampled(run.tokens), 0) : token;
}

}  // namespace

std::vector<si_device> Model::list_devices() {
    const HostMemory memory = host_memory();
    si_device device{};
    device.total_bytes = memory.total_bytes;
    device.free_bytes = memory.available_bytes;
    device.kind = SI_DEVICE_INTEGRATED;
    copy_text(device.name, cpu_name());
    return {device};
}

si_memory Model::measure(const si_model_desc& desc) {
    return Program(desc, Purpose::kMeasure).memory();
}

Model::Model(const si_model_desc& desc, const Model* target)
    : program_(desc, Purpose::kRun),
      target_(target),
      weights_(desc.weight_count),
      interleaved_weights_(reserve_huge_pages(program_.interleaved_bytes)),
      values_(program_.value_bytes),
      shared_scratch_(program_.shared_bytes),
      worker_scratch_(program_.worker_bytes * program_.workers),
      frames_(desc.plan_count),
      pool_(target != nullptr ? target->pool_ : std::make_shared<ThreadPool>(program_.workers)) {}

void Model::load_weight(uint32_t index, const void* data, uint32_t lasting) {
    const si_weight& weight = program_.desc.weights[index];
    const auto* bytes = static_cast<const std::byte*>(data);
    if (program_.interleaved[index]) {
        weights_[index] = interleave(weight, bytes);
        return;
    }
    if (lasting == 0 || !program_.reads_in_place(index)) {
        std::byte* own = copied_weights_.emplace_back(weight_bytes(weight)).data();
        std::copy_n(bytes, weight_bytes(weight), own);
        bytes = own;
    }
    weights_[index] = {bytes};
}

StoredWeight Model::interleave(const si_weight& weight, const std::byte* rows) {
    const uint32_t strip_rows = program_.kernels.strip_rows;
    const size_t strip_bytes = strip_rows * row_bytes(weight.type, weight.columns);
    std::byte* strips = interleaved_weights_.get() + interleaved_used_;
    interleaved_used_ += weight_bytes(weight);
    pool_->run(weight.rows / strip_rows, [&](uint32_t strip, uint32_t) {
        interleave_strip(weight, strip_rows, rows + strip * strip_bytes,
                         strips + strip * strip_bytes);
    });
    return {strips, strip_rows};
}

// The target's weights may be loaded after its companion is made.
void Model::borrow_weights() {
    const si_model_desc& desc = program_.desc;
    for (uint32_t i = 0; desc.companion.lenders != nullptr && i < weights_.size(); ++i) {
        if (weights_[i].data != nullptr) continue;
        const StoredWeight lent = target_->weights_[desc.companion.lenders[i]];
        if (lent.strip_rows != 0 && find_uses(desc)[i] == WeightUse::kNeedsRows) {
            fail(SI_UNSUPPORTED, desc.weights[i].name,
                 " is interleaved in the target, and so cannot take float inputs");
        }
        weights_[i] = lent;
    }
}

const char* Model::path_declined(uint64_t path) const {
    return program_.path_declined(path);
}

const char* Model::kernel_notice() const {
    return program_.choice.notice.empty() ? nullptr : program_.choice.notice.c_str();
}

void Model::list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback, void* user) {
    for (const auto& step : program_.plans[plan].steps) {
        const si_stage stage = stage_of(*step, rows, rows, 0);
        callback(user, &stage);
    }
}

void Model::locate_value(uint32_t plan, uint32_t value, si_vectors* vectors) {
    const CompiledPlan& compiled = program_.plans[plan];
    const Value view =
        compiled.values.view(static_cast<int32_t>(value), values_.data() + compiled.value_offset);
    *vectors = {address_of(view.data), view.stride};
}

void Model::free_bytes(uint64_t* bytes) {
    *bytes = host_memory().available_bytes;
}

OwnedBlock Model::allocate(uint64_t bytes, bool on_host) {
    // Attention jumps from page to page, which is cheaper within huge ones.
    constexpr uint64_t kLeastHugeBytes = 8 << 20;
    constexpr std::align_val_t kBlockAlignment{256};
    const std::shared_ptr<void> owner =
        bytes >= kLeastHugeBytes
            ? reserve_huge_pages(bytes)
            : std::shared_ptr<void>(::operator new(bytes, kBlockAlignment),
                                    [](void* data) { ::operator delete(data, kBlockAlignment); });
    return {address_of(owner.get()), on_host ? owner.get() : nullptr, owner};
}

void Model::copy(si_address to, si_address from, uint64_t bytes) {
    from != 0 ? std::memmove(pointer_to<void>(to), pointer_to<void>(from), bytes)
              : std::memset(pointer_to<void>(to), 0, bytes);
}

void Model::upload(si_address to, const void* from, uint64_t bytes) {
    std::memcpy(pointer_to<void>(to), from, bytes);
}

void Model::download(void* to, si_address from, uint64_t bytes) {
    std::memcpy(to, pointer_to<void>(from), bytes);
}

void Model::describe(const si_frame* given) {
    borrow_weights();
    auto& [frame, runs, draws, rows] = frames_[given->plan];
    frame = *given;
    runs.assign(frame.runs, frame.runs + frame.run_count);
    draws.assign(frame.draws, frame.draws + frame.draw_count);
    list_rows(runs, rows);
    for (size_t i = 0; frame.tokens != nullptr && i < rows.size(); ++i) {
        rows[i].token() = resolve_token(frame.tokens[i], frame, *rows[i].run);
        if (frame.row_tokens != 0) pointer_to<int32_t>(frame.row_tokens)[i] = rows[i].token();
    }
}

Pass Model::make_pass(const CompiledPlan& plan, const Frame& frame) {
    return {.kernels = program_.kernels,
            .pool = *pool_,
            .weights = weights_,
            .values = plan.values,
            .value_block = values_.data() + plan.value_offset,
            .shared_scratch = shared_scratch_.data(),
            .worker_scratch = worker_scratch_.data(),
            .worker_bytes = program_.worker_bytes,
            .frame = frame.frame,
            .rows = frame.rows,
            .runs = frame.runs,
            .draws = frame.draws,
            .row_count = frame.frame.row_count};
}

void Model::launch(uint32_t plan, uint32_t begin, uint32_t end, si_stage_callback callback,
                   void* user) {
    using Clock = std::chrono::steady_clock;
    const CompiledPlan& compiled = program_.plans[plan];
    Pass pass = make_pass(compiled, frames_[plan]);
    uint32_t length = 0;
    for (const si_run& run : pass.runs) length += run.position + run.rows;
    for (uint32_t i = begin; i < end; ++i) {
        if (i >= compiled.plan->head_begin) pass.row_count = pass.frame.draw_count;
        const Clock::time_point start = callback != nullptr ? Clock::now() : Clock::time_point{};
        compiled.steps[i]->run(pass);
        if (callback == nullptr) continue;
        const std::chrono::duration<double> time = Clock::now() - start;
        const si_stage stage =
            stage_of(*compiled.steps[i], pass.frame.row_count, length, time.count());
        callback(user, &stage);
    }
}

void Model::replay(uint32_t plan, const si_run* run) {
    Frame kept{.frame = {.row_count = run->rows}, .runs = {*run}};
    list_rows(kept.runs, kept.rows);
    const Pass pass = make_pass(program_.plans[plan], kept);
    for (const auto& step : program_.plans[plan].steps) step->replay(pass);
}

}  // namespace sparkinfer::cpu
