#include "cuda/api.h"

#include "platform/error.h"

namespace sparkinfer::cuda {
namespace {

DynamicLibrary open_library() {
    try {
        return DynamicLibrary("libcuda.so.1");
    } catch (const Error& error) {
        fail(SI_DEVICE, "no NVIDIA driver: ", error.what());
    }
}

}  // namespace

Api::Api() : library_(open_library()) {
    const auto bind = [&]<class Function>(Function& function, const char* name) {
        function = reinterpret_cast<Function>(library_.symbol(name));
        if (function == nullptr) fail(SI_DEVICE, "the NVIDIA driver is too old: it lacks ", name);
    };
    // The header renames calls to their current versions, so a name is expanded before it is
    // quoted.
#define SI_QUOTE(name) #name
#define SI_BIND(name) bind(name, SI_QUOTE(name));
    SI_CUDA_CALLS(SI_BIND)
    check(cuInit(0), "starting the NVIDIA driver");
    check(cuDriverGetVersion(&driver_version), "reading the driver's version");
    if (driver_version / 1000 < CUDA_VERSION / 1000) {
        fail(SI_DEVICE, "the NVIDIA driver supports CUDA ", driver_version / 1000,
             ", and this module was built with CUDA ", CUDA_VERSION / 1000);
    }
}

void Api::check(CUresult result, const char* doing) const {
    if (result == CUDA_SUCCESS) return;
    const char* text = nullptr;
    cuGetErrorString(result, &text);
    fail(result == CUDA_ERROR_OUT_OF_MEMORY ? SI_OUT_OF_MEMORY : SI_DEVICE, "CUDA failed while ",
         doing, ": ", text != nullptr ? text : "unknown error");
}

}  // namespace sparkinfer::cuda
