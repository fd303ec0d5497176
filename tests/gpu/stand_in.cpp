// A stand-in for NVIDIA's driver, which sends launches to the emulator. It has the one card that
// SPARKINFER_TEST_CUDA_CARD describes: its compute capability, processors, KiB of shared memory on
// each, MiB of memory, and 1 if that memory is the host's. It says on stderr which image it is
// given. With SPARKINFER_TEST_CUDA_IDLE, kernels do nothing.
#include <cuda.h>
#include <elf.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string_view>

#include "kernel_table.h"

namespace {

using namespace sparkinfer;

struct Card {
    Card() {
        std::istringstream(std::getenv("SPARKINFER_TEST_CUDA_CARD")) >> capability >> processors >>
            shared_kibibytes >> mebibytes >> is_integrated;
    }
    [[nodiscard]] int block_shared_bytes() const { return (shared_kibibytes - 1) << 10; }

    int capability = 0, processors = 0, shared_kibibytes = 0, mebibytes = 0, is_integrated = 0;
};

const Card card;
// Only from sm_90 on can a kernel start before its predecessor has ended.
int loaded_capability = 0;

#define SI_SIZE(family, name, Args) sizeof(gpu::KernelArgs<gpu::Kernel::name>::Type),
constexpr std::array kArgumentBytes = {SI_KERNELS(SI_SIZE)};

using Graph = std::vector<gpu::Launch>;

// A function's handle is the address of its name.
gpu::Launch launch_of(CUfunction function, const gpu::Geometry& geometry, void** parameters) {
    const auto index = reinterpret_cast<const char* const*>(function) - gpu::kKernelNames.data();
    const auto* args = static_cast<const std::byte*>(parameters[0]);
    return {static_cast<gpu::Kernel>(index), geometry, {args, args + kArgumentBytes[index]}};
}

CUresult run(const gpu::Launch& launch) {
    if (launch.geometry.shared_bytes > static_cast<uint32_t>(card.block_shared_bytes()))
        return CUDA_ERROR_INVALID_VALUE;
    if (std::getenv("SPARKINFER_TEST_CUDA_IDLE") == nullptr)
        emulator::run_kernel(launch.kernel, launch.geometry, launch.args);
    return CUDA_SUCCESS;
}

template <class Place, class Value>
CUresult give(Place* place, Value value) {
    *place = static_cast<Place>(value);
    return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, size_t bytes) {
    std::memcpy(to, from, bytes);
    return CUDA_SUCCESS;
}

void* pointer(CUdeviceptr address) {
    return reinterpret_cast<void*>(address);
}

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

// Work is done when its call returns, so these have nothing to do.
#define SI_SUCCEEDS(name, ...)   \
    CUresult name(__VA_ARGS__) { \
        return CUDA_SUCCESS;     \
    }
SI_SUCCEEDS(cuInit, unsigned)
SI_SUCCEEDS(cuDeviceGet, CUdevice*, int)
SI_SUCCEEDS(cuDevicePrimaryCtxRetain, CUcontext*, CUdevice)
SI_SUCCEEDS(cuDevicePrimaryCtxRelease, CUdevice)
SI_SUCCEEDS(cuCtxPushCurrent, CUcontext)
SI_SUCCEEDS(cuCtxPopCurrent, CUcontext*)
SI_SUCCEEDS(cuModuleUnload, CUmodule)
SI_SUCCEEDS(cuFuncSetAttribute, CUfunction, CUfunction_attribute, int)
SI_SUCCEEDS(cuStreamCreate, CUstream*, unsigned)
SI_SUCCEEDS(cuStreamDestroy, CUstream)
SI_SUCCEEDS(cuStreamSynchronize, CUstream)
SI_SUCCEEDS(cuEventCreate, CUevent*, unsigned)
SI_SUCCEEDS(cuEventDestroy, CUevent)
SI_SUCCEEDS(cuEventRecord, CUevent, CUstream)
SI_SUCCEEDS(cuEventSynchronize, CUevent)

CUresult cuGetErrorString(CUresult, const char** text) {
    return give(text, "the stand-in refuses");
}
CUresult cuDriverGetVersion(int* version) {
    return give(version, CUDA_VERSION);
}
CUresult cuDeviceGetCount(int* count) {
    return give(count, 1);
}
CUresult cuDeviceGetName(char* name, int size, CUdevice) {
    std::snprintf(name, size, "emulated sm_%d", card.capability);
    return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
    switch (which) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, card.capability / 10);
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, card.capability % 10);
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, card.processors);
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return give(value, 1536);
        case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK: return give(value, 1024);
        case CU_DEVICE_ATTRIBUTE_INTEGRATED: return give(value, card.is_integrated);
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
            return give(value, card.block_shared_bytes());
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
            return give(value, card.shared_kibibytes << 10);
        default: return CUDA_ERROR_INVALID_VALUE;
    }
}

