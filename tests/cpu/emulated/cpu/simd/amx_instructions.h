// Takes the place of the backend's file of this name.
#pragma once

#include "cpu/emulated/machine.h"

namespace sparkinfer::cpu::avx512 {

using emulated::configure_tiles;
using emulated::release_tiles;

template <int Tile>
void zero_tile() {
    emulated::zero_tile(Tile);
}
template <int Tile>
void load_tile(const void* data, ptrdiff_t stride) {
    emulated::load_tile(Tile, data, stride);
}
template <int Tile>
void store_tile(void* data, ptrdiff_t stride) {
    emulated::store_tile(Tile, data, stride);
}
template <int Sums, int Signed, int Unsigned>
void multiply_tiles() {
    emulated::multiply_tiles(Sums, Signed, Unsigned);
}

}  // namespace sparkinfer::cpu::avx512
