// The calls of cuda/blackwell.cuh for the emulator, modelled on the layouts and descriptors that
// NVIDIA publishes. No Blackwell card has confirmed them.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <numeric>
#include <utility>

#include "wave_host.h"

namespace sparkinfer::gpu {

inline uint32_t shared_address(const void* pointer) {
    return static_cast<uint32_t>(static_cast<const uint8_t*>(pointer) - shared_memory());
}

// 64 columns of one operand.
struct Fp4Row {
    uint32_t words[8];
    uint32_t scales;
};

inline std::array<float, 64> fp4_values(const Fp4Row& row, bool nvfp4) {
    constexpr float kMagnitudes[8] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    std::array<float, 64> values{};
    for (uint32_t group = 0; group < 4; ++group) {
        const uint32_t byte = row.scales >> (nvfp4 ? group : group / 2) * 8 & 255;
        float scale = byte == 255 ? NAN : std::ldexp(1.0F, static_cast<int>(byte) - 127);
        if (nvfp4) scale = byte >= 128 ? NAN : fp8_value(byte);
        for (uint32_t k = 16 * group; k < 16 * group + 16; ++k) {
            const uint32_t code = row.words[k / 8] >> (k % 8 * 4);
            values[k] = ((code & 8) != 0 ? -scale : scale) * kMagnitudes[code & 7];
        }
    }
    return values;
}

inline float fp4_dot(const std::array<float, 64>& a, const std::array<float, 64>& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F);
}

template <bool kNvfp4>
void mma_fp4(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, uint32_t a_scales,
             uint32_t b_scales) {
    const uint32_t mine[] = {a[0], a[1], a[2], a[3], b0, b1, a_scales, b_scales};
    const emulator::Deposit* lanes = emulator::join_warp(mine, sizeof mine);
    const auto gather = [&](uint32_t g, uint32_t near, uint32_t far, uint32_t scales) {
        Fp4Row row{{}, scales};
        for (uint32_t k = 0; k < 8; ++k)
            row.words[k] = lanes[4 * g + k % 4].words[k < 4 ? near : far];
        return fp4_values(row, kNvfp4);
    };
    const uint32_t g = thread_index() % kLanes / 4, t = thread_index() % 4;
    const std::array rows = {gather(g, 0, 2, lanes[4 * g].words[6]),
                             gather(g, 1, 3, lanes[4 * g + 1].words[6])};
    for (uint32_t i = 0; i < 2; ++i) {
        const uint32_t first_lane = 4 * (2 * t + i);
        const auto column = gather(2 * t + i, 4, 5, lanes[first_lane].words[7]);
        c[i] += fp4_dot(rows[0], column);
        c[2 + i] += fp4_dot(rows[1], column);
    }
}

// One block's. Started work runs only when a barrier after it is waited for.
struct TensorMemory {
    uint32_t words[128][512];
    uint32_t columns = 0;
    std::deque<std::function<void()>> started;
    size_t finished = 0;

    static TensorMemory& get() {
        thread_local const auto memory = std::make_unique<TensorMemory>();
        return *memory;
    }

    uint32_t& at(uint32_t address, uint32_t lane, uint32_t column) {
        lane += address >> 16;
        column += address & 0xffff;
        emulator::require(lane < 128 && column < columns, "an access leaves tensor memory");
        return words[lane][column];
    }
};

inline void allocate_tensor_memory(uint32_t* address, uint32_t columns) {
    sync_warp();
    if (thread_index() % kLanes != 0) return;
    TensorMemory& memory = TensorMemory::get();
    emulator::require(std::has_single_bit(columns) && columns >= 32 && columns <= 512,
                      "tensor memory has no such size");
    emulator::require(std::exchange(memory.columns, columns) == 0, "a block kept tensor memory");
    std::memset(memory.words, 0xff, sizeof memory.words);
    *address = 0;
}

inline void free_tensor_memory(uint32_t address, uint32_t columns) {
    sync_warp();
    if (thread_index() % kLanes != 0) return;
    TensorMemory& memory = TensorMemory::get();
    emulator::require(
        address == 0 && std::exchange(memory.columns, 0) == columns && memory.started.empty(),
        "tensor memory was freed wrongly, or while in use");
}

