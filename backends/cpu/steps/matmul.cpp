// output = main, or act(main, up); plus the residual.
// A task is one tile of one projection for every row, so each weight is read once per pass.
#include <vector>

#include "cpu/steps/product.h"

namespace sparkinfer::cpu {
namespace {

class MatmulStep : public Step {
public:
    explicit MatmulStep(const Site& site) : Step(site), activation_(site.op.matmul.activation) {
        for (const si_projection& op :
             std::span(site.op.matmul.projections, site.op.matmul.count)) {
            projections_.push_back(
                {&op, Product(site, op.main, 1, *this), Product(site, op.up, 1, *this)});
            tiles_ += projections_.back().main.tiles();
        }
    }

    void run(const Pass& pass) override {
        for (const Projection& projection : projections_) {
            projection.main.gather_rows(pass);
            projection.up.gather_rows(pass);
        }
        pass.pool.run(tiles_, [&](uint32_t tile, uint32_t worker) {
            const Projection* projection = projections_.data();
            for (; tile >= projection->main.tiles(); ++projection) tile -= projection->main.tiles();
            project(pass, *projection, tile, worker);
        });
    }

    [[nodiscard]] uint64_t bytes_read(uint32_t /*rows*/, uint32_t /*length*/) const override {
        uint64_t bytes = 0;
        for (const Projection& each : projections_) {
            bytes += each.main.slab_bytes() + each.up.slab_bytes();
        }
        return bytes;
    }

private:
    struct Projection {
        const si_projection* op;
        Product main, up;
    };

    void project(const Pass& pass, const Projection& projection, uint32_t tile,
                 uint32_t worker) const {
        const uint32_t first = tile * kTileRows;
        const uint32_t count = projection.main.tile_rows(tile);
        const float* gates = nullptr;
        float* results = projection.main.multiply_tile(pass, worker, 0, tile, 0, pass.row_count);
        if (projection.up.present()) {
            gates = results;
            results = projection.up.multiply_beside(projection.main, pass, worker, 0, tile, 0,
                                                    pass.row_count);
        }
        const Value residual = pass.value(projection.op->residual);
        const Value output = pass.value(projection.op->output);
        for (size_t row = 0; row < pass.row_count; ++row) {
            float* result = results + row * kTileRows;
            if (gates != nullptr) {
                pass.kernels.activate(result, gates + row * kTileRows, count, activation_);
            }
            if (residual.data != nullptr) {
                for (uint32_t i = 0; i < count; ++i) result[i] += residual.floats(row)[first + i];
            }
            output.store(pass.kernels, output.at(row), first, count, result);
        }
    }

    si_activation activation_;
    std::vector<Projection> projections_;
    uint32_t tiles_ = 0;
};

}  // namespace

std::unique_ptr<Step> compile_matmul(const Site& site) {
    return std::make_unique<MatmulStep>(site);
}

}  // namespace sparkinfer::cpu
