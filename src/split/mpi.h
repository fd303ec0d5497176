// Open MPI, opened at run time. No call waits for longer than the timeout, unless it says so.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <memory>

#include <span>
#include <vector>

#include "platform/dynamic_library.h"

namespace sparkinfer::split {

// The calls come one at a time. A failure throws Error(SI_DEVICE), and so does every later call.
class Mpi {
public:
    // Starts MPI unless the application has, and waits for every process of the job.
    explicit Mpi(std::chrono::milliseconds timeout);
    ~Mpi();
    Mpi(const Mpi&) = delete;
    Mpi& operator=(const Mpi&) = delete;

    [[nodiscard]] uint32_t rank() const { return rank_; }
    [[nodiscard]] uint32_t size() const { return size_; }

    // From rank 0, for whose call the others wait as long as it takes.
    void broadcast(std::vector<std::byte>& bytes);
    // Every rank's bytes, end to end. Valid until the next call.
    std::span<const std::byte> all_gather(std::span<const std::byte> own);
    void sum(std::span<const float> own, float* sums);
    void send(uint32_t to, std::span<const std::byte> bytes);
    void receive(uint32_t from, std::span<std::byte> bytes);
    // Once all ranks are done. A process that exits without it makes mpirun end the job.
    void finish();

    template <class T>
    std::vector<T> collect(const T& own) {
        std::vector<T> all(size_);
        std::ranges::copy(all_gather(std::as_bytes(std::span(&own, 1))),
                          reinterpret_cast<std::byte*>(all.data()));
        return all;
    }

private:
    using Handle = void*;

    // A request cannot be withdrawn, so MPI works on these, which are never freed under it.
    struct Buffers {
        std::vector<std::byte> out, in;
    };

    void join();
    std::byte* stage(std::span<const std::byte> out, size_t in_bytes);
    void complete(int started, Handle& request, bool is_idle = false);

    DynamicLibrary library_;
    std::chrono::milliseconds timeout_;
    Handle communicator_ = nullptr, byte_ = nullptr, float_ = nullptr, sum_ = nullptr;
    int (*test_)(Handle* request, int* done, void* status) = nullptr;
    int (*broadcast_)(void*, int, Handle type, int root, Handle, Handle* request) = nullptr;
    int (*all_gather_)(const void*, int, Handle, void*, int, Handle, Handle,
                       Handle* request) = nullptr;
    int (*all_reduce_)(const void*, void*, int, Handle type, Handle op, Handle,
                       Handle* request) = nullptr;
    int (*send_)(const void*, int, Handle type, int to, int tag, Handle, Handle* request) = nullptr;
    int (*receive_)(void*, int, Handle type, int from, int tag, Handle, Handle* request) = nullptr;
    uint32_t rank_ = 0, size_ = 0;
    bool started_it_ = false, is_pending_ = false;
    std::unique_ptr<Buffers> buffers_ = std::make_unique<Buffers>();
};

}  // namespace sparkinfer::split