inline void order_tensor_work_after_wait() {}
inline void sync_tensor_users() {
    sync_block();
}

// The word at a byte of a row of a matrix whose rows are contiguous, as its descriptor finds it.
inline uint32_t described_word(uint64_t descriptor, uint32_t row, uint32_t byte) {
    const auto bytes = [&](uint32_t shift) {
        return static_cast<uint32_t>(descriptor >> shift & 0x3fff) * 16;
    };
    const bool swizzled = descriptor >> 61 == 2;
    emulator::require((descriptor >> 46 & 0x7fff) == 1 && (swizzled || descriptor >> 61 == 0),
                      "a descriptor has a version or mode that is not modelled");
    uint32_t address = bytes(0) + row / 8 * bytes(32);
    if (swizzled) {
        address += row % 8 * 128 + byte;
        address ^= (address >> 7 & 7) << 4;
    } else {
        address += row % 8 * 16 + byte / 16 * bytes(16) + byte % 16;
    }
    emulator::require(address < emulator::place().geometry.shared_bytes,
                      "an operand leaves shared memory");
    return *reinterpret_cast<const uint32_t*>(shared_memory() + address);
}

inline void start_scale_copy(uint32_t address, uint64_t rows) {
    TensorMemory::get().started.emplace_back([=] {
        for (uint32_t i = 0; i < 128 * 4; ++i) {
            TensorMemory::get().at(address, i / 4, i % 4) =
                described_word(rows, i / 4 % 32, i % 4 * 4);
        }
    });
}

template <bool kNvfp4>
void start_tensor_product(uint32_t sums, uint64_t a, uint64_t b, uint32_t instruction,
                          uint32_t a_scales, uint32_t b_scales, bool adds) {
    const auto field = [=](uint32_t first, uint32_t bits) {
        return instruction >> first & ((1U << bits) - 1);
    };
    const uint32_t rows = field(24, 5) * 16, columns = field(17, 6) * 8;
    emulator::require(field(0, 7) == 0 && field(7, 3) == 1 && field(10, 3) == 1 &&
                          field(13, 4) == 0 && field(23, 1) == (kNvfp4 ? 0 : 1) && rows == 128 &&
                          field(29, 3) == 0,
                      "an instruction is not a plain product of E2M1 with these scales");
    TensorMemory::get().started.emplace_back([=] {
        TensorMemory& memory = TensorMemory::get();
        const auto read = [&](uint64_t descriptor, uint32_t scales, uint32_t index) {
            Fp4Row row{{}, memory.at(scales, index, index / 32)};
            for (uint32_t k = 0; k < 8; ++k)
                row.words[k] = described_word(descriptor, index, 4 * k);
            return fp4_values(row, kNvfp4);
        };
        std::vector<std::array<float, 64>> others(columns);
        for (uint32_t n = 0; n < columns; ++n) others[n] = read(b, b_scales, n);
        for (uint32_t m = 0; m < rows; ++m) {
            const auto row = read(a, a_scales, m);
            for (uint32_t n = 0; n < columns; ++n) {
                uint32_t& sum = memory.at(sums, m, n);
                sum = float_bits((adds ? bits_float(sum) : 0) + fp4_dot(row, others[n]));
            }
        }
    });
}

inline void arrive_after_tensor_work(uint64_t* barrier) {
    TensorMemory& memory = TensorMemory::get();
    emulator::start_work(barrier, [&memory, end = memory.finished + memory.started.size()] {
        for (; memory.finished < end; ++memory.finished) {
            memory.started.front()();
            memory.started.pop_front();
        }
    });
}

inline void load_tensor_sums(float (&a)[4], float (&b)[4], uint32_t address) {
    emulator::require(address >> 21 == thread_index() / kLanes % 4 && (address >> 16) % 16 == 0,
                      "a warp reads another's lanes of tensor memory");
    sync_warp();
    const uint32_t g = thread_index() % kLanes / 4, t = thread_index() % 4;
    for (uint32_t i = 0; i < 8; ++i) {
        (i < 4 ? a : b)[i % 4] = bits_float(
            TensorMemory::get().at(address, g + i / 2 % 2 * 8, i / 4 * 8 + 2 * t + i % 2));
    }
}

}  // namespace sparkinfer::gpu
