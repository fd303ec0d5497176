// A fibre starts through setcontext. Afterwards it switches by the compiler's own setjmp and
// longjmp, which save three words and call nothing, since switching is much of an emulator's time.
#include "fibres.h"

#include <ucontext.h>

#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "platform/error.h"

namespace sparkinfer::emulator {
namespace {

using gpu::kLanes;

constexpr uint32_t kMostThreads = 1024;
constexpr size_t kStackBytes = (64 << 10) + 320;  // odd, so that stacks do not share cache sets
constexpr size_t kMostShared = 256 << 10;
constexpr size_t kGuardBytes = 4096;
constexpr uint8_t kPoison = 0xff;

using JumpBuffer = void* [5];

struct Copy {
    void* to;
    const void* from;
    uint32_t bytes;
};

struct Gate {
    uint32_t arrived = 0, generation = 0;
};

struct Fibre {
    std::unique_ptr<char[]> stack;
    JumpBuffer resume;
    bool started = false, live = false;
    std::vector<Copy> copies;
};

struct Warp {
    Gate gate;
    Deposit deposits[2][kLanes];
};

struct FetchBarrier {
    uint32_t completed = 0;
    Copy pending{};
    std::function<void()> work;
};

struct Machine {
    Place place{};
    const std::function<void()>* kernel = nullptr;
    std::vector<Fibre> fibres{kMostThreads};
    std::vector<Warp> warps{kMostThreads / kLanes};
    std::map<uint64_t*, FetchBarrier> barriers;
    Gate block_gate;
    uint32_t live = 0, idle_turns = 0;
    JumpBuffer host;
    const char* failure = nullptr;
    alignas(1024) uint8_t shared[kMostShared + kGuardBytes];
};

// Kernels find their thread without an argument, as they do on a device.
constinit thread_local Machine* machine = nullptr;

// The builtin must not be in the function that filled the buffer.
[[noreturn, gnu::noinline]] void jump_to(JumpBuffer& buffer) {
    __builtin_longjmp(buffer, 1);
}

[[noreturn]] void stop(const char* failure) {
    machine->failure = failure;
    jump_to(machine->host);
}

void fibre_main();

[[noreturn, gnu::noinline]] void start(Fibre& fibre) {
    fibre.started = true;
    if (!fibre.stack) fibre.stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
    ucontext_t context{};
    getcontext(&context);
    context.uc_stack = {fibre.stack.get(), 0, kStackBytes};
    makecontext(&context, fibre_main, 0);
    setcontext(&context);
    stop("a fibre could not start");
}

[[noreturn]] inline void resume(Machine& m, uint32_t thread) {
    m.place.thread = thread;
    Fibre& fibre = m.fibres[thread];
    if (fibre.started) jump_to(fibre.resume);
    start(fibre);
}

// Gives the turn to the next live thread among the `count` from `first`.
[[gnu::noinline]] void pass_turn(Machine& m, uint32_t first, uint32_t count) {
    if (++m.idle_turns > 4 * kMostThreads) {
        stop("a block is stuck: its threads wait for different things");
    }
    uint32_t next = m.place.thread;
    do {
        next = next + 1 == first + count ? first : next + 1;
    } while (!m.fibres[next].live);
    if (__builtin_setjmp(m.fibres[m.place.thread].resume) == 0) resume(m, next);
}

void open_if_full(Gate& gate, uint32_t size) {
    if (gate.arrived == size) gate = {0, gate.generation + 1};
}

void fibre_main() {
    Machine& m = *machine;
    for (;;) {
        (*m.kernel)();
        Fibre& fibre = m.fibres[m.place.thread];
        fibre.live = false;
        m.idle_turns = 0;
        if (--m.live != 0) {
            open_if_full(m.block_gate, m.live);
            pass_turn(m, 0, m.place.geometry.threads);
        } else if (__builtin_setjmp(fibre.resume) == 0) {
            jump_to(m.host);
        }
    }
}

void run_block(Machine& m) {
    const uint32_t threads = m.place.geometry.threads, shared_bytes = m.place.geometry.shared_bytes;
    std::memset(m.shared, kPoison, shared_bytes + kGuardBytes);
    for (uint32_t i = 0; i < threads; ++i) m.fibres[i].live = true;
    for (Warp& warp : m.warps) warp.gate = {};
    m.barriers.clear();
    m.block_gate = {};
    m.live = threads;
    if (__builtin_setjmp(m.host) == 0) resume(m, 0);
    if (m.failure != nullptr) return;
    for (size_t i = 0; i < kGuardBytes; ++i) {
        if (m.shared[shared_bytes + i] != kPoison) {
            m.failure = "a block wrote past its shared memory";
        }
    }
    for (const auto& entry : m.barriers) {
        if (entry.second.pending.to != nullptr) m.failure = "a block ended with a fetch in flight";
    }
}

Copy begin_copy(void* to, const void* from, uint32_t bytes) {
    if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | bytes) % 16 != 0) {
        stop("a copy is not aligned to 16 bytes");
    }
    const uint8_t* begin = static_cast<uint8_t*>(to);
    if (begin < machine->shared ||
        begin + bytes > machine->shared + machine->place.geometry.shared_bytes) {
        stop("a copy leaves shared memory");
    }
    std::memset(to, kPoison, bytes);
    return {to, from, bytes};
}

