#include "vulkan/weights.h"

#include <algorithm>

#include "common/pass_rules.h"
#include "platform/cpu_features.h"
#include "platform/parallel.h"
#include "vulkan/arithmetic.h"
#include "vulkan/tiles.h"

namespace sparkinfer::vulkan {
namespace {

constexpr uint64_t kTaskBytes = 256 << 10;

// A weight that no buffer can hold is cut between its slabs.
uint32_t slabs_per_piece(const si_weight& weight, uint64_t largest_buffer) {
    const uint64_t fitting = (largest_buffer - 256) / TileShape(weight).slab_bytes();
    return static_cast<uint32_t>(std::clamp<uint64_t>(fitting, 1, weight.slabs));
}

// The regions that the weights take, and which are whose.
struct Regions {
    struct Share {
        size_t first = 0, pieces = 0;
        bool has_table = false;  // of its slabs, after the pieces
    };

    Regions(const si_model_desc& desc, uint64_t largest_buffer) : shares(desc.weight_count) {
        for (uint32_t i = 0; i < desc.weight_count; ++i) {
            if (!is_borrowed(desc, i)) shares[i] = add(desc.weights[i], largest_buffer);
        }
    }

    Share add(const si_weight& weight, uint64_t largest_buffer) {
        if (weight.role == SI_WEIGHT_VECTOR) {
            sizes.push_back(uint64_t{weight.columns} * sizeof(float));
            return {sizes.size() - 1, 1};
        }
        if (codebooks.try_emplace(weight.type, sizes.size()).second) {
            sizes.push_back(make_codebook(weight.type).size());
        }
        Share share{sizes.size()};
        const uint32_t most = slabs_per_piece(weight, largest_buffer);
        for (uint32_t slab = 0; slab < weight.slabs; slab += most, ++share.pieces) {
            sizes.push_back(std::min(most, weight.slabs - slab) * TileShape(weight).slab_bytes());
        }
        share.has_table = share.pieces > 1 || weight.factors != nullptr;
        if (share.has_table) sizes.push_back(weight.slabs * sizeof(Slab));
        return share;
    }

    std::vector<uint64_t> sizes;
    std::vector<Share> shares;
    std::map<si_type, size_t> codebooks;
};

}  // namespace

uint32_t loading_threads(const si_model_desc& desc) {
    return std::min(threads_or_cores(desc.threads), 16U);
}

uint64_t Weights::measure(const si_model_desc& desc) {
    return Arena::bytes(Regions(desc, UINT64_MAX).sizes);
}

Weights::Weights(Queue& queue, const si_model_desc& desc, const Weights* lender)
    : queue_(queue), desc_(desc), matrices_(desc.weight_count), pieces_(desc.weight_count) {
    const Regions regions(desc, queue.device().adapter().largest_buffer);
    arena_ = Arena(queue.device(), regions.sizes);
    const std::span<const Address> places = arena_.places();
    for (uint32_t i = 0; i < desc.weight_count; ++i) {
        if (is_borrowed(desc, i)) {
            matrices_[i] = lender->matrices_[checked_lender(desc, i, lender->desc_)];
            continue;
        }
        const si_weight& weight = desc.weights[i];
        const auto [first, pieces, has_table] = regions.shares[i];
        pieces_[i].assign(&places[first], &places[first] + pieces);
        ++missing_;
        matrices_[i].tiles = places[first];
        if (weight.role == SI_WEIGHT_VECTOR) continue;
        const TileShape shape(weight);
        matrices_[i] = {.tiles = places[first],
                        .slabs = has_table ? places[first + pieces] : 0,
                        .codebook = places[regions.codebooks.at(weight.type)],
                        .slab_bytes = shape.slab_bytes(),
                        .strip_tiles = shape.strip_tiles,
                        .blocks = weight.columns / kBlock};
    }
}

void Weights::load(uint32_t index, const void* data) {
    if (index >= pieces_.size() || pieces_[index].empty()) {
        fail(SI_INVALID_ARGUMENT, "there is no weight ", index, " to load");
    }
    const si_weight& weight = desc_.weights[index];
    if (weight.role == SI_WEIGHT_VECTOR) {
        queue_.upload(matrices_[index].tiles, data, weight.columns * sizeof(float));
    } else {
        const std::vector<int8_t> codebook = make_codebook(weight.type);
        queue_.upload(matrices_[index].codebook, codebook.data(), codebook.size());
        load_slabs(index, static_cast<const std::byte*>(data));
    }
    pieces_[index].clear();
    if (--missing_ == 0) queue_.finish();
}

// Tiles are made straight in the staging memory, while the device copies the ones before.
void Weights::load_slabs(uint32_t index, const std::byte* data) {
    const si_weight& weight = desc_.weights[index];
    const TileShape shape(weight);
    const uint32_t most = slabs_per_piece(weight, queue_.device().adapter().largest_buffer);
    const uint64_t strip_bytes = shape.strip_bytes(), piece_strips = uint64_t{most} * shape.strips;
    const uint64_t strips = uint64_t{weight.slabs} * shape.strips;
    const uint64_t task_strips = divide_up(kTaskBytes, strip_bytes);
    const uint32_t threads = loading_threads(desc_);
    for (uint64_t first = 0, count = 0; first < strips; first += count) {
        count = std::min({std::max<uint64_t>(Queue::kMostStagedBytes / strip_bytes, 1),
                          piece_strips - first % piece_strips, strips - first});
        const Buffer staged = queue_.stage(count * strip_bytes);
        parallel_for(threads, divide_up(count, task_strips), [&](size_t task) {
            for (uint64_t i = task * task_strips; i < std::min(count, (task + 1) * task_strips);
                 ++i) {
                make_strip(weight, data, first + i, staged.mapped + i * strip_bytes);
            }
        });
        queue_.copy(pieces_[index][first / piece_strips] + first % piece_strips * strip_bytes,
                    staged.address, count * strip_bytes);
    }
    if (matrices_[index].slabs == 0) return;
    std::vector<Slab> table;
    for (uint32_t slab = 0; slab < weight.slabs; ++slab) {
        table.push_back({pieces_[index][slab / most] + slab % most * shape.slab_bytes(),
                         weight.factors != nullptr ? weight.factors[slab] : 1});
    }
    queue_.upload(matrices_[index].slabs, table.data(), table.size() * sizeof(Slab));
}

void Weights::require_loaded() const {
    if (missing_ != 0) fail(SI_INVALID_ARGUMENT, missing_, " weights have not been loaded");
}

}  // namespace sparkinfer::vulkan
