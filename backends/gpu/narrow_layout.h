// How the blocks of a narrow product share its strips, and how each uses its shared memory.
#pragma once

#include "gpu/driver.h"

namespace sparkinfer::gpu {

// Overlapping kernels take half of a processor's shared memory, give or take this.
constexpr uint32_t kSpreadMargin = 512;
constexpr uint32_t kGatedStrips = kBlock / kStripRows;

inline uint32_t shared_bytes(const NarrowLayout& layout) {
    return layout.ring + layout.warps * layout.depth * layout.slot_bytes;
}

// Hands out a block's shared memory: partial sums, then inputs, then the rings.
class SharedPlanner {
public:
    SharedPlanner(uint32_t opening_bytes, uint32_t partials);

    void stage(NarrowProduct& product, uint32_t vectors);
    // Makes room for the matrix's codebook, if it has one. `stage` does this too.
    void serve(const Matrix& matrix);
    // Half of the processor's memory if that will do, so that the next kernel can start beside it.
    // A depth of 0 means that nothing fits.
    [[nodiscard]] NarrowLayout finish(uint32_t warps, uint32_t tile_bytes, uint32_t run_tiles,
                                      const Limits& limits) const;

private:
    uint32_t partials_, end_, codebook_ = 0;
};

// Completes a plan that has its products and block_strips. False if it does not fit.
bool lay_out(SharePlan& plan, uint32_t opening_bytes, uint32_t rows, const Limits& limits);

// Sets block_strips and first_blocks for `count` projections. Each block gets as few bytes as lets
// all blocks run at once, or in the fewest waves.
void deal_strips(NarrowMatmulArgs& args, uint32_t count, uint32_t processors);

}  // namespace sparkinfer::gpu
