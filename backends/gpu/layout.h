// How weights, activations and sequence state lie in device memory. Shared by host and kernels.
#pragma once

#include <cstdint>

#include "device.h"

#ifdef __CUDACC__
#define SI_LAYOUT __host__ __device__ constexpr
#else
#define SI_LAYOUT constexpr
#endif

namespace sparkinfer::gpu {

constexpr uint32_t kLanes = 32;

SI_LAYOUT uint32_t divide_up(uint32_t value, uint32_t divisor) {
    return (value + divisor - 1) / divisor;
}
SI_LAYOUT uint32_t round_up(uint32_t value, uint32_t multiple) {
    return divide_up(value, multiple) * multiple;
}

// Divides in two instructions, exactly while number * value < 2^31.
struct Divisor {
    uint32_t value, inverse;

    static SI_LAYOUT Divisor of(uint32_t value) {
        return {value, value != 0 ? divide_up(1U << 31, value) : 0};
    }
    [[nodiscard]] SI_LAYOUT uint32_t into(uint32_t number) const {
        return static_cast<uint32_t>(uint64_t{2 * number} * inverse >> 32);
    }
};

// ---- Weights
// A matrix is a list of strips of 16 rows, and a strip a list of tiles, padded with zeros.
// kernels/formats.cuh has the inside of a tile.

constexpr uint32_t kStripRows = 16;
constexpr uint32_t kBlock = 32;         // values that share an activation scale
constexpr uint32_t kTileColumns = 256;  // of a quantised tile
constexpr uint32_t kTilePairs = 4;      // of blocks, in such a tile

// Name, columns and bytes of a tile; values and bytes of a block in the file.
#define SI_FORMATS(X)              \
    X(F32, 64, 4096, 1, 4)         \
    X(F16, 128, 4096, 1, 2)        \
    X(BF16, 128, 4096, 1, 2)       \
    X(Q4_0, 256, 2304, 32, 18)     \
    X(Q4_1, 256, 2560, 32, 20)     \
    X(Q5_0, 256, 2816, 32, 22)     \
    X(Q5_1, 256, 3072, 32, 24)     \
    X(Q8_0, 256, 4352, 32, 34)     \
    X(Q2_K, 256, 1344, 256, 84)    \
    X(Q3_K, 256, 1824, 256, 110)   \
    X(Q4_K, 256, 2368, 256, 144)   \
    X(Q5_K, 256, 2880, 256, 176)   \
    X(Q6_K, 256, 3360, 256, 210)   \
    X(IQ1_S, 256, 800, 256, 50)    \
    X(IQ1_M, 256, 928, 256, 56)    \
    X(IQ2_XXS, 256, 1056, 256, 66) \
    X(IQ2_XS, 256, 1184, 256, 74)  \
    X(IQ2_S, 256, 1312, 256, 82)   \
    X(IQ3_XXS, 256, 1568, 256, 98) \
    X(IQ3_S, 256, 1760, 256, 110)  \
    X(IQ4_NL, 256, 2304, 32, 18)   \
    X(IQ4_XS, 256, 2208, 256, 136) \
    X(MXFP4, 256, 2176, 32, 17)    \
    X(NVFP4, 256, 2320, 64, 36)    \
    X(FP8, 256, 4352, 64, 68)      \
    X(MQ4V2, 256, 2176, 256, 136)

// The size of a type's codebook, which the quick kernels copy to shared memory; or 0.
SI_LAYOUT uint32_t codebook_bytes(si_type type) {
    switch (type) {
        case SI_TYPE_IQ2_XXS:
        case SI_TYPE_IQ3_XXS: return 1 << 10;
        case SI_TYPE_IQ2_XS:
        case SI_TYPE_IQ3_S: return 2 << 10;
        case SI_TYPE_IQ1_S:
        case SI_TYPE_IQ2_S: return 4 << 10;
        case SI_TYPE_IQ1_M: return 8 << 10;
        default: return 0;
    }
}

// Hopper's prefill keeps IQ1_S's codebook as halves instead.
constexpr uint32_t kTernaryEntries = 2048;
constexpr uint32_t kTernaryHalfBytes = kTernaryEntries * 16;

struct TileShape {
    uint32_t columns, bytes, block_values, block_bytes;
};

// All zeros for a type that has no tile.
SI_LAYOUT TileShape tile_shape(si_type type) {
    switch (type) {
#define SI_CASE(name, columns, bytes, block_values, block_bytes) \
    case SI_TYPE_##name: return {columns, bytes, block_values, block_bytes};
        SI_FORMATS(SI_CASE)
#undef SI_CASE
        default: return {};
    }
}

// Whether narrow products meet this type with 8-bit activations.
SI_LAYOUT bool is_quantised(si_type type) {
    return tile_shape(type).block_values > 1 && type != SI_TYPE_FP8;
}

// Whether each 16 columns of a quantised type have a scale of their own.
SI_LAYOUT bool has_split_scales(si_type type) {
    return type == SI_TYPE_Q2_K || type == SI_TYPE_Q3_K || type == SI_TYPE_Q6_K ||
           type == SI_TYPE_IQ1_M || type == SI_TYPE_IQ2_XS || type == SI_TYPE_IQ2_S ||
           type == SI_TYPE_NVFP4;
}

struct Matrix {
    const uint8_t* tiles;  // null for an absent matrix
    si_type type;
    uint32_t rows, columns;
    uint32_t strips;  // per slab
    uint32_t strip_tiles, tile_bytes;

