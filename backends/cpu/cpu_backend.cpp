#include "cpu_backend.h"

#include <algorithm>

#include "common/guard.h"
#include "cpu/executor.h"
#include "platform/cpu_features.h"

namespace sparkinfer::cpu {
namespace {

// Wider passes are hardly faster, and their ops would keep other work waiting for longer.
constexpr uint32_t kWideRows = 128;

si_status list_devices(si_device* devices, uint32_t capacity, uint32_t* count, si_error* error) {
    return guarded(error, [&] {
        *count = 1;
        if (capacity == 0) return;
        const HostMemory memory = host_memory();
        *devices = {};
        devices->total_bytes = memory.total_bytes;
        devices->free_bytes = memory.available_bytes;
        devices->kind = SI_DEVICE_INTEGRATED;
        copy_text(devices->name, cpu_name());
    });
}

si_status measure(const si_model_desc* desc, si_memory* memory, si_error* error) {
    return guarded(error, [&] { *memory = Program(*desc, Purpose::kMeasure).memory(); });
}

si_status create_model(const si_model_desc* desc, si_model** model, si_error* error) {
    return guarded(error, [&] { *model = reinterpret_cast<si_model*>(new Executor(*desc)); });
}

void destroy_model(si_model* model) {
    delete reinterpret_cast<Executor*>(model);
}

si_status load_weight(si_model* model, uint32_t weight, const void* data, uint32_t lasting,
                      si_error* error) {
    return guarded(error, [&] { unwrap(model).load_weight(weight, data, lasting != 0); });
}

const char* path_declined(const si_model* model, uint64_t path) {
    return unwrap(model).program().path_declined(path);
}

si_status list_stages(si_model* model, uint32_t plan, uint32_t rows, si_stage_callback callback,
                      void* user, si_error* error) {
    return guarded(error, [&] { unwrap(model).list_stages(plan, rows, callback, user); });
}

si_status create_sequence(si_model* model, si_sequence** sequence, si_error* error) {
    return guarded(error, [&] {
        *sequence = reinterpret_cast<si_sequence*>(new OwnedSequence(unwrap(model)));
    });
}

void destroy_sequence(si_sequence* sequence) {
    if (sequence != nullptr) unwrap(sequence).executor.drop_parts_of(unwrap(sequence));
    delete reinterpret_cast<OwnedSequence*>(sequence);
}

si_status set_bias(si_sequence* sequence, const float* bias, si_error* error) {
    return guarded(error, [&] {
        Sequence& target = unwrap(sequence);
        target.bias.assign(bias, bias + (bias != nullptr ? target.layout.vocabulary : 0));
    });
}

si_status run(si_model* model, const si_pass* pass, si_error* error) {
    return guarded(error, [&] { unwrap(model).run(*pass); });
}

si_status advance(si_model* model, uint32_t /*drain*/, uint32_t* finished, si_error* error) {
    return guarded(error, [&] { *finished = unwrap(model).advance() ? 1 : 0; });
}

si_status steer(si_model* model, const uint32_t* const* masks, si_error* error) {
    return guarded(error, [&] { unwrap(model).steer(masks); });
}

si_status wait(si_model* model, si_error* error) {
    return guarded(error, [&] { unwrap(model).wait(); });
}

si_status resample(si_model* model, uint32_t output, const uint32_t* mask, si_error* error) {
    return guarded(error, [&] { unwrap(model).resample(output, mask); });
}

si_status commit(si_sequence* sequence, uint32_t rows, si_error* error) {
    return guarded(error, [&] { unwrap(sequence).executor.commit(unwrap(sequence), rows); });
}

si_status profile(si_model* model, const si_pass* pass, si_stage_callback callback, void* user,
                  si_error* error) {
    return guarded(error, [&] { unwrap(model).profile(*pass, callback, user); });
}

si_status rewind(si_sequence* sequence, uint32_t length, si_error* error) {
    return guarded(error, [&] { unwrap(sequence).rewind(length); });
}

uint64_t state_bytes(const si_model* model, uint32_t parts, uint32_t length) {
    return unwrap(model).program().state.exported_bytes(parts, length);
}

si_status export_state(si_sequence* sequence, uint32_t parts, void* data, si_error* error) {
    return guarded(error, [&] { unwrap(sequence).export_state(parts, data); });
}

si_status import_state(si_sequence* sequence, uint32_t parts, uint32_t length, const void* data,
                       si_error* error) {
    return guarded(error, [&] { unwrap(sequence).import_state(parts, length, data); });
}

si_status write_value(si_model* model, uint32_t plan, uint32_t value, uint32_t rows,
                      const float* data, si_error* error) {
    return guarded(error, [&] {
        const Value view = unwrap(model).exposed(plan, value, rows);
        for (size_t i = 0; i < size_t{rows} * view.slots; ++i) {
            std::copy_n(data + i * view.width, view.width, view.floats(0, i));
        }
    });
}

si_status read_value(si_model* model, uint32_t plan, uint32_t value, uint32_t rows, float* data,
                     si_error* error) {
    return guarded(error, [&] {
        const Value view = unwrap(model).exposed(plan, value, rows);
        for (size_t i = 0; i < size_t{rows} * view.slots; ++i) {
            std::copy_n(view.floats(0, i), view.width, data + i * view.width);
        }
    });
}

si_status copy_places(si_model* /*model*/, const si_place* from, const si_place* to, uint32_t rows,
                      si_error* error) {
    return guarded(error, [&] { copy_rows(*from, *to, rows); });
}

const char* kernel_notice(const si_model* model) {
    const std::string& notice = unwrap(model).program().choice.notice;
    return notice.empty() ? nullptr : notice.c_str();
}

constexpr si_backend kBackend = {
    .version = SI_BACKEND_VERSION,
    .traits = {.max_rows = kWideRows, .wide_f16 = 0, .asynchronous = 0, .host_memory = 1},
    .list_devices = list_devices,
    .measure = measure,
    .create_model = create_model,
    .destroy_model = destroy_model,
    .load_weight = load_weight,
    .path_declined = path_declined,
    .list_stages = list_stages,
    .create_sequence = create_sequence,
    .destroy_sequence = destroy_sequence,
    .set_bias = set_bias,
    .run = run,
    .advance = advance,
    .steer = steer,
    .wait = wait,
    .resample = resample,
    .commit = commit,
    .profile = profile,
    .rewind = rewind,
    .state_bytes = state_bytes,
    .export_state = export_state,
    .import_state = import_state,
    .write_value = write_value,
    .read_value = read_value,
    .copy_rows = copy_places,
    .kernel_notice = kernel_notice,
};

}  // namespace
}  // namespace sparkinfer::cpu

const si_backend& sparkinfer::cpu_backend() {
    return cpu::kBackend;
}

std::vector<bool> sparkinfer::cpu_reads_in_place(const si_model_desc& desc) {
    const cpu::Program program(desc, cpu::Purpose::kMeasure);
    std::vector<bool> in_place(desc.weight_count);
    for (uint32_t i = 0; i < desc.weight_count; ++i) in_place[i] = program.reads_in_place(i);
    return in_place;
}
