#include "conformance/network.h"

#include <algorithm>

#include "blocks/blocks.h"

namespace sparkinfer::conformance {
namespace {

constexpr uint32_t kShownRows = 24;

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

int32_t Sketch::find_or_add(const std::string& name, const si_weight& shape,
                            const std::function<std::vector<std::byte>(Random&)>& make) {
    const auto index = std::ranges::find(weights_, name, &Weight::name) - weights_.begin();
    if (index == std::ssize(weights_)) {
        Random random(name, weight_bytes(shape));
        weights_.push_back({name, shape, make(random)});
        weights_.back().shape.name = weights_.back().name.c_str();
    }
    return static_cast<int32_t>(index);
}

int32_t Sketch::matrix(const std::string& name, si_type type, uint32_t columns, uint32_t rows,
                       uint32_t slabs) {
    const si_weight shape{nullptr, SI_WEIGHT_MATRIX, type, columns, rows, slabs, nullptr};
    return find_or_add(name, shape, [&](Random& random) { return random_matrix(random, shape); });
}

void Sketch::resize_matrix(int32_t matrix, float length) {
    Weight& weight = weights_[matrix];
    Random random(weight.name);
    weight.data = random_matrix(random, weight.shape, weight.factors.empty() ? length : 1);
    fill_between(0.5F * length, 1.5F * length)(random, weight.factors);
}

void Sketch::scale_input(const std::string& name, float factor) {
    Fill& fill = std::ranges::find(ports_, name, &Port::name)->fill;
    fill = [factor, plain = fill](Random& random, std::span<float> row) {
        plain(random, row);
        for (float& value : row) value *= factor;
    };
}

void Sketch::add_factors(int32_t matrix) {
    Weight& weight = weights_[matrix];
    Random random(weight.name);
    weight.factors.resize(weight.shape.slabs);
    fill_between(0.3F, 1.7F)(random, weight.factors);
    weight.shape.factors = weight.factors.data();
}

int32_t Sketch::vector(const std::string& name, uint32_t size, const Fill& fill) {
    return find_or_add(name, {nullptr, SI_WEIGHT_VECTOR, SI_TYPE_F32, size, 1, 1, nullptr},
                       [&](Random& random) {
                           std::vector<float> values(size);
                           fill(random, values);
                           const auto bytes = std::as_bytes(std::span(values));
                           return std::vector(bytes.begin(), bytes.end());
                       });
}

int32_t Sketch::value(si_value_kind kind, uint32_t width, uint32_t slots) {
    built_.values.push_back({kind, width, slots, 0});
    return static_cast<int32_t>(built_.values.size() - 1);
}

int32_t Sketch::input(const std::string& name, uint32_t width, const Fill& fill) {
    ports_.push_back({name, value(SI_VALUE_F32, width), fill});
    built_.values.back().exposed = 1;
    return ports_.back().value;
}

int32_t Sketch::output(const std::string& name, uint32_t width) {
    return input(name, width, nullptr);
}

si_op& Sketch::add(si_op_kind kind) {
    if (!is_in_head_) ++built_.head_begin;
    return append_op(built_, kind, "under test");
}

void Sketch::add_matmul(const std::vector<si_projection>& projections, uint32_t paths,
                        si_activation activation) {
    si_matmul matmul{static_cast<uint32_t>(projections.size()), {}, {}, activation};
    std::ranges::fill(matmul.paths, paths);
    std::ranges::copy(projections, matmul.projections);
    add(SI_OP_MATMUL).matmul = matmul;
}

void Sketch::begin_head() {
    is_in_head_ = true;
    f16_ = false;
}

si_value_kind Sketch::input_kind(si_type type) const {
    if (type == SI_TYPE_F32) return SI_VALUE_F32;
    if (f16_) return SI_VALUE_F16;
    return is_quantised(type) ? SI_VALUE_Q8 : SI_VALUE_F32;
}

int32_t Sketch::packed(int32_t value, si_type type, int32_t divisors) {
    const si_value source = built_.values[value];
    if (source.kind == input_kind(type)) return value;
    const int32_t result = this->value(input_kind(type), source.width, source.slots);
    add(SI_OP_QUANTISE).quantise = {value, result, divisors, is_rotated(type) ? 1U : 0U};
    return result;
}

si_product Sketch::product(const std::string& name, si_type type, int32_t input, uint32_t rows,
                           uint32_t slabs) {
    const int32_t weight = matrix(name, type, width(input), rows, slabs);
    if (type == SI_TYPE_NVFP4) add_factors(weight);
    return {weight, SI_NONE, packed(input, type)};
}

void Sketch::show(const std::string& name, int32_t value, si_type type) {
    add_matmul(
        {{product(name, type, value, kShownRows), kNoProduct, SI_NONE, output(name, kShownRows)}});
}

Network::Network(const si_traits& traits, const Recipe& recipe, uint32_t wide_rows)
    : plans{Sketch(weights, traits.batch_rows, false, false),
            Sketch(weights, std::min(wide_rows, traits.max_rows), wide_rows > SI_RUN_ROWS,
                   traits.wide_f16 != 0)} {
    for (Sketch& plan : plans) recipe(plan);
}

}  // namespace sparkinfer::conformance
