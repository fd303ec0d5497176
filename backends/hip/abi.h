// The part of HIP's binary interface that the module uses, so that it builds without ROCm.
// tests/hip/abi_test.cpp holds every line of it against the headers of ROCm 6 and 7.
#pragma once

#include <cstddef>

namespace sparkinfer::hip {

enum class Status : unsigned { kSuccess = 0, kOutOfMemory = 2, kNoDevice = 100 };
enum class Direction : unsigned { kToDevice = 1, kToHost = 2 };

constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kEventWithoutTiming = 2;
constexpr unsigned kHostPortable = 1, kHostMapped = 2, kHostCoherent = 0x40000000;

struct Stream;
struct Event;
struct Module;
struct Function;
struct Graph;
struct GraphNode;
struct ReadyGraph;

struct Extent {
    unsigned x, y, z;
};

struct KernelNode {
    Extent block;
    void** extra;
    void* function;
    Extent grid;
    void** parameters;
    unsigned shared_bytes;
};

// Only this names a card's target. The suffix R0600 of the call that fills it fixes its layout.
struct Properties {
    char name[256];
    std::byte unused_0[40];
    size_t block_shared_bytes;
    std::byte unused_1[4];
    int wave_lanes;
    std::byte unused_2[76];
    int processors;
    std::byte unused_3[4];
    int integrated;
    std::byte unused_4[760];
    char target[256];  // with its features, as in "gfx950:sramecc+:xnack-"
    std::byte unused_5[56];
};

// clang-format off
#define SI_HIP_CALLS(X)                                                                         \
    X(hipGetErrorString, const char*(Status))                                                   \
    X(hipGetLastError, Status())                                                                \
    X(hipGetDeviceCount, Status(int*))                                                          \
    X(hipGetDevicePropertiesR0600, Status(Properties*, int))                                    \
    X(hipGetDevice, Status(int*))                                                               \
    X(hipSetDevice, Status(int))                                                                \
    X(hipMemGetInfo, Status(size_t*, size_t*))                                                  \
    X(hipMalloc, Status(void**, size_t))                                                        \
    X(hipFree, Status(void*))                                                                   \
    X(hipHostMalloc, Status(void**, size_t, unsigned))                                          \
    X(hipHostFree, Status(void*))                                                               \
    X(hipMemcpyAsync, Status(void*, const void*, size_t, Direction, Stream*))                   \
    X(hipMemsetAsync, Status(void*, int, size_t, Stream*))                                      \
    X(hipStreamCreateWithFlags, Status(Stream**, unsigned))                                     \
    X(hipStreamSynchronize, Status(Stream*))                                                    \
    X(hipStreamDestroy, Status(Stream*))                                                        \
    X(hipEventCreateWithFlags, Status(Event**, unsigned))                                       \
    X(hipEventRecord, Status(Event*, Stream*))                                                  \
    X(hipEventSynchronize, Status(Event*))                                                      \
    X(hipEventDestroy, Status(Event*))                                                          \
    X(hipModuleLoadData, Status(Module**, const void*))                                         \
    X(hipModuleGetFunction, Status(Function**, Module*, const char*))                           \
    X(hipModuleLaunchKernel, Status(Function*, unsigned, unsigned, unsigned, unsigned,          \
                                    unsigned, unsigned, unsigned, Stream*, void**, void**))     \
    X(hipModuleUnload, Status(Module*))                                                         \
    X(hipGraphCreate, Status(Graph**, unsigned))                                                \
    X(hipGraphAddKernelNode, Status(GraphNode**, Graph*, GraphNode* const*, size_t,             \
                                    const KernelNode*))                                         \
    X(hipGraphInstantiateWithFlags, Status(ReadyGraph**, Graph*, unsigned long long))           \
    X(hipGraphDestroy, Status(Graph*))                                                          \
    X(hipGraphLaunch, Status(ReadyGraph*, Stream*))                                             \
    X(hipGraphExecDestroy, Status(ReadyGraph*))
// clang-format on

}  // namespace sparkinfer::hip
