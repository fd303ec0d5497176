#include "cpu/steps/slab_product.h"

#include "blocks/blocks.h"
#include "platform/error.h"

namespace sparkinfer::cpu {

SlabProduct::SlabProduct(const Site& site, int32_t weight, Step& step)
    : index_(weight),
      weight_(site.desc.weights[weight]),
      row_bytes_(row_bytes(weight_.type, weight_.columns)),
      multiply_(site.kernels.find_multiply(weight_.type, SI_VALUE_F32)),
      scratch_(step.per_worker.reserve<std::byte>(weight_.columns * sizeof(float))) {
    if (weight_.type == SI_TYPE_MQ4V2) {
        fail(SI_UNSUPPORTED, site.op.name, ": ", weight_.name,
             " is MQ4V2, but this op does not rotate its input");
    }
    if (multiply_ != nullptr) return;
    multiply_ = portable_kernels().find_multiply(weight_.type, SI_VALUE_F32);
    step.reason = concat(site.kernels.name, " has no kernel for ", type_name(weight_.type),
                         " with float inputs, so that product is portable");
}

void SlabProduct::multiply(const Pass& pass, uint32_t worker, uint32_t slab,
                           std::span<const float* const> inputs, float* results,
                           size_t stride) const {
    multiply_(
        {weight_.type, pass.weights[index_].data + slab * slab_bytes(), row_bytes_, weight_.rows,
         weight_.columns, reinterpret_cast<const std::byte* const*>(inputs.data()),
         static_cast<uint32_t>(inputs.size()), results, stride, scratch_.in(pass.scratch(worker))});
    if (weight_.factors == nullptr) return;
    for (size_t i = 0; i < inputs.size(); ++i) {
        for (size_t row = 0; row < rows(); ++row)
            results[i * stride + row] *= weight_.factors[slab];
    }
}

}  // namespace sparkinfer::cpu
