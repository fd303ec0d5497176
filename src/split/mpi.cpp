// Open MPI's handles are the addresses of objects that it exports, so this needs no header of its.
#include "split/mpi.h"

#include <cstring>
#include <thread>

#include "split/bind.h"

namespace sparkinfer::split {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kThreadSerialized = 2;
constexpr size_t kMostMessageBytes = size_t{64} << 20;

DynamicLibrary open_library() {
    try {
        DynamicLibrary library("libmpi.so.40");
        library.keep_loaded();
        return library;
    } catch (const Error& failure) {
        fail(SI_DEVICE, "splitting across processes needs Open MPI: ", failure.what());
    }
}

template <class... Arguments>
void call(const DynamicLibrary& library, const char* name, Arguments... arguments) {
    int (*function)(Arguments...) = nullptr;
    bind(library, name, function);
    if (const int result = function(arguments...); result != 0) {
        fail(SI_DEVICE, name, " failed with MPI error ", result);
    }
}

int count_of(size_t size) {
    if (size > INT32_MAX) fail(SI_UNSUPPORTED, "a message of ", size, " items is too long for MPI");
    return static_cast<int>(size);
}

}  // namespace

Mpi::Mpi(std::chrono::milliseconds timeout) : library_(open_library()), timeout_(timeout) {
    bind(library_, "ompi_mpi_byte", byte_);
    bind(library_, "ompi_mpi_float", float_);
    bind(library_, "ompi_mpi_op_sum", sum_);
    bind(library_, "MPI_Test", test_);
    bind(library_, "MPI_Ibcast", broadcast_);
    bind(library_, "MPI_Iallgather", all_gather_);
    bind(library_, "MPI_Iallreduce", all_reduce_);
    bind(library_, "MPI_Isend", send_);
    bind(library_, "MPI_Irecv", receive_);
    join();
}

Mpi::~Mpi() {
    // NOLINTNEXTLINE(bugprone-unused-return-value): MPI may still write to them
    if (is_pending_) static_cast<void>(buffers_.release());
}

void Mpi::join() {
    int is_started = 0, is_finished = 0, threading = 0;
    call(library_, "MPI_Initialized", &is_started);
    call(library_, "MPI_Finalized", &is_finished);
    if (is_finished != 0) {
        fail(SI_UNSUPPORTED,
             "MPI has ended in this process; to load several models, start it first");
    }
    started_it_ = is_started == 0;
    if (started_it_)
        call(library_, "MPI_Init_thread", nullptr, nullptr, kThreadSerialized, &threading);
    call(library_, "MPI_Query_thread", &threading);
    if (threading < kThreadSerialized) {
        fail(SI_UNSUPPORTED, "MPI must be started with at least MPI_THREAD_SERIALIZED");
    }
    Handle world = nullptr, errors_return = nullptr;
    bind(library_, "ompi_mpi_comm_world", world);
    bind(library_, "ompi_mpi_errors_return", errors_return);
    call(library_, "MPI_Comm_dup", world, &communicator_);
    call(library_, "MPI_Comm_set_errhandler", communicator_, errors_return);
    call(library_, "MPI_Comm_rank", communicator_, &rank_);
    call(library_, "MPI_Comm_size", communicator_, &size_);
}

void Mpi::finish() {
    call(library_, "MPI_Comm_free", &communicator_);
    if (started_it_) call(library_, "MPI_Finalize");
}

std::byte* Mpi::stage(std::span<const std::byte> out, size_t in_bytes) {
    if (is_pending_) fail(SI_DEVICE, "an earlier MPI call has failed");
    buffers_->out.assign(out.begin(), out.end());
    buffers_->in.resize(in_bytes);
    return buffers_->out.data();
}

void Mpi::complete(int started, Handle& request, bool is_idle) {
    constexpr std::chrono::milliseconds kAwakeTime{20};
    const Clock::time_point start = Clock::now();
    is_pending_ = true;
    int result = started, done = 0;
    while (result == 0 && (result = test_(&request, &done, nullptr)) == 0 && done == 0) {
        const Clock::duration waited = Clock::now() - start;
        if (!is_idle && waited > timeout_) {
            fail(SI_DEVICE, "rank ", rank_, " has waited ", timeout_.count(), " ms for the others");
        }
        if (is_idle && waited > kAwakeTime) {
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        } else {
            std::this_thread::yield();
        }
    }
    if (result != 0) fail(SI_DEVICE, "rank ", rank_, " met MPI error ", result);
    is_pending_ = false;
}

void Mpi::broadcast(std::vector<std::byte>& bytes) {
    const auto share = [&](std::span<std::byte> piece, bool is_idle) {
        Handle request = nullptr;
        std::byte* staged = stage(piece, 0);
        complete(broadcast_(staged, count_of(piece.size()), byte_, 0, communicator_, &request),
                 request, is_idle);
        std::copy_n(staged, piece.size(), piece.data());
    };
    uint64_t size = bytes.size();
    share(std::as_writable_bytes(std::span(&size, 1)), rank_ != 0);
    bytes.resize(size);
    share(bytes, false);
}

std::span<const std::byte> Mpi::all_gather(std::span<const std::byte> own) {
    const int count = count_of(own.size());
    const std::byte* staged = stage(own, own.size() * size_);
    Handle request = nullptr;
    complete(all_gather_(staged, count, byte_, buffers_->in.data(), count, byte_, communicator_,
                         &request),
             request);
    return buffers_->in;
}

void Mpi::sum(std::span<const float> own, float* sums) {
    const std::byte* staged = stage(std::as_bytes(own), own.size_bytes());
    Handle request = nullptr;
    complete(all_reduce_(staged, buffers_->in.data(), count_of(own.size()), float_, sum_,
                         communicator_, &request),
             request);
    std::memcpy(sums, buffers_->in.data(), own.size_bytes());
}

void Mpi::send(uint32_t to, std::span<const std::byte> bytes) {
    for (size_t done = 0; done < bytes.size(); done += kMostMessageBytes) {
        const size_t size = std::min(kMostMessageBytes, bytes.size() - done);
        Handle request = nullptr;
        complete(send_(stage(bytes.subspan(done, size), 0), count_of(size), byte_, count_of(to), 0,
                       communicator_, &request),
                 request);
    }
}

void Mpi::receive(uint32_t from, std::span<std::byte> bytes) {
    for (size_t done = 0; done < bytes.size(); done += kMostMessageBytes) {
        const size_t size = std::min(kMostMessageBytes, bytes.size() - done);
        stage({}, size);
        Handle request = nullptr;
        complete(receive_(buffers_->in.data(), count_of(size), byte_, count_of(from), 0,
                          communicator_, &request),
                 request);
        std::ranges::copy(buffers_->in, bytes.data() + done);
    }
}

}  // namespace sparkinfer::split
