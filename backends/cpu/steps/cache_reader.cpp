#include "cpu/steps/cache_reader.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "blocks/blocks.h"
#include "common/half_range.h"
#include "cpu/scalar_maths.h"

namespace sparkinfer::cpu {
namespace {

constexpr uint32_t kCacheChunk = 2 * SI_PAGE_TOKENS;
// Long enough for reading ahead to pay.
constexpr uint32_t kStretch = 4 * kCacheChunk;
constexpr uint32_t kStreams = 8;
// The rows of a wide plan that share a chunk while it is in the nearest cache.
constexpr uint32_t kWideRowsPerTask = 16;
constexpr uint32_t kLargestGroup = 16;

uint32_t group_size(uint32_t sharing_heads) {
    uint32_t size = std::min(sharing_heads, kLargestGroup);
    while (sharing_heads % size != 0) --size;
    return size;
}

// Calls visit(first position, count) for the positions that are adjacent in memory.
template <class Visit>
void for_each_page(uint32_t begin, uint32_t end, const Visit& visit) {
    for (uint32_t count = 0; begin < end; begin += count) {
        count = std::min(end - begin, SI_PAGE_TOKENS - begin % SI_PAGE_TOKENS);
        visit(begin, count);
    }
}

}  // namespace

void encode_entry(si_type type, const float* values, uint32_t count, std::byte* entry) {
    if (type == SI_TYPE_F16) {
        std::transform(values, values + count, reinterpret_cast<uint16_t*>(entry), checked_f16);
        return;
    }
    auto* block = reinterpret_cast<BlockQ8_0*>(entry);
    for (uint32_t i = 0; i < count; i += kSmallBlock, ++block) {
        const float scale = quantise_block(values + i, block->codes);
        block->scale = f32_to_f16(scale <= kLargestCacheScale ? scale : NAN);
    }
}

CacheReader::CacheReader(const Site& site, const Kernels& kernels, const Cache& cache, Heads heads,
                         Step& step)
    : kernels_(kernels),
      cache_(cache),
      heads_(heads),
      multiply_(kernels.find_multiply(cache.type, SI_VALUE_F32)),
      group_(group_size(heads.count / cache.part.heads)),
      is_wide_(site.plan.is_wide != 0),
      slots_(is_wide_ ? 2 : kStreams) {
    const size_t all_heads = size_t{site.max_rows} * heads.count;
    queries_ = step.shared.reserve<float>(all_heads * heads.key_size);
    sums_ = step.shared.reserve<float>(all_heads * slots_ * heads.value_size);
    softmaxes_ = step.shared.reserve<Softmax>(all_heads * slots_);
    scores_ = step.per_worker.reserve<float>(size_t{group_} * kCacheChunk);
    multiply_scratch_ = step.per_worker.reserve<std::byte>(heads.key_size * sizeof(float));
}

uint32_t CacheReader::last_seen(const Row& row) const {
    return heads_.see_block ? row.run->position + row.run->rows - 1 : row.position;
}

uint32_t CacheReader::streams_of(const Row& row) const {
    return std::min(last_seen(row) / kStretch + 1, kStreams);
}

void CacheReader::attend(const Pass& pass) const {
    uint32_t streams = 0;
    for (const Row& row : pass.rows) streams = std::max(streams, streams_of(row));
    const uint32_t groups = heads_.count / group_;
    if (!is_wide_) {
        pass.pool.run(groups * pass.row_count * streams, [&](uint32_t task, uint32_t worker) {
            const uint32_t row = task / streams % pass.row_count;
            run_stream(pass, row, row + 1, task / streams / pass.row_count * group_, task % streams,
                       pass.scratch(worker));
        });
        return;
    }
    const uint32_t blocks = divide_up(pass.row_count, kWideRowsPerTask);
    pass.pool.run(groups * blocks, [&](uint32_t task, uint32_t worker) {
        const uint32_t first = task % blocks * kWideRowsPerTask,
                       first_head = task / blocks * group_;
        const uint32_t end = std::min(first + kWideRowsPerTask, pass.row_count);
        for (uint32_t stream = 0; stream < streams_of(pass.rows[end - 1]); ++stream) {
            run_stream(pass, first, end, first_head, stream, pass.scratch(worker));
            for (uint32_t row = first; stream > 0 && row < end; ++row) {
                for (uint32_t i = 0; i < group_; ++i) fold(pass, row, stream, first_head + i);
            }
        }
    });
}

void CacheReader::run_stream(const Pass& pass, uint32_t first_row, uint32_t end_row,
                             uint32_t first_head, uint32_t stream, std::byte* scratch) const {
    const size_t size = heads_.value_size;
    for (uint32_t row = first_row; row < end_row; ++row) {
        const size_t first = partial(row, stream, first_head);
        std::fill_n(sums_.in(pass.shared_scratch) + first * size, group_ * size, 0.0F);
        std::fill_n(softmaxes_.in(pass.shared_scratch) + first, group_,
                    Softmax{-std::numeric_limits<float>::infinity(), 0});
    }
    const uint32_t oldest = cache_.oldest(pass.rows[first_row].position + 1);
    const uint32_t last = last_seen(pass.rows[end_row - 1]);
    for (uint32_t chunk = oldest - oldest % kCacheChunk; chunk <= last; chunk += kCacheChunk) {
        if (chunk / kStretch % kStreams != stream) continue;
        for (uint32_t row = first_row; row < end_row; ++row) {
            add_chunk(pass, row, first_head, chunk, scratch);
        }
    }
}

void CacheReader::add_chunk(const Pass& pass, uint32_t row, uint32_t first_head, uint32_t chunk,
                            std::byte* scratch) const {
    const uint32_t begin = std::max(chunk, cache_.oldest(pass.rows[row].position + 1));
    const uint32_t end = std::min(chunk + kCacheChunk, last_seen(pass.rows[row]) + 1);
    if (begin >= end) return;
    const uint32_t count = end - begin;
    const si_run& run = *pass.rows[row].run;
    const uint32_t cache_head = first_head / (heads_.count / cache_.part.heads);
    const std::byte* queries[kLargestGroup];
    for (size_t i = 0; i < group_; ++i) {
        queries[i] = reinterpret_cast<const std::byte*>(query(pass, row, first_head + i));
    }
    float* scores = scores_.in(scratch);
    for_each_page(begin, end, [&](uint32_t position, uint32_t rows) {
        multiply_({cache_.type, cache_.keys(run, cache_head, position), cache_.row_bytes, rows,
                   heads_.key_size, queries, group_, scores + (position - begin), kCacheChunk,
                   multiply_scratch_.in(scratch)});
    });

    const size_t size = heads_.value_size;
    const size_t first = partial(row, chunk / kStretch % kStreams, first_head);
    float* sums = sums_.in(pass.shared_scratch) + first * size;
    for (size_t i = 0; i < group_; ++i) {
        Softmax& softmax = softmaxes_.in(pass.shared_scratch)[first + i];
        const float largest = kernels_.largest(scores + i * kCacheChunk, count);
        if (largest > softmax.largest || std::isnan(largest)) {
            const float fade = std::exp(softmax.largest - largest);
            for (size_t j = 0; j < size; ++j) sums[i * size + j] *= fade;
            softmax = {largest, softmax.total * fade};
        }
        softmax.total += kernels_.exponentiate(scores + i * kCacheChunk, count, softmax.largest);
    }
    for_each_page(begin, end, [&](uint32_t position, uint32_t rows) {
        const uint32_t later = position + kCacheChunk;
        const bool goes_on = later <= last_seen(pass.rows[row]);
        kernels_.add_weighted_sum({cache_.type, cache_.values(run, cache_head, position),
                                   cache_.row_bytes, rows, heads_.value_size, group_,
                                   scores + (position - begin), kCacheChunk, sums, size,
                                   goes_on ? cache_.keys(run, cache_head, later) : nullptr});
    });
}

void CacheReader::fold(const Pass& pass, uint32_t row, uint32_t stream, size_t head) const {
    const size_t size = heads_.value_size, to = partial(row, 0, head),
                 from = partial(row, stream, head);
    Softmax& whole = softmaxes_.in(pass.shared_scratch)[to];
    const Softmax part = softmaxes_.in(pass.shared_scratch)[from];
    if (part.total == 0) return;  // the row sees none of this stream's positions
    const float largest = std::max(whole.largest, part.largest);
    const float kept = std::exp(whole.largest - largest), added = std::exp(part.largest - largest);
    float* sums = sums_.in(pass.shared_scratch);
    for (size_t i = 0; i < size; ++i) {
        sums[to * size + i] = kept * sums[to * size + i] + added * sums[from * size + i];
    }
    whole = {largest, kept * whole.total + added * part.total};
}

void CacheReader::merge(const Pass& pass, uint32_t row, size_t head, float* result,
                        const float* sinks) const {
    for (uint32_t stream = 1; !is_wide_ && stream < streams_of(pass.rows[row]); ++stream) {
        fold(pass, row, stream, head);
    }
    const size_t size = heads_.value_size, first = partial(row, 0, head);
    const float* sums = sums_.in(pass.shared_scratch) + first * size;
    auto [largest, total] = softmaxes_.in(pass.shared_scratch)[first];
    if (sinks != nullptr) total += std::exp(sinks[head] - largest);
    for (size_t i = 0; i < size; ++i) result[i] = sums[i] / total;
}

}  // namespace sparkinfer::cpu
