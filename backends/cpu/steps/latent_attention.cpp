// Attention over a compressed cache (see si_latent_attention), in the absorbed form at every width.
//
// Each row appends its entry. Each head multiplies its rows' queries by its slab of key_up. All
// heads then read the one cache, and each multiplies what it found by its slab of value_up. Last,
// each row is gated.
#include <algorithm>
#include <cmath>

#include "cpu/scalar_maths.h"
#include "cpu/steps/cache_reader.h"
#include "cpu/steps/slab_product.h"

namespace sparkinfer::cpu {
namespace {

class LatentAttentionStep : public Step {
public:
    explicit LatentAttentionStep(const Site& site)
        : Step(site),
          op_(site.op.latent_attention),
          cache_(site.state, site.op),
          entry_size_(site.plan.values[op_.latent].width),
          key_up_(site, op_.key_up, *this),
          value_up_(site, op_.value_up, *this),
          rank_(key_up_.rows()),
          width_(size_t{op_.heads} * value_up_.rows()),
          kernels_(choose_head_kernels(site, rank_)),
          reader_(site, kernels_, cache_, {op_.heads, entry_size_, rank_}, *this),
          results_(shared.reserve<float>(width_ * site.max_rows)),
          entry_(per_worker.reserve<float>(entry_size_)),
          found_(per_worker.reserve<float>(size_t{rank_} * site.max_rows)),
          inputs_(per_worker.reserve<const float*>(site.max_rows)) {}

    void run(const Pass& pass) override {
        pass.pool.run(pass.row_count,
                      [&](uint32_t row, uint32_t worker) { append(pass, row, worker); });
        pass.pool.run(op_.heads,
                      [&](uint32_t head, uint32_t worker) { absorb(pass, head, worker); });
        reader_.attend(pass);
        pass.pool.run(op_.heads,
                      [&](uint32_t head, uint32_t worker) { expand(pass, head, worker); });
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t) { finish(pass, row); });
    }

    [[nodiscard]] uint64_t bytes_read(uint32_t /*rows*/, uint32_t length) const override {
        return op_.heads * (key_up_.slab_bytes() + value_up_.slab_bytes()) +
               cache_.token_bytes() * length;
    }

private:
    void append(const Pass& pass, uint32_t row, uint32_t worker) const {
        float* entry = entry_.in(pass.scratch(worker));
        std::copy_n(pass.value(op_.latent).floats(row), entry_size_, entry);
        normalise(kernels_, entry, pass.vector(op_.latent_norm), rank_, op_.epsilon, entry);
        const auto& [run, position] = pass.rows[row];
        encode_entry(cache_.type, entry, entry_size_, cache_.keys(*run, 0, position));
    }

    void absorb(const Pass& pass, uint32_t head, uint32_t worker) const {
        const size_t direct = entry_size_ - rank_;
        const size_t query_size = key_up_.columns() + direct;
        const std::span inputs(inputs_.in(pass.scratch(worker)), pass.row_count);
        for (size_t row = 0; row < inputs.size(); ++row) {
            inputs[row] = pass.value(op_.query).floats(row) + head * query_size;
        }
        key_up_.multiply(pass, worker, head, inputs, reader_.query(pass, 0, head),
                         size_t{op_.heads} * entry_size_);
        const float scale = 1 / std::sqrt(static_cast<float>(query_size));
        for (size_t row = 0; row < inputs.size(); ++row) {
            float* query = reader_.query(pass, row, head);
            std::copy_n(inputs[row] + key_up_.columns(), direct, query + rank_);
            for (size_t i = 0; i < entry_size_; ++i) query[i] *= scale;
        }
    }

    void expand(const Pass& pass, uint32_t head, uint32_t worker) const {
        const std::span inputs(inputs_.in(pass.scratch(worker)), pass.row_count);
        float* found = found_.in(pass.scratch(worker));
        for (uint32_t row = 0; row < inputs.size(); ++row, found += rank_) {
            reader_.merge(pass, row, head, found);
            inputs[row] = found;
        }
        value_up_.multiply(pass, worker, head, inputs,
                           results_.in(pass.shared_scratch) + size_t{head} * value_up_.rows(),
                           width_);
    }

    void finish(const Pass& pass, size_t row) const {
        const Value output = pass.value(op_.output);
        float* result = results_.in(pass.shared_scratch) + row * width_;
        if (op_.gate != SI_NONE) {
            kernels_.gate_by_sigmoid(result, pass.value(op_.gate).floats(row), output.width);
        }
        output.store(pass.kernels, output.at(row), 0, output.width, result);
    }

    const si_latent_attention& op_;
    Cache cache_;
    uint32_t entry_size_;
    SlabProduct key_up_, value_up_;
    uint32_t rank_;
    size_t width_;
    const Kernels& kernels_;
    CacheReader reader_;
    Region<float> results_, entry_, found_;
    Region<const float*> inputs_;
};

}  // namespace

std::unique_ptr<Step> compile_latent_attention(const Site& site) {
    return std::make_unique<LatentAttentionStep>(site);
}

}  // namespace sparkinfer::cpu
