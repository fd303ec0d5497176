// output = softmax(q . keys / sqrt(head_size)) * values, over the positions up to the row's own.
//
// Three parallel parts. Each row normalises and turns its q and k, and appends to the cache. Then
// the positions are taken in chunks at fixed places, with a running softmax. A narrow plan deals
// stretches of chunks to its streams in turn, so that one row can occupy many threads and its sums
// still depend on its position alone. Last, each row merges its streams in order.
#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/scalar_maths.h"
#include "cpu/steps/step.h"
#include "formats/blocks.h"

namespace sparkinfer::cpu {
namespace {

constexpr uint32_t kChunk = 64;
// Long enough for reading ahead to pay.
constexpr uint32_t kStretch = 4 * kChunk;
constexpr uint32_t kNarrowStreams = 8;
// The rows of a wide plan that share a chunk while it is in the nearest cache.
constexpr uint32_t kWideRowsPerTask = 16;

struct Softmax {
    float largest, total;
};

void encode(si_type type, const float* values, uint32_t count, std::byte* row) {
    if (type == SI_TYPE_F16) {
        std::transform(values, values + count, reinterpret_cast<uint16_t*>(row), saturate_to_f16);
        return;
    }
    auto* block = reinterpret_cast<BlockQ8_0*>(row);
    for (uint32_t i = 0; i < count; i += kSmallBlock, ++block) {
        block->scale = saturate_to_f16(quantise_block(values + i, block->codes));
    }
}

class AttentionStep : public Step {
public:
    explicit AttentionStep(const Site& site)
        : Step(site),
          op_(site.op.attention),
          kernels_(choose_head_kernels(site, op_.head_size)),
          cache_(site.state.caches.at(op_.cache)),
          cache_type_(site.state.cache_type),
          multiply_(kernels_.find_multiply(cache_type_, SI_VALUE_F32)),
          size_(op_.head_size),
          group_(op_.heads / op_.kv_heads),
          streams_(site.plan.max_rows <= SI_NARROW_ROWS ? kNarrowStreams : 1),
          rows_per_task_(site.plan.max_rows <= SI_NARROW_ROWS ? 1 : kWideRowsPerTask) {
        kernel += std::string(" ") + type_name(cache_type_);
        const size_t heads = size_t{site.max_rows} * op_.heads;
        queries_ = shared.reserve<float>(heads * size_);
        sums_ = shared.reserve<float>(heads * streams_ * size_);
        softmaxes_ = shared.reserve<Softmax>(heads * streams_);
        turns_ = per_worker.reserve<float>(op_.rope_size);
        vector_ = per_worker.reserve<float>(op_.heads * size_);
        scores_ = per_worker.reserve<float>(size_t{group_} * kChunk);
        group_queries_ = per_worker.reserve<const std::byte*>(group_);
        multiply_scratch_ = per_worker.reserve<std::byte>(size_ * sizeof(float));
    }

    void run(const Pass& pass) override {
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t worker) {
            prepare(pass, row, pass.scratch(worker));
        });
        uint32_t streams = 0;
        for (const Row& row : pass.rows) streams = std::max(streams, streams_of(row));
        const uint32_t blocks = divide_up(pass.row_count, rows_per_task_);
        pass.pool.run(op_.kv_heads * blocks * streams, [&](uint32_t task, uint32_t worker) {
            const uint32_t first = task / streams % blocks * rows_per_task_;
            attend(pass, first, std::min(first + rows_per_task_, pass.row_count),
                   task / streams / blocks, task % streams, pass.scratch(worker));
        });
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t worker) {
            merge(pass, row, pass.scratch(worker));
        });
    }

    [[nodiscard]] uint64_t bytes_read(uint32_t /*rows*/, uint32_t length) const override {
        return 2 * cache_.row_bytes * op_.kv_heads * length;
    }

