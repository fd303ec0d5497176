// The backend table of a GPU module.
#include <algorithm>

#include "common/guard.h"
#include "gpu/model.h"

namespace sparkinfer::gpu {
namespace {

constexpr uint32_t kMostWideRows = 4096;

si_memory measure(const si_model_desc& desc) {
    require_kernels(desc);
    const MemoryPlan plan = plan_memory(desc);
    uint64_t pinned = plan.streamed_bytes != 0 ? 2 * plan.workspace.upload.bytes : 0;
    for (const MailboxPlan& mailbox : plan.mailboxes) {
        pinned += mailbox.input_bytes + mailbox.output_bytes;
    }
    return {plan.weight_bytes,
            plan.scratch_bytes + plan.streamed_bytes + SI_REGISTERS * sizeof(int32_t),
            plan.sequence.bytes, state_bytes(plan.sequence, SI_STATE_RECURRENT, 0), pinned};
}

// Drops an object once the device is done with it. A failed device is done.
template <class Object>
void destroy(Object* object, Driver& driver) {
    si_error ignored{};
    guarded(&ignored, [&] { driver.finish(); });
    delete object;
}

constexpr si_backend kBackend = {
    .version = SI_BACKEND_VERSION,
    .traits = {.max_rows = kMostWideRows, .wide_f16 = 1, .asynchronous = 1, .host_memory = 0},
    .list_devices =
        [](si_device* devices, uint32_t capacity, uint32_t* count, si_error* error) {
            return guarded(error, [&] {
                const std::vector<si_device> found = find_devices();
                *count = static_cast<uint32_t>(found.size());
                std::copy_n(found.begin(), std::min(capacity, *count), devices);
            });
        },
    .measure = [](const si_model_desc* desc, si_memory* memory,
                  si_error* error) { return guarded(error, [&] { *memory = measure(*desc); }); },
    .create_model =
        [](const si_model_desc* desc, si_model** model, si_error* error) {
            return guarded(error, [&] {
                require_kernels(*desc);
                *model = new si_model(*desc);
            });
        },
    .destroy_model =
        [](si_model* model) {
            if (model != nullptr) destroy(model, model->driver());
        },
    .load_weight =
        [](si_model* model, uint32_t weight, const void* data, uint32_t, si_error* error) {
            return guarded(error, [&] { model->load_weight(weight, data); });
        },
    .path_declined = [](const si_model* model,
                        uint64_t path) { return model->declines.reason(path); },
    .list_stages =
        [](si_model* model, uint32_t plan, uint32_t rows, si_stage_callback callback, void* user,
           si_error* error) {
            return guarded(error, [&] { model->list_stages(plan, rows, callback, user); });
        },
    .create_sequence =
        [](si_model* model, si_sequence** sequence, si_error* error) {
            return guarded(error, [&] { *sequence = new si_sequence(*model); });
        },
    .destroy_sequence =
        [](si_sequence* sequence) {
            if (sequence == nullptr) return;
            sequence->model.drop_parts_of(*sequence);
            destroy(sequence, sequence->model.driver());
        },
    .set_bias = [](si_sequence* sequence, const float* bias,
                   si_error* error) { return guarded(error, [&] { sequence->set_bias(bias); }); },
    .run = [](si_model* model, const si_pass* pass,
              si_error* error) { return guarded(error, [&] { model->run(*pass); }); },
    .advance =
        [](si_model* model, uint32_t drain, uint32_t* finished, si_error* error) {
            return guarded(error, [&] { *finished = model->advance(drain != 0) ? 1 : 0; });
        },
    .steer = [](si_model* model, const uint32_t* const* masks,
                si_error* error) { return guarded(error, [&] { model->steer(masks); }); },
    .wait = [](si_model* model, si_error* error) { return guarded(error, [&] { model->wait(); }); },
    .resample =
        [](si_model* model, uint32_t output, const uint32_t* mask, si_error* error) {
            return guarded(error, [&] { model->resample(output, mask); });
        },
    .commit =
        [](si_sequence* sequence, uint32_t rows, si_error* error) {
            return guarded(error, [&] { sequence->model.commit(*sequence, rows); });
        },
    .profile =
        [](si_model* model, const si_pass* pass, si_stage_callback callback, void* user,
           si_error* error) {
            return guarded(error, [&] { model->profile(*pass, callback, user); });
        },
    .rewind = [](si_sequence* sequence, uint32_t length,
                 si_error* error) { return guarded(error, [&] { sequence->rewind(length); }); },
    .state_bytes =
        [](const si_model* model, uint32_t parts, uint32_t length) {
            return state_bytes(model->sequence_plan(), parts, length);
        },
    .export_state =
        [](si_sequence* sequence, uint32_t parts, void* data, si_error* error) {
            return guarded(error, [&] {
                sequence->model.replay_log(*sequence);
                sequence->export_state(parts, static_cast<uint8_t*>(data));
            });
        },
    .import_state =
        [](si_sequence* sequence, uint32_t parts, uint32_t length, const void* data,
           si_error* error) {
            return guarded(error, [&] {
                sequence->import_state(parts, length, static_cast<const uint8_t*>(data));
            });
        },
    .write_value =
        [](si_model* model, uint32_t plan, uint32_t value, uint32_t rows, const float* data,
           si_error* error) {
            return guarded(error, [&] {
                const std::span<float> target = model->exposed_rows(plan, value, rows);
                model->driver().upload(target.data(), data, target.size_bytes());
            });
        },
    .read_value =
        [](si_model* model, uint32_t plan, uint32_t value, uint32_t rows, float* data,
           si_error* error) {
            return guarded(error, [&] {
                const std::span<float> source = model->exposed_rows(plan, value, rows);
                model->driver().download(data, source.data(), source.size_bytes());
            });
        },
    .copy_rows =
        [](si_model* model, const si_place* from, const si_place* to, uint32_t rows,
           si_error* error) { return guarded(error, [&] { model->copy_rows(*from, *to, rows); }); },
    .kernel_notice = [](const si_model* model) { return model->driver().kernel_notice(); },
};

}  // namespace
}  // namespace sparkinfer::gpu

extern "C" __attribute__((visibility("default"))) const si_backend* sparkinfer_backend(
    uint32_t version) {
    return version == SI_BACKEND_VERSION ? &sparkinfer::gpu::kBackend : nullptr;
}
