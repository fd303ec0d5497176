// Holds the module's own declarations against HIP's headers. It is built once for each ROCm.
#include "hip/abi.h"

#include <doctest/doctest.h>
#include <hip/hip_runtime_api.h>

#include <type_traits>

namespace {

namespace ours = sparkinfer::hip;

// HIP's type for one of ours.
template <class Type>
struct Counterpart : std::type_identity<Type> {};
template <class Type>
using Theirs = typename Counterpart<Type>::type;

template <class Type>
struct Counterpart<Type*> : std::type_identity<Theirs<Type>*> {};
template <class Type>
struct Counterpart<const Type> : std::type_identity<const Theirs<Type>> {};
template <class Result, class... Parameters>
struct Counterpart<Result(Parameters...)>
    : std::type_identity<Theirs<Result>(Theirs<Parameters>...)> {};

#define PAIR(Ours, Hip) \
    template <>         \
    struct Counterpart<ours::Ours> : std::type_identity<Hip> {};
PAIR(Status, hipError_t)
PAIR(Direction, hipMemcpyKind)
PAIR(Stream, std::remove_pointer_t<hipStream_t>)
PAIR(Event, std::remove_pointer_t<hipEvent_t>)
PAIR(Module, std::remove_pointer_t<hipModule_t>)
PAIR(Function, std::remove_pointer_t<hipFunction_t>)
PAIR(Graph, std::remove_pointer_t<hipGraph_t>)
PAIR(GraphNode, std::remove_pointer_t<hipGraphNode_t>)
PAIR(ReadyGraph, std::remove_pointer_t<hipGraphExec_t>)
PAIR(Extent, dim3)
PAIR(KernelNode, hipKernelNodeParams)
PAIR(Properties, hipDeviceProp_tR0600)

template <class Type>
constexpr bool kHasTheirSize = sizeof(Type) == sizeof(Theirs<Type>) &&
                               alignof(Type) == alignof(Theirs<Type>);

template <class Ours, class Hip>
constexpr bool kSame = std::is_same_v<Theirs<Ours>, Hip>;

#define CHECK_FIELD(Type, mine, theirs)                                        \
    CHECK(offsetof(ours::Type, mine) == offsetof(Theirs<ours::Type>, theirs)); \
    CHECK(kSame<decltype(ours::Type::mine), decltype(Theirs<ours::Type>::theirs)>)

}  // namespace

namespace sparkinfer::hip {

TEST_CASE("every call has HIP's prototype") {
#define CHECK_CALL(name, Signature) CHECK(kSame<Signature, decltype(::name)>);
    SI_HIP_CALLS(CHECK_CALL)
}

TEST_CASE("every constant has HIP's value") {
    CHECK(kHasTheirSize<Status>);
    CHECK(Status::kSuccess == Status{hipSuccess});
    CHECK(Status::kOutOfMemory == Status{hipErrorOutOfMemory});
    CHECK(Status::kNoDevice == Status{hipErrorNoDevice});
    CHECK(kHasTheirSize<Direction>);
    CHECK(Direction::kToDevice == Direction{hipMemcpyHostToDevice});
    CHECK(Direction::kToHost == Direction{hipMemcpyDeviceToHost});
    CHECK(kStreamNonBlocking == hipStreamNonBlocking);
    CHECK(kEventWithoutTiming == hipEventDisableTiming);
    CHECK(kHostPortable == hipHostMallocPortable);
    CHECK(kHostMapped == hipHostMallocMapped);
    CHECK(kHostCoherent == hipHostMallocCoherent);
}

TEST_CASE("every struct has HIP's layout") {
    CHECK(kHasTheirSize<Extent>);
    CHECK_FIELD(Extent, x, x);
    CHECK_FIELD(Extent, y, y);
    CHECK_FIELD(Extent, z, z);

    CHECK(kHasTheirSize<KernelNode>);
    CHECK_FIELD(KernelNode, block, blockDim);
    CHECK_FIELD(KernelNode, extra, extra);
    CHECK_FIELD(KernelNode, function, func);
    CHECK_FIELD(KernelNode, grid, gridDim);
    CHECK_FIELD(KernelNode, parameters, kernelParams);
    CHECK_FIELD(KernelNode, shared_bytes, sharedMemBytes);

    CHECK(kHasTheirSize<Properties>);
    CHECK_FIELD(Properties, name, name);
    CHECK_FIELD(Properties, block_shared_bytes, sharedMemPerBlock);
    CHECK_FIELD(Properties, wave_lanes, warpSize);
    CHECK_FIELD(Properties, processors, multiProcessorCount);
    CHECK_FIELD(Properties, integrated, integrated);
    CHECK_FIELD(Properties, target, gcnArchName);
}

}  // namespace sparkinfer::hip
