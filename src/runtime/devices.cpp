#include "runtime/devices.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "common/call.h"
#include "cpu_backend.h"
#include "platform/cpu_features.h"
#include "platform/file.h"
#include "platform/threads.h"

namespace sparkinfer {
namespace {

// A host that runs out ends a process, so it keeps more.
uint64_t reserve_of(uint64_t total_bytes, bool is_host) {
    return std::min(total_bytes / 16, uint64_t{is_host ? 1024U : 256U} << 20);
}

std::vector<si_device> query_devices(const si_backend& table) {
    std::vector<si_device> found(kMostDevices);
    uint32_t count = 0;
    call_backend(table.list_devices, found.data(), kMostDevices, &count);
    if (count == 0) fail(SI_DEVICE, "it found no device");
    found.resize(std::min(count, kMostDevices));
    for (si_device& device : found) {
        if (device.kind == SI_DEVICE_DISCRETE) continue;
        device.free_bytes = std::min(device.free_bytes, host_memory().available_bytes);
    }
    return found;
}

// Sets the table, and the module that holds it.
void open_backend(Device& device, const Settings& settings) {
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

// All the devices of this one's backend.
std::vector<Device> siblings_of(Device device) {
    std::vector<Device> devices;
    for (const si_device& found : query_devices(*device.table)) {
        device.index = static_cast<uint32_t>(devices.size());
        device.name = found.name;
        device.unusable = found.unusable;
        device.total_bytes = found.total_bytes;
        device.free_bytes = found.free_bytes;
        device.driver_bytes = found.driver_bytes;
        device.taken_bytes = found.taken_bytes;
        device.driver_host_bytes = found.driver_host_bytes;
        device.kind = found.kind;
        device.needs_check = found.needs_check != 0;
        devices.push_back(device);
    }
    return devices;
}

std::vector<Device> devices_of(BackendKind backend, const Settings& settings) {
    Device device;
    device.backend = backend;
    try {
        // A GPU's driver starts its own threads as it opens.
        std::vector<Device> found;
        on_own_thread([&] {
            open_backend(device, settings);
            found = siblings_of(device);
        });
        return found;
    } catch (const Error& failure) {
        if (backend == BackendKind::kCpu) throw;
        device.table = nullptr;
        device.unusable = failure.what();
        return {device};
    }
}

// Higher is better.
auto merit(const Device& device) {
    return std::tuple(device.unusable.empty(), -static_cast<int>(device.kind), device.free_bytes);
}

const Device& best_of(const std::vector<Device>& devices) {
    return *std::ranges::max_element(devices, {}, merit);
}

Device pick(const std::vector<Device>& devices, const Settings& settings) {
    const Device* device = &best_of(devices);
    const char* backend = backend_name(device->backend);
    if (!settings.devices.empty() && device->table != nullptr) {
        const uint32_t index = settings.devices[0];
        if (index >= devices.size()) {
            fail(SI_DEVICE, "there is no ", backend, " device ", index, ": it has ", devices.size(),
                 ", numbered from 0");
        }
        device = &devices[index];
    }
    if (!device->unusable.empty()) {
        fail(SI_DEVICE, "cannot use the ", backend, " backend: ", device->unusable);
    }
    return *device;
}

// Empty if `auto` may take the device.
std::string obstacle_of(const Device& device) {
    if (!device.unusable.empty()) return device.unusable;
    if (device.kind == SI_DEVICE_SOFTWARE) return "it has only software devices";
    return device.kind == SI_DEVICE_SMALL ? device.name + " is too small to beat the CPU" : "";
}

struct Survey {
    std::vector<Device> gpus;
    std::string obstacles;  // of the backends that have nothing to offer
};

// Opens no more drivers than it must: some take long to start.
Survey survey_gpus(const Settings& settings, std::span<const Device> failed) {
    Survey survey;
    for (const BackendKind backend :
         {BackendKind::kCuda, BackendKind::kHip, BackendKind::kVulkan}) {
        std::vector<Device> found = devices_of(backend, settings);
        for (const Device& device : failed) {
            if (device.backend == backend && device.index < found.size())
                found[device.index].unusable = device.unusable;
        }
        if (const std::string obstacle = obstacle_of(best_of(found)); !obstacle.empty())
            survey.obstacles += concat("; ", backend_name(backend), ": ", obstacle);
        std::ranges::move(found, std::back_inserter(survey.gpus));
        const Device* gpu = preferred_gpu(survey.gpus);
        if (gpu != nullptr && gpu->kind == SI_DEVICE_DISCRETE) break;
    }
    return survey;
}

}  // namespace

const char* backend_name(BackendKind backend) {
    constexpr std::array kNames = {"auto", "cpu", "cuda", "hip", "vulkan"};
    return kNames.at(static_cast<size_t>(backend));
}

const char* kernels_name(si_kernels kernels) {
    constexpr std::array kNames = {"best", "portable", "avx2", "avx512", "avx_vnni"};
    return kNames.at(kernels);
}

std::vector<Device> list_devices(const Settings& settings) {
    std::vector<Device> all;
    for (const BackendKind backend :
         {BackendKind::kCpu, BackendKind::kCuda, BackendKind::kHip, BackendKind::kVulkan}) {
        std::ranges::move(devices_of(backend, settings), std::back_inserter(all));
    }
    return all;
}

const Device* preferred_gpu(std::span<const Device> gpus) {
    const auto rank = [](const Device& gpu) {
        return std::tuple(gpu.kind == SI_DEVICE_DISCRETE, gpu.backend != BackendKind::kVulkan,
                          gpu.free_bytes);
    };
    const Device* best = nullptr;
    for (const Device& gpu : gpus) {
        if (!obstacle_of(gpu).empty()) continue;
        if (best == nullptr || rank(gpu) > rank(*best)) best = &gpu;
    }
    return best;
}

Device choose_device(const Settings& settings, std::span<const Device> failed) {
    if (settings.backend != BackendKind::kAuto) {
        return pick(devices_of(settings.backend, settings), settings);
    }
    const auto take_cpu = [&](const std::string& reason) {
        settings.log(LogLevel::kInfo, "using the CPU, since " + reason);
        return pick(devices_of(BackendKind::kCpu, settings), settings);
    };
    if (settings.kernels != SI_KERNELS_BEST && settings.kernels != SI_KERNELS_PORTABLE)
        return take_cpu("its kernels were asked for");
    auto [gpus, obstacles] = survey_gpus(settings, failed);
    const Device* preferred = preferred_gpu(gpus);
    if (preferred == nullptr) return take_cpu("no GPU is usable" + obstacles);
    const BackendKind backend = preferred->backend;
    std::erase_if(gpus, [&](const Device& gpu) { return gpu.backend != backend; });
    Device gpu = pick(gpus, settings);
    if (gpu.kind == SI_DEVICE_SOFTWARE) {
        fail(SI_DEVICE, gpu.name, " is a software device: name its backend to use it");
    }
    settings.log(LogLevel::kInfo, concat("using ", backend_name(backend), " device ", gpu.index,
                                         ", ", gpu.name, obstacles));
    return gpu;
}

std::vector<Device> with_other_devices(const Device& first, Settings settings) {
    if (settings.devices.size() <= 1) return {first};
    const std::vector<Device> siblings = siblings_of(first);
    const std::vector<uint32_t> wanted = settings.devices;
    std::vector<Device> devices;
    for (const uint32_t index : wanted) {
        settings.devices = {index};
        Device& device = devices.emplace_back(pick(siblings, settings));
        for (uint64_t* shared : {&device.free_bytes, &device.driver_bytes, &device.taken_bytes,
                                 &device.driver_host_bytes}) {
            *shared /= std::ranges::count(wanted, index);
        }
        if (settings.split == SplitKind::kTensor && device.name != devices[0].name) {
            fail(SI_INVALID_ARGUMENT, "ranks need devices of one kind, not ", devices[0].name,
                 " and ", device.name);
        }
    }
    return devices;
}

Device cpu_device() {
    return pick(devices_of(BackendKind::kCpu, {}), {});
}

uint64_t Device::reserve_bytes() const {
    return reserve_of(total_bytes, shares_host_memory());
}

uint64_t host_reserve_bytes() {
    return reserve_of(host_memory().total_bytes, true);
}

}  // namespace sparkinfer