private:
    [[nodiscard]] uint32_t streams_of(const Row& row) const {
        return std::min(row.position / kStretch + 1, streams_);
    }
    [[nodiscard]] size_t partial(size_t row, size_t stream, size_t head) const {
        return (row * streams_ + stream) * op_.heads + head;
    }
    [[nodiscard]] float* query(const Pass& pass, size_t row, size_t head) const {
        return queries_.in(pass.shared_scratch) + (row * op_.heads + head) * size_;
    }
    [[nodiscard]] const float* raw_query(const Pass& pass, size_t row, size_t head) const {
        return pass.value(op_.query).floats(row) + head * size_ * (op_.gated != 0 ? 2 : 1);
    }

    // `turns` holds each pair's scaled cosine and sine.
    void normalise_and_turn(const float* input, const float* norm, const float* turns,
                            float* output) const {
        if (norm != nullptr) {
            normalise(kernels_, input, norm, op_.head_size, op_.epsilon, output);
        } else {
            std::copy_n(input, size_, output);
        }
        const size_t pairs = op_.rope_size / 2;
        const bool adjacent = op_.rope_pairing == SI_ROPE_ADJACENT;
        for (size_t i = 0; i < pairs; ++i) {
            float& first = output[adjacent ? 2 * i : i];
            float& second = output[adjacent ? 2 * i + 1 : i + pairs];
            const float x = first;
            const float y = second;
            first = x * turns[2 * i] - y * turns[2 * i + 1];
            second = x * turns[2 * i + 1] + y * turns[2 * i];
        }
    }

    void prepare(const Pass& pass, uint32_t row, std::byte* scratch) const {
        const uint32_t position = pass.rows[row].position;
        float* turns = turns_.in(scratch);
        for (size_t i = 0; i < op_.rope_size / 2; ++i) {
            const double angle = static_cast<double>(position) * pass.vector(op_.frequencies)[i];
            turns[2 * i] = static_cast<float>(std::cos(angle) * op_.rope_scale);
            turns[2 * i + 1] = static_cast<float>(std::sin(angle) * op_.rope_scale);
        }
        const float scale = 1 / std::sqrt(static_cast<float>(size_));
        for (size_t head = 0; head < op_.heads; ++head) {
            float* turned = query(pass, row, head);
            normalise_and_turn(raw_query(pass, row, head), pass.vector(op_.query_norm), turns,
                               turned);
            for (size_t i = 0; i < size_; ++i) turned[i] *= scale;
        }
        const Sequence& sequence = *pass.rows[row].run.sequence;
        float* key = vector_.in(scratch);
        for (size_t head = 0; head < op_.kv_heads; ++head) {
            normalise_and_turn(pass.value(op_.key).floats(row) + head * size_,
                               pass.vector(op_.key_norm), turns, key);
            encode(cache_type_, key, op_.head_size, sequence.keys(cache_, head, position));
            encode(cache_type_, pass.value(op_.value).floats(row) + head * size_, op_.head_size,
                   sequence.values(cache_, head, position));
        }
    }

    void attend(const Pass& pass, uint32_t first_row, uint32_t end_row, uint32_t kv_head,
                uint32_t stream, std::byte* scratch) const {
        for (uint32_t row = first_row; row < end_row; ++row) {
            const size_t first = partial(row, stream, size_t{kv_head} * group_);
            std::fill_n(sums_.in(pass.shared_scratch) + first * size_, group_ * size_, 0.0F);
            std::fill_n(softmaxes_.in(pass.shared_scratch) + first, group_,
                        Softmax{-std::numeric_limits<float>::infinity(), 0});
        }
        const uint32_t last_position = pass.rows[end_row - 1].position;
        for (uint32_t begin = 0; begin <= last_position; begin += kChunk) {
            if (begin / kStretch % streams_ != stream) continue;
            for (uint32_t row = first_row; row < end_row; ++row) {
                if (begin <= pass.rows[row].position) add_chunk(pass, row, kv_head, begin, scratch);
            }
        }
    }

    void add_chunk(const Pass& pass, uint32_t row, uint32_t kv_head, uint32_t begin,
                   std::byte* scratch) const {
        const Sequence& sequence = *pass.rows[row].run.sequence;
        const uint32_t count = std::min(kChunk, pass.rows[row].position + 1 - begin);
        const size_t first_head = size_t{kv_head} * group_;
        const std::byte** queries = group_queries_.in(scratch);
        for (size_t i = 0; i < group_; ++i) {
            queries[i] = reinterpret_cast<const std::byte*>(query(pass, row, first_head + i));
        }
        float* scores = scores_.in(scratch);
        multiply_({cache_type_, sequence.keys(cache_, kv_head, begin), cache_.row_bytes, count,
                   op_.head_size, queries, group_, scores, kChunk, multiply_scratch_.in(scratch)});

        const size_t first = partial(row, begin / kStretch % streams_, first_head);
        float* sums = sums_.in(pass.shared_scratch) + first * size_;
        for (size_t i = 0; i < group_; ++i) {
            Softmax& softmax = softmaxes_.in(pass.shared_scratch)[first + i];
            const float largest = kernels_.largest(scores + i * kChunk, count);
            if (largest > softmax.largest || std::isnan(largest)) {
                const float fade = std::exp(softmax.largest - largest);
                for (size_t j = 0; j < size_; ++j) sums[i * size_ + j] *= fade;
                softmax = {largest, softmax.total * fade};
            }
            softmax.total += kernels_.exponentiate(scores + i * kChunk, count, softmax.largest);
        }
        kernels_.add_weighted_sum({cache_type_, sequence.values(cache_, kv_head, begin),
                                   cache_.row_bytes, count, op_.head_size, group_, scores, kChunk,
                                   sums, size_});
    }

    void merge(const Pass& pass, uint32_t row, std::byte* scratch) const {
        const uint32_t streams = streams_of(pass.rows[row]);
        const Softmax* softmaxes = softmaxes_.in(pass.shared_scratch);
        for (size_t head = 0; head < op_.heads; ++head) {
            float largest = softmaxes[partial(row, 0, head)].largest;
            for (uint32_t stream = 1; stream < streams; ++stream) {
                largest = std::max(largest, softmaxes[partial(row, stream, head)].largest);
            }
            float* result = vector_.in(scratch) + head * size_;
            std::fill_n(result, size_, 0.0F);
            float total = 0;
            for (uint32_t stream = 0; stream < streams; ++stream) {
                const size_t index = partial(row, stream, head);
                const float fade = std::exp(softmaxes[index].largest - largest);
                const float* sums = sums_.in(pass.shared_scratch) + index * size_;
                for (size_t i = 0; i < size_; ++i) result[i] += fade * sums[i];
                total += fade * softmaxes[index].total;
            }
            for (size_t i = 0; i < size_; ++i) result[i] /= total;
            if (op_.gated != 0) {
                kernels_.gate_by_sigmoid(result, raw_query(pass, row, head) + size_, op_.head_size);
            }
        }
        const Value output = pass.value(op_.output);
        output.store(pass.kernels, output.at(row), 0, output.width, vector_.in(scratch));
    }

    const si_attention& op_;
    const Kernels& kernels_;
    CacheShape cache_;
    si_type cache_type_;
    Multiply multiply_;
    size_t size_;
    uint32_t group_, streams_, rows_per_task_;
    Region<float> queries_, sums_, turns_, vector_, scores_;
    Region<Softmax> softmaxes_;
    Region<const std::byte*> group_queries_;
    Region<std::byte> multiply_scratch_;
};

}  // namespace

std::unique_ptr<Step> compile_attention(const Site& site) {
    return std::make_unique<AttentionStep>(site);
}

}  // namespace sparkinfer::cpu
