#include "cpu/steps/router.h"

#include <algorithm>
#include <cmath>

#include "cpu/scalar_maths.h"

namespace sparkinfer::cpu {
namespace {

constexpr float kLeastTotal = 0x1p-14F;

// Insertion gives distinct experts even if a rank is NaN. Each weight is left as its rank.
void choose(std::span<const float> ranks, std::span<Route> routes) {
    for (uint32_t expert = 0; expert < ranks.size(); ++expert) {
        size_t place = std::min<size_t>(expert, routes.size());
        for (; place > 0 && ranks[expert] > routes[place - 1].weight; --place) {
            if (place < routes.size()) routes[place] = routes[place - 1];
        }
        if (place < routes.size()) routes[place] = {expert, ranks[expert]};
    }
}

class RouteStep : public Step {
public:
    explicit RouteStep(const Site& site)
        : Step(site), output_(site.op.route.output), router_(site, site.op.route, *this) {}

    void run(const Pass& pass) override {
        const Value output = pass.value(output_);
        pass.pool.run(pass.row_count, [&](uint32_t row, uint32_t worker) {
            router_.route(pass, row, worker, {output.routes(row), output.width});
        });
    }

private:
    int32_t output_;
    Router router_;
};

}  // namespace

Router::Router(const Site& site, const si_route& op, Step& step)
    : op_(op),
      experts_(site.plan.values[op.logits].width),
      scratch_(step.per_worker.reserve<float>(experts_)) {}

void Router::route(const Pass& pass, uint32_t row, uint32_t worker, std::span<Route> routes) const {
    const std::span<const float> logits(pass.value(op_.logits).floats(row), experts_);
    float* scratch = scratch_.in(pass.scratch(worker));
    const float total = op_.scoring == SI_SCORING_SOFTMAX
                            ? score_by_softmax(pass, logits, routes, scratch)
                            : score_by_sigmoid(pass, logits, routes, scratch);
    for (Route& route : routes) route.weight = op_.scale * route.weight / total;
    if (const float* factors = pass.vector(op_.factors)) {
        for (Route& route : routes) route.weight *= factors[route.expert];
    }
}

float Router::score_by_softmax(const Pass& pass, std::span<const float> logits,
                               std::span<Route> routes, float* scratch) const {
    choose(logits, routes);
    const float best = routes[0].weight;
    float total = 0;
    for (Route& route : routes) {
        route.weight = std::exp(route.weight - best);
        total += route.weight;
    }
    if (op_.normalise != 0) return total;
    std::ranges::copy(logits, scratch);
    return pass.kernels.exponentiate(scratch, experts_, best);
}

float Router::score_by_sigmoid(const Pass& pass, std::span<const float> logits,
                               std::span<Route> routes, float* scratch) const {
    if (const float* bias = pass.vector(op_.bias)) {
        for (uint32_t i = 0; i < experts_; ++i) scratch[i] = sigmoid(logits[i]) + bias[i];
        choose({scratch, experts_}, routes);
    } else {
        choose(logits, routes);
    }
    float total = 0;
    for (Route& route : routes) {
        route.weight = sigmoid(logits[route.expert]);
        total += route.weight;
    }
    return op_.normalise != 0 ? std::max(total, kLeastTotal) : 1;
}

std::unique_ptr<Step> compile_route(const Site& site) {
    return std::make_unique<RouteStep>(site);
}

}  // namespace sparkinfer::cpu
