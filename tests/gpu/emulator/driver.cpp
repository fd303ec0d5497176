// A driver that runs the shipped kernel source on the host. The best kernels get an H100's shared
// memory and the FP4 products of sm_100f. The portable ones get the memory of the smallest
// supported card, and the FP4 products of sm_120f.
#include "gpu/driver.h"

#include <algorithm>
#include <new>

#include "common/guard.h"
#include "kernel_table.h"

namespace sparkinfer::gpu {
namespace {

constexpr uint32_t kProcessors = 6;
constexpr uint64_t kMemoryBytes = uint64_t{8} << 30;
constexpr std::align_val_t kAlignment{256};

class EmulatedDriver final : public Driver {
public:
    explicit EmulatedDriver(si_kernels kernels)
        : processor_shared_bytes_((kernels == SI_KERNELS_PORTABLE ? 100 : 228) << 10),
          fp4_products_(kernels == SI_KERNELS_PORTABLE ? Fp4Products::kInWarps
                                                       : Fp4Products::kInTensorMemory) {}

    [[nodiscard]] Limits limits() const override {
        return {kProcessors,
                processor_shared_bytes_ - 1024,
                processor_shared_bytes_ / 2 - 1024,
                false,
                true,
                fp4_products_};
    }

    [[nodiscard]] uint64_t free_bytes() const override { return kMemoryBytes; }

    // Filled with NaNs, which show wherever a kernel reads what nothing wrote.
    Resource allocate(size_t bytes) override {
        Resource memory(::operator new(bytes, kAlignment),
                        [](void* owned) { ::operator delete(owned, kAlignment); });
        std::memset(memory.get(), 0xff, bytes);
        return memory;
    }
    Resource allocate_pinned(size_t bytes) override { return allocate(bytes); }

    void upload(void* device, const void* host, size_t bytes) override {
        std::copy_n(static_cast<const char*>(host), bytes, static_cast<char*>(device));
    }
    void download(void* host, const void* device, size_t bytes) override {
        upload(host, device, bytes);
    }
    void clear(void* device, size_t bytes) override { std::memset(device, 0, bytes); }

    void launch(const Launch& launch) override {
        const auto& [grid, threads, shared_bytes] = launch.geometry;
        if (shared_bytes > limits().block_shared_bytes || grid.x * grid.y * grid.z == 0 ||
            std::max(grid.y, grid.z) > 65535) {
            fail(SI_DEVICE, "a launch of ", kKernelNames[static_cast<size_t>(launch.kernel)],
                 " exceeds the device's limits");
        }
        emulator::run_kernel(launch.kernel, launch.geometry, launch.args);
    }

    Resource record_graph(std::span<const Launch> launches) override {
        return std::make_shared<std::vector<Launch>>(launches.begin(), launches.end());
    }
    void launch_graph(const Resource& graph) override {
        for (const Launch& recorded : *static_cast<const std::vector<Launch>*>(graph.get())) {
            launch(recorded);
        }
    }

    // Work is done when its call returns.
    Resource create_event() override { return nullptr; }
    void signal(const Resource&) override {}
    void wait(const Resource&) override {}
    void finish() override {}

private:
    uint32_t processor_shared_bytes_;
    Fp4Products fp4_products_;
};

}  // namespace

std::vector<si_device> find_devices() {
    si_device device{{}, {}, kMemoryBytes, kMemoryBytes, SI_DEVICE_DISCRETE, 0, 0, 0, 0};
    copy_text(device.name, "emulated GPU");
    return {device};
}

std::unique_ptr<Driver> open_driver(uint32_t, si_kernels kernels) {
    return std::make_unique<EmulatedDriver>(kernels);
}

}  // namespace sparkinfer::gpu
