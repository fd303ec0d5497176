#include "runtime/devices.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/cpu_backend.h"
#include "platform/file.h"
#include "runtime/device_model.h"

namespace sparkinfer {
namespace {

constexpr uint32_t kMostDevices = 64;

std::vector<si_device> query_devices(const si_backend& table) {
    std::vector<si_device> found(kMostDevices);
    uint32_t count = 0;
    call_backend(table.list_devices, found.data(), kMostDevices, &count);
    if (count == 0) fail(SI_DEVICE, "it found no device");
    found.resize(std::min(count, kMostDevices));
    return found;
}

bool is_implemented(BackendKind backend) {
    return backend == BackendKind::kCpu || backend == BackendKind::kCuda;
}

// Sets the table, and the module that holds it.
void open_backend(Device& device, const Settings& settings) {
    if (!is_implemented(device.backend)) {
        fail(SI_UNSUPPORTED, "it is not supported by this version of the library");
    }
    if (device.backend == BackendKind::kCpu) {
        device.table = &cpu_backend();
        return;
    }
    const std::string path = join_path(
        settings.module_directory.empty() ? library_directory() : settings.module_directory,
        concat("libsparkinfer-", backend_name(device.backend), ".so"));
    if (!is_file(path)) fail(SI_DEVICE, "its module is not installed: there is no ", path);

    device.module = std::make_shared<const DynamicLibrary>(path);
    const auto entry = reinterpret_cast<si_backend_entry>(device.module->symbol(SI_BACKEND_ENTRY));
    if (entry == nullptr) fail(SI_DEVICE, path, " is not a backend module");
    device.table = entry(SI_BACKEND_VERSION);
    if (device.table == nullptr) fail(SI_DEVICE, path, " is from another version of the library");
}

std::vector<Device> devices_of(BackendKind backend, const Settings& settings) {
    Device device;
    device.backend = backend;
    try {
        open_backend(device, settings);
        std::vector<Device> devices;
        for (const si_device& found : query_devices(*device.table)) {
            device.index = static_cast<uint32_t>(devices.size());
            device.name = found.name;
            device.unusable = found.unusable;
            device.total_bytes = found.total_bytes;
            device.free_bytes = found.free_bytes;
            devices.push_back(device);
        }
        return devices;
    } catch (const Error& failure) {
        device.table = nullptr;
        device.unusable = failure.what();
        return {device};
    }
}

// The usable device with the most free memory, if there is one.
const Device& best_of(const std::vector<Device>& devices) {
    return *std::ranges::max_element(devices, {}, [](const Device& device) {
        return std::pair(device.unusable.empty(), device.free_bytes);
    });
}

Device pick(const std::vector<Device>& devices, const Settings& settings) {
    const Device* device = &best_of(devices);
    const char* backend = backend_name(device->backend);
    if (settings.device && device->table != nullptr) {
        if (*settings.device >= devices.size()) {
            fail(SI_DEVICE, "there is no ", backend, " device ", *settings.device, ": it has ",
                 devices.size(), ", numbered from 0");
        }
        device = &devices[*settings.device];
    }
    if (!device->unusable.empty()) {
        fail(is_implemented(device->backend) ? SI_DEVICE : SI_UNSUPPORTED, "cannot use the ",
             backend, " backend: ", device->unusable);
    }
    return *device;
}

}  // namespace

const char* backend_name(BackendKind backend) {
    constexpr std::array kNames = {"auto", "cpu", "cuda", "hip", "vulkan"};
    return kNames.at(static_cast<size_t>(backend));
}

std::vector<Device> list_devices(const Settings& settings) {
    std::vector<Device> all;
    for (const BackendKind backend :
         {BackendKind::kCpu, BackendKind::kCuda, BackendKind::kHip, BackendKind::kVulkan}) {
        std::ranges::move(devices_of(backend, settings), std::back_inserter(all));
    }
    return all;
}

Device choose_device(const Settings& settings) {
    if (settings.backend != BackendKind::kAuto) {
        return pick(devices_of(settings.backend, settings), settings);
    }
    if (settings.kernels == SI_KERNELS_AVX2 || settings.kernels == SI_KERNELS_AVX512) {
        settings.log(LogLevel::kInfo, "using the CPU, since its kernels were asked for");
    } else {
        const std::vector<Device> gpus = devices_of(BackendKind::kCuda, settings);
        const std::string& obstacle = best_of(gpus).unusable;
        if (obstacle.empty()) {
            Device gpu = pick(gpus, settings);
            settings.log(LogLevel::kInfo, concat("using cuda device ", gpu.index, ", ", gpu.name));
            return gpu;
        }
        settings.log(LogLevel::kInfo, concat("using the CPU, since cuda is unusable: ", obstacle));
    }
    return pick(devices_of(BackendKind::kCpu, settings), settings);
}

uint64_t free_bytes_now(const Device& device) {
    return query_devices(*device.table).at(device.index).free_bytes;
}

}  // namespace sparkinfer