// An integrated card's memory seems to be taken, as it is by a full page cache.
CUresult cuMemGetInfo(size_t* free, size_t* total) {
    *total = static_cast<size_t>(card.mebibytes) << 20;
    return give(free, card.is_integrated != 0 ? 0 : *total);
}
CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
    *memory = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
    std::memset(*memory, 0xff, bytes);
    return CUDA_SUCCESS;
}
CUresult cuMemFreeHost(void* memory) {
    std::free(memory);
    return CUDA_SUCCESS;
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    void* memory = nullptr;
    cuMemHostAlloc(&memory, bytes, 0);
    return give(address, reinterpret_cast<CUdeviceptr>(memory));
}
CUresult cuMemFree(CUdeviceptr address) {
    return cuMemFreeHost(pointer(address));
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) {
    return copy(pointer(to), from, bytes);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) {
    return copy(to, pointer(from), bytes);
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream) {
    std::memset(pointer(to), value, bytes);
    return CUDA_SUCCESS;
}

// A cubin runs on later cards of its own major version, and PTX on any.
CUresult cuModuleLoadData(CUmodule*, const void* image) {
    Elf64_Ehdr header;
    std::memcpy(&header, image, sizeof header);
    if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
        std::fputs("stand-in: PTX\n", stderr);
        return give(&loaded_capability, 80);
    }
    const int built_for = static_cast<int>(header.e_flags >> 8 & 0xff);
    if (built_for / 10 != card.capability / 10 || built_for > card.capability)
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    std::fprintf(stderr, "stand-in: sm_%d\n", built_for);
    return give(&loaded_capability, built_for);
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* symbol) {
    const auto* name = std::ranges::find(gpu::kKernelNames, std::string_view(symbol).substr(3));
    if (name == gpu::kKernelNames.end()) return CUDA_ERROR_NOT_FOUND;
    return give(function, reinterpret_cast<CUfunction>(const_cast<const char**>(name)));
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void**) {
    if (config->numAttrs != 0 && loaded_capability < 90) return CUDA_ERROR_NOT_SUPPORTED;
    const gpu::Grid grid{config->gridDimX, config->gridDimY, config->gridDimZ};
    return run(launch_of(function, {grid, config->blockDimX, config->sharedMemBytes}, parameters));
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
    return give(graph, reinterpret_cast<CUgraph>(new Graph));
}
CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_KERNEL_NODE_PARAMS* kernel) {
    const gpu::Grid grid{kernel->gridDimX, kernel->gridDimY, kernel->gridDimZ};
    reinterpret_cast<Graph*>(graph)->push_back(launch_of(
        kernel->func, {grid, kernel->blockDimX, kernel->sharedMemBytes}, kernel->kernelParams));
    return give(node, reinterpret_cast<CUgraphNode>(graph));
}
CUresult cuGraphAddDependencies_v2(CUgraph, const CUgraphNode*, const CUgraphNode*,
                                   const CUgraphEdgeData* edge, size_t) {
    return edge->type != 0 && loaded_capability < 90 ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* ready, CUgraph graph, unsigned long long) {
    return give(ready, reinterpret_cast<CUgraphExec>(new Graph(*reinterpret_cast<Graph*>(graph))));
}
CUresult cuGraphLaunch(CUgraphExec ready, CUstream) {
    for (const gpu::Launch& launch : *reinterpret_cast<Graph*>(ready)) {
        if (const CUresult result = run(launch); result != CUDA_SUCCESS) return result;
    }
    return CUDA_SUCCESS;
}
CUresult cuGraphDestroy(CUgraph graph) {
    delete reinterpret_cast<Graph*>(graph);
    return CUDA_SUCCESS;
}
CUresult cuGraphExecDestroy(CUgraphExec ready) {
    return cuGraphDestroy(reinterpret_cast<CUgraph>(ready));
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility pop
