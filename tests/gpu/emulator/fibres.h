// Runs the threads of a GPU block as fibres on one host thread. It shows logic, not races or speed.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>

#include "gpu/launch.h"

namespace sparkinfer::emulator {

// What one lane brings to a call that its whole warp joins.
struct alignas(16) Deposit {
    uint32_t words[12];
};

struct Place {
    uint32_t thread;
    gpu::Grid block;
    gpu::Geometry geometry;
    uint8_t* shared;
};

// Runs `kernel` on every thread of every block. Throws Error if a block cannot finish.
void run_grid(const gpu::Geometry& geometry, const std::function<void()>& kernel);

// The rest is called from inside a kernel.
inline constinit thread_local const Place* running_place = nullptr;
inline const Place& place() {
    return *running_place;
}

// The two halves of join_warp, which is inline so that its copy has a known size.
Deposit& next_deposit();
const Deposit* wait_for_warp(void (*finish)(Deposit*));

// Waits for the warp, and gives all 32 deposits. They last until its next call but one.
// The last lane to arrive calls `finish` on them, while the others still wait.
[[gnu::always_inline]] inline const Deposit* join_warp(const void* mine, size_t bytes,
                                                       void (*finish)(Deposit*) = nullptr) {
    std::memcpy(next_deposit().words, mine, bytes);
    return wait_for_warp(finish);
}
void join_block();

// Copies land only when they are waited for, and their destination is poisoned until then.
void start_copy(void* to, const void* from, uint32_t bytes);
void finish_copies();
void init_barrier(uint64_t* barrier);
void start_fetch(uint64_t* barrier, void* to, const void* from, uint32_t bytes);
// In place of a fetch: `work` runs when the barrier is waited for.
void start_work(uint64_t* barrier, std::function<void()> work);
void finish_fetch(uint64_t* barrier, uint32_t parity);

// Ends the launch with an error unless the condition holds.
void require(bool condition, const char* failure);

}  // namespace sparkinfer::emulator
