// The executor's driver, over CUDA's driver API. It shares the device's primary context with the
// application, and leaves the calling thread's current context as it found it.
#include "gpu/driver.h"

#include <algorithm>
#include <string>

#include "common/guard.h"
#include "cuda/api.h"
#include "cuda/targets.h"
#include "gpu/units.h"
#include "platform/cpu_features.h"

namespace sparkinfer::cuda {
namespace {

using gpu::Resource;

// A context has a stack for each thread that the card can hold. The rest is as measured on Hopper.
constexpr uint64_t kThreadStackBytes = 1024, kContextBytes = 256 << 20, kCodeBytes = 64 << 20;
constexpr uint64_t kHostBytes = 200 << 20;

class Device {
public:
    Device(const Api& api, uint32_t index) : api_(api) {
        api.check(api.cuDeviceGet(&handle_, static_cast<int>(index)), "finding the device");
    }

    [[nodiscard]] CUdevice handle() const { return handle_; }

    [[nodiscard]] uint32_t attribute(CUdevice_attribute which) const {
        int value = 0;
        api_.check(api_.cuDeviceGetAttribute(&value, which, handle_), "describing the device");
        return value;
    }

    [[nodiscard]] bool is_integrated() const {
        return attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0;
    }

    // Where the memory is the host's, the driver counts the page cache as taken.
    [[nodiscard]] uint64_t usable(uint64_t free_bytes) const {
        return is_integrated() ? host_memory().available_bytes : free_bytes;
    }

    [[nodiscard]] const Target& target(si_kernels kernels) const {
        if (kernels != SI_KERNELS_BEST && kernels != SI_KERNELS_PORTABLE) {
            fail(SI_UNSUPPORTED, "CUDA has only the best and the portable kernels");
        }
        const uint32_t capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
        // Tegra's GPUs run no cubin that was built for a desktop's.
        const bool is_orin = capability == 87;
        for (const Target& target : kTargets) {
            const bool is_ptx = target.image == "ptx";
            if (capability < target.first || capability > target.last || (is_orin && !is_ptx) ||
                (kernels == SI_KERNELS_PORTABLE && !target.is_portable) ||
                !gpu::has_image(target.image)) {
                continue;
            }
            if (is_ptx && api_.driver_version < CUDA_VERSION) {
                fail(SI_DEVICE, "sm_", capability,
                     " runs the portable kernels, which need a driver for CUDA ",
                     CUDA_VERSION / 1000, '.', CUDA_VERSION % 1000 / 10);
            }
            return target;
        }
        fail(SI_DEVICE, "this module has no kernels for sm_", capability,
             capability < kTargets.back().first ? "; they need sm_80 or later" : "");
    }

private:
    const Api& api_;
    CUdevice handle_ = 0;
};

class Context {
public:
    Context(const Api& api, const Device& device) : api_(api), device_(device.handle()) {
        api.check(api.cuDevicePrimaryCtxRetain(&handle_, device_), "opening the device");
    }
    Context(const Context&) = delete;
    Context& operator=(const Context&) = delete;
    ~Context() { api_.cuDevicePrimaryCtxRelease(device_); }

    template <class Function, class... Arguments>
    CUresult attempt(Function function, Arguments... arguments) const {
        if (const CUresult result = api_.cuCtxPushCurrent(handle_); result != CUDA_SUCCESS) {
            return result;
        }
        const CUresult result = function(arguments...);
        CUcontext popped = nullptr;
        api_.cuCtxPopCurrent(&popped);
        return result;
    }

    template <class Function, class... Arguments>
    void call(const char* doing, Function function, Arguments... arguments) const {
        api_.check(attempt(function, arguments...), doing);
    }

    template <class Handle>
    Resource own(Handle* handle, CUresult (*release)(Handle*)) const {
        return {handle, [this, release](Handle* owned) { attempt(release, owned); }};
    }

private:
    const Api& api_;
    CUdevice device_;
    CUcontext handle_ = nullptr;
};

CUdeviceptr address(const void* pointer) {
    return reinterpret_cast<CUdeviceptr>(pointer);
}

class CudaDriver final : public gpu::Driver {
public:
    CudaDriver(uint32_t index, si_kernels kernels) : device_(api_, index), context_(api_, device_) {
        const Target& target = device_.target(kernels);
        overlaps_ = limits_.spreads_blocks = target.overlaps;
        limits_.processors = device_.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        limits_.block_shared_bytes =
            device_.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
        limits_.half_shared_bytes =
            device_.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) / 2 -
            device_.attribute(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);
        limits_.has_hopper_kernels = target.has_hopper_kernels;
        limits_.has_fp8 = target.has_fp8;
        limits_.fp4_products = target.fp4_products;
        load_kernels(target.image);
        CUstream stream = nullptr;
        context_.call("creating a stream", api_.cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
        stream_ = context_.own(stream, api_.cuStreamDestroy);
    }

