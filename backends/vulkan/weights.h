// A model's weights on the device.
#pragma once

#include "vulkan/queue.h"

namespace sparkinfer::vulkan {

class Weights {
public:
    // `lender` is the target's, if the model is a companion.
    Weights(Queue& queue, const si_model_desc& desc, const Weights* lender);

    static uint64_t measure(const si_model_desc& desc);

    void load(uint32_t index, const void* data);
    void require_loaded() const;
    // A vector lies at `tiles`. None has a bias.
    [[nodiscard]] std::span<const Matrix> matrices() const { return matrices_; }

private:
    void load_slabs(uint32_t index, const std::byte* data);

    Queue& queue_;
    const si_model_desc& desc_;
    Arena arena_;
    std::vector<Matrix> matrices_;
    std::vector<std::vector<Address>> pieces_;  // of each weight that is yet to be loaded
    uint32_t missing_ = 0;
};

// For the work of loading.
uint32_t loading_threads(const si_model_desc& desc);

}  // namespace sparkinfer::vulkan
