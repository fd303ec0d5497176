// A backend's model, with its table's calls as members that throw.
#pragma once

#include <memory>

#include "common/call.h"

namespace sparkinfer::exec {

// Memory from a backend, which is released when the last owner drops it.
using Allocation = std::shared_ptr<const si_block>;

class DeviceQueue {
public:
    // The table and what `desc` points to must outlive this, and this its allocations.
    DeviceQueue(const si_backend& table, const si_model_desc& desc);
    ~DeviceQueue() { table_.destroy_model(handle_); }
    DeviceQueue(const DeviceQueue&) = delete;
    DeviceQueue& operator=(const DeviceQueue&) = delete;

    [[nodiscard]] const si_backend& table() const { return table_; }
    [[nodiscard]] const si_traits& traits() const { return table_.traits; }
    [[nodiscard]] si_model* handle() const { return handle_; }

    template <class Function, class... Arguments>
    void call(Function si_backend::*function, Arguments... arguments) const {
        call_backend(table_.*function, handle_, arguments...);
    }

    [[nodiscard]] Allocation allocate(uint64_t bytes, bool on_host = false) const;
    [[nodiscard]] uint64_t free_bytes() const;
    void copy(si_address to, si_address from, uint64_t bytes) const;
    void clear(si_address to, uint64_t bytes) const { copy(to, 0, bytes); }

    [[nodiscard]] si_vectors locate(uint32_t plan, uint32_t value) const;
    // Between `count` vectors of `width` floats on the device, and dense rows on the host.
    void write_vectors(const si_vectors& to, const float* from, size_t count, size_t width) const;
    void read_vectors(float* to, const si_vectors& from, size_t count, size_t width) const;

    uint64_t signal() const;
    void wait(uint64_t ticket) const { call(&si_backend::wait, ticket); }
    void finish() const { wait(signal()); }

private:
    const si_backend& table_;
    si_model* handle_ = nullptr;
};

}  // namespace sparkinfer::exec
