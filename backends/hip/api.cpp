#include "hip/api.h"

#include <array>

#include "platform/error.h"

namespace sparkinfer::hip {
namespace {

constexpr std::array kLibraries = {"libamdhip64.so.7", "libamdhip64.so.6"};

DynamicLibrary open_library() {
    // A process has room for one runtime, so the application's own comes first.
    for (const char* name : kLibraries) {
        if (DynamicLibrary::is_loaded(name)) return DynamicLibrary(name);
    }
    // The loader names the file that it misses, which may be one that the runtime needs.
    std::string obstacle;
    for (const char* name : kLibraries) {
        for (const char* folder : {"", "/opt/rocm/lib/"}) {
            const std::string path = concat(folder, name);
            try {
                return DynamicLibrary(path);
            } catch (const Error& error) {
                const bool is_absent =
                    std::string_view(error.what()).starts_with(concat(path, ": cannot open"));
                if (!is_absent && obstacle.empty()) obstacle = error.what();
            }
        }
    }
    if (!obstacle.empty()) fail(SI_DEVICE, "AMD's runtime does not load: ", obstacle);
    fail(SI_DEVICE, "no AMD runtime: neither ", kLibraries[0], " nor ", kLibraries[1],
         " (ROCm 7 or 6) is on the library path or in /opt/rocm/lib");
}

}  // namespace

Api::Api() : library_(open_library()) {
    library_.keep_loaded();
    const auto bind = [&]<class Pointer>(Pointer& function, const char* name) {
        function = reinterpret_cast<Pointer>(library_.symbol(name));
        if (function == nullptr) fail(SI_DEVICE, "AMD's runtime is too old: it lacks ", name);
    };
#define SI_BIND(name, Signature) bind(name, #name);
    SI_HIP_CALLS(SI_BIND)
    const Status status = hipGetDeviceCount(&device_count);
    if (status != Status::kNoDevice) check(status, "counting devices");
    if (device_count == 0) {
        forget(status);
        fail(SI_DEVICE,
             "AMD's runtime finds no card; it needs the amdgpu driver, and access to "
             "/dev/kfd and /dev/dri");
    }
}

void Api::check(Status status, const char* doing) const {
    if (status == Status::kSuccess) return;
    forget(status);
    const char* const text = hipGetErrorString(status);
    fail(status == Status::kOutOfMemory ? SI_OUT_OF_MEMORY : SI_DEVICE, "HIP failed while ", doing,
         ": ", text != nullptr ? text : "unknown error");
}

void Api::forget(Status status) const {
    if (status != Status::kSuccess) hipGetLastError();
}

}  // namespace sparkinfer::hip