    [[nodiscard]] gpu::Limits limits() const override { return limits_; }

    [[nodiscard]] void* native_stream() const override { return stream_.get(); }

    [[nodiscard]] uint64_t free_bytes() const override {
        size_t free = 0, total = 0;
        context_.call("measuring memory", api_.cuMemGetInfo, &free, &total);
        return device_.usable(free);
    }

    Resource allocate(size_t bytes) override {
        CUdeviceptr memory = 0;
        context_.call(concat("allocating ", bytes, " bytes").c_str(), api_.cuMemAlloc, &memory,
                      std::max<size_t>(bytes, 1));
        return {reinterpret_cast<void*>(memory),
                [this](void* owned) { context_.attempt(api_.cuMemFree, address(owned)); }};
    }

    Resource allocate_pinned(size_t bytes) override {
        void* memory = nullptr;
        context_.call("allocating pinned memory", api_.cuMemHostAlloc, &memory,
                      std::max<size_t>(bytes, 1), CU_MEMHOSTALLOC_DEVICEMAP);
        return context_.own(memory, api_.cuMemFreeHost);
    }

    void upload(void* device, const void* host, size_t bytes) override {
        if (bytes != 0) {
            context_.call("copying to the device", api_.cuMemcpyHtoDAsync, address(device), host,
                          bytes, stream());
        }
    }

    void download(void* host, const void* device, size_t bytes) override {
        if (bytes != 0) {
            context_.call("copying from the device", api_.cuMemcpyDtoHAsync, host, address(device),
                          bytes, stream());
        }
        finish();
    }

    void clear(void* device, size_t bytes) override {
        if (bytes != 0) {
            context_.call("clearing memory", api_.cuMemsetD8Async, address(device), uint8_t{0},
                          bytes, stream());
        }
    }

    void launch(const gpu::Launch& launch) override {
        CUlaunchAttribute overlap{};
        overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        overlap.value.programmaticStreamSerializationAllowed = 1;
        const auto& [grid, threads, shared_bytes] = launch.geometry;
        const CUlaunchConfig config{
            grid.x, grid.y,       grid.z,   threads,  1,
            1,      shared_bytes, stream(), &overlap, overlaps_ && launch.overlaps ? 1U : 0U};
        void* parameters[] = {const_cast<std::byte*>(launch.args.data())};
        context_.call("launching a kernel", api_.cuLaunchKernelEx, &config, function(launch),
                      parameters, nullptr);
    }

    // Built node by node, since an application's device-wide wait would spoil a stream capture.
    Resource record_graph(std::span<const gpu::Launch> launches) override {
        const char* const doing = "recording a graph";
        CUgraph graph = nullptr;
        context_.call(doing, api_.cuGraphCreate, &graph, 0);
        const Resource recorded = context_.own(graph, api_.cuGraphDestroy);
        CUgraphNode previous = nullptr;
        for (const gpu::Launch& launch : launches) {
            const auto& [grid, threads, shared_bytes] = launch.geometry;
            void* parameters[] = {const_cast<std::byte*>(launch.args.data())};
            const CUDA_KERNEL_NODE_PARAMS kernel{function(launch), grid.x,  grid.y,  grid.z,
                                                 threads,          1,       1,       shared_bytes,
                                                 parameters,       nullptr, nullptr, nullptr};
            CUgraphNode node = nullptr;
            context_.call(doing, api_.cuGraphAddKernelNode, &node, graph, nullptr, 0, &kernel);
            CUgraphEdgeData edge{};
            if (overlaps_ && launch.overlaps) {
                edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
                edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
            }
            if (previous != nullptr) {
                context_.call(doing, api_.cuGraphAddDependencies_v2, graph, &previous, &node, &edge,
                              1);
            }
            previous = node;
        }
        CUgraphExec ready = nullptr;
        context_.call("preparing a graph", api_.cuGraphInstantiateWithFlags, &ready, graph, 0);
        return context_.own(ready, api_.cuGraphExecDestroy);
    }

