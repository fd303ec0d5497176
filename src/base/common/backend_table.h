// Makes a backend's table out of its C++ model class, whose members are named as the table's calls
// and report failures by throwing.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "common/guard.h"

namespace sparkinfer {

// What Model::allocate gives. Dropping `owner` frees the memory.
struct OwnedBlock {
    si_address address;
    void* host;
    std::shared_ptr<void> owner;
};

template <class Model>
Model& model_behind(si_model* handle) {
    return *reinterpret_cast<Model*>(handle);
}

template <auto kMember>
struct TableCall;

template <class Model, class... Arguments, void (Model::*kMember)(Arguments...)>
struct TableCall<kMember> {
    static si_status call(si_model* model, Arguments... arguments, si_error* error) {
        return guarded(error, [&] { (model_behind<Model>(model).*kMember)(arguments...); });
    }
};

// Model::drain waits until nothing is running, even on a device that has failed.
template <class Model>
constexpr si_backend make_backend_table() {
    return {
        .version = SI_BACKEND_VERSION,
        .traits = Model::kTraits,
        .list_devices =
            [](si_device* devices, uint32_t capacity, uint32_t* count, si_error* error) {
                return guarded(error, [&] {
                    const std::vector<si_device> found = Model::list_devices();
                    *count = static_cast<uint32_t>(found.size());
                    std::copy_n(found.begin(), std::min(capacity, *count), devices);
                });
            },
        .measure =
            [](const si_model_desc* desc, si_memory* memory, si_error* error) {
                return guarded(error, [&] { *memory = Model::measure(*desc); });
            },
        .create_model =
            [](const si_model_desc* desc, si_model** model, si_error* error) {
                return guarded(error, [&] {
                    const auto* target = reinterpret_cast<const Model*>(desc->companion.target);
                    *model = reinterpret_cast<si_model*>(new Model(*desc, target));
                });
            },
        .destroy_model =
            [](si_model* model) {
                model_behind<Model>(model).drain();
                delete &model_behind<Model>(model);
            },
        .load_weight = TableCall<&Model::load_weight>::call,
        .path_declined =
            [](const si_model* model, uint64_t path) {
                return reinterpret_cast<const Model*>(model)->path_declined(path);
            },
        .kernel_notice =
            [](const si_model* model) {
                return reinterpret_cast<const Model*>(model)->kernel_notice();
            },
        .native_stream =
            [](const si_model* model) {
                return reinterpret_cast<const Model*>(model)->native_stream();
            },
        .list_stages = TableCall<&Model::list_stages>::call,
        .locate_value = TableCall<&Model::locate_value>::call,
        .free_bytes = TableCall<&Model::free_bytes>::call,
        .allocate =
            [](si_model* model, uint64_t bytes, uint32_t on_host, si_block* block,
               si_error* error) {
                return guarded(error, [&] {
                    auto* owned =
                        new OwnedBlock(model_behind<Model>(model).allocate(bytes, on_host != 0));
                    *block = {owned->address, owned->host, owned};
                });
            },
        .release =
            [](si_model* model, void* handle) {
                model_behind<Model>(model).drain();
                delete static_cast<OwnedBlock*>(handle);
            },
        .copy = TableCall<&Model::copy>::call,
        .upload = TableCall<&Model::upload>::call,
        .download = TableCall<&Model::download>::call,
        .describe = TableCall<&Model::describe>::call,
        .launch = TableCall<&Model::launch>::call,
        .replay = TableCall<&Model::replay>::call,
        .signal = TableCall<&Model::signal>::call,
        .wait = TableCall<&Model::wait>::call,
    };
}

// For backends whose addresses are pointers.
template <class T>
T* pointer_to(si_address address) {
    return reinterpret_cast<T*>(static_cast<uintptr_t>(address));
}

inline si_address address_of(const void* pointer) {
    return reinterpret_cast<uintptr_t>(pointer);
}

}  // namespace sparkinfer
