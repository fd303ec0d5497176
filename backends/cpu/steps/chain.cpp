// The drafts of a block (see si_chain). Outputs go in turn, since each may depend on the one
// before.
#include <limits>

#include "common/sampling.h"
#include "cpu/steps/product.h"

namespace sparkinfer::cpu {
namespace {

class ChainStep : public Step {
public:
    explicit ChainStep(const Site& site)
        : Step(site),
          op_(site.op.chain),
          table_(op_.table != SI_NONE ? &site.desc.weights[op_.table] : nullptr),
          link_(site, op_.link, 1, *this),
          embedded_(shared.reserve<float>(table_ != nullptr ? table_->columns : 0)) {}

    void run(const Pass& pass) override {
        const auto row_of = [&](uint32_t output) -> const Row& {
            return pass.rows[pass.draws[output].row];
        };
        for (uint32_t first = 0, end = 0; first < pass.row_count; first = end) {
            while (end < pass.row_count && row_of(end).run == row_of(first).run) ++end;
            uint32_t previous = row_of(first).token();
            for (uint32_t output = first; output < end; ++output) {
                if (table_ != nullptr) link(pass, previous);
                spread(pass, std::min(output + op_.lead, end - 1), output);
                if (table_ != nullptr) previous = draw(pass, output, row_of(output).position);
            }
        }
    }

    [[nodiscard]] uint64_t bytes_read(uint32_t rows, uint32_t /*length*/) const override {
        return rows * link_.slab_bytes();
    }

private:
    void link(const Pass& pass, uint32_t token) const {
        float* embedded = embedded_.in(pass.shared_scratch);
        read_row(*table_, pass.weights[op_.table], token, embedded);
        const Value input = pass.value(op_.link.input);
        input.store(pass.kernels, input.at(0), 0, input.width, embedded);
        link_.inputs(pass)[0] = input.at(0);
        float* shifts = pass.value(op_.shifts).floats(0);
        pass.pool.run(link_.tiles(), [&](uint32_t tile, uint32_t worker) {
            std::copy_n(link_.multiply_tile(pass, worker, 0, tile, 0, 1), link_.tile_rows(tile),
                        shifts + size_t{tile} * kTileRows);
        });
    }

    void spread(const Pass& pass, uint32_t source, uint32_t output) const {
        const float* logits = pass.value(op_.logits).floats(source);
        const Value shifts = pass.value(op_.shifts);
        const bool by_place = shifts.width == pass.value(op_.logits).width;
        const float* places = pass.vector(op_.places);
        const Value result = pass.value(op_.output);
        for (uint32_t token = 0; token < result.width; ++token) {
            const auto place = places != nullptr ? static_cast<int64_t>(places[token]) : token;
            float& logit = result.floats(output)[token];
            logit = place < 0 ? SI_ABSENT_LOGIT : logits[place];
            if (place >= 0 && table_ != nullptr)
                logit += shifts.floats(0)[by_place ? place : token];
        }
    }

    [[nodiscard]] uint32_t draw(const Pass& pass, uint32_t output, uint32_t position) const {
        const Value result = pass.value(op_.output);
        float best = -std::numeric_limits<float>::infinity();
        uint32_t winner = 0;
        for (uint32_t token = 0; token < result.width; ++token) {
            const float score = sampling::unfiltered_score(
                result.floats(output)[token], pass.draws[output].sampler, position, token);
            if (score > best) {
                best = score;
                winner = token;
            }
        }
        return winner;
    }

    const si_chain& op_;
    const si_weight* table_;
    Product link_;
    Region<float> embedded_;
};

}  // namespace

std::unique_ptr<Step> compile_chain(const Site& site) {
    return std::make_unique<ChainStep>(site);
}

}  // namespace sparkinfer::cpu
