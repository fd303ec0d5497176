// Finds the backends and chooses a device.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "platform/dynamic_library.h"
#include "runtime/settings.h"

namespace sparkinfer {

// With a reason and no table, it stands for a backend that has no device.
struct Device {
    BackendKind backend = BackendKind::kCpu;
    const si_backend* table = nullptr;
    std::shared_ptr<const DynamicLibrary> module;  // keeps the table's code loaded
    uint32_t index = 0;
    std::string name;
    std::string unusable;  // the reason, or empty
    uint64_t total_bytes = 0, free_bytes = 0;
    uint64_t driver_bytes = 0, taken_bytes = 0, driver_host_bytes = 0;  // see si_device
    si_device_kind kind = SI_DEVICE_DISCRETE;
    bool needs_check = false;

    [[nodiscard]] bool shares_host_memory() const {
        return table->traits.host_memory != 0 || kind != SI_DEVICE_DISCRETE;
    }
    // What is left free for other programs: on a GPU always, and on the CPU by chats that grow.
    [[nodiscard]] uint64_t reserve_bytes() const;
};

// As the user spells it: "cuda".
const char* backend_name(BackendKind backend);
const char* kernels_name(si_kernels kernels);

// At least one entry for each backend.
std::vector<Device> list_devices(const Settings& settings);

// What `auto` takes: a discrete GPU before an integrated one, of either kind CUDA's or HIP's before
// Vulkan's, and never a small or a software device. Null means the CPU.
const Device* preferred_gpu(std::span<const Device> gpus);

// Fails if the backend or device that was asked for cannot be used. `auto` passes over the devices
// that have failed, each of which has its reason.
Device choose_device(const Settings& settings, std::span<const Device> failed = {});

// All that the settings name. One that is named several times shares out its memory.
std::vector<Device> with_other_devices(const Device& first, Settings settings);

Device cpu_device();

// What chats that grow leave free of the host's memory.
uint64_t host_reserve_bytes();

}  // namespace sparkinfer
