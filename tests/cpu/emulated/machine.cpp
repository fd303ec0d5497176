#include "cpu/emulated/machine.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "platform/cpu_features.h"

namespace sparkinfer::cpu::emulated {
namespace {

constexpr int kTiles = 8;
constexpr size_t kRows = 16, kRowBytes = 64;

struct Tile {
    size_t rows = 0, row_bytes = 0;
    uint8_t bytes[kRows][kRowBytes] = {};
};

thread_local Tile tiles[kTiles];
thread_local bool configured = false;

void require(bool condition, const char* fault) {
    if (condition) return;
    std::fprintf(stderr, "AMX would fault: %s\n", fault);
    std::abort();
}

Tile& usable(int tile) {
    require(machine().amx_granted, "the process has no permission");
    require(configured && tile < kTiles && tiles[tile].rows != 0, "the tile is not configured");
    require(tiles[tile].row_bytes % 4 == 0, "a row is not whole words");
    return tiles[tile];
}

}  // namespace

Machine& machine() {
    static Machine instance;
    return instance;
}

// A palette, a start row and 14 reserved bytes; then 16 widths of two bytes, and 16 row counts.
void configure_tiles(const void* configuration) {
    const auto* bytes = static_cast<const uint8_t*>(configuration);
    require(bytes[0] == 1 && std::count(bytes + 1, bytes + 16, 0) == 15, "a bad header");
    for (int i = 0; i < 16; ++i) {
        const size_t row_bytes = bytes[16 + 2 * i] | bytes[17 + 2 * i] << 8, rows = bytes[48 + i];
        require(rows <= (i < kTiles ? kRows : 0) && row_bytes <= kRowBytes, "a tile is too large");
        require((rows == 0) == (row_bytes == 0), "a tile has one dimension");
        if (i < kTiles) tiles[i] = {rows, row_bytes};
    }
    if (!configured) ++machine().configured_threads;
    configured = true;
}

void release_tiles() {
    if (configured) --machine().configured_threads;
    configured = false;
}

void zero_tile(int tile) {
    std::memset(usable(tile).bytes, 0, sizeof(Tile::bytes));
}

void load_tile(int tile, const void* data, ptrdiff_t stride) {
    Tile& target = usable(tile);
    for (size_t row = 0; row < target.rows; ++row) {
        std::memcpy(target.bytes[row],
                    static_cast<const uint8_t*>(data) + static_cast<ptrdiff_t>(row) * stride,
                    target.row_bytes);
    }
}

void store_tile(int tile, void* data, ptrdiff_t stride) {
    const Tile& source = usable(tile);
    for (size_t row = 0; row < source.rows; ++row) {
        std::memcpy(static_cast<uint8_t*>(data) + static_cast<ptrdiff_t>(row) * stride,
                    source.bytes[row], source.row_bytes);
    }
}

void multiply_tiles(int sums, int signed_bytes, int unsigned_bytes) {
    Tile& result = usable(sums);
    const Tile &left = usable(signed_bytes), &right = usable(unsigned_bytes);
    require(&result != &left && &result != &right && &left != &right, "two operands are one tile");
    require(result.rows == left.rows && result.row_bytes == right.row_bytes &&
                left.row_bytes == 4 * right.rows,
            "the shapes do not match");
    for (size_t m = 0; m < result.rows; ++m) {
        for (size_t n = 0; n < result.row_bytes; n += 4) {
            int32_t sum;
            std::memcpy(&sum, &result.bytes[m][n], sizeof sum);
            for (size_t k = machine().spoils_tiles ? 1 : 0; k < left.row_bytes; ++k) {
                sum += static_cast<int8_t>(left.bytes[m][k]) * right.bytes[k / 4][n + k % 4];
            }
            std::memcpy(&result.bytes[m][n], &sum, sizeof sum);
        }
    }
    ++machine().tile_products;
}

}  // namespace sparkinfer::cpu::emulated

namespace sparkinfer {

// The real AVX2 set has its own tests.
bool cpu_has_avx2() {
    return false;
}
bool cpu_has_avx_vnni() {
    return false;
}
bool cpu_has_avx512() {
    return true;
}
bool cpu_has_amx() {
    return true;
}
bool cpu_has_neon_dot() {
    return false;
}

std::error_code request_amx() {
    cpu::emulated::Machine& machine = cpu::emulated::machine();
    if (machine.refuses_amx) return std::make_error_code(std::errc::no_space_on_device);
    machine.amx_granted = true;
    return {};
}

}  // namespace sparkinfer
