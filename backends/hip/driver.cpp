// The executor's driver, over HIP's module and graph API. HIP cannot start a kernel before its
// predecessor ends, so launches never overlap.
#include "gpu/driver.h"

#include <algorithm>

#include "common/guard.h"
#include "gpu/units.h"
#include "hip/card.h"
#include "hip/matrix_check.h"

namespace sparkinfer::hip {
namespace {

using gpu::Resource;

class HipDriver final : public gpu::Driver {
public:
    HipDriver(uint32_t index, si_kernels kernels) : card_(api_, index), target_(card_.target()) {
        if (kernels != SI_KERNELS_BEST && kernels != SI_KERNELS_PORTABLE) {
            fail(SI_UNSUPPORTED, "HIP has only the best and the portable kernels");
        }
        Stream* stream = nullptr;
        card_.call("creating a stream", api_.hipStreamCreateWithFlags, &stream, kStreamNonBlocking);
        stream_ = card_.own(stream, api_.hipStreamDestroy);

        const std::string obstacle = kernels == SI_KERNELS_BEST ? try_matrix_kernels() : "";
        if (kernels == SI_KERNELS_BEST && obstacle.empty()) return;
        if (!load_kernels(false)) {
            fail(SI_DEVICE, obstacle, obstacle.empty() ? "" : ", and ",
                 "this module was built without the portable kernels for ", target_.name);
        }
        if (!obstacle.empty()) {
            notice_ = concat("using the slower kernels without matrix instructions: ", obstacle);
        }
    }

    [[nodiscard]] gpu::Limits limits() const override { return limits_; }
    [[nodiscard]] const char* kernel_notice() const override {
        return notice_.empty() ? nullptr : notice_.c_str();
    }
    [[nodiscard]] void* native_stream() const override { return stream_.get(); }

    [[nodiscard]] uint64_t free_bytes() const override {
        size_t free = 0, total = 0;
        card_.call("measuring memory", api_.hipMemGetInfo, &free, &total);
        return free;
    }

    Resource allocate(size_t bytes) override {
        void* memory = nullptr;
        card_.call(concat("allocating ", bytes, " bytes").c_str(), api_.hipMalloc, &memory,
                   std::max<size_t>(bytes, 1));
        return card_.own(memory, api_.hipFree);
    }

    Resource allocate_pinned(size_t bytes) override {
        void* memory = nullptr;
        card_.call("allocating pinned memory", api_.hipHostMalloc, &memory,
                   std::max<size_t>(bytes, 1), kHostPortable | kHostMapped | kHostCoherent);
        return card_.own(memory, api_.hipHostFree);
    }

    void upload(void* device, const void* host, size_t bytes) override {
        if (bytes != 0) {
            card_.call("copying to the device", api_.hipMemcpyAsync, device, host, bytes,
                       Direction::kToDevice, stream());
        }
    }

    void download(void* host, const void* device, size_t bytes) override {
        if (bytes != 0) {
            card_.call("copying from the device", api_.hipMemcpyAsync, host, device, bytes,
                       Direction::kToHost, stream());
        }
        finish();
    }

    void clear(void* device, size_t bytes) override {
        if (bytes != 0) {
            card_.call("clearing memory", api_.hipMemsetAsync, device, 0, bytes, stream());
        }
    }

    void launch(const gpu::Launch& launch) override {
        const gpu::Grid grid = launch.geometry.grid;
        void* parameters[] = {const_cast<std::byte*>(launch.args.data())};
        card_.call("launching a kernel", api_.hipModuleLaunchKernel, function(launch), grid.x,
                   grid.y, grid.z, gpu::hardware_threads(target_, launch), 1U, 1U,
                   launch.geometry.shared_bytes, stream(), parameters, nullptr);
    }

    // Built node by node, since an application's device-wide wait would spoil a stream capture.
    Resource record_graph(std::span<const gpu::Launch> launches) override {
        const char* const doing = "recording a graph";
        Graph* graph = nullptr;
        card_.call(doing, api_.hipGraphCreate, &graph, 0U);
        const Resource recorded = card_.own(graph, api_.hipGraphDestroy);
        GraphNode* previous = nullptr;
        for (const gpu::Launch& launch : launches) {
            const gpu::Grid grid = launch.geometry.grid;
            void* parameters[] = {const_cast<std::byte*>(launch.args.data())};
            const KernelNode kernel{.block = {gpu::hardware_threads(target_, launch), 1, 1},
                                    .extra = nullptr,
                                    .function = function(launch),
                                    .grid = {grid.x, grid.y, grid.z},
                                    .parameters = parameters,
                                    .shared_bytes = launch.geometry.shared_bytes};
            GraphNode* node = nullptr;
            card_.call(doing, api_.hipGraphAddKernelNode, &node, graph, &previous,
                       previous != nullptr ? 1U : 0U, &kernel);
            previous = node;
        }
        ReadyGraph* ready = nullptr;
        card_.call("preparing a graph", api_.hipGraphInstantiateWithFlags, &ready, graph, 0U);
        return card_.own(ready, api_.hipGraphExecDestroy);
    }

