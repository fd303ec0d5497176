// Which products of a wide pass go through panels, and where in scratch those lie.
#pragma once

#include <optional>
#include <vector>

#include "gpu/driver.h"

namespace sparkinfer::gpu {

// With fewer rows, rewriting the weights takes longer than 8 bits save.
constexpr uint32_t kLeastEightBitRows = 256;

struct PanelPlace {
    PanelType type;
    uint32_t steps;
    uint64_t data, scales;

    [[nodiscard]] Panels in(uint8_t* scratch) const {
        return {scratch + data, reinterpret_cast<float*>(scratch + scales), type, steps};
    }
};

// A gate and its up are two of these if their inputs differ.
struct PanelProduct {
    int32_t weight, up_weight, input;
    PanelPlace weights, vectors;
    uint32_t row_blocks;
    bool packs;  // no earlier product has the same vectors
};

struct PanelPlan {
    std::vector<PanelProduct> products[SI_MAX_PROJECTIONS];
    uint64_t bytes = 0;
};

PanelPlan plan_panels(const si_model_desc& desc, const si_matmul& matmul, uint32_t rows,
                      const Limits& limits);

// On any device, for up to so many rows.
uint64_t most_panel_bytes(const si_model_desc& desc, const si_matmul& matmul, uint32_t rows);

}  // namespace sparkinfer::gpu
