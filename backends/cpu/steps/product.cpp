#include "cpu/steps/product.h"

#include "blocks/blocks.h"
#include "platform/error.h"

namespace sparkinfer::cpu {

Product::Product(const Site& site, const si_product& product, uint32_t inputs_per_row, Step& step)
    : operands_(product) {
    if (product.weight == SI_NONE) return;
    const si_weight& weight = site.desc.weights[product.weight];
    const si_value& input = site.plan.values[product.input];
    if (input.kind == SI_VALUE_ROUTES || input.width != weight.columns ||
        (input.kind == SI_VALUE_Q8 && !is_quantised(weight.type))) {
        fail(SI_UNSUPPORTED, site.op.name, ": no CPU kernel multiplies ", weight.name,
             " by its input");
    }
    type_ = weight.type;
    row_bytes_ = row_bytes(weight.type, weight.columns);
    factors_ = weight.factors;
    rows_ = weight.rows;
    columns_ = weight.columns;
    use_amx_ = site.kernels.uses_amx && site.plan.is_wide != 0 && site.max_rows > SI_RUN_ROWS;

    const Kernels* kernels = &site.kernels;
    std::string label = type_name(weight.type);
    multiply_ = kernels->find_multiply(weight.type, input.kind);
    if (site.op.kind == SI_OP_MATMUL && site.op.matmul.has_fixed_shape != 0 &&
        kernels->find_fixed_multiply(weight.type) != nullptr) {
        multiply_ = kernels->find_fixed_multiply(weight.type);
        label += concat('x', SI_FIXED_COLUMNS);
        step.reason = "exact_shape_gateup is on, and the shape is its own";
        step.fixed_shape = true;
    } else if (multiply_ == nullptr) {
        step.reason = concat(kernels->name, " has no kernel for ", label, " with float inputs");
        kernels = &portable_kernels();
        multiply_ = kernels->find_multiply(weight.type, input.kind);
        label += "(portable)";
    } else if (site.interleaved[product.weight] && step.reason == Step::kGeneralReason) {
        step.reason = "it has interleaved weights";
    }
    if (concat(step.kernel, ' ').find(concat(' ', label, ' ')) == std::string::npos) {
        step.kernel += concat(' ', label);
    }
    inputs_ = step.shared.reserve<const std::byte*>(size_t{site.max_rows} * inputs_per_row);
    products_ = step.per_worker.reserve<float>(size_t{site.max_rows} * kTileRows);
    scratch_ = step.per_worker.reserve<std::byte>(kernels->multiply_scratch_bytes(columns_));
}

float* Product::multiply_beside(const Product& gate, const Pass& pass, uint32_t worker,
                                uint32_t slab, uint32_t tile, uint32_t first,
                                uint32_t count) const {
    if (gate.operands_.weight != operands_.weight || gate.operands_.bias != operands_.bias)
        return multiply_tile(pass, worker, slab, tile, first, count);
    float* products = products_.in(pass.scratch(worker));
    std::copy_n(gate.products_.in(pass.scratch(worker)), size_t{count} * kTileRows, products);
    return products;
}

void Product::gather_rows(const Pass& pass) const {
    if (!present()) return;
    const Value input = pass.value(operands_.input);
    for (size_t row = 0; row < pass.row_count; ++row) inputs(pass)[row] = input.at(row);
}

float* Product::multiply_tile(const Pass& pass, uint32_t worker, uint32_t slab, uint32_t tile,
                              uint32_t first, uint32_t count) const {
    const size_t first_row = size_t{tile} * kTileRows;
    const uint32_t rows = tile_rows(tile);
    float* products = products_.in(pass.scratch(worker));
    const StoredWeight& weight = pass.weights[operands_.weight];
    multiply_({
        .type = type_,
        .weights = weight.data + slab * slab_bytes() + first_row * row_bytes_,
        .row_bytes = row_bytes_,
        .rows = rows,
        .columns = columns_,
        .inputs = inputs(pass) + first,
        .input_count = count,
        .products = products,
        .product_stride = kTileRows,
        .scratch = scratch_.in(pass.scratch(worker)),
        .interleaved = weight.strip_rows != 0,
        .use_amx = use_amx_,
    });
    if (factors_ != nullptr) {
        for (size_t input = 0; input < count; ++input) {
            for (size_t i = 0; i < rows; ++i) products[input * kTileRows + i] *= factors_[slab];
        }
    }
    if (const float* bias = pass.vector(operands_.bias)) {
        for (size_t input = 0; input < count; ++input) {
            for (size_t i = 0; i < rows; ++i)
                products[input * kTileRows + i] += bias[size_t{slab} * rows_ + first_row + i];
        }
    }
    return products;
}

}  // namespace sparkinfer::cpu
