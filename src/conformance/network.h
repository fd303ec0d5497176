// A small hand-built model: random weights, and a narrow and a wide plan from one recipe.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "conformance/random.h"
#include "exec/segments.h"
#include "plan/plan_data.h"

namespace sparkinfer::conformance {

using Fill = std::function<void(Random&, std::span<float>)>;

Fill fill_between(float low, float high);
// Also copies each row that it makes to `rows`.
Fill recording(std::vector<std::vector<double>>& rows, const Fill& fill = fill_activations);

struct Weight {
    std::string name;
    si_weight shape;
    std::vector<std::byte> data;
    std::vector<float> factors = {};
};

// An exposed value: an input if it has a fill, or else an output.
struct Port {
    std::string name;
    int32_t value;
    Fill fill;
};

// A recipe runs once per plan. Weights are keyed by name, so the plans share them.
class Sketch {
public:
    Sketch(std::deque<Weight>& weights, uint32_t max_rows, bool is_wide, bool f16_trunk)
        : weights_(weights), f16_(f16_trunk), built_{.max_rows = max_rows, .is_wide = is_wide} {}

    int32_t matrix(const std::string& name, si_type type, uint32_t columns, uint32_t rows,
                   uint32_t slabs = 1);
    int32_t vector(const std::string& name, uint32_t size, const Fill& fill);
    [[nodiscard]] Weight& weight(int32_t index) const { return weights_[index]; }

    // Makes a matrix anew, with rows of about this length.
    void resize_matrix(int32_t matrix, float length);
    // Multiplies what the input of this name is filled with.
    void scale_input(const std::string& name, float factor);

    int32_t value(si_value_kind kind, uint32_t width, uint32_t slots = 1);
    int32_t input(const std::string& name, uint32_t width, const Fill& fill = fill_activations);
    int32_t output(const std::string& name, uint32_t width);
    [[nodiscard]] uint32_t width(int32_t value) const { return built_.values[value].width; }

    // Appends an op of this kind, for the caller to fill in.
    si_op& add(si_op_kind kind);
    void add_matmul(const std::vector<si_projection>& projections, uint32_t paths = 0,
                    si_activation activation = {});
    void begin_head();

    // What a matrix of this type takes here.
    [[nodiscard]] si_value_kind input_kind(si_type type) const;
    // The value as such a matrix takes it, through a quantise op if it needs one.
    int32_t packed(int32_t value, si_type type, int32_t divisors = SI_NONE);
    // A new matrix, applied to a value that is quantised first if it must be. NVFP4 gets factors.
    si_product product(const std::string& name, si_type type, int32_t input, uint32_t rows,
                       uint32_t slabs = 1);
    // Exposes a value that may be packed, as its product with a matrix.
    void show(const std::string& name, int32_t value, si_type type);

    [[nodiscard]] const Plan& built() const { return built_; }
    [[nodiscard]] const std::vector<Port>& ports() const { return ports_; }

    exec::Peer peer;  // that answers its exchanges

private:
    void add_factors(int32_t matrix);
    int32_t find_or_add(const std::string& name, const si_weight& shape,
                        const std::function<std::vector<std::byte>(Random&)>& make);

    std::deque<Weight>& weights_;
    bool f16_, is_in_head_ = false;
    Plan built_;
    std::vector<Port> ports_;
};

using Recipe = std::function<void(Sketch&)>;

constexpr si_activation kSitu = {4, 25};
constexpr si_activation kClamped = {1.5F, 1, SI_GATING_CLAMPED};
constexpr uint32_t kNarrowPlan = 0;
constexpr uint32_t kWidePlan = 1;

struct Network {
    // The plans suit a backend with these traits; the reference takes any.
    Network(const si_traits& traits, const Recipe& recipe, uint32_t wide_rows = 160);
    Network(const Network&) = delete;
    Network& operator=(const Network&) = delete;

    std::deque<Weight> weights;
    std::array<Sketch, 2> plans;
    si_kv_type kv_type = SI_KV_F16;
    uint64_t paths = SI_PATH_MOE_DEVICE_TILEMAP;
    bool is_fused = true;  // as far as the backend under test takes fusions
    uint32_t capacity = 333;
    uint32_t token_range = 1;  // rows take their tokens from below it
};

}  // namespace sparkinfer::conformance