    [[nodiscard]] SI_LAYOUT uint32_t strip_bytes() const { return strip_tiles * tile_bytes; }
    [[nodiscard]] SI_LAYOUT uint64_t slab_bytes() const { return uint64_t{strips} * strip_bytes(); }
    [[nodiscard]] SI_LAYOUT const uint8_t* strip(uint32_t index, uint32_t slab = 0) const {
        return tiles + uint64_t{slab * strips + index} * strip_bytes();
    }
};

// ---- Activations
// A Q8 vector is a list of tiles: 8 blocks of codes in the weights' column order, then each block's
// scale and its scale times the sum of its codes. Q8 and F16 vectors are padded with zeros to a
// whole tile. An F16 vector goes on with as many spare words of 16 bits and then its F32 scale:
// kernels/scaled_halves.cuh has their use.

constexpr uint32_t kScaleRoomBytes = 128;  // a whole line, so that every vector starts on one
constexpr uint32_t kQ8TileBytes = kTileColumns + kTileColumns / kBlock * 2 * sizeof(float);

struct Route {
    uint32_t expert;
    float weight;
};

SI_LAYOUT uint32_t vector_bytes(si_value_kind kind, uint32_t width) {
    switch (kind) {
        case SI_VALUE_Q8: return divide_up(width, kTileColumns) * kQ8TileBytes;
        case SI_VALUE_F16: return round_up(width, kTileColumns) * 4 + kScaleRoomBytes;
        case SI_VALUE_ROUTES: return width * sizeof(Route);
        case SI_VALUE_F32: break;
    }
    return width * sizeof(float);
}

// A value's vectors, numbered row * slots + slot.
struct Vectors {
    uint8_t* data;  // null for an absent value
    si_value_kind kind;
    uint32_t width, stride;

    template <class T = uint8_t>
    [[nodiscard]] SI_LAYOUT T* at(uint32_t vector) const {
        return static_cast<T*>(static_cast<void*>(data + uint64_t{vector} * stride));
    }
};

// ---- Attention caches
// In a page (see common/state_spec.h) each head has two sheets of 16 keys: their K, then their V.
// Each half is laid out as [dimension / 8][key][8], the 8 x 8 pieces that matrix instructions load.
// A Q8 half is followed by its F16 scales, as [dimension / 32][key].

constexpr uint32_t kSheetKeys = 16;
constexpr uint32_t kPageSheets = SI_PAGE_TOKENS / kSheetKeys;
constexpr uint32_t kNoWindow = 1U << 31;
constexpr uint32_t kMaxHeadSize = 256;

SI_LAYOUT uint32_t half_sheet_bytes(si_kv_type type, uint32_t head_size) {
    return kSheetKeys * (type == SI_KV_F16 ? head_size * 2 : head_size + head_size / kBlock * 2);
}

using PageTable = uint8_t* const*;

struct Cache {
    uint64_t offset;  // in a page
    uint32_t half_bytes;
    si_kv_type type;
    uint32_t group, groups;

    // Sheets count from the sequence's start. Those of one page are adjacent.
    [[nodiscard]] SI_LAYOUT uint8_t* sheet(PageTable pages, uint32_t head, uint32_t index) const {
        return pages[index / kPageSheets * groups + group] + offset +
               (head * kPageSheets + index % kPageSheets) * 2 * half_bytes;
    }
};

// ---- Delta-rule state
// A narrow pass leaves the state alone and logs its rows. The next pass first replays those that
// were committed. A wide pass writes a second copy of the state, which its commit makes current.
// Each value head has its own copy of everything, so that one block owns all that it touches.

constexpr uint32_t kDeltaSize = 128;
constexpr uint32_t kDeltaChannels = 3 * kDeltaSize;  // the head's q, k and v

struct alignas(16) DeltaState {
    float matrix[kDeltaSize][kDeltaSize];  // [value][key]
    float window[SI_CONV_TAPS - 1][kDeltaChannels];
};

struct alignas(16) DeltaLogRow {
    float key[kDeltaSize], update[kDeltaSize], mixed[kDeltaChannels];
    float decays[kDeltaSize];  // by key channel, or the first for all
};

}  // namespace sparkinfer::gpu
