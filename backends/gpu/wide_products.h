// Launches for the products of one op of a wide pass. The independent ones run side by side.
#pragma once

#include <utility>

#include "gpu/panel_plan.h"
#include "gpu/schedule.h"

namespace sparkinfer::gpu {

class WideProducts {
public:
    // `map` is the latest routing's, which grouped products read.
    WideProducts(const Site& site, const TileMapArgs& map)
        : operands_(site.operands),
          op_(site.op),
          rows_(site.rows),
          map_(map),
          schedule_(site.schedule) {}

    [[nodiscard]] WideMatmulArgs dense(const si_product& product, const Vectors& output) const;
    [[nodiscard]] WideMatmulArgs grouped(int32_t routes, const si_product& product,
                                         const Vectors& output) const;

    void add(WideMatmulArgs args);
    // The output is that of `up`.
    void add_gated(WideMatmulArgs gate, WideMatmulArgs up);
    void add_matmul();

private:
    // Whether the next launch may run beside the one before it.
    uint32_t take_turn() { return std::exchange(has_company_, true) ? 1 : 0; }
    template <class Add>
    void add_through_gate(WideMatmulArgs gate, WideMatmulArgs up, const Add& add_side);

    [[nodiscard]] uint32_t vector_runs(const WideMatmulArgs& args, uint32_t size) const;
    [[nodiscard]] uint64_t weight_bytes(const WideMatmulArgs& args) const;
    void choose_cut(bool may_have_parts);
    void add_parts();
    void add_warpgroup_product(WideMatmulArgs args, const Matrix& up);
    void add_rewrites(const PanelProduct& product);
    void add_fp4_product(const PanelMatmulArgs& args);
    void add_panel_product(WideMatmulArgs args, const PanelProduct& product);

    const Operands& operands_;
    const si_op& op_;
    uint32_t rows_;
    TileMapArgs map_;
    Schedule& schedule_;
    bool has_company_ = false;
    // How the warpgroup kernel cuts this op's dense products: the vectors of an item, and the parts
    // of the columns. Zero vectors leave the choice to each product.
    uint32_t run_size_ = 0, parts_ = 1;
    std::vector<ProductParts> unadded_;
    uint64_t part_bytes_ = 0;
};

}  // namespace sparkinfer::gpu
