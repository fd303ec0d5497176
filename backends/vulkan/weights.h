// A model's weights on the device.
#pragma once

#include <set>

#include "blocks/weight_range.h"
#include "platform/thread_pool.h"
#include "vulkan/queue.h"
#include "vulkan/weight_layout.h"

namespace sparkinfer::vulkan {

class Weights {
public:
    // If the model is a companion, `lender` has its target's weights.
    Weights(Queue& queue, const si_model_desc& desc, const Weights* lender);

    void load(uint32_t index, const void* data);
    // Queues a streamed weight's upload, over those of the op before.
    void send(uint32_t index) { send_tiles(index, streamed_.at(index), nullptr); }
    // A vector weight lies at `tiles`. The schedule adds any bias.
    [[nodiscard]] std::span<const Matrix> matrices() const { return matrices_; }
    // See common/half_range.h. It is known once the weight is loaded.
    [[nodiscard]] float half_factor(uint32_t index) const;

private:
    [[nodiscard]] Address strip_place(uint32_t index, uint64_t strip) const;
    void send_tiles(uint32_t index, const std::byte* data, WeightRange* range);
    void send_table(uint32_t index);

    Queue& queue_;
    const si_model_desc& desc_;
    WeightLayout layout_;
    Arena arena_, room_;
    const Weights* lender_;
    std::vector<Matrix> matrices_;
    std::vector<float> half_factors_;
    std::set<uint32_t> missing_;
    std::map<uint32_t, const std::byte*> streamed_;  // by weight
    std::optional<ThreadPool> pool_;                 // for as long as there are tiles to make
};

// The number of threads that repack weights and compile pipelines.
uint32_t loading_threads(const si_model_desc& desc);

}  // namespace sparkinfer::vulkan
