#include "vulkan/model.h"

#include <algorithm>

#include "common/plan_facts.h"

namespace sparkinfer::vulkan {
namespace {

void report(const Step& step, uint32_t length, double seconds, si_stage_callback callback,
            void* user) {
    const uint64_t cached = step.cache != nullptr ? step.cache->token_bytes(SI_STATE_BY_TOKEN) *
                                                        step.cache->seen_tokens(length)
                                                  : 0;
    const si_stage stage{step.op->name, step.on_host ? "host" : step.dispatch.kernel.shader.data(),
                         step.reason, step.bytes + cached, seconds};
    callback(user, &stage);
}

}  // namespace

std::vector<si_device> Model::list_devices() {
    const Instance instance;
    std::vector<si_device> devices;
    for (VkPhysicalDevice device : instance.physical_devices()) {
        devices.push_back(Adapter(instance, device).description);
    }
    return devices;
}

si_memory Model::measure(const si_model_desc& desc) {
    const Footprint footprint(desc, UINT64_MAX);
    const WeightLayout weights(desc, UINT64_MAX);
    return {Arena::bytes(weights.sizes),
            Arena::bytes(footprint.sizes) + Arena::bytes(weights.room_sizes),
            2 * Queue::kMostStagedBytes};
}

Model::Model(const si_model_desc& desc, const Model* target)
    : desc_(desc),
      queue_(target != nullptr ? target->queue_
                               : std::make_shared<Queue>(desc.device, desc.kernels)),
      program_(*queue_, desc_, target != nullptr ? &target->program_ : nullptr) {}

const char* Model::path_declined(uint64_t path) const {
    if (path != SI_PATH_MOE_DEVICE_TILEMAP) return "the Vulkan backend has no kernels for it";
    return has_wide_routes(desc_) ? nullptr : "the model's prefill has no routed experts";
}

const char* Model::kernel_notice() const {
    const bool lacks_matrices =
        desc_.kernels == SI_KERNELS_BEST && queue_->tuning().matrices.m == 0;
    return lacks_matrices
               ? "the device has no cooperative matrices that fit, so prompts take plain kernels"
               : nullptr;
}

void Model::list_stages(uint32_t plan, uint32_t rows, si_stage_callback callback, void* user) {
    const si_plan& ops = program_.plan(plan);
    Schedule schedule = program_.schedule(plan);
    schedule.add_ops(0, ops.head_begin, rows, rows);
    schedule.add_ops(ops.head_begin, ops.op_count, is_wide(ops) ? 1 : rows, rows);
    for (const Step& step : schedule.steps) report(step, 0, 0, callback, user);
}

void Model::locate_value(uint32_t plan, uint32_t value, si_vectors* vectors) {
    *vectors = {program_.value_place(plan, value),
                vector_bytes(SI_VALUE_F32, program_.plan(plan).values[value].width)};
}

OwnedBlock Model::allocate(uint64_t bytes, bool on_host) {
    const auto buffer = std::make_shared<Buffer>(
        queue_->device().allocate(bytes, on_host ? Memory::kHost : Memory::kDevice));
    return {buffer->address, on_host ? buffer->mapped : nullptr, buffer};
}

// A timestamp would part dispatches that run side by side, so they share a time by their work.
void Model::run_timed(const Schedule& schedule, uint32_t length, si_stage_callback callback,
                      void* user) {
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
}

void Model::launch(uint32_t plan, uint32_t begin, uint32_t end, si_stage_callback callback,
                   void* user) {
    const si_plan& ops = program_.plan(plan);
    const LatestFrame& frame = program_.frame(plan);
    const auto run = [&](uint32_t first, uint32_t last, uint32_t rows, uint32_t length) {
        if (first == last) return;
        if (callback == nullptr) return program_.run(plan, first, last, rows, length);
        Schedule schedule = program_.schedule(plan);
        schedule.add_ops(first, last, rows, length);
        run_timed(schedule, length, callback, user);
    };
    const uint32_t head = std::clamp(ops.head_begin, begin, end);
    run(begin, head, frame.row_count, frame.length);
    run(head, end, frame.draw_count, 0);
    if (end != ops.op_count || frame.logprobs == 0) return;
    Schedule ranking = program_.schedule(plan);
    ranking.add_logprobs(frame.draw_count, frame.top_count, frame.logprobs);
    program_.run(ranking.steps.front());
}

void Model::signal(uint64_t* ticket) {
    const uint64_t submitted = queue_->submit();
    if (ticket != nullptr) *ticket = submitted;
}

}  // namespace sparkinfer::vulkan
