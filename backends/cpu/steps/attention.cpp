// Attention (see si_attention), in three parallel parts. Each row normalises and rotates its q and
// k, and appends to the cache. Then the cache is read, and last each row is gated.
#include <algorithm>
#include <cmath>
#include <optional>

#include "blocks/blocks.h"
#include "cpu/scalar_maths.h"
#include "cpu/steps/cache_reader.h"

namespace sparkinfer::cpu {
namespace {

class AttentionStep : public Step {
public:
    explicit AttentionStep(const Site& site)
        : Step(site),
          op_(site.op.attention),
          kernels_(choose_head_kernels(site, op_.head_size)),
          cache_(site.state, site.op),
          size_(op_.head_size),
          rope_(per_worker.reserve<float>(op_.rope_size)),
          vector_(per_worker.reserve<float>(op_.heads * size_)) {
        kernel += std::string(" ") + type_name(cache_.type);
        if (op_.query == SI_NONE) return;
        const CacheReader::Heads heads{op_.heads, op_.head_size, op_.head_size,
                                       op_.sees_block != 0};
        reader_.emplace(site, kernels_, cache_, heads, *this);
    }

    void run(const Pass& pass) override {
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t worker) {
            prepare(pass, row, pass.scratch(worker));
        });
        if (!reader_) return;
        reader_->attend(pass);
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t worker) {
            finish(pass, *reader_, row, vector_.in(pass.scratch(worker)));
        });
    }

    [[nodiscard]] uint64_t bytes_read(uint32_t /*rows*/, uint32_t length) const override {
        return reader_ ? cache_.token_bytes() * (length - cache_.oldest(length)) : 0;
    }

private:
    [[nodiscard]] const float* raw_query(const Pass& pass, size_t row, size_t head) const {
        return pass.value(op_.query).floats(row) + head * size_ * (op_.gated != 0 ? 2 : 1);
    }

    void normalise_and_rotate(const float* input, const float* norm, const float* rope,
                              float* output) const {
        if (norm != nullptr) {
            normalise(kernels_, input, norm, op_.head_size, op_.epsilon, output);
        } else {
            std::copy_n(input, size_, output);
        }
        rotate(rope, op_.rope_size / 2, op_.rope_pairing, output);
    }

    void prepare(const Pass& pass, uint32_t row, std::byte* scratch) const {
        const uint32_t position = pass.rows[row].position;
        float* rope = rope_.in(scratch);
        find_rotations(pass.vector(op_.frequencies), op_.rope_size / 2, position, op_.rope_scale,
                       rope);
        const float scale = 1 / std::sqrt(static_cast<float>(size_));
        for (size_t head = 0; reader_ && head < op_.heads; ++head) {
            float* rotated = reader_->query(pass, row, head);
            normalise_and_rotate(raw_query(pass, row, head), pass.vector(op_.query_norm), rope,
                                 rotated);
            for (size_t i = 0; i < size_; ++i) rotated[i] *= scale;
        }
        const si_run& run = *pass.rows[row].run;
        float* key = vector_.in(scratch);
        for (size_t head = 0; head < op_.kv_heads; ++head) {
            normalise_and_rotate(pass.value(op_.key).floats(row) + head * size_,
                                 pass.vector(op_.key_norm), rope, key);
            encode_entry(cache_.type, key, op_.head_size, cache_.keys(run, head, position));
            encode_entry(cache_.type, pass.value(op_.value).floats(row) + head * size_,
                         op_.head_size, cache_.values(run, head, position));
        }
    }

    void finish(const Pass& pass, const CacheReader& reader, uint32_t row, float* results) const {
        const Value gate = pass.value(op_.gate);
        for (size_t head = 0; head < op_.heads; ++head) {
            float* result = results + head * size_;
            reader.merge(pass, row, head, result, pass.vector(op_.sinks));
            if (op_.gated != 0) {
                kernels_.gate_by_sigmoid(result, raw_query(pass, row, head) + size_, op_.head_size);
            }
        }
        const Value output = pass.value(op_.output);
        for (size_t i = 0; i < gate.width; ++i) {
            const size_t run = output.width / gate.width;
            const float factor = softplus(gate.floats(row)[i]);
            for (size_t j = i * run; j < (i + 1) * run; ++j) results[j] *= factor;
        }
        output.store(pass.kernels, output.at(row), 0, output.width, results);
    }

    const si_attention& op_;
    const Kernels& kernels_;
    Cache cache_;
    size_t size_;
    std::optional<CacheReader> reader_;  // absent if the op only appends
    Region<float> rope_, vector_;
};

}  // namespace

std::unique_ptr<Step> compile_attention(const Site& site) {
    return std::make_unique<AttentionStep>(site);
}

}  // namespace sparkinfer::cpu
