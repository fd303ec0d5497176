#include "conformance/network.h"

#include <algorithm>

#include "blocks/blocks.h"

namespace sparkinfer::conformance {
namespace {

constexpr uint32_t kShownRows = 24;
constexpr const char* kOpNames[] = {"embed",
                                    "norm",
                                    "quantise",
                                    "matmul",
                                    "route",
                                    "expert_up",
                                    "expert_down",
                                    "attention",
                                    "delta_rule",
                                    "sample",
                                    "mix",
                                    "prepared_experts",
                                    "latent_attention",
                                    "channel_delta",
                                    "join",
                                    "chain",
                                    "exchange"};

}  // namespace

Fill fill_between(float low, float high) {
    return [=](Random& random, std::span<float> row) {
        for (float& value : row) value = random.between(low, high);
    };
}

Fill recording(std::vector<std::vector<double>>& rows, const Fill& fill) {
    return [&rows, fill](Random& random, std::span<float> row) {
        fill(random, row);
        rows.emplace_back(row.begin(), row.end());
    };
}

int32_t Plan::find_or_add(const std::string& name, const si_weight& shape,
                          const std::function<std::vector<std::byte>(Random&)>& make) {
    const auto index = std::ranges::find(weights_, name, &Weight::name) - weights_.begin();
    if (index == std::ssize(weights_)) {
        Random random(name, weight_bytes(shape));
        weights_.push_back({name, shape, make(random)});
        weights_.back().shape.name = weights_.back().name.c_str();
    }
    return static_cast<int32_t>(index);
}

int32_t Plan::matrix(const std::string& name, si_type type, uint32_t columns, uint32_t rows,
                     uint32_t slabs) {
    const si_weight shape{nullptr, SI_WEIGHT_MATRIX, type, columns, rows, slabs, nullptr};
    return find_or_add(name, shape, [&](Random& random) { return random_matrix(random, shape); });
}

void Plan::resize_matrix(int32_t matrix, float length) {
    Weight& weight = weights_[matrix];
    Random random(weight.name);
    weight.data = random_matrix(random, weight.shape, weight.factors.empty() ? length : 1);
    fill_between(0.5F * length, 1.5F * length)(random, weight.factors);
}

void Plan::scale_input(const std::string& name, float factor) {
    Fill& fill = std::ranges::find(ports_, name, &Port::name)->fill;
    fill = [factor, plain = fill](Random& random, std::span<float> row) {
        plain(random, row);
        for (float& value : row) value *= factor;
    };
}

void Plan::add_factors(int32_t matrix) {
    Weight& weight = weights_[matrix];
    Random random(weight.name);
    weight.factors.resize(weight.shape.slabs);
    fill_between(0.3F, 1.7F)(random, weight.factors);
    weight.shape.factors = weight.factors.data();
}

int32_t Plan::vector(const std::string& name, uint32_t size, const Fill& fill) {
    return find_or_add(name, {nullptr, SI_WEIGHT_VECTOR, SI_TYPE_F32, size, 1, 1, nullptr},
                       [&](Random& random) {
                           std::vector<float> values(size);
                           fill(random, values);
                           const auto bytes = std::as_bytes(std::span(values));
                           return std::vector(bytes.begin(), bytes.end());
                       });
}

int32_t Plan::value(si_value_kind kind, uint32_t width, uint32_t slots) {
    const auto index = static_cast<uint32_t>(values_.size());
    values_.push_back({kind, width, slots, index, 0});
    return static_cast<int32_t>(index);
}

int32_t Plan::input(const std::string& name, uint32_t width, const Fill& fill) {
    ports_.push_back({name, value(SI_VALUE_F32, width), fill});
    values_.back().exposed = 1;
    return ports_.back().value;
}

int32_t Plan::output(const std::string& name, uint32_t width) {
    return input(name, width, nullptr);
}

si_op& Plan::add(si_op_kind kind) {
    si_op& op = ops_.emplace_back();
    op.kind = kind;
    op.name = kOpNames[kind];
    return op;
}

void Plan::add_matmul(const std::vector<si_projection>& projections, uint32_t paths,
                      si_activation activation) {
    si_matmul matmul{static_cast<uint32_t>(projections.size()), {}, {}, activation};
    std::ranges::fill(matmul.paths, paths);
    std::ranges::copy(projections, matmul.projections);
    add(SI_OP_MATMUL).matmul = matmul;
}

void Plan::begin_head() {
    head_begin_ = static_cast<int32_t>(ops_.size());
    f16_ = false;
}

si_value_kind Plan::input_kind(si_type type) const {
    if (type == SI_TYPE_F32) return SI_VALUE_F32;
    if (f16_) return SI_VALUE_F16;
    return is_quantised(type) ? SI_VALUE_Q8 : SI_VALUE_F32;
}

int32_t Plan::packed(int32_t value, si_type type, int32_t divisors) {
    const si_value source = values_[value];
    if (source.kind == input_kind(type)) return value;
    const int32_t result = this->value(input_kind(type), source.width, source.slots);
    add(SI_OP_QUANTISE).quantise = {value, result, divisors, is_rotated(type) ? 1U : 0U};
    return result;
}

si_product Plan::product(const std::string& name, si_type type, int32_t input, uint32_t rows,
                         uint32_t slabs) {
    const int32_t weight = matrix(name, type, width(input), rows, slabs);
    if (type == SI_TYPE_NVFP4) add_factors(weight);
    return {weight, SI_NONE, packed(input, type)};
}

void Plan::show(const std::string& name, int32_t value, si_type type) {
    add_matmul(
        {{product(name, type, value, kShownRows), kNoProduct, SI_NONE, output(name, kShownRows)}});
}

si_plan Plan::view() const {
    const auto op_count = static_cast<uint32_t>(ops_.size());
    const auto value_count = static_cast<uint32_t>(values_.size());
    const uint32_t head_begin = head_begin_ == SI_NONE ? op_count : head_begin_;
    return {ops_.data(), values_.data(), op_count, value_count, value_count, head_begin, max_rows_};
}

Network::Network(const si_traits& traits, const Recipe& recipe, uint32_t wide_rows)
    : plans{Plan(weights, SI_NARROW_ROWS, false),
            Plan(weights, std::min(wide_rows, traits.max_rows), traits.wide_f16 != 0)} {
    for (Plan& plan : plans) recipe(plan);
}

}  // namespace sparkinfer::conformance
