// The little that a model needs of a vendor's driver. Failures throw Error.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "gpu/launch.h"

namespace sparkinfer::gpu {

// Owns a driver object, and releases it when dropped.
using Resource = std::shared_ptr<void>;

// One device and one in-order queue. Resources must be dropped before their driver.
class Driver {
public:
    virtual ~Driver() = default;

    [[nodiscard]] virtual Limits limits() const = 0;
    // See si_backend's kernel_notice.
    [[nodiscard]] virtual const char* kernel_notice() const { return nullptr; }
    // The queue as the vendor's collective library takes it, if there is one.
    [[nodiscard]] virtual void* native_stream() const { return nullptr; }

    [[nodiscard]] virtual uint64_t free_bytes() const = 0;
    virtual Resource allocate(size_t bytes) = 0;
    // Host memory that kernels can write, and that copies read without waiting.
    virtual Resource allocate_pinned(size_t bytes) = 0;

    // Ordinary host memory is read before the call returns; pinned memory when the copy runs.
    virtual void upload(void* device, const void* host, size_t bytes) = 0;
    // Waits for everything queued.
    virtual void download(void* host, const void* device, size_t bytes) = 0;
    virtual void clear(void* device, size_t bytes) = 0;

    virtual void launch(const Launch& launch) = 0;
    virtual Resource record_graph(std::span<const Launch> launches) = 0;
    virtual void launch_graph(const Resource& graph) = 0;

    virtual Resource create_event() = 0;
    virtual void signal(const Resource& event) = 0;
    virtual void wait(const Resource& event) = 0;
    virtual void finish() = 0;
};

// Each module defines these two for its vendor.
std::vector<si_device> find_devices();
std::unique_ptr<Driver> open_driver(uint32_t device, si_kernels kernels);

}  // namespace sparkinfer::gpu
