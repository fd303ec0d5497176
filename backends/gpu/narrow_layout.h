// How the blocks of a product of a few rows share its strips, and how each uses its shared memory.
#pragma once

#include "gpu/driver.h"

namespace sparkinfer::gpu {

// Overlapping kernels take half of a processor's shared memory, give or take this.
constexpr uint32_t kSpreadMargin = 512;

inline uint32_t shared_bytes(const NarrowLayout& layout) {
    return layout.ring + layout.warps * layout.depth * layout.slot_bytes;
}

// Puts the codebooks of two products in shared memory from `offset` on, and returns their end.
uint32_t place_codebooks(CodedProduct& first, CodedProduct& second, uint32_t offset);

// Hands out a block's shared memory: partial sums, then inputs, then the rings.
class SharedPlanner {
public:
    SharedPlanner(uint32_t opening_bytes, uint32_t partials);

    void stage(NarrowProduct& product, uint32_t vectors);
    void serve(CodedProduct& first, CodedProduct& second) {
        end_ = place_codebooks(first, second, end_);
    }
    // Half of the processor's memory if that will do, so that the next kernel can start beside it.
    // A depth of 0 means that nothing fits.
    [[nodiscard]] NarrowLayout finish(uint32_t warps, uint32_t tile_bytes, uint32_t run_tiles,
                                      const Limits& limits) const;

private:
    uint32_t partials_, end_;
};

// Completes a plan that has its products and block_strips. False if it does not fit.
bool lay_out(SharePlan& plan, uint32_t opening_bytes, uint32_t rows, const Limits& limits);

// Sets block_strips and first_blocks for `count` projections. Each block gets as few bytes as lets
// all blocks run at once, or in the fewest waves.
void deal_strips(NarrowMatmulArgs& args, uint32_t count, uint32_t processors);

}  // namespace sparkinfer::gpu
