// NVIDIA's driver, opened at run time.
#pragma once

#include <cuda.h>

#include "platform/dynamic_library.h"

// clang-format off
#define SI_CUDA_CALLS(X)                                                                         \
    X(cuInit) X(cuGetErrorString) X(cuDriverGetVersion) X(cuDeviceGetCount) X(cuDeviceGet)       \
    X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain)                       \
    X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuMemGetInfo)          \
    X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute)           \
    X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemcpyHtoDAsync)           \
    X(cuMemcpyDtoHAsync) X(cuMemsetD8Async) X(cuStreamCreate) X(cuStreamDestroy)                 \
    X(cuStreamSynchronize) X(cuGraphCreate) X(cuGraphAddKernelNode)                              \
    X(cuGraphAddDependencies_v2) X(cuLaunchKernelEx) X(cuGraphInstantiateWithFlags)              \
    X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy) X(cuEventCreate) X(cuEventDestroy)  \
    X(cuEventRecord) X(cuEventSynchronize)
// clang-format on

namespace sparkinfer::cuda {

class Api {
public:
    // Throws Error(SI_DEVICE) if there is no driver, or it is too old or has no device.
    Api();

    // Throws an error that names what was being done.
    void check(CUresult result, const char* doing) const;

#define SI_MEMBER(name) decltype(&::name) name = nullptr;
    SI_CUDA_CALLS(SI_MEMBER)
#undef SI_MEMBER

    int driver_version = 0;  // as CUDA_VERSION

private:
    DynamicLibrary library_;
};

}  // namespace sparkinfer::cuda
