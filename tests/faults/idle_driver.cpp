// A GPU that runs no kernel, so that the executor's every call can be failed in little time.
#include <dlfcn.h>

#include <cstring>

#include "common/guard.h"
#include "faults/faults.h"
#include "gpu/driver.h"

namespace sparkinfer::gpu {
namespace {

class IdleDriver final : public Driver {
public:
    [[nodiscard]] Limits limits() const override {
        return {4, 227 << 10, 113 << 10, false, true, Fp4Products::kNone};
    }

    [[nodiscard]] uint64_t free_bytes() const override {
        call();
        return 1 << 30;
    }
    Resource allocate(size_t bytes) override {
        call(SI_OUT_OF_MEMORY);
        return std::make_shared<std::byte[]>(bytes);
    }
    Resource allocate_pinned(size_t bytes) override { return allocate(bytes); }
    void upload(void*, const void*, size_t) override { call(); }
    void download(void* host, const void*, size_t bytes) override {
        call();
        if (bytes != 0) std::memset(host, 0, bytes);
    }
    void clear(void*, size_t) override { call(); }
    void launch(const Launch&) override { call(); }
    Resource record_graph(std::span<const Launch>) override { return allocate(1); }
    void launch_graph(const Resource&) override { call(); }
    Resource create_event() override { return allocate(1); }
    void signal(const Resource&) override { call(); }
    void wait(const Resource&) override { call(); }
    void finish() override { call(); }

private:
    void call(si_status status = SI_DEVICE) const {
        if (fails_()) fail(status, "an injected failure");
    }

    decltype(&device_call_fails) fails_ =
        reinterpret_cast<decltype(fails_)>(dlsym(RTLD_DEFAULT, "device_call_fails"));
};

}  // namespace

std::vector<si_device> find_devices() {
    return {{"idle", "", 1 << 30, 1 << 30, SI_DEVICE_DISCRETE, 0, 0, 0, 0}};
}

std::unique_ptr<Driver> open_driver(uint32_t, si_kernels) {
    return std::make_unique<IdleDriver>();
}

}  // namespace sparkinfer::gpu