    void launch_graph(const Resource& graph) override {
        context_.call("launching a graph", api_.cuGraphLaunch,
                      static_cast<CUgraphExec>(graph.get()), stream());
    }

    Resource create_event() override {
        CUevent event = nullptr;
        context_.call("creating an event", api_.cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
        return context_.own(event, api_.cuEventDestroy);
    }

    void signal(const Resource& event) override {
        context_.call("recording an event", api_.cuEventRecord, static_cast<CUevent>(event.get()),
                      stream());
    }
    void wait(const Resource& event) override {
        context_.call("running kernels", api_.cuEventSynchronize,
                      static_cast<CUevent>(event.get()));
    }
    void finish() override { context_.call("running kernels", api_.cuStreamSynchronize, stream()); }

private:
    [[nodiscard]] CUstream stream() const { return static_cast<CUstream>(stream_.get()); }

    void load_kernels(std::string_view image) {
        const auto load = [this](const std::vector<char>& code) {
            CUmodule unit = nullptr;
            context_.call("loading the kernels", api_.cuModuleLoadData, &unit, code.data());
            units_.push_back(context_.own(unit, api_.cuModuleUnload));
            return unit;
        };
        const auto find = [this](CUmodule unit, const char* symbol) {
            const char* const doing = "preparing a kernel";
            CUfunction function = nullptr;
            context_.call(doing, api_.cuModuleGetFunction, &function, unit, symbol);
            context_.call(doing, api_.cuFuncSetAttribute, function,
                          CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                          static_cast<int>(limits_.block_shared_bytes));
            // Kernels can share a processor only if they agree on its split of L1 and shared
            // memory.
            context_.call(doing, api_.cuFuncSetAttribute, function,
                          CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                          CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
            return function;
        };
        functions_ = gpu::load_image<CUfunction>(image, limits_, load, find);
    }

    [[nodiscard]] CUfunction function(const gpu::Launch& launch) const {
        return functions_[static_cast<size_t>(launch.kernel)];
    }

    Api api_;
    Device device_;
    Context context_;
    std::vector<Resource> units_;
    Resource stream_;
    std::array<CUfunction, gpu::kKernelNames.size()> functions_{};
    gpu::Limits limits_{};
    bool overlaps_ = false;
};

void describe(const Api& api, uint32_t index, si_device& description) {
    const Device device(api, index);
    api.check(api.cuDeviceGetName(description.name, sizeof description.name, device.handle()),
              "naming the device");
    // Blackwell's images have run on no card.
    description.needs_check =
        device.target(SI_KERNELS_BEST).fp4_products != gpu::Fp4Products::kNone;
    description.kind = device.is_integrated() ? SI_DEVICE_INTEGRATED : SI_DEVICE_DISCRETE;
    size_t free_bytes = 0, total_bytes = 0;
    Context(api, device).call("measuring memory", api.cuMemGetInfo, &free_bytes, &total_bytes);
    description.free_bytes = device.usable(free_bytes);
    description.total_bytes = total_bytes;
    description.taken_bytes =
        kContextBytes + kThreadStackBytes *
                            device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
                            device.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    description.driver_bytes = description.taken_bytes + kCodeBytes;
    description.driver_host_bytes = kHostBytes;
}

}  // namespace
}  // namespace sparkinfer::cuda

namespace sparkinfer::gpu {

std::vector<si_device> find_devices() {
    const cuda::Api api;
    int count = 0;
    api.check(api.cuDeviceGetCount(&count), "counting devices");
    if (count == 0) fail(SI_DEVICE, "the NVIDIA driver has no device");
    std::vector<si_device> devices(count);
    for (uint32_t i = 0; i < devices.size(); ++i) {
        si_error error{};
        if (guarded(&error, [&] { cuda::describe(api, i, devices[i]); }) != SI_OK) {
            copy_text(devices[i].unusable, error.message);
        }
    }
    return devices;
}

std::unique_ptr<Driver> open_driver(uint32_t device, si_kernels kernels) {
    return std::make_unique<cuda::CudaDriver>(device, kernels);
}

}  // namespace sparkinfer::gpu