    void launch_graph(const Resource& graph) override {
        card_.call("launching a graph", api_.hipGraphLaunch, static_cast<ReadyGraph*>(graph.get()),
                   stream());
    }

    Resource create_event() override {
        Event* event = nullptr;
        card_.call("creating an event", api_.hipEventCreateWithFlags, &event, kEventWithoutTiming);
        return card_.own(event, api_.hipEventDestroy);
    }

    void signal(const Resource& event) override {
        card_.call("recording an event", api_.hipEventRecord, static_cast<Event*>(event.get()),
                   stream());
    }
    void wait(const Resource& event) override {
        card_.call("running kernels", api_.hipEventSynchronize, static_cast<Event*>(event.get()));
    }
    void finish() override { card_.call("running kernels", api_.hipStreamSynchronize, stream()); }

private:
    struct Unit {
        std::vector<char> code;  // the runtime points into it while the module is loaded
        Resource module;
    };

    [[nodiscard]] Stream* stream() const { return static_cast<Stream*>(stream_.get()); }

    // Gives why they cannot serve, or nothing.
    std::string try_matrix_kernels() {
        if (!load_kernels(true)) {
            return concat("this module was built without the matrix kernels for ", target_.name);
        }
        return gpu::matrix_fault(*this);
    }

    // In place of those loaded, with nothing queued. False if the module lacks that image.
    bool load_kernels(bool matrices) {
        const std::string image = image_name(target_, matrices);
        if (!gpu::has_image(image)) return false;
        units_.clear();
        functions_ = {};
        limits_ = gpu::amd_limits(target_, card_.properties().processors, matrices);
        const auto load = [this](std::vector<char> code) {
            Unit& unit = units_.emplace_back(Unit{std::move(code), nullptr});
            Module* module = nullptr;
            card_.call("loading the kernels", api_.hipModuleLoadData, &module, unit.code.data());
            unit.module = card_.own(module, api_.hipModuleUnload);
            return module;
        };
        const auto find = [this](Module* module, const char* symbol) {
            Function* function = nullptr;
            card_.call("preparing a kernel", api_.hipModuleGetFunction, &function, module, symbol);
            return function;
        };
        functions_ = gpu::load_image<Function*>(image, limits_, load, find);
        return true;
    }

    [[nodiscard]] Function* function(const gpu::Launch& launch) const {
        return functions_[static_cast<size_t>(launch.kernel)];
    }

    Api api_;
    Card card_;
    const gpu::AmdTarget& target_;
    std::vector<Unit> units_;
    Resource stream_;
    std::array<Function*, gpu::kKernelNames.size()> functions_{};
    gpu::Limits limits_{};
    std::string notice_;
};

void describe(const Api& api, uint32_t index, si_device& description) {
    const Card card(api, index);
    const Properties& properties = card.properties();
    // The runtime has no name for a card that is newer than the system's list of them.
    copy_text(description.name, properties.name[0] != '\0' ? properties.name : properties.target);
    description.kind = properties.integrated != 0 ? SI_DEVICE_INTEGRATED : SI_DEVICE_DISCRETE;
    static_cast<void>(card.target());
    size_t free_bytes = 0, total_bytes = 0;
    card.call("measuring memory", api.hipMemGetInfo, &free_bytes, &total_bytes);
    description.free_bytes = free_bytes;
    description.total_bytes = total_bytes;
    // Guesses: no AMD card was measured.
    description.driver_bytes = 512 << 20;
    description.taken_bytes = 256 << 20;
    description.driver_host_bytes = 512 << 20;
}

}  // namespace
}  // namespace sparkinfer::hip

namespace sparkinfer::gpu {

std::vector<si_device> find_devices() {
    const hip::Api api;
    std::vector<si_device> devices(api.device_count);
    for (uint32_t i = 0; i < devices.size(); ++i) {
        si_error error{};
        if (guarded(&error, [&] { hip::describe(api, i, devices[i]); }) != SI_OK) {
            copy_text(devices[i].unusable, error.message);
        }
    }
    return devices;
}

std::unique_ptr<Driver> open_driver(uint32_t device, si_kernels kernels) {
    return std::make_unique<hip::HipDriver>(device, kernels);
}

}  // namespace sparkinfer::gpu
