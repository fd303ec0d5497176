// up:    output[slot] = act(gate[e] * input, up[e] * input)
// down:  output = residual + (the sum of weight[slot] * (routed[e] * input[slot]) + gate * shared)
// Slots are grouped by expert, and a task is one tile of one expert for its whole group, so each
// distinct expert is read once per pass. Down then sums each row's slots in order.
#include <algorithm>
#include <vector>

#include "cpu/scalar_maths.h"
#include "cpu/steps/product.h"

namespace sparkinfer::cpu {
namespace {

// A pass's slots, numbered row * slots + slot, in order of their experts.
class ExpertGroups {
public:
    struct Group {
        uint32_t expert, first, count;
    };

    ExpertGroups(const Site& site, int32_t routes, int32_t weight)
        : routes_(routes),
          slots_(site.plan.values[routes].width),
          experts_(site.desc.weights[weight].slabs) {}

    void sort(const Pass& pass) {
        const Value routes = pass.value(routes_);
        choices_.clear();
        for (uint32_t row = 0; row < pass.row_count; ++row) {
            for (uint32_t slot = 0; slot < slots_; ++slot) {
                choices_.emplace_back(routes.routes(row)[slot].expert, row * slots_ + slot);
            }
        }
        std::ranges::sort(choices_);
        groups_.clear();
        for (uint32_t i = 0; i < choices_.size(); ++i) {
            const uint32_t expert = choices_[i].first;
            if (groups_.empty() || groups_.back().expert != expert)
                groups_.push_back({expert, i, 0});
            ++groups_.back().count;
        }
    }

    // Orders the product's inputs likewise. An input with one slot serves all of its row's.
    void gather(const Pass& pass, const Product& product, int32_t input) const {
        const Value value = pass.value(input);
        const std::byte** inputs = product.inputs(pass);
        for (uint32_t i = 0; i < choices_.size(); ++i) {
            inputs[i] = value.at(slot(i) / slots_, slot(i) % value.slots);
        }
    }

    [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(groups_.size()); }
    [[nodiscard]] const Group& operator[](uint32_t index) const { return groups_[index]; }
    [[nodiscard]] uint32_t slot(uint32_t place) const { return choices_[place].second; }
    [[nodiscard]] uint32_t slots_per_row() const { return slots_; }
    [[nodiscard]] uint32_t most_experts(uint32_t rows) const {
        return std::min(rows * slots_, experts_);
    }

private:
    int32_t routes_;
    uint32_t slots_, experts_;
    std::vector<std::pair<uint32_t, uint32_t>> choices_;  // expert and slot
    std::vector<Group> groups_;
};

class ExpertUpStep : public Step {
public:
    explicit ExpertUpStep(const Site& site)
        : Step(site),
          op_(site.op.expert_up),
          groups_(site, op_.routes, op_.gate.weight),
          gate_(site, op_.gate, groups_.slots_per_row(), *this),
          up_(site, op_.up, groups_.slots_per_row(), *this) {}

    void run(const Pass& pass) override {
        groups_.sort(pass);
        groups_.gather(pass, gate_, op_.gate.input);
        groups_.gather(pass, up_, op_.up.input);
        const Value output = pass.value(op_.output);
        pass.pool.run(groups_.size() * gate_.tiles(), [&](uint32_t task, uint32_t worker) {
            const auto [expert, first, count] = groups_[task / gate_.tiles()];
            const uint32_t tile = task % gate_.tiles();
            const float* gates = gate_.multiply_tile(pass, worker, expert, tile, first, count);
            float* results = up_.multiply_beside(gate_, pass, worker, expert, tile, first, count);
            for (uint32_t i = 0; i < count; ++i, gates += kTileRows, results += kTileRows) {
                pass.kernels.activate(results, gates, gate_.tile_rows(tile), op_.activation);
                output.store(pass.kernels, output.at(0, groups_.slot(first + i)), tile * kTileRows,
                             gate_.tile_rows(tile), results);
            }
        });
    }

