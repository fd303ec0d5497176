#include "faults/faults.h"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstddef>

// The C library's headers are left out, since they name these parameters differently.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* block, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void* block);
long syscall(long number, ...);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace faults {
namespace {

std::atomic<Kind> armed = Kind::kNone;
std::atomic<uint64_t> calls = 0, first_failing = 0, last_failing = 0;
std::atomic<int64_t> held = 0;

bool fails(Kind kind, int code) {
    if (armed != kind) return false;
    const uint64_t number = ++calls;
    if (number < first_failing || number > last_failing) return false;
    errno = code;
    return true;
}

void* counted(void* block) {
    if (block != nullptr) ++held;
    return block;
}

template <class Function>
Function* next(Function*, const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

void arm(Kind kind, uint64_t number, bool lasts) {
    calls = 0;
    first_failing = number;
    last_failing = lasts ? UINT64_MAX : number;
    armed = kind;
}

uint64_t disarm() {
    armed = Kind::kNone;
    return calls;
}

int64_t held_resources() {
    constexpr int kMostDescriptors = 64, kGetFlags = 1;
    int64_t count = held;
    for (int i = 0; i < kMostDescriptors; ++i)
        count += syscall(SYS_fcntl, i, kGetFlags) >= 0 ? 1 : 0;
    return count;
}

}  // namespace faults

using namespace faults;

#pragma GCC visibility push(default)
extern "C" {

bool device_call_fails() {
    return fails(Kind::kDevice, 0);
}

void* malloc(size_t bytes) {
    return fails(Kind::kMemory, ENOMEM) ? nullptr : counted(__libc_malloc(bytes));
}

void* calloc(size_t count, size_t bytes) {
    return fails(Kind::kMemory, ENOMEM) ? nullptr : counted(__libc_calloc(count, bytes));
}

void* realloc(void* block, size_t bytes) {
    if (block == nullptr) return malloc(bytes);
    return fails(Kind::kMemory, ENOMEM) ? nullptr : __libc_realloc(block, bytes);
}

void* aligned_alloc(size_t alignment, size_t bytes) {
    return fails(Kind::kMemory, ENOMEM) ? nullptr : counted(__libc_memalign(alignment, bytes));
}

int posix_memalign(void** block, size_t alignment, size_t bytes) {
    *block = aligned_alloc(alignment, bytes);
    return *block == nullptr ? ENOMEM : 0;
}

void free(void* block) {
    if (block != nullptr) --held;
    __libc_free(block);
}

void* mmap(void* at, size_t bytes, int protection, int flags, int file, off_t offset) {
    const long failed = -1;
    const long result = fails(Kind::kMemory, ENOMEM)
                            ? failed
                            : syscall(SYS_mmap, at, bytes, protection, flags, file, offset);
    if (result != failed) ++held;
    return reinterpret_cast<void*>(result);
}

int munmap(void* at, size_t bytes) {
    --held;
    return static_cast<int>(syscall(SYS_munmap, at, bytes));
}

// The only files that the library creates with this call are its owner's alone.
int open(const char* path, int flags, ...) {
    return fails(Kind::kFile, EIO) ? -1 : next(open, "open")(path, flags, 0600);
}

#define FILE_CALL(Result, name, code, parameters, ...)                         \
    Result name parameters {                                                   \
        return fails(Kind::kFile, code) ? -1 : next(name, #name)(__VA_ARGS__); \
    }

FILE_CALL(int, fstat, EIO, (int file, struct stat* status), file, status)
FILE_CALL(ssize_t, pread, EIO, (int file, void* to, size_t bytes, off_t at), file, to, bytes, at)
FILE_CALL(ssize_t, pwrite, ENOSPC, (int file, const void* from, size_t bytes, off_t at), file, from,
          bytes, at)
FILE_CALL(int, mkostemp, ENOSPC, (char* name, int flags), name, flags)
FILE_CALL(int, fsync, ENOSPC, (int file), file)
FILE_CALL(int, linkat, ENOSPC, (int at, const char* from, int to_at, const char* to, int flags), at,
          from, to_at, to, flags)
FILE_CALL(int, rename, EIO, (const char* from, const char* to), from, to)
}
#pragma GCC visibility pop
