// AMX's tile instructions. They are assembly because GCC 12's intrinsics do not declare the memory
// that they touch. The tests replace this file with a model.
#pragma once

#include <cstddef>

namespace sparkinfer::cpu::avx512 {

inline void configure_tiles(const void* configuration) {
    asm volatile("ldtilecfg (%0)" : : "r"(configuration) : "memory");
}
inline void release_tiles() {
    asm volatile("tilerelease");
}

template <int Tile>
void zero_tile() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
}
template <int Tile>
void load_tile(const void* data, ptrdiff_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(data), "r"(stride), "i"(Tile) : "memory");
}
template <int Tile>
void store_tile(void* data, ptrdiff_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(data), "r"(stride), "i"(Tile) : "memory");
}

// Sums[m][n] += the sum over k and i < 4 of Signed[m][4k + i] * Unsigned[k][4n + i]
template <int Sums, int Signed, int Unsigned>
void multiply_tiles() {
    asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Signed), "i"(Unsigned));
}

}  // namespace sparkinfer::cpu::avx512
