// The backend table of the Vulkan module.
#include <algorithm>

#include "common/guard.h"
#include "vulkan/known_answers.h"
#include "vulkan/model.h"

namespace sparkinfer::vulkan {
namespace {

constexpr uint32_t kMostWideRows = 4096;

// Makes a function that throws into a call of the table, which takes an error after its arguments.
template <auto Body>
struct Guarded;

template <class... Args, void (*Body)(Args...)>
struct Guarded<Body> {
    static si_status call(Args... args, si_error* error) {
        return guarded(error, [&] { Body(args...); });
    }
};

// The same for a member of the model or the sequence that the call starts with.
template <class Object, class... Args, void (Object::*Member)(Args...)>
struct Guarded<Member> {
    template <class Handle>
    static si_status call(Handle* handle, Args... args, si_error* error) {
        Object& object = *handle;
        return guarded(error, [&] { (object.*Member)(args...); });
    }
};

void list_devices(si_device* devices, uint32_t capacity, uint32_t* count) {
    const Instance instance;
    const std::vector<VkPhysicalDevice> found = instance.physical_devices();
    *count = static_cast<uint32_t>(found.size());
    for (uint32_t i = 0; i < std::min(capacity, *count); ++i) {
        devices[i] = Adapter(instance, found[i]).description;
    }
}

void measure(const si_model_desc* desc, si_memory* memory) {
    const Footprint footprint(*desc);
    const WeightLayout weights(*desc, UINT64_MAX);
    *memory = {Arena::bytes(weights.sizes),
               Arena::bytes(footprint.sizes) + Arena::bytes(weights.room_sizes),
               Arena::bytes(footprint.state.sizes),
               footprint.state.exported_bytes(SI_STATE_RECURRENT, 0),
               2 * Queue::kMostStagedBytes + footprint.mailbox.input_bytes +
                   footprint.mailbox.output_bytes};
}

void create_model(const si_model_desc* desc, si_model** model) {
    *model = new si_model(*desc);
}

void load_weight(si_model* model, uint32_t weight, const void* data, uint32_t /*lasting*/) {
    model->load_weight(weight, data);
}

const char* path_declined(const si_model* model, uint64_t path) {
    if (path == SI_PATH_MOE_PREPARED_A8W4) return nullptr;
    if (path != SI_PATH_MOE_DEVICE_TILEMAP) return "the Vulkan backend has no kernels for it";
    return has_wide_routes(model->desc()) ? nullptr : "the model's prefill has no routed experts";
}

void list_stages(si_model* model, uint32_t plan, uint32_t rows, si_stage_callback callback,
                 void* user) {
    model->list_stages(plan, rows, callback, user);
}

void create_sequence(si_model* model, si_sequence** sequence) {
    *sequence = new si_sequence(*model);
}

void destroy_sequence(si_sequence* sequence) {
    if (sequence != nullptr) sequence->model.forget(*sequence);
    delete sequence;
}

void run(si_model* model, const si_pass* pass) {
    model->run(*pass);
}

void advance(si_model* model, uint32_t drain, uint32_t* finished) {
    *finished = model->advance(drain != 0) ? 1 : 0;
}

void commit(si_sequence* sequence, uint32_t rows) {
    sequence->model.commit(*sequence, rows);
}

void profile(si_model* model, const si_pass* pass, si_stage_callback callback, void* user) {
    model->profile(*pass, callback, user);
}

uint64_t state_bytes(const si_model* model, uint32_t parts, uint32_t length) {
    return model->state().exported_bytes(parts, length);
}

void export_state(si_sequence* sequence, uint32_t parts, void* data) {
    sequence->export_state(parts, static_cast<std::byte*>(data));
}

void import_state(si_sequence* sequence, uint32_t parts, uint32_t length, const void* data) {
    sequence->import_state(parts, length, static_cast<const std::byte*>(data));
}

void write_value(si_model* model, uint32_t plan, uint32_t value, uint32_t rows, const float* data) {
    const Vectors target = model->exposed(plan, value, rows);
    model->queue().upload(target.at, data, uint64_t{rows} * target.row_stride);
}

void read_value(si_model* model, uint32_t plan, uint32_t value, uint32_t rows, float* data) {
    const Vectors source = model->exposed(plan, value, rows);
    model->queue().download(data, source.at, uint64_t{rows} * source.row_stride);
}

void copy_between(si_model* model, const si_place* from, const si_place* to, uint32_t rows) {
    copy_rows(model->queue(), *from, *to, rows);
}

const char* kernel_notice(const si_model* model) {
    const bool lacks_matrices =
        model->desc().kernels == SI_KERNELS_BEST && model->queue().tuning().matrices.m == 0;
    return lacks_matrices
               ? "the device has no cooperative matrices that fit, so prompts take plain kernels"
               : nullptr;
}

constexpr si_backend kUnchecked = {
    .version = SI_BACKEND_VERSION,
    .traits = {.max_rows = kMostWideRows, .wide_f16 = 1, .asynchronous = 1, .host_memory = 0},
    .list_devices = Guarded<list_devices>::call,
    .measure = Guarded<measure>::call,
    .create_model = Guarded<create_model>::call,
    .destroy_model = [](si_model* model) { delete model; },
    .load_weight = Guarded<load_weight>::call,
    .path_declined = path_declined,
    .list_stages = Guarded<list_stages>::call,
    .create_sequence = Guarded<create_sequence>::call,
    .destroy_sequence = destroy_sequence,
    .set_bias = Guarded<&Sequence::set_bias>::call,
    .run = Guarded<run>::call,
    .advance = Guarded<advance>::call,
    .steer = Guarded<&Model::steer>::call,
    .wait = Guarded<&Model::wait>::call,
    .resample = Guarded<&Model::resample>::call,
    .commit = Guarded<commit>::call,
    .profile = Guarded<profile>::call,
    .rewind = Guarded<&Sequence::rewind>::call,
    .state_bytes = state_bytes,
    .export_state = Guarded<export_state>::call,
    .import_state = Guarded<import_state>::call,
    .write_value = Guarded<write_value>::call,
    .read_value = Guarded<read_value>::call,
    .copy_rows = Guarded<copy_between>::call,
    .kernel_notice = kernel_notice,
};

// `auto` takes any GPU with any driver, so those are checked. A software device has to be named.
void create_checked_model(const si_model_desc* desc, si_model** model) {
    const std::shared_ptr<Device> device = Device::open(desc->device);
    if (device->adapter().properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU) {
        require_known_answers(kUnchecked, *device, *desc);
    }
    create_model(desc, model);
}

constexpr si_backend kBackend = [] {
    si_backend table = kUnchecked;
    table.create_model = Guarded<create_checked_model>::call;
    return table;
}();

}  // namespace
}  // namespace sparkinfer::vulkan

extern "C" __attribute__((visibility("default"))) const si_backend* sparkinfer_backend(
    uint32_t version) {
    return version == SI_BACKEND_VERSION ? &sparkinfer::vulkan::kBackend : nullptr;
}
