// A CPU that claims AVX-512 and AMX, and a model of the tile instructions. What would fault on
// hardware ends the program.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace sparkinfer::cpu::emulated {

struct Machine {
    bool refuses_amx = false, spoils_tiles = false, spoils_dots = false;
    std::atomic<bool> amx_granted = false;
    std::atomic<int> configured_threads = 0;
    std::atomic<uint64_t> tile_products = 0;
};
Machine& machine();

void configure_tiles(const void* configuration);
void release_tiles();
void zero_tile(int tile);
void load_tile(int tile, const void* data, ptrdiff_t stride);
void store_tile(int tile, void* data, ptrdiff_t stride);
void multiply_tiles(int sums, int signed_bytes, int unsigned_bytes);

}  // namespace sparkinfer::cpu::emulated