    [[nodiscard]] uint64_t bytes_read(uint32_t rows, uint32_t /*length*/) const override {
        return groups_.most_experts(rows) * (gate_.slab_bytes() + up_.slab_bytes());
    }

private:
    const si_expert_up& op_;
    ExpertGroups groups_;
    Product gate_, up_;
};

class ExpertDownStep : public Step {
public:
    explicit ExpertDownStep(const Site& site)
        : Step(site),
          op_(site.op.expert_down),
          width_(site.plan.values[op_.output].width),
          groups_(site, op_.routes, op_.routed.weight),
          routed_(site, op_.routed, groups_.slots_per_row(), *this),
          shared_(site, op_.shared, 1, *this),
          routed_results_(shared.reserve<float>(width_ * site.max_rows * groups_.slots_per_row())),
          shared_results_(shared.reserve<float>(width_ * site.max_rows)) {}

    void run(const Pass& pass) override {
        groups_.sort(pass);
        groups_.gather(pass, routed_, op_.routed.input);
        shared_.gather_rows(pass);
        const uint32_t routed_tasks = groups_.size() * routed_.tiles();
        pass.pool.run(routed_tasks + shared_.tiles(), [&](uint32_t task, uint32_t worker) {
            if (task < routed_tasks) {
                multiply_routed(pass, groups_[task / routed_.tiles()], task % routed_.tiles(),
                                worker);
            } else {
                multiply_shared(pass, task - routed_tasks, worker);
            }
        });
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t) { combine(pass, row); });
    }

    [[nodiscard]] uint64_t bytes_read(uint32_t rows, uint32_t /*length*/) const override {
        return groups_.most_experts(rows) * routed_.slab_bytes() + shared_.slab_bytes();
    }

private:
    void multiply_routed(const Pass& pass, const ExpertGroups::Group& group, uint32_t tile,
                         uint32_t worker) const {
        const float* products =
            routed_.multiply_tile(pass, worker, group.expert, tile, group.first, group.count);
        float* results = routed_results_.in(pass.shared_scratch) + size_t{tile} * kTileRows;
        for (uint32_t i = 0; i < group.count; ++i, products += kTileRows) {
            std::copy_n(products, routed_.tile_rows(tile),
                        results + groups_.slot(group.first + i) * width_);
        }
    }

    void multiply_shared(const Pass& pass, uint32_t tile, uint32_t worker) const {
        const float* products = shared_.multiply_tile(pass, worker, 0, tile, 0, pass.row_count);
        float* results = shared_results_.in(pass.shared_scratch) + size_t{tile} * kTileRows;
        for (uint32_t row = 0; row < pass.row_count; ++row, products += kTileRows) {
            std::copy_n(products, shared_.tile_rows(tile), results + row * width_);
        }
    }

    void combine(const Pass& pass, size_t row) const {
        float* output = pass.value(op_.output).floats(row);
        const auto add = [&](float factor, const float* values) {
            for (size_t i = 0; i < width_; ++i) output[i] += factor * values[i];
        };
        std::fill_n(output, width_, 0.0F);
        const size_t slots = groups_.slots_per_row();
        for (size_t slot = 0; slot < slots; ++slot) {
            add(pass.value(op_.routes).routes(row)[slot].weight,
                routed_results_.in(pass.shared_scratch) + (row * slots + slot) * width_);
        }
        if (shared_.present()) {
            add(op_.shared_gate == SI_NONE ? 1 : sigmoid(*pass.value(op_.shared_gate).floats(row)),
                shared_results_.in(pass.shared_scratch) + row * width_);
        }
        if (op_.residual != SI_NONE) add(1, pass.value(op_.residual).floats(row));
    }

    const si_expert_down& op_;
    size_t width_;
    ExpertGroups groups_;
    Product routed_, shared_;
    Region<float> routed_results_, shared_results_;
};

}  // namespace

std::unique_ptr<Step> compile_expert_up(const Site& site) {
    return std::make_unique<ExpertUpStep>(site);
}

std::unique_ptr<Step> compile_expert_down(const Site& site) {
    return std::make_unique<ExpertDownStep>(site);
}

}  // namespace sparkinfer::cpu
