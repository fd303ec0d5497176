#include "vulkan/weights.h"

#include <algorithm>
#include <bit>

#include "common/plan_facts.h"
#include "platform/cpu_features.h"
#include "vulkan/arithmetic.h"
#include "vulkan/tiles.h"

namespace sparkinfer::vulkan {
namespace {

constexpr uint64_t kTaskBytes = 256 << 10;
constexpr uint32_t kNoBands = 31;

}  // namespace

uint32_t loading_threads(const si_model_desc& desc) {
    return std::min(threads_or_cores(desc.threads), 16U);
}

Weights::Weights(Queue& queue, const si_model_desc& desc, const Weights* lender)
    : queue_(queue),
      desc_(desc),
      layout_(desc, queue.device().adapter().largest_buffer),
      arena_(queue.device(), layout_.sizes),
      room_(queue.device(), layout_.room_sizes),
      lender_(lender),
      matrices_(desc.weight_count),
      half_factors_(desc.weight_count, 1) {
    const std::span<const Address> places = arena_.places();
    for (uint32_t i = 0; i < desc.weight_count; ++i) {
        if (is_borrowed(desc, i)) {
            matrices_[i] = lender->matrices_[desc.companion.lenders[i]];
            continue;
        }
        missing_.insert(i);
        const si_weight& weight = desc.weights[i];
        const WeightLayout::Share& share = layout_.shares[i];
        if (weight.role == SI_WEIGHT_VECTOR) {
            matrices_[i].tiles = places[share.first];
            continue;
        }
        const TileShape shape(weight);
        const bool has_bands = share.piece_strips < shape.strips;
        const uint32_t band_bits = std::countr_zero(share.piece_strips * kOctet);
        matrices_[i] = {.tiles = strip_place(i, 0),
                        .slabs = share.table ? places[*share.table] : strip_place(i, 0),
                        .codebook = places[layout_.codebooks.at(weight.type)],
                        .slab_bytes = shape.slab_bytes(),
                        .strip_tiles = shape.strip_tiles,
                        .blocks = weight.columns / kBlock,
                        .band_bits = has_bands ? band_bits : kNoBands,
                        .has_table = share.table.has_value()};
    }
}

Address Weights::strip_place(uint32_t index, uint64_t strip) const {
    const si_weight& weight = desc_.weights[index];
    const WeightLayout::Share& share = layout_.shares[index];
    const Arena& home = weight.role == SI_WEIGHT_STREAMED ? room_ : arena_;
    return home.places()[share.first + strip / share.piece_strips] +
           strip % share.piece_strips * TileShape(weight).strip_bytes();
}

void Weights::load(uint32_t index, const void* data) {
    const si_weight& weight = desc_.weights[index];
    if (weight.role == SI_WEIGHT_VECTOR) {
        queue_.upload(matrices_[index].tiles, data, weight.columns * sizeof(float));
    } else {
        if (!pool_) pool_.emplace(loading_threads(desc_));
        const std::vector<int8_t> codebook = make_codebook(weight.type);
        queue_.upload(matrices_[index].codebook, codebook.data(), codebook.size());
        if (matrices_[index].has_table != 0) send_table(index);
        // The slabs' own factors multiply the sums, and never pass through F16.
        si_weight bare = weight;
        bare.factors = nullptr;
        if (weight.role == SI_WEIGHT_STREAMED) {
            half_factors_[index] = sparkinfer::half_factor(bare, data, loading_threads(desc_));
            streamed_[index] = static_cast<const std::byte*>(data);
        } else {
            WeightRange range(bare);
            send_tiles(index, static_cast<const std::byte*>(data), &range);
            half_factors_[index] = range.factor();
        }
    }
    missing_.erase(index);
    if (!missing_.empty()) return;
    if (streamed_.empty()) pool_.reset();
    queue_.finish();
}

// Tiles are made straight in the staging memory, while the device copies the ones before. The range
// takes each strip's rows while they are still in the core's cache.
void Weights::send_tiles(uint32_t index, const std::byte* data, WeightRange* range) {
    const si_weight& weight = desc_.weights[index];
    const TileShape shape(weight);
    const uint64_t strip_bytes = shape.strip_bytes();
    const uint64_t strips = uint64_t{weight.slabs} * shape.strips;
    const uint64_t piece_strips = layout_.shares[index].piece_strips;
    const uint64_t task_strips = divide_up(kTaskBytes, strip_bytes);
    for (uint64_t first = 0, count = 0; first < strips; first += count) {
        count = std::min({std::max<uint64_t>(Queue::kMostStagedBytes / strip_bytes, 1),
                          piece_strips - first % piece_strips, strips - first});
        const Buffer staged = queue_.stage(count * strip_bytes);
        const auto tasks = static_cast<uint32_t>(divide_up(count, task_strips));
        pool_.value().run(tasks, [&](uint32_t task, uint32_t) {
            for (uint64_t i = task * task_strips; i < std::min(count, (task + 1) * task_strips);
                 ++i) {
                const auto rows =
                    make_strip(weight, data, first + i, staged.mapped + i * strip_bytes);
                if (range != nullptr) range->include(rows);
            }
        });
        queue_.copy(strip_place(index, first), staged.address, count * strip_bytes);
    }
}

void Weights::send_table(uint32_t index) {
    const si_weight& weight = desc_.weights[index];
    const TileShape shape(weight);
    const uint64_t step = std::min<uint64_t>(shape.strips, layout_.shares[index].piece_strips);
    std::vector<Slab> table;
    for (uint64_t strip = 0; strip < uint64_t{weight.slabs} * shape.strips; strip += step) {
        table.push_back({strip_place(index, strip) - strip % shape.strips * shape.strip_bytes(),
                         weight.factors != nullptr ? weight.factors[strip / shape.strips] : 1});
    }
    queue_.upload(matrices_[index].slabs, table.data(), table.size() * sizeof(Slab));
}

float Weights::half_factor(uint32_t index) const {
    return is_borrowed(desc_, index) ? lender_->half_factor(desc_.companion.lenders[index])
                                     : half_factors_[index];
}

}  // namespace sparkinfer::vulkan
