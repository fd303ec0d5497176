#include "cpu/interleave.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "blocks/blocks.h"
#include "common/plan_facts.h"
#include "cpu/kernels.h"

namespace sparkinfer::cpu {
namespace {

constexpr size_t kWord = sizeof(uint32_t), kSpare = sizeof(uint16_t);
constexpr size_t kLargestBlock = sizeof(BlockQ6_K);

// Where a block of the file has its parts.
struct BlockParts {
    explicit BlockParts(si_type type)
        : bytes(block_bytes(type)),
          words(bytes / kWord),
          first_word(ends_with_spare(type) ? 0 : bytes % kWord),
          spare(ends_with_spare(type) ? words * kWord : 0) {}

    // Calls move(offset in the file's block, offset in the strip's, bytes) for one row's parts.
    template <class Move>
    void for_each(size_t strip_rows, size_t row, const Move& move) const {
        for (size_t i = 0; i < words; ++i) {
            move(first_word + i * kWord, (i * strip_rows + row) * kWord, kWord);
        }
        if (bytes % kWord != 0) move(spare, words * strip_rows * kWord + row * kSpare, kSpare);
    }

    size_t bytes, words, first_word, spare;
};

}  // namespace

bool can_interleave(const si_weight& weight) {
    return is_quantised(weight.type) && block_bytes(weight.type) % kSpare == 0 &&
           weight.slabs == 1 && weight.rows % kTileRows == 0;
}

std::vector<WeightUse> find_uses(const si_model_desc& desc) {
    std::vector<WeightUse> uses(desc.weight_count);
    for (const si_plan& plan : std::span(desc.plans, desc.plan_count)) {
        const auto note = [&](int32_t weight, WeightUse use) {
            if (weight != SI_NONE) uses[weight] = std::max(uses[weight], use);
        };
        const auto note_product = [&](const si_product& product) {
            if (product.weight == SI_NONE) return;
            const bool packed = plan.values[product.input].kind == SI_VALUE_Q8;
            note(product.weight, packed ? WeightUse::kPrefersStrips : WeightUse::kNeedsRows);
        };
        for (const si_op& op : std::span(plan.ops, plan.op_count)) {
            if (op.kind == SI_OP_MATMUL) {
                for (const si_projection& each :
                     std::span(op.matmul.projections, op.matmul.count)) {
                    note_product(each.main);
                    note_product(each.up);
                }
            } else if (op.kind == SI_OP_EXPERT_DOWN) {
                note_product(op.expert_down.shared);
            } else if (op.kind == SI_OP_CHAIN) {
                note_product(op.chain.link);
            } else if (op.kind == SI_OP_LATENT_ATTENTION) {
                note(op.latent_attention.key_up, WeightUse::kNeedsRows);
                note(op.latent_attention.value_up, WeightUse::kNeedsRows);
            }
        }
    }
    return uses;
}

std::vector<bool> choose_interleaved(const si_model_desc& desc, uint64_t most_bytes) {
    const std::vector<WeightUse> uses = find_uses(desc);
    std::vector<bool> chosen(desc.weight_count);
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < desc.weight_count; ++i) {
        chosen[i] = uses[i] == WeightUse::kPrefersStrips && !is_borrowed(desc, i) &&
                    can_interleave(desc.weights[i]);
        if (chosen[i]) bytes += weight_bytes(desc.weights[i]);
    }
    if (bytes > most_bytes) chosen.assign(desc.weight_count, false);
    return chosen;
}

void interleave_strip(const si_weight& shape, uint32_t strip_rows, const std::byte* rows,
                      std::byte* strip) {
    const BlockParts parts(shape.type);
    const size_t stride = row_bytes(shape.type, shape.columns);
    for (size_t first = 0; first < stride; first += parts.bytes) {
        std::byte* target = strip + first * strip_rows;
        for (size_t row = 0; row < strip_rows; ++row) {
            const std::byte* block = rows + row * stride + first;
            parts.for_each(strip_rows, row, [&](size_t from, size_t to, size_t bytes) {
                std::memcpy(target + to, block + from, bytes);
            });
        }
    }
}

void read_row(const si_weight& shape, StoredWeight weight, size_t row, float* values) {
    const size_t stride = row_bytes(shape.type, shape.columns);
    if (weight.strip_rows == 0) {
        return dequantise_row(shape.type, weight.data + row * stride, values, shape.columns);
    }
    const BlockParts parts(shape.type);
    const size_t lane = row % weight.strip_rows;
    const size_t count = block_values(shape.type);
    for (size_t first = 0; first < stride; first += parts.bytes, values += count) {
        const std::byte* source = weight.data + (row - lane) * stride + first * weight.strip_rows;
        alignas(kWord) std::byte block[kLargestBlock];
        parts.for_each(weight.strip_rows, lane, [&](size_t to, size_t from, size_t bytes) {
            std::memcpy(block + to, source + from, bytes);
        });
        dequantise_row(shape.type, block, values, count);
    }
}

}  // namespace sparkinfer::cpu