FetchBarrier& find_barrier(uint64_t* barrier) {
    const auto found = machine->barriers.find(barrier);
    if (found == machine->barriers.end()) stop("a fetch uses a barrier that was not initialised");
    return found->second;
}

}  // namespace

void run_grid(const gpu::Geometry& geometry, const std::function<void()>& kernel) {
    thread_local std::unique_ptr<Machine> owned;
    if (!owned) owned = std::make_unique<Machine>();
    Machine& m = *(machine = owned.get());
    running_place = &m.place;
    m.kernel = &kernel;
    const gpu::Grid grid = geometry.grid;
    // Last block first: a kernel that counts on the order of blocks then fails.
    for (uint32_t i = grid.x * grid.y * grid.z; i-- > 0;) {
        m.place = {0, {i % grid.x, i / grid.x % grid.y, i / grid.x / grid.y}, geometry, m.shared};
        run_block(m);
        if (const char* failure = m.failure) {
            owned.reset();
            fail(SI_DEVICE, failure);
        }
    }
}

Deposit& next_deposit() {
    const uint32_t thread = machine->place.thread;
    Warp& warp = machine->warps[thread / kLanes];
    return warp.deposits[warp.gate.generation % 2][thread % kLanes];
}

const Deposit* wait_for_warp(void (*finish)(Deposit*)) {
    Machine& m = *machine;
    const uint32_t thread = m.place.thread;
    Warp& warp = m.warps[thread / kLanes];
    const uint32_t generation = warp.gate.generation;
    m.idle_turns = 0;
    if (++warp.gate.arrived == kLanes && finish != nullptr) finish(warp.deposits[generation % 2]);
    open_if_full(warp.gate, kLanes);
    while (warp.gate.generation == generation) pass_turn(m, thread / kLanes * kLanes, kLanes);
    return warp.deposits[generation % 2];
}

void join_block() {
    Machine& m = *machine;
    const uint32_t generation = m.block_gate.generation;
    m.idle_turns = 0;
    ++m.block_gate.arrived;
    open_if_full(m.block_gate, m.live);
    while (m.block_gate.generation == generation) pass_turn(m, 0, m.place.geometry.threads);
}

void start_copy(void* to, const void* from, uint32_t bytes) {
    machine->fibres[machine->place.thread].copies.push_back(begin_copy(to, from, bytes));
}

void finish_copies() {
    std::vector<Copy>& copies = machine->fibres[machine->place.thread].copies;
    for (const Copy& copy : copies) std::memcpy(copy.to, copy.from, copy.bytes);
    copies.clear();
}

void init_barrier(uint64_t* barrier) {
    machine->barriers[barrier] = {};
}

void start_fetch(uint64_t* barrier, void* to, const void* from, uint32_t bytes) {
    FetchBarrier& state = find_barrier(barrier);
    if (state.pending.to != nullptr) stop("two fetches are in flight on one barrier");
    state.pending = begin_copy(to, from, bytes);
}

void start_work(uint64_t* barrier, std::function<void()> work) {
    FetchBarrier& state = find_barrier(barrier);
    if (state.work) stop("two arrivals are in flight on one barrier");
    state.work = std::move(work);
}

void finish_fetch(uint64_t* barrier, uint32_t parity) {
    FetchBarrier& state = find_barrier(barrier);
    while (state.completed % 2 == parity) {
        if (state.work) {
            state.work();
        } else if (state.pending.to != nullptr) {
            std::memcpy(state.pending.to, state.pending.from, state.pending.bytes);
        } else {
            pass_turn(*machine, 0, machine->place.geometry.threads);
            continue;
        }
        state = {state.completed + 1, {}, {}};
    }
}

void require(bool condition, const char* failure) {
    if (!condition) stop(failure);
}

}  // namespace sparkinfer::emulator
