// NCCL or RCCL, which have one interface, opened at run time for the devices of this process.
#pragma once

#include <shared_mutex>
#include <span>
#include <vector>

#include "exec/segments.h"
#include "platform/dynamic_library.h"

namespace sparkinfer::split {

class Nccl {
public:
    // Throws Error(SI_DEVICE) if the library is absent or does not take these devices.
    Nccl(const std::string& library, std::span<const uint32_t> devices);
    ~Nccl();
    Nccl(const Nccl&) = delete;
    Nccl& operator=(const Nccl&) = delete;

    // Queues a rank's side of an exchange on its stream. All ranks must be making this call.
    void queue(uint32_t rank, const exec::Trade& trade);
    // Ends the collectives that wait on the devices for a rank that has failed.
    void call_off() noexcept;

private:
    using Communicator = void*;

    void check(int result, const char* doing) const;

    DynamicLibrary library_;
    const char* (*error_string_)(int) = nullptr;
    int (*all_reduce_)(const void*, void*, size_t, int type, int op, Communicator,
                       void* stream) = nullptr;
    int (*all_gather_)(const void*, void*, size_t, int type, Communicator, void* stream) = nullptr;
    int (*group_start_)() = nullptr;
    int (*group_end_)() = nullptr;
    int (*abort_)(Communicator) = nullptr;
    int (*destroy_)(Communicator) = nullptr;
    std::shared_mutex mutex_;
    std::vector<Communicator> communicators_;  // none after abort
};

}  // namespace sparkinfer::split
